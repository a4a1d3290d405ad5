"""The CPU time that `guided` spends on its model: `python -m benchmarks.tuning.overhead`."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import optuna

import optuna_race
from benchmarks.tuning.ours import stop_after
from optuna_race._variants.guided.variant import Guided

# The loop, the parameters and the runs.
CASES = (
    ("lock-step", 10, 1000),
    ("lock-step", 80, 1000),
    ("lock-step", 10, 100_000),
    ("streaming", 10, 1000),
    ("streaming", 10, 30_000),
)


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

    def elites(self, *args: Any) -> Any:
        return self.timed(super().elites, *args)


def measure(loop: str, n_parameters: int, max_runs: int) -> tuple[float, float, int]:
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
    sampler = optuna_race.RaceSampler(watch, seed=0)
    study = optuna.create_study(sampler=sampler, pruner=optuna_race.FriedmanPruner())
    start = time.process_time()
    if loop == "streaming":
        study.optimize(objective, callbacks=[stop_after(max_runs)])
    else:
        optuna_race.optimize(study, objective, max_runs=max_runs)
    total = time.process_time() - start
    n_trials = len(study.get_trials(deepcopy=False))
    return 1000 * watch.seconds / max_runs, 1000 * total / max_runs, n_trials


def main() -> None:
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    print("| loop | parameters | runs | model, ms a run | everything, ms a run | trials |")
    print("|---" * 6 + "|")
    for case in CASES:
        row = "| {} | {} | {:,} | {:.2f} | {:.2f} | {:,} |"
        print(row.format(*case, *measure(*case)), flush=True)


if __name__ == "__main__":
    main()
