"""The `optuna-race` command."""

from optuna_race._cli.command import main

__all__ = ["main"]
