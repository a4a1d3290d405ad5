"""Race neat-GP's settings on error and tree size together, and print the trade-off."""

import optuna

import optuna_race
from neatgp_objective import NeatGPObjective

objective = NeatGPObjective(["Koza-1", "Nguyen-5", "Nguyen-7"], with_size=True, n_generations=50)
study = optuna.create_study(
    directions=objective.directions,
    sampler=optuna_race.RaceSampler("gaussian", n_candidates=15, seed=0),
    pruner=optuna_race.FriedmanPruner(),
)
optuna_race.optimize(study, objective, n_races=2)

for trial in sorted(study.best_trials, key=lambda trial: trial.values):
    error, size = trial.values
    setting = ", ".join(f"{name}={value:.2f}" for name, value in trial.params.items())
    print(f"RMSE {error:.4f}, {size:4.1f} nodes: {setting}")
