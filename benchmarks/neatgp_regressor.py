"""``NeatGPRegressor()`` beside pyoperon, a linear model, and itself without evolution.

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
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import train_test_split
from threadpoolctl import threadpool_limits

from benchmarks.neatgp_feynman import EXACT, Equation, draw, read_equations
from benchmarks.neatgp_laws import DESIGN_LAWS, HELD_OUT_LAWS, widened
from benchmarks.neatgp_tables import design_tables, held_out_tables
from neatgp_objective import NeatGPRegressor
from neatgp_objective._run import Split

RESULTS = Path(__file__).parent / "results" / "neatgp_regressor.jsonl"
SEED, N_SPLITS = 100, 2
RECOVERED = 1e-16  # in 1 - R^2 on the widened ranges, which no approximation reaches
GROUPS = ("Feynman", "laws", "laws, 10% noise", "laws, 1% noise", "tables")
Row = dict[str, Any]


def problems(group: str, equations: list[Equation], design: bool) -> Iterator[tuple[str, Split]]:
    laws = DESIGN_LAWS if design else HELD_OUT_LAWS
    if group == "Feynman":
        yield from ((equation["name"], draw(equation, SEED)) for equation in equations)
    elif group == "laws":
        for law in laws:
            yield law["name"], (*draw(law, SEED)[:2], *draw(widened(law), SEED)[2:])
    elif group == "tables":
        for seed in range(SEED, SEED + N_SPLITS):
            for name, *table in design_tables() if design else held_out_tables():
                X, X_test, y, y_test = train_test_split(*table, random_state=seed)
                yield f"{name}/{seed}", (X, y, X_test, y_test)
    else:
        noise = 0.1 if "10%" in group else 0.01
        yield from ((law["name"], draw(law, SEED, noise)) for law in laws)


def operon(generations: int) -> Operon:
    return Operon(
        allowed_symbols="add,sub,mul,div,square,sqrt,exp,log,sin,cos,tanh,constant,variable",
        population_size=200,
        generations=generations,
        max_evaluations=10**9,
        optimizer_iterations=10,
        objectives=["r2", "length"],
        model_selection_criterion="bayesian_information_criterion",
        random_state=SEED,
    )


def measure(system: str, model: Any, split: Split) -> Row:
    """The error is 1 - R^2, taken directly so that a tiny one keeps its digits."""
    X, y, X_test, y_test = split
    start = time.process_time()
    model.fit(np.asfortranarray(X), y)
    seconds = round(time.process_time() - start, 3)
    squares = (model.predict(np.asfortranarray(X_test)) - y_test) ** 2
    error = float(np.nan_to_num(squares.mean() / y_test.var(), nan=1e300, posinf=1e300))
    row = {"system": system, "error": error, "seconds": seconds}
    if isinstance(model, NeatGPRegressor):
        row |= {"nodes": model.size_, "loss": model.loss_, "formula": model.formula_}
    return row


def fits(group: str, split: Split, earlier: list[Row]) -> Iterator[Row]:
    """pyoperon gets as many generations as its pace so far fits into our CPU time."""
    yield (ours := measure("NeatGPRegressor", NeatGPRegressor(random_state=SEED), split))
    if group == "tables":
        yield measure("linear regression", LinearRegression(), split)
    elif "noise" not in group:
        yield measure("no evolution", NeatGPRegressor(n_generations=0, random_state=SEED), split)
    else:
        paced = [fit for fit in earlier if fit["system"] == "pyoperon"]
        seconds, done = (sum(fit[key] for fit in paced) for key in ("seconds", "generations"))
        peer = operon(generations := max(1, round(ours["seconds"] * (1 + done) / (0.04 + seconds))))
        row = measure("pyoperon", peer, split)
        yield row | {"nodes": peer.stats_["model_complexity"], "generations": generations}


def report(table: pd.DataFrame) -> None:
    is_real = table["group"] == "tables"
    summary = table.groupby(["group", "system"], sort=False).agg(
        fits=("error", "size"),
        over_0_999=("error", lambda error: (error < 1e-3).sum()),
        exact=("error", lambda error: (error < EXACT).sum()),
        recovered=("error", lambda error: (error < RECOVERED).sum()),
        median_error=("error", lambda error: f"{error.median():.2g}"),
        nodes=("nodes", "median"),
        median_seconds=("seconds", "median"),
        mean_seconds=("seconds", "mean"),
        most_seconds=("seconds", "max"),
    )
    print(summary.to_string())
    real = table[is_real].assign(
        table=table["problem"].str.split("/").str[0], r2=1 - table["error"]
    )
    print(real.pivot_table("r2", "table", "system").round(3).to_string())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("equations", type=Path)
    parser.add_argument("--results", type=Path, default=RESULTS)
    parser.add_argument("--groups", nargs="+", choices=GROUPS, default=GROUPS)
    parser.add_argument("--design", action="store_true", help="not the held-out laws and tables")
    arguments = parser.parse_args()
    if arguments.design and arguments.results == RESULTS:
        parser.error("--design needs a file of its own in --results")
    equations = read_equations(arguments.equations)

    NeatGPRegressor(max_time=0.1).fit([[1], [2], [3]], [1, 2, 3])  # compiles
    with threadpool_limits(1), arguments.results.open("a+", encoding="utf-8") as file:
        file.seek(0)
        rows = [json.loads(line) for line in file]
        for group in arguments.groups:
            for name, split in problems(group, equations, arguments.design):
                if not any((row["group"], row["problem"]) == (group, name) for row in rows):
                    new = [{"group": group, "problem": name} | r for r in fits(group, split, rows)]
                    print(*map(json.dumps, new), sep="\n", file=file, flush=True)
                    rows += new
    report(pd.DataFrame(rows))


if __name__ == "__main__":
    main()
