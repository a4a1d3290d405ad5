"""A search for scikit-learn that races settings over cross-validation splits."""

from optuna_race.sklearn._search import RaceSearchCV

__all__ = ["RaceSearchCV"]
