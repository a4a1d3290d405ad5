"""What `optuna-race solver` gains on models that it has not seen: `python -m benchmarks.solvers`.

Each solver is tuned on a generated family and, with `--miplib FOLDER`, on every second of those
models of MIPLIB 3 that its defaults solve quickly. `cpsat-autotune` takes one model, so it
gets the training model of median hardness. It tunes CP-SAT on several threads, so both tuners also
run with a thread for each core. Its closing tests do not count against its time.
"""

from __future__ import annotations

import argparse
import contextlib
import io
import json
import logging
import subprocess
import sys
from collections.abc import Iterator
from functools import partialmethod
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from unittest.mock import patch

import numpy as np
import optuna
from scipy import stats

from optuna_race.solvers._process import SolverFailed, call
from optuna_race.solvers._solver import Solver

N_MODELS, N_SEEDS = 30, 3
HARDEST_SECONDS, LIMIT_SECONDS = 10, 60


def facilities(rng: np.random.Generator) -> str:
    """Which sites to open, and which one serves each client, as an LP file."""
    n_sites, n_clients = int(rng.integers(6, 10)), int(rng.integers(15, 26))
    sites, clients = rng.random((n_sites, 1, 2)), rng.random((n_clients, 2))
    demand = rng.integers(5, 36, n_clients)
    costs = (10 * np.linalg.norm(sites - clients, axis=2) * demand).astype(int)
    capacity = (rng.uniform(1.5, 3.5, n_sites) * demand.sum() / n_sites).astype(int)
    terms = {f"x{s}_{c}": cost for (s, c), cost in np.ndenumerate(costs)}
    terms |= {f"y{s}": int(20 * size**0.5 + rng.integers(90)) for s, size in enumerate(capacity)}
    rows = [" + ".join(f"x{s}_{c}" for s in range(n_sites)) + " = 1" for c in range(n_clients)]
    for s, size in enumerate(capacity):
        rows.append(
            " + ".join(f"{d} x{s}_{c}" for c, d in enumerate(demand)) + f" - {size} y{s} <= 0"
        )
    total = (f"+ {cost} {name}" for name, cost in terms.items())
    return "\n".join(["Minimize", *total, "Subject To", *rows, "Binary", *terms, "End", ""])


def generated(name: str, folder: Path) -> Iterator[Path]:
    for seed in range(2 * N_MODELS):
        rng = np.random.default_rng(seed)
        if name == "cpsat":
            from benchmarks.tuning.scenarios.cpsat_shop import job_shop

            path = folder / f"shop{seed:02}.pb"
            job_shop(rng, *rng.integers(8, 11, 2).tolist()).export_to_file(str(path))
        else:
            (path := folder / f"sites{seed:02}.lp").write_text(facilities(rng))
        yield path


def quick(name: str, folder: Path) -> Iterator[Path]:
    """CP-SAT gets only the models without continuous variables."""
    for path in sorted(folder.resolve().glob("*.mps*")):
        with contextlib.suppress(SolverFailed):
            if "rounded" not in call(name, 1, "kinds", str(path)):
                run = Solver(name, [path], [path], None, 1).runner(HARDEST_SECONDS, closing=True)
                if run({}, str(path), 0).status == "ok":
                    yield path


