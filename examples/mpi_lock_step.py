"""A lock-step race whose runs are spread over the ranks of an MPI job.

    mpirun -n 4 python mpi_lock_step.py

Plain ``python`` gives the same trials. If the job is killed, the same command goes on.
"""

import math
import random

import optuna

import optuna_race
from optuna_race import FriedmanPruner, RaceObjective, RaceSampler, mpi


def suggest(trial: optuna.Trial) -> dict[str, float]:
    return {
        "temperature": trial.suggest_float("temperature", 1e-3, 1e2, log=True),
        "step": trial.suggest_float("step", 1e-2, 1e1, log=True),
    }


def anneal(config: dict[str, float], ripple: float, seed: int) -> float:
    """Simulated annealing on a parabola with ripples of the given height."""
    rng = random.Random(seed)
    x, cost = 10.0, math.inf
    for n in range(1, 500):
        y = rng.gauss(x, config["step"])
        new_cost = y**2 + ripple * (1 - math.cos(2 * math.pi * y))
        if new_cost - cost < rng.expovariate(n / config["temperature"]):
            x, cost = y, new_cost
    return cost


if __name__ == "__main__":
    # Only rank 0 enters the block. The other ranks make the runs, and then exit.
    with mpi.executor() as pool:
        study = optuna.create_study(
            study_name="anneal",
            storage=optuna_race.open_journal("lock_step.log"),
            load_if_exists=True,
            sampler=RaceSampler(seed=0),
            pruner=FriedmanPruner(),
        )
        objective = RaceObjective(suggest, anneal, instances=[1.0, 2.0, 5.0, 10.0])
        optuna_race.optimize(study, objective, max_runs=500, executor=pool)
    print(optuna_race.elites(study)[0].params)
