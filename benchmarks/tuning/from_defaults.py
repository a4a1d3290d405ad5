"""Tune solvers that others wrote from their defaults, then print the tables.

Only the tunings that the results file lacks are run, seed by seed. A stored cost is the winner's
mean on 500 unseen instances over that of the defaults.
"""

from __future__ import annotations

import argparse
import statistics
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import optuna
from threadpoolctl import threadpool_limits

from benchmarks.tuning import ours, peers, results, scenarios, tables
from benchmarks.tuning.scenarios import HELD_OUT_SOLVERS, SOLVERS
from benchmarks.tuning.tuners import standard_errors_above_zero
from optuna_race import FriedmanPruner, TTestPruner

RESULTS = results.DEFAULT_PATH.with_name("solvers.csv")
NAMES = SOLVERS + HELD_OUT_SOLVERS
_HEADLINE = ("guided", 500)

_OURS = {
    "guided": partial(ours.from_defaults, "guided", FriedmanPruner),
    "guided-nop": partial(ours.from_defaults, "guided", optuna.pruners.NopPruner),
    "guided-flaky": partial(ours.from_defaults, "guided", FriedmanPruner, failure_rate=0.05),
    "irace-t": partial(ours.from_defaults, "irace", TTestPruner),
}
_PEERS = {"r-irace-t": partial(peers.r_irace, "t-test"), "smac": peers.smac}
BUDGETS = {
    "guided": (500, 1000),
    "guided-nop": (500, 1000),
    "guided-flaky": (500, 1000),
    "irace-t": (1000,),
    "r-irace-t": (1000, 3000),
    "tpe": (500, 1000),
    "smac": (1000,),
}


def _winners(scenario: Any, tuner: str, budgets: Sequence[int], seed: int) -> Iterator[Any]:
    if tuner == "tpe":
        # It does not plan by its budget, so one tuning serves for all.
        yield from peers.tpe_winners(scenario, budgets, seed, scenario.baseline).values()
    else:
        tune = _OURS.get(tuner) or partial(_PEERS[tuner], start=scenario.baseline)
        yield from (tune(scenario, budget, seed) for budget in budgets)


def run(name: str, tuner: str, budgets: Sequence[int], seed: int) -> Iterator[results.Row]:
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    scenario: Any = scenarios.load(name)
    defaults = scenario.baseline_costs
    scored = [(scenario.baseline, defaults)]
    for budget, winner in zip(budgets, _winners(scenario, tuner, budgets, seed), strict=True):
        config = winner.config if isinstance(winner, ours.Estimated) else winner
        costs = next((costs for known, costs in scored if known == config), None)
        if costs is None:
            scored.append((config, costs := scenario.instance_costs(config, scenario.test)))
        ratio, excess = costs.mean() / defaults.mean(), standard_errors_above_zero(costs - defaults)
        row = results.Row(
            name, tuner, budget, seed, ratio, excess, changes=scenario.changes(config)
        )
        if isinstance(winner, ours.Estimated):
            truth = scenario.instance_costs(config, 2 * scenario.train).mean()
            row = row._replace(low=winner.low, high=winner.high, truth=truth)
        yield row


def report(path: Path) -> str:
    costs, changes, excess = (results.read(path, c) for c in ("cost", "changes", "over_baseline"))
    entries = sorted({key[1:] for key in costs}, key=lambda e: (list(BUDGETS).index(e[0]), e[1]))

    def median(entry: tables.Entry, name: str) -> str:
        counts = changes[name, *entry].values()
        return f"{statistics.median(counts):g}" if counts else ""

    def lead(entry: tables.Entry, name: str) -> str:
        return tables.lead_cell(costs, _HEADLINE, [entry], name) if entry != _HEADLINE else ""

    cells: dict[str, Callable[..., str]] = {
        "Cost over that of the defaults.": partial(tables.mean_cell, costs, n_seeds=12),
        "The median number of parameters changed.": median,
        "Seeds that end no better than the defaults.": partial(_seeds, costs, lambda c: c >= 1),
        "Seeds that end clearly worse.": partial(_seeds, excess, lambda t: t > tables.CLEARLY),
        "Seeds whose interval holds the truth.": partial(tables.coverage_cell, path),
        "The lead of guided at 500 runs, in standard errors.": lead,
    }
    return "\n\n".join(
        tables.table(title, {f"{e[0]}, {e[1]:,}": partial(cell, e) for e in entries}, NAMES)
        for title, cell in cells.items()
    )


def _seeds(
    values: results.Results, holds: Callable[[float], bool], entry: tables.Entry, name: str
) -> str:
    return tables.count_cell(list(map(holds, values[name, *entry].values())))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scenarios", nargs="+", choices=NAMES, default=SOLVERS)
    parser.add_argument("--tuners", nargs="+", choices=list(BUDGETS), default=["guided"])
    parser.add_argument("--budgets", nargs="+", type=int, help="default: each tuner's own")
    parser.add_argument("--seeds", type=int, default=12, help="0 only prints")
    parser.add_argument("--results", type=Path, default=RESULTS)
    args = parser.parse_args()

    done = results.read(args.results)
    with threadpool_limits(1):
        for seed, name, tuner in product(range(args.seeds), args.scenarios, args.tuners):
            wanted = args.budgets or BUDGETS[tuner]
            if budgets := [budget for budget in wanted if seed not in done[name, tuner, budget]]:
                for row in run(name, tuner, budgets, seed):
                    results.append(args.results, row)
    print(report(args.results))


if __name__ == "__main__":
    main()
