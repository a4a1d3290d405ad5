"""The CPU time that `guided` spends on its model: `python -m benchmarks.tuning.overhead`."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from typing import Any
from unittest.mock import patch

import numpy as np
import optuna

import optuna_race
from optuna_race._variants import VARIANTS
from optuna_race.proposals._guided import Guided, by_model

CASES = ((10, 1000), (130, 1000), (10, 100_000))


class Stopwatch(Guided):
    seconds = 0.0

    def timed(self, call: Callable[..., Any], *args: Any) -> Any:
        start = time.process_time()
        result = call(*args)
        self.seconds += time.process_time() - start
        return result

    def fit(self, *args: Any) -> Any:
        return self.timed(super().fit, *args)

    def draws(self, *args: Any) -> Iterator[Any]:
        draws = super().draws(*args)
        while True:
            yield self.timed(next, draws)

    def order(self, *args: Any) -> Any:
        return self.timed(by_model, *args)


def measure(n_parameters: int, max_runs: int) -> tuple[float, float, int]:
    """Milliseconds a run for the model and for everything, and the number of trials."""
    rng, watch = np.random.default_rng(0), Stopwatch()

    def suggest(trial: optuna.trial.BaseTrial) -> float:
        """The true cost, so that a run has only to add noise. One parameter in five is a choice."""
        return sum(
            (trial.suggest_float(f"x{k}", 0, 1) - 0.3) ** 2
            if k % 5
            else trial.suggest_categorical(f"c{k}", (0.0, 0.1, 0.2, 0.3))
            for k in range(n_parameters)
        )

    objective = optuna_race.RaceObjective(
        suggest, lambda cost, instance, seed: cost + rng.normal(0, 0.1), range(100)
    )
    variant = VARIANTS["guided"]()._replace(proposal=watch, order=watch.order)
    with patch.dict(VARIANTS, guided=lambda: variant):
        sampler = optuna_race.RaceSampler("guided", seed=0)
        study = optuna.create_study(sampler=sampler, pruner=optuna_race.FriedmanPruner())
        start = time.process_time()
        optuna_race.optimize(study, objective, max_runs=max_runs)
    total = time.process_time() - start
    n_trials = len(study.get_trials(deepcopy=False))
    return 1000 * watch.seconds / max_runs, 1000 * total / max_runs, n_trials


def main() -> None:
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    print("| parameters | runs | model, ms a run | everything, ms a run | trials |")
    print("|---|---|---|---|---|")
    for case in CASES:
        print("| {} | {:,} | {:.2f} | {:.2f} | {:,} |".format(*case, *measure(*case)), flush=True)


if __name__ == "__main__":
    main()
