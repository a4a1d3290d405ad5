"""Every tuner by name, and one tuning from its start to its line of results."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import optuna
from numpy.typing import NDArray
from threadpoolctl import threadpool_limits

from benchmarks.tuning import ours, peers, scenarios
from benchmarks.tuning.results import Row
from benchmarks.tuning.scenarios import DEVELOPMENT, HELD_OUT, TIMED, WITH_BASELINE
from benchmarks.tuning.space import Config, Scenario


class Tuner(NamedTuple):
    tune: Callable[[Scenario, int, int], Config | ours.Estimated]
    budgets: tuple[int, ...]
    scenarios: tuple[str, ...] = DEVELOPMENT + HELD_OUT


BY_RUNS = {
    "guided": Tuner(ours.with_interval, (300, 500, 1000)),
    "guided-early": Tuner(ours.early, (1000,)),
    "guided-baseline": Tuner(ours.from_baseline, (300, 1000), WITH_BASELINE),
    "streaming": Tuner(ours.streaming, (1000,)),
    "irace": Tuner(partial(ours.lock_step, "irace"), (1000,)),
    "r-irace": Tuner(partial(peers.r_irace, "F-test"), (300, 1000, 3000)),
    "r-irace-t": Tuner(partial(peers.r_irace, "t-test"), (300, 1000, 3000)),
    "tpe": Tuner(peers.tpe, (300, 1000)),
    "random": Tuner(peers.random_search, (300, 1000)),
    "smac": Tuner(peers.smac, (300, 1000)),
    "baseline": Tuner(peers.baseline, (0,), WITH_BASELINE),
}
# These budgets are cutoffs of target time.
BY_TIME = {
    "guided-capped": Tuner(partial(ours.timed, "guided", True), (8, 16), TIMED),
    "guided-uncapped": Tuner(partial(ours.timed, "guided", False), (8, 16, 32), TIMED),
    "irace-capped": Tuner(partial(ours.timed, "irace", True), (8, 16), TIMED),
    "irace-uncapped": Tuner(partial(ours.timed, "irace", False), (8, 16, 32), TIMED),
}
TUNERS = BY_RUNS | BY_TIME


def standard_errors_above_zero(differences: NDArray[np.float64]) -> float:
    if not differences.any():
        return 0.0
    return float(differences.mean() / differences.std(ddof=1) * np.sqrt(len(differences)))


def run(name: str, tuner: str, budget: int, seed: int) -> Row:
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    scenario = scenarios.load(name)
    with threadpool_limits(1):
        winner = TUNERS[tuner].tune(scenario, budget, seed)
        config = winner.config if isinstance(winner, ours.Estimated) else winner
        costs = scenario.instance_costs(config, scenario.test)
        row = Row(name, tuner, budget, seed, float(costs.mean()))
        if scenario.baseline is not None:
            excess = standard_errors_above_zero(costs - scenario.baseline_costs)
            row = row._replace(over_baseline=excess)
        if isinstance(winner, ours.Estimated):
            # Twice over, which takes as many runs as the unseen instances do.
            truth = float(scenario.instance_costs(config, 2 * scenario.train).mean())
            row = row._replace(low=winner.low, high=winner.high, truth=truth)
    return row
