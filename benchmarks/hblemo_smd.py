"""The default sampler and a nested CMA-ES on SMD1 to SMD12, each until its own stop.

Runs are appended to benchmarks/results/hblemo_smd.jsonl; those already there are not repeated.
"""

from __future__ import annotations

import argparse
import time
from collections.abc import Callable
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import optuna

from benchmarks.hblemo_results import Run, collect
from hblemo_sampler import HBLEMOSampler, archive, follower_evaluations, problems
from hblemo_sampler._space import Space

RESULTS = Path(__file__).parent / "results" / "hblemo_smd.jsonl"
NAMES = [name for name in problems.NAMES if name.startswith("SMD")]
SIZES = {5: (2, 3), 10: (5, 5), 20: (10, 10)}
ACCURACY = 1e-6
#: A solution is false if the follower can gain this much.
REPLY_TOLERANCE = 1e-5
#: Either method is cut off at whichever of these comes first.
MAX_LEADER, MAX_FOLLOWER = 2000, 250_000


def hblemo(objective: problems.Benchmark, seed: int) -> tuple[dict[str, float] | None, Run]:
    sampler = HBLEMOSampler(objective.problem, max_follower_evaluations=MAX_FOLLOWER, seed=seed)
    study = optuna.create_study(sampler=sampler)
    study.optimize(objective, n_trials=MAX_LEADER)
    trials, optimum = study.get_trials(deepcopy=False), objective.front()[0, 0]
    complete = study.get_trials(deepcopy=False, states=[optuna.trial.TrialState.COMPLETE])
    hit = next((t.number + 1 for t in complete if abs(t.value - optimum) <= ACCURACY), None)
    spent = np.cumsum([t.system_attrs["hblemo:reply"]["follower_evaluations"] for t in trials])
    counts = {"leader": len(trials), "follower": follower_evaluations(study)}
    counts |= {"leader_to_solve": hit, "follower_to_solve": hit and int(spent[hit - 1])}
    return next((trial.params for trial in archive(study)), None), counts


def cma(
    rank: Callable[[Any], Any], size: int, tolerance: float, seed: int, is_spent: Callable[[], bool]
) -> tuple[float, float, Any]:
    """The best violation, value and point of the unit box. `rank` gives both for rows of points."""
    from cmaes import CMA

    search = CMA(np.full(size, 0.5), 0.3, seed=seed)
    best, history = (np.inf, np.inf, None), []
    while not (is_spent() or search.should_stop()):
        asked = np.array([search.ask() for _ in range(search.population_size)])
        points = asked.clip(0.0, 1.0)
        violation, value = rank(points)
        order = np.lexsort((value, violation + np.abs(asked - points).sum(axis=1)))
        search.tell([(asked[row], place) for place, row in enumerate(order)])
        row = np.lexsort((value, violation))[0]
        best = min(best, (violation[row], value[row], points[row]), key=lambda each: each[:2])
        history.append((violation[row], value[row]))
        if len(history) >= 10 and np.ptp(history[-10:], axis=0).max() < tolerance:
            break
    return best


def nested(objective: problems.Benchmark, seed: int) -> tuple[dict[str, float] | None, Run]:
    """CMA-ES over `y`, with a whole CMA-ES run of the follower for every `y`."""
    problem, rng = objective.problem, np.random.default_rng(seed)
    upper, lower = Space(problem.upper), Space(problem.lower)
    counts, replies = {"leader": 0, "follower": 0}, {}

    def lead(point: Any) -> tuple[float, float]:
        y, limits = upper.params(point), problem.follower_constraints

        def follow(points: Any) -> tuple[Any, Any]:
            counts["follower"] += len(points)
            x = lower.box.decode(points)
            broken = limits(y, x).clip(0) if limits else np.zeros((len(x), 1))
            return broken.sum(axis=1), problem.follower(y, x)[:, 0]

        violation, _, x = cma(follow, lower.box.size, 1e-7, rng.integers(2**31), lambda: False)
        params = replies[point.tobytes()] = y | lower.params(x)
        counts["leader"] += 1
        (value,), constraints = objective._leader(*objective._split(params))
        return violation + np.clip(constraints, 0, None).sum(), value

    violation, _, y = cma(
        lambda points: np.transpose([lead(point) for point in points]),
        upper.box.size,
        ACCURACY,
        seed,
        lambda: counts["leader"] >= MAX_LEADER or counts["follower"] >= MAX_FOLLOWER,
    )
    return replies[y.tobytes()] if violation <= 0 else None, counts


METHODS = {"hblemo": hblemo, "nested": nested}


def measure(problem: str, dimensions: int, method: str, seed: int) -> Run:
    n_upper, n_lower = SIZES[dimensions]
    objective = problems.load(problem, n_upper=n_upper, n_lower=n_lower)
    start = time.process_time()
    params, run = METHODS[method](objective, seed)
    run |= {"seconds": round(time.process_time() - start, 2), "error": None, "false": False}
    if params is not None:
        y, x = objective._split(params)
        given, best = objective._follower(y, np.array([x, objective._nearest_reply(y, x)]).T)[0]
        run["error"] = abs(objective._leader(y, x)[0][0] - float(objective.front()[0, 0]))
        run["false"] = bool(given - best > REPLY_TOLERANCE)
    return run


def is_solved(run: Run) -> bool:
    return run["error"] is not None and run["error"] <= ACCURACY and not run["false"]


def print_table(runs: list[Run]) -> None:
    counts = ["leader", "follower", "leader_to_solve", "follower_to_solve"]
    print("| dimensions | method | problem | solved | false | error |", " | ".join(counts), "|")
    print("|---" * (6 + len(counts)) + "|")
    for dimensions, method, name in product(SIZES, METHODS, [*NAMES, "all"]):
        own = [r for r in runs if (r["dimensions"], r["method"]) == (dimensions, method)]
        if own := [r for r in own if name in (r["problem"], "all")]:
            error = np.median([np.inf if r["error"] is None else r["error"] for r in own])
            cells = [dimensions, method, name, f"{sum(map(is_solved, own))} of {len(own)}"]
            cells += [sum(r["false"] for r in own), f"{error:.0e}"]
            cells += [f"{np.median([r.get(key) or np.inf for r in own]):,.0f}" for key in counts]
            print("|", " | ".join(map(str, cells)), "|")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--dimensions", nargs="+", type=int, choices=SIZES, default=list(SIZES))
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=list(METHODS))
    parser.add_argument("--problems", nargs="+", choices=NAMES, default=NAMES)
    parser.add_argument("--seeds", type=int, default=11, help="0 only prints the table")
    arguments = parser.parse_args()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    grid = product(
        range(arguments.seeds), arguments.dimensions, arguments.methods, arguments.problems
    )
    cases = [{"problem": p, "dimensions": d, "method": m, "seed": s} for s, d, m, p in grid]
    print_table(collect(RESULTS, cases, measure))


if __name__ == "__main__":
    main()
