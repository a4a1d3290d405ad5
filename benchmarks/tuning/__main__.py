"""Run the tunings that the results file lacks, then print its tables.

Every tuning is seeded and stored as it ends, so the command can be interrupted and repeated.
R irace needs `Rscript` on the path, or in the environment variable RSCRIPT. `smac` needs minutes
for a tuning, and runs only when it is named.
"""

from __future__ import annotations

import argparse
from collections.abc import Iterator
from itertools import product
from pathlib import Path

from joblib import Parallel, delayed

from benchmarks.tuning import results, scenarios, tables, tuners
from benchmarks.tuning.tuners import BY_RUNS, BY_TIME, TUNERS


def _missing(args: argparse.Namespace) -> Iterator[tuple[str, str, int, int]]:
    """Seed by seed, so that an interrupted command leaves every cell with about as many."""
    done = results.read(args.results)
    for seed, tuner, name in product(range(args.seeds), args.tuners, args.scenarios):
        budgets = args.budgets or TUNERS[tuner].budgets
        if tuner == "baseline":
            budgets = () if seed else (0,)
        for budget in budgets:
            if name in TUNERS[tuner].scenarios and seed not in done[name, tuner, budget]:
                yield name, tuner, budget, seed


def main() -> None:
    names = list(dict.fromkeys(scenarios.DEVELOPMENT + scenarios.HELD_OUT + scenarios.TIMED))
    usual = [name for name in TUNERS if name != "smac"]
    parser = argparse.ArgumentParser(prog="python -m benchmarks.tuning", description=__doc__)
    parser.add_argument("--scenarios", nargs="+", choices=names, default=names)
    parser.add_argument("--tuners", nargs="+", choices=list(TUNERS), default=usual)
    parser.add_argument("--budgets", nargs="+", type=int, help="default: each tuner's own")
    parser.add_argument("--seeds", type=int, default=tables.N_SEEDS, help="0 only prints")
    parser.add_argument("--jobs", type=int, default=1, help="the number of processes")
    parser.add_argument("--results", type=Path, default=results.DEFAULT_PATH)
    args = parser.parse_args()

    pool = Parallel(args.jobs, return_as="generator_unordered", batch_size=1)
    for row in pool(delayed(tuners.run)(*tuning) for tuning in _missing(args)):
        results.append(args.results, row)
    print(tables.report(args.results, list(BY_RUNS), list(BY_TIME)))


if __name__ == "__main__":
    main()
