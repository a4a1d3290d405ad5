"""``NeatGPRegressor()`` beside pyoperon at equal CPU time, and beside linear regression.

    python -m benchmarks.neatgp_regressor feynman_equations.json

Each fit is appended to the results file, and the same command goes on from there. Needs the
``bench`` extra.
"""

from __future__ import annotations

import argparse
import json
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from pyoperon.sklearn import SymbolicRegressor as Operon
from sklearn.datasets import load_diabetes, make_friedman1
from sklearn.linear_model import LinearRegression
from sklearn.metrics import r2_score
from sklearn.model_selection import train_test_split
from threadpoolctl import threadpool_limits

from benchmarks.neatgp_feynman import EXACT, Equation, draw, read_equations, tuning_half
from neatgp_objective import NeatGPRegressor
from neatgp_objective._run import Split

RESULTS = Path(__file__).parent / "results" / "neatgp_regressor.jsonl"
FIRST_SEED = 100


def problems(equations: list[Equation]) -> Iterator[tuple[str, str, Split]]:
    for equation in equations:
        yield "Feynman", equation["name"], draw(equation, FIRST_SEED)
    for seed in range(FIRST_SEED, FIRST_SEED + 5):
        X, X_test, y, y_test = train_test_split(*load_diabetes(return_X_y=True), random_state=seed)
        yield "diabetes", str(seed), (X, y, X_test, y_test)
    for seed in range(FIRST_SEED, FIRST_SEED + 5):
        X, y = make_friedman1(1500, noise=1.0, random_state=seed)
        yield "Friedman 1", str(seed), (X[:500], y[:500], X[500:], y[500:])
    for equation in equations:
        if equation not in tuning_half(equations):
            yield "Feynman, 1% noise", equation["name"], draw(equation, FIRST_SEED, 0.01)


def operon(generations: int) -> Operon:
    return Operon(
        allowed_symbols="add,sub,mul,div,square,sqrt,exp,log,sin,cos,tanh,constant,variable",
        population_size=200,
        generations=generations,
        max_evaluations=10**9,
        optimizer_iterations=10,
        objectives=["r2", "length"],
        model_selection_criterion="bayesian_information_criterion",
        random_state=FIRST_SEED,
    )


def measure(model: Any, split: Split) -> dict[str, Any]:
    X, y, X_test, y_test = split
    start = time.process_time()
    model.fit(np.asfortranarray(X), y)
    seconds = round(time.process_time() - start, 3)
    predictions = model.predict(np.asfortranarray(X_test)).astype(np.float64)
    r2 = r2_score(y_test, predictions) if np.isfinite(predictions).all() else -1e300
    return {"r2": r2, "seconds": seconds}


def fits(group: str, split: Split, earlier: list[dict[str, Any]]) -> Iterator[dict[str, Any]]:
    """On noisy data, pyoperon gets as many generations as its pace so far fits into our time."""
    ours = NeatGPRegressor(random_state=FIRST_SEED)
    row = measure(ours, split)
    yield {"system": "NeatGPRegressor", **row, "nodes": ours.size_}
    paper = NeatGPRegressor(search="paper", random_state=FIRST_SEED)
    yield {"system": 'search="paper"', **measure(paper, split), "nodes": paper.size_}
    if group == "Feynman":
        return

    paced = [fit for fit in earlier if fit["system"] == "pyoperon"]
    pace = (0.04 + sum(f["seconds"] for f in paced)) / (1 + sum(f["generations"] for f in paced))
    peer = operon(generations := max(1, round(row["seconds"] / pace)))
    row = measure(peer, split)
    sizes = {"nodes": peer.stats_["model_complexity"], "length": peer.stats_["model_length"]}
    yield {"system": "pyoperon", **row, **sizes, "generations": generations}

    linear = measure(LinearRegression(), split)
    yield {"system": "linear regression", **linear, "nodes": 4 * split[0].shape[1] + 1}


def summary(table: pd.DataFrame) -> pd.DataFrame:
    return table.groupby(["group", "system"], sort=False).agg(
        fits=("r2", "size"),
        over_0_999=("r2", lambda r2: (r2 > 0.999).sum()),
        exact=("r2", lambda r2: (1 - r2 < EXACT).sum()),
        median_r2=("r2", lambda r2: f"{r2.median():.7f}"),
        least_r2=("r2", lambda r2: f"{r2.min():.3g}"),
        nodes=("nodes", "median"),
        length=("length", "median"),
        mean_seconds=("seconds", "mean"),
        most_seconds=("seconds", "max"),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("equations", type=Path)
    parser.add_argument("--results", type=Path, default=RESULTS)
    arguments = parser.parse_args()
    equations = read_equations(arguments.equations)

    NeatGPRegressor().fit([[1], [2], [3]], [1, 2, 3])  # compiles
    with threadpool_limits(1), arguments.results.open("a+", encoding="utf-8") as file:
        file.seek(0)
        rows = [json.loads(line) for line in file]
        for group, name, split in problems(equations):
            earlier = [row for row in rows if row["group"] == group]
            if all(row["problem"] != name for row in earlier):
                new = [
                    {"group": group, "problem": name, **row} for row in fits(group, split, earlier)
                ]
                print(*map(json.dumps, new), sep="\n", file=file, flush=True)
                rows += new

    table = pd.DataFrame(rows)
    print(summary(table).to_string())
    tuned = [equation["name"] for equation in tuning_half(equations)]
    held_out = table[(table["group"] == "Feynman") & ~table["problem"].isin(tuned)]
    print("\nThe equations that the defaults were not raced on:")
    print(summary(held_out).to_string())


if __name__ == "__main__":
    main()
