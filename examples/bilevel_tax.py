"""A regulator taxes emissions, and a plant answers with its output and its filtering.

The plant trades profit against its public image. The regulator trades revenue against emissions,
and may count only on what the plant would really do.
"""

from typing import Any

import numpy as np
import optuna
from numpy.typing import NDArray
from optuna.distributions import FloatDistribution

from hblemo_sampler import BilevelProblem, HBLEMOSampler, archive, follower_evaluations


def plant(y: dict[str, Any], x: NDArray[np.float64]) -> NDArray[np.float64]:
    output, filtering = x.T
    emissions = output * (1 - filtering)
    profit = (10 - output) * output - 6 * filtering**2 * output - y["tax"] * emissions
    image = 2 * output - output**2 / 4 - emissions / 4 - 2 * filtering**2  # Jobs, smoke, prices.
    return np.column_stack([-profit, -image])


def regulator(trial: optuna.Trial) -> tuple[float, float]:
    tax = trial.suggest_float("tax", 0, 8)
    output = trial.suggest_float("output", 0, 10)
    emissions = output * (1 - trial.suggest_float("filtering", 0, 1))
    trial.set_constraint("supply", 2.5 - output)
    return tax * emissions, emissions


def main() -> None:
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    problem = BilevelProblem(
        upper={"tax": FloatDistribution(0, 8)},
        lower={"output": FloatDistribution(0, 10), "filtering": FloatDistribution(0, 1)},
        follower=plant,
    )
    sampler = HBLEMOSampler(problem, seed=0)
    study = optuna.create_study(directions=["maximize", "minimize"], sampler=sampler)
    study.optimize(regulator, n_trials=500)

    print(f"{len(archive(study))} solutions, {follower_evaluations(study):,} plant evaluations")
    print(*(f"{name:>9}" for name in ["revenue", "emissions", "tax", "output", "filtering"]))
    for trial in sorted(archive(study, max_size=8), key=lambda trial: trial.values):
        print(*(f"{value:9.2f}" for value in [*trial.values, *trial.params.values()]))


if __name__ == "__main__":
    main()
