"""Racing under `optuna_race.optimize`: the whole field meets each slot together."""
