"""A scenario as an Optuna study: its objective, its identity, its search and its results."""
