"""How near H-BLEMO and nested NSGA-II come to the true fronts, and at what cost.

Runs are appended to benchmarks/results/hblemo_quality.jsonl; those already there are not repeated.
"""

from __future__ import annotations

import argparse
import time
from collections.abc import Iterator
from itertools import islice, product, takewhile
from pathlib import Path
from typing import Any, NamedTuple

import moocore
import numpy as np

from benchmarks.hblemo_driver import Evaluation, hblemo, signs
from benchmarks.hblemo_nested import nested
from benchmarks.hblemo_results import collect
from hblemo_sampler import problems
from hblemo_sampler._algorithm.engine import Options

RESULTS = Path(__file__).parent / "results" / "hblemo_quality.jsonl"
METHODS = ("frugal", "published", "nested")
# Twice the most that `frugal` spends on any problem.
NESTED_FOLLOWER_LIMIT = 600_000


class Budget(NamedTuple):
    """The paper's median evaluations at both levels, and the trials that `frugal` is given."""

    leader: int
    follower: int
    frugal_trials: int


BUDGETS = {
    "TP1": Budget(14_163, 629_590, 3_000),
    "TP2": Budget(18_733, 319_499, 2_000),
    "DS1": Budget(91_852, 3_423_544, 5_000),
    "DS2": Budget(116_605, 4_695_352, 5_000),
    "DS3": Budget(118_848, 4_725_596, 6_000),
    "DS4": Budget(53_548, 1_435_344, 10_000),
    "DS5": Budget(56_725, 1_791_511, 10_000),
    "TP4": Budget(39_960, 1_927_022, 2_000),
    "DS1-deceptive": Budget(98_934, 3_597_090, 5_000),
    "DS2-deceptive": Budget(122_413, 4_958_593, 5_000),
}


def evaluations(
    objective: problems.Benchmark, method: str, budget: Budget, seed: int
) -> Iterator[Evaluation]:
    n_leader = budget.frugal_trials if method == "frugal" else budget.leader
    n_follower = budget.follower
    if method == "nested":
        run, n_follower = nested(objective, seed), min(n_follower, NESTED_FOLLOWER_LIMIT)
    else:
        run = hblemo(objective, method, Options(seed))
    return takewhile(lambda e: e.n_follower_evaluations <= n_follower, islice(run, n_leader))


def archive_of(run: list[Evaluation]) -> list[Evaluation]:
    refuted = {number for e in run for number in e.refuted}
    sound = [e for n, e in enumerate(run) if e.certified and e.violation <= 0 and n not in refuted]
    is_kept = moocore.is_nondominated([e.values for e in sound]) if sound else []
    return [e for e, kept in zip(sound, is_kept, strict=True) if kept]


def measure(problem: str, method: str, seed: int) -> dict[str, Any]:
    objective = problems.load(problem[:3], deceptive=problem.endswith("deceptive"))
    front = objective.front(1000) * signs(objective)

    def igd(run: list[Evaluation]) -> float:
        values = [e.values for e in archive_of(run)]
        return float(moocore.igd(values, front)) if values else np.inf

    start = time.process_time()
    run = list(evaluations(objective, method, BUDGETS[problem], seed))
    seconds = time.process_time() - start
    return {
        "igd": igd(run),
        "igd_2000": igd(run[:2000]),
        "leader": len(run),
        "follower": run[-1].n_follower_evaluations,
        "reply_error": float(np.mean([objective.reply_error(e.params) for e in archive_of(run)])),
        "seconds": round(seconds, 2),
    }


def print_table(results: list[dict[str, Any]]) -> None:
    columns = {"igd": "{:.2g}", "igd_2000": "{:.2g}", "leader": "{:,.0f}", "follower": "{:,.0f}"}
    columns |= {"reply_error": "{:.0e}", "seconds": "{:.1f}"}
    print("| problem | method | seeds | worst igd |", " | ".join(columns), "|")
    print("|---" * (4 + len(columns)) + "|")
    for name, method in product(BUDGETS, METHODS):
        runs = [r for r in results if (r["problem"], r["method"]) == (name, method)]
        if runs:
            medians = [form.format(np.median([r[c] for r in runs])) for c, form in columns.items()]
            worst = max(r["igd"] for r in runs)
            print(f"| {name} | {method} | {len(runs)} | {worst:.2g} |", " | ".join(medians), "|")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--problems", nargs="+", choices=BUDGETS, default=list(BUDGETS)[:8])
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=["frugal", "nested"])
    parser.add_argument("--seeds", type=int, default=11, help="0 only prints the table")
    arguments = parser.parse_args()
    grid = product(range(arguments.seeds), arguments.problems, arguments.methods)
    cases = [{"problem": name, "method": method, "seed": seed} for seed, name, method in grid]
    print_table(collect(RESULTS, cases, measure))


if __name__ == "__main__":
    main()
