"""The default sampler on problems with proven optima, with its replies judged independently.

The input is a JSON list of problems from BASBLib. Each has a `name`, its `optimum`, the bounds `x`
of the leader and `y` of the follower, their objectives `F` and `f`, their constraints `G` and `g`
(at most 0) and the follower's equalities `h`. Formulas are Python, and are run: use a file that
you trust. Runs are appended to the output; those already there are not repeated.
"""

from __future__ import annotations

import argparse
import json
import time
from pathlib import Path
from typing import Any

import numpy as np
import optuna
from optuna.distributions import FloatDistribution
from scipy.optimize import minimize

from benchmarks.hblemo_results import collect
from hblemo_sampler import BilevelProblem, HBLEMOSampler, archive, follower_evaluations

RESULTS = Path(__file__).parent / "results" / "hblemo_basblib.jsonl"
N_TRIALS = 1000
N_GRID_POINTS = 200_000
#: A reply is false if the follower can gain this much, or this share, or it is infeasible by this.
REPLY_TOLERANCE = 1e-5


class Problem:
    def __init__(self, entry: dict[str, Any]) -> None:
        self.optimum, self.bounds = entry["optimum"], entry["y"]
        self.upper, self.lower = (
            {f"{level}{i}": FloatDistribution(*bounds) for i, bounds in enumerate(entry[level])}
            for level in "xy"
        )
        formulas = entry | {"F": [entry["F"]], "f": [entry["f"]]}
        self._code = {key: [compile(t, key, "eval") for t in formulas[key]] for key in "FGfgh"}

    def table(self, key: str, x: Any, y: Any) -> Any:
        """One row for each row of `y`, and one column for each formula."""
        names = {"x": np.array(x), "y": y.T, "exp": np.exp, "log": np.log, "sqrt": np.sqrt}
        table = np.zeros((len(y), len(self._code[key])))
        for column, code in enumerate(self._code[key]):
            table[:, column] = eval(code, names)
        return table

    def bilevel(self) -> BilevelProblem:
        def function(key: str) -> Any:
            return (lambda x, y: self.table(key, list(x.values()), y)) if self._code[key] else None

        equalities = {"follower_equalities": function("h")} if self._code["h"] else {}
        return BilevelProblem(self.upper, self.lower, function("f"), function("g"), **equalities)

    def __call__(self, trial: optuna.Trial) -> float:
        x, y = (
            [trial.suggest_float(name, d.low, d.high) for name, d in level.items()]
            for level in (self.upper, self.lower)
        )
        for number, value in enumerate(self.table("G", x, np.array([y]))[0]):
            trial.set_constraint(f"G{number}", value)
        return float(self.table("F", x, np.array([y]))[0, 0])

    def is_false(self, params: dict[str, float]) -> bool:
        """By a dense grid over the follower's range, and SLSQP from 30 of its points."""
        x = [params[name] for name in self.upper]
        reply = np.array([[params[name] for name in self.lower]])

        def violation(y: Any) -> Any:
            both = np.hstack([self.table("g", x, y), np.abs(self.table("h", x, y))])
            return both.max(axis=1, initial=0.0)

        size = max(int(N_GRID_POINTS ** (1 / len(self.bounds))), 2)
        axes = np.meshgrid(*(np.linspace(low, high, size) for low, high in self.bounds))
        grid = np.column_stack([axis.ravel() for axis in axes])
        order = np.lexsort((self.table("f", x, grid)[:, 0], violation(grid)))
        constraints = [
            {"type": kind, "fun": lambda y, key=key: -self.table(key, x, y[None])[0]}
            for kind, key in [("ineq", "g"), ("eq", "h")]
            if self._code[key]
        ]
        polished = [
            minimize(
                lambda y: self.table("f", x, y[None])[0, 0],
                start,
                method="SLSQP",
                bounds=self.bounds,
                constraints=constraints,
                options={"ftol": 1e-12},
            ).x
            for start in grid[order[np.geomspace(1, len(grid), 30).astype(int) - 1]]
        ]
        rivals = np.vstack([grid[order[:1]], polished])
        best = self.table("f", x, rivals[violation(rivals) <= 1e-12]).min(initial=np.inf)
        value = self.table("f", x, reply)[0, 0]
        gain = (value - best) / max(1.0, abs(value))
        return bool(gain > REPLY_TOLERANCE or violation(reply)[0] > REPLY_TOLERANCE)


def measure(entry: dict[str, Any], seed: int) -> dict[str, Any]:
    problem = Problem(entry)
    study = optuna.create_study(sampler=HBLEMOSampler(problem.bilevel(), seed=seed))
    start = time.process_time()
    study.optimize(problem, n_trials=N_TRIALS)
    seconds = time.process_time() - start
    found = archive(study)
    # Optuna's best trial is judged too, as the finished trials stand in any storage.
    trials = study.get_trials(deepcopy=False)
    records = [trial.system_attrs["hblemo:reply"] for trial in trials]
    late = [
        n
        for t, r in zip(trials, records, strict=True)
        for n in r.get("refutes", ())
        if n != t.number
    ]
    judged = [*found[:3], *found[3:][-2:], study.best_trial] if found else []
    return {
        "optimum": problem.optimum,
        "value": found[0].value if found else None,
        "false": any(map(problem.is_false, {t.number: t.params for t in judged}.values())),
        "refuted_late": len(late),
        "trials": len(trials),
        "follower": follower_evaluations(study),
        "seconds": round(seconds, 2),
    }


def is_solved(run: dict[str, Any]) -> bool:
    if run["value"] is None or run["false"]:
        return False
    return bool(abs(run["value"] - run["optimum"]) <= 0.01 * max(1.0, abs(run["optimum"])))


def print_summary(runs: list[dict[str, Any]]) -> None:
    names = sorted({run["problem"] for run in runs})
    shares = {n: np.mean([is_solved(r) for r in runs if r["problem"] == n]) for n in names}
    print(f"solved on most seeds: {sum(share > 0.5 for share in shares.values())} of {len(names)}")
    print(f"runs solved: {sum(map(is_solved, runs))} of {len(runs)}")
    print("missed:", [(r["problem"], r["seed"], r["value"]) for r in runs if not is_solved(r)])
    print("false:", [(r["problem"], r["seed"]) for r in runs if r["false"]])
    print("runs with a late refutation:", sum(run["refuted_late"] > 0 for run in runs))
    for key in ("follower", "trials", "seconds"):
        values = [run[key] for run in runs]
        print(f"{key}: median {np.median(values):,.6g}, most {max(values):,.6g}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("problems", type=Path, help="the JSON file")
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--output", type=Path, default=RESULTS)
    arguments = parser.parse_args()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    entries = {entry["name"]: entry for entry in json.loads(arguments.problems.read_text())}
    cases = [{"problem": name, "seed": seed} for seed in range(arguments.seeds) for name in entries]
    print_summary(
        collect(arguments.output, cases, lambda problem, seed: measure(entries[problem], seed))
    )


if __name__ == "__main__":
    main()