def by_command(name: str, models: list[Path], out: Path, threads: int, args: Any) -> str:
    program = [sys.executable, "-c", "from optuna_race._cli import main; exit(main())"]
    options = ["--time", args.seconds, "--threads", threads, "--parallel", args.cores // threads]
    options += ["--seed", args.seed, "--out", out, "--journal", f"{out}.journal"]
    words = [*program, "solver", name, *map(str, models + options), "--json", "--quiet"]
    return json.loads(subprocess.check_output(words))["verdict"]


def by_autotune(name: str, models: list[Path], out: Path, threads: int, args: Any) -> str:
    from cpsat_autotune import tune_time_to_optimal
    from cpsat_autotune.caching_solver import CachingScorer
    from cpsat_autotune.metrics import MinTimeToOptimal
    from ortools.sat import sat_parameters_pb2
    from ortools.sat.python import cp_model

    from optuna_race.solvers import _cpsat

    run = Solver(name, models, models, None, threads).runner(LIMIT_SECONDS, closing=True)
    seconds, path = sorted((run({}, str(m), 0).cost, str(m)) for m in models)[len(models) // 2]
    real, prepare = cp_model.CpSolver, CachingScorer._prepare_solver

    # It was written for an OR-Tools whose `parameters` were a protocol buffer, with more values.
    class OlderSolver:
        def __init__(self) -> None:
            self.parameters = sat_parameters_pb2.SatParameters(num_workers=threads)

        def solve(self, model: Any) -> Any:
            solver = real()
            solver.parameters.merge_text_format(str(self.parameters))
            return solver.solve(model)

    def prepare_known(scorer: Any, params: dict[str, Any]) -> Any:
        known = {}
        for key, value in params.items():
            with contextlib.suppress(ValueError):
                sat_parameters_pb2.SatParameters(**{key: value})
                known[key] = value
        return prepare(scorer, known)

    in_time = partialmethod(optuna.Study.optimize, timeout=args.seconds)
    logging.disable(logging.WARNING)
    with (
        patch.object(cp_model, "CpSolver", OlderSolver),
        patch.object(CachingScorer, "_prepare_solver", prepare_known),
        patch.object(optuna.Study, "optimize", in_time),
        contextlib.redirect_stdout(io.StringIO()),
    ):
        model = as_cp_model(_cpsat.read(path))
        found = tune_time_to_optimal(model, max(1, 5 * seconds), n_trials=10**9)
        out.write_text(
            str(prepare_known(CachingScorer(model, MinTimeToOptimal(1)), found).parameters)
        )
    logging.disable(logging.NOTSET)
    return "better" if found else "the defaults stand"


def as_cp_model(program: Any) -> Any:
    """`cpsat-autotune` takes no MPS file."""
    from ortools.sat.python import cp_model

    if isinstance(program, cp_model.CpModel):
        return program
    model, proto = cp_model.CpModel(), program.export_to_proto()

    def whole(*numbers: float) -> list[int]:
        if not all(np.isinf(x) or x.is_integer() for x in numbers):
            raise ValueError("`cpsat-autotune` needs a model with whole coefficients.")
        return np.clip(numbers, -1e9, 1e9).astype(int).tolist()

    x = [model.new_int_var(*whole(v.lower_bound, v.upper_bound), "") for v in proto.variable]
    for row in proto.constraint:
        total = cp_model.LinearExpr.weighted_sum(
            [x[k] for k in row.var_index], whole(*row.coefficient)
        )
        model.add_linear_constraint(total, *whole(row.lower_bound, row.upper_bound))
    costs = [v.objective_coefficient for v in proto.variable]
    (model.maximize if proto.maximize else model.minimize)(
        cp_model.LinearExpr.weighted_sum(x, costs)
    )
    return model


def on_unseen(name: str, models: list[Path], settings: Path, threads: int) -> str:
    """The speed-up with its 95% interval over the models, and the wrong answers."""
    solvers = [Solver(name, models, models, fixed, threads) for fixed in (None, settings)]
    answers, logs = solvers[0].answers, np.zeros((len(models), N_SEEDS, 2))
    tuned = []
    for k, seed, side in np.ndindex(logs.shape):
        result = solvers[side].runner(LIMIT_SECONDS, closing=True)({}, str(models[k]), seed)
        logs[k, seed, side] = np.log(result.cost)
        answers.note(None, str(models[k]), result.metrics)
        tuned += [(str(models[k]), result.metrics)] * side
    gains = (logs[..., 0] - logs[..., 1]).mean(axis=1)
    text = f"{np.exp(gains.mean()):.2f}"
    if len(gains) > 1:
        text += " ({:.2f} to {:.2f})".format(
            *np.exp(stats.ttest_1samp(gains, 0).confidence_interval())
        )
    return f"{text} | {sum(answers.refutes(*run) for run in tuned)}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    names = ["cpsat", "highs", "scip"]
    parser.add_argument("--solvers", nargs="+", choices=names, default=names)
    parser.add_argument("--miplib", type=Path, metavar="FOLDER", help="MPS files of MIPLIB 3")
    parser.add_argument("--seconds", type=float, default=600, help="for each tuning")
    parser.add_argument("--cores", type=int, default=2)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()

    print("| solver | family | unseen | tuner | threads | verdict | speed-up | wrong answers |")
    print("|---" * 8 + "|")
    for name in args.solvers:
        tuners = [("optuna-race", by_command, 1)]
        if name == "cpsat":
            tuners += [("optuna-race", by_command, args.cores)] * (args.cores > 1)
            tuners += [("cpsat-autotune", by_autotune, args.cores)]
        with TemporaryDirectory() as folder:
            own = "job shops" if name == "cpsat" else "facility location"
            families = {own: [*generated(name, Path(folder))]}
            if args.miplib:
                families["MIPLIB 3"] = [*quick(name, args.miplib)]
            for (family, models), (tuner, tune, threads) in product(families.items(), tuners):
                training, unseen = models[::2], models[1::2]
                out = Path(folder, f"{family} {tuner} {threads}")
                verdict = tune(name, training, out, threads, args)
                found = on_unseen(name, unseen, out, threads)
                cells = name, family, len(unseen), tuner, threads, verdict, found
                print(f"| {' | '.join(map(str, cells))} |", flush=True)


if __name__ == "__main__":
    main()
