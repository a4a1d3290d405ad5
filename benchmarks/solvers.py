"""What `optuna-race solver` gains on models that it has not seen: `python -m benchmarks.solvers`.

Each solver is tuned on a generated family, and on those models of a published one that its defaults
solve quickly. Every second model is kept from the tuner. Only the tunings that the results file
lacks are run. `cpsat-autotune` takes one model, so it gets the training model of median hardness.
It tunes CP-SAT on several threads, so both tuners also run with a thread for each core. Its closing
tests do not count against its time.
"""

from __future__ import annotations

import argparse
import contextlib
import csv
import io
import json
import logging
import subprocess
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partialmethod
from itertools import compress, product
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from unittest.mock import patch

import numpy as np
import optuna
from scipy import stats

from optuna_race.solvers._process import SolverFailed
from optuna_race.solvers._solver import Solver

N_MODELS, N_SEEDS = 30, 3
HARDEST_SECONDS, LIMIT_SECONDS = 3, 60
MOST_OPERATIONS = 300
RESULTS = Path(__file__).with_name("results") / "solver_command.csv"
COLUMNS = ["solver", "family", "tuner", "threads", "unseen", "verdict", "speed_up", "low", "high"]
COLUMNS += ["wrong_answers"]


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
            from benchmarks.tuning.scenarios.cpsat_shop import random_shop

            path = folder / f"shop{seed:02}.pb"
            random_shop(rng, *rng.integers(8, 11, 2).tolist()).export_to_file(str(path))
        else:
            (path := folder / f"sites{seed:02}.lp").write_text(facilities(rng))
        yield path


def published(name: str, folder: Path, args: Any) -> list[Path]:
    if name == "cpsat":
        from benchmarks.tuning.scenarios.cpsat_shop import job_shop

        for key, shop in json.loads(args.jsplib.read_text()).items():
            if np.size(shop["duration_matrix"]) <= MOST_OPERATIONS:
                model = job_shop(shop["duration_matrix"], shop["machines_matrix"])
                model.export_to_file(str(folder / f"{key}.pb"))
    paths = sorted(folder.glob("*.pb") if name == "cpsat" else args.miplib.resolve().glob("*.mps*"))

    def is_quick(path: Path) -> bool:
        with contextlib.suppress(SolverFailed, ValueError):
            run = Solver(name, [path], [path], None, 1).runner(HARDEST_SECONDS, closing=True)
            return run({}, str(path), 0).status == "ok"
        return False

    with ThreadPoolExecutor(args.cores) as pool:
        return list(compress(paths, pool.map(is_quick, paths)))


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
        model = _cpsat.read(path)
        found = tune_time_to_optimal(model, max(1, 5 * seconds), n_trials=10**9)
        out.write_text(
            str(prepare_known(CachingScorer(model, MinTimeToOptimal(1)), found).parameters)
        )
    logging.disable(logging.NOTSET)
    return "better" if found else "the defaults stand"


def on_unseen(name: str, models: list[Path], settings: Path, threads: int, args: Any) -> list[Any]:
    """The speed-up with its 95% interval over the models, and the number of wrong answers."""
    solvers = [Solver(name, models, models, fixed, threads) for fixed in (None, settings)]
    runners = [solver.runner(LIMIT_SECONDS, closing=True) for solver in solvers]
    jobs = list(product(map(str, models), range(N_SEEDS), runners))
    with ThreadPoolExecutor(args.cores // threads) as pool:
        results = list(pool.map(lambda job: job[2]({}, job[0], job[1]), jobs))
    answers = [(job[0], result.metrics) for job, result in zip(jobs, results, strict=True)]
    for answer in answers:
        solvers[0].answers.note(None, *answer)
    logs = np.log([result.cost for result in results]).reshape(len(models), N_SEEDS, 2)
    gains = (logs[..., 0] - logs[..., 1]).mean(axis=1)
    ratios = np.exp([gains.mean(), *stats.ttest_1samp(gains, 0).confidence_interval()])
    return [*ratios.round(2), sum(solvers[0].answers.refutes(*run) for run in answers[1::2])]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    names, families = ["cpsat", "highs", "scip"], ["generated", "published"]
    parser.add_argument("--solvers", nargs="+", choices=names, default=names)
    parser.add_argument("--families", nargs="+", choices=families, default=families)
    parser.add_argument("--miplib", type=Path, metavar="FOLDER", help="MPS files of MIPLIB 3")
    parser.add_argument("--jsplib", type=Path, metavar="FILE", help="job-shop-lib's instances")
    parser.add_argument("--peer", action="store_true", help="run both tuners, on all cores")
    parser.add_argument("--seconds", type=float, default=600, help="for each tuning")
    parser.add_argument("--cores", type=int, default=2)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--results", type=Path, default=RESULTS)
    args = parser.parse_args()
    if args.peer and args.solvers != ["cpsat"]:
        parser.error("--peer needs --solvers cpsat.")
    needed = {"jsplib" if name == "cpsat" else "miplib" for name in args.solvers}
    if "published" in args.families and (lacking := [x for x in needed if not vars(args)[x]]):
        parser.error(f"The published family needs --{lacking[0]}.")

    if not args.results.exists():
        args.results.write_text(",".join(COLUMNS) + "\n")
    done = [row[:4] for row in csv.reader(args.results.read_text().splitlines())]
    tuners = {"optuna-race": by_command} | ({"cpsat-autotune": by_autotune} if args.peer else {})
    threads = args.cores if args.peer else 1
    for name, family in product(args.solvers, args.families):
        keys = [[name, family, tuner, str(threads)] for tuner in tuners]
        if not (keys := [key for key in keys if key not in done]):
            continue
        with TemporaryDirectory() as text:
            folder, is_ours = Path(text), family == "generated"
            models = [*generated(name, folder)] if is_ours else published(name, folder, args)
            training, unseen = models[::2], models[1::2]
            for key in keys:
                verdict = tuners[key[2]](name, training, folder / key[2], threads, args)
                found = on_unseen(name, unseen, folder / key[2], threads, args)
                with args.results.open("a") as file:
                    print(*key, len(unseen), verdict, *found, sep=",", file=file)
    print(args.results.read_text(), end="")


if __name__ == "__main__":
    main()
