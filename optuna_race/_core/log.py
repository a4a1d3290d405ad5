"""A child of Optuna's logger, so that `optuna.logging.set_verbosity` governs it."""

import logging
from dataclasses import dataclass

logger = logging.getLogger("optuna.race")


@dataclass(frozen=True)
class Wording:
    """An argument of a log record that reads one way in Python and another in a command's log."""

    python: str
    command: str = ""

    def __str__(self) -> str:
        return self.python
