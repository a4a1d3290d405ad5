"""The exact race of :func:`optuna_race.optimize`, which holds a whole field of trials open."""
