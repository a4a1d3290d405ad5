"""Run the tunings that the results file lacks, then print its tables.

Every tuning is seeded and stored as it ends, so the command can be interrupted and repeated.
R irace needs `Rscript` on the path, or in the environment variable RSCRIPT.
"""

from __future__ import annotations

import argparse
from collections.abc import Callable
from functools import partial
from itertools import product
from pathlib import Path

import optuna
from threadpoolctl import threadpool_limits

from benchmarks.tuning import ours, peers, results, scenarios, tables
from benchmarks.tuning.space import Config, Scenario

Tuner = Callable[[Scenario, int, int], Config]

# With their budgets: runs, and for the second group cutoffs of target time.
BY_RUNS: dict[str, tuple[Tuner, tuple[int, ...]]] = {
    "guided": (partial(ours.lock_step, "guided"), (1000, 300)),
    "irace": (partial(ours.lock_step, "irace"), (1000,)),
    "streaming": (partial(ours.streaming, None), (1000,)),
    "streaming-20": (partial(ours.streaming, peers.streaming_slots(1000)), (1000,)),
    "r-irace": (peers.r_irace, (1000, 3000, 300)),
    "tpe": (peers.tpe, (1000, 300)),
    "random": (peers.random_search, (1000, 300)),
}
BY_TIME: dict[str, tuple[Tuner, tuple[int, ...]]] = {
    "guided-capped": (partial(ours.timed, "guided", True), (8, 16)),
    "guided-uncapped": (partial(ours.timed, "guided", False), (8, 16, 32)),
    "irace-capped": (partial(ours.timed, "irace", True), (8, 16)),
    "irace-uncapped": (partial(ours.timed, "irace", False), (8, 16, 32)),
}
TUNERS = BY_RUNS | BY_TIME


def main() -> None:
    untimed = scenarios.DEVELOPMENT + scenarios.HELD_OUT
    names = list(dict.fromkeys(untimed + scenarios.TIMED))
    parser = argparse.ArgumentParser(prog="python -m benchmarks.tuning", description=__doc__)
    parser.add_argument("--scenarios", nargs="+", choices=names, default=names)
    parser.add_argument("--tuners", nargs="+", choices=TUNERS, default=TUNERS)
    parser.add_argument("--seeds", type=int, default=tables.N_SEEDS)
    parser.add_argument("--results", type=Path, default=results.DEFAULT_PATH)
    args = parser.parse_args()

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    done = results.read(args.results)
    for tuner, name in product(args.tuners, args.scenarios):
        if name not in (scenarios.TIMED if tuner in BY_TIME else untimed):
            continue
        tune, budgets = TUNERS[tuner]
        for budget, seed in product(budgets, range(args.seeds)):
            if seed in done[name, tuner, budget]:
                continue
            scenario = scenarios.load(name)
            cost = scenario.held_out_cost(tune(scenario, budget, seed))
            results.append(args.results, name, tuner, budget, seed, cost)
    print(tables.report(results.read(args.results), list(BY_RUNS), list(BY_TIME)))


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
