"""Repeat the experiment of Trujillo et al. (2020): race neat-GP's settings, then judge the winners.

    python -m benchmarks.neatgp_study FOLDER --jobs -1

Run the same command again to go on after an interruption. ``benchmarks.neatgp_study_report``
turns the folder into the tables of ``docs/neat-gp-study.md``.
"""

import argparse
import contextlib
import json
import sqlite3
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import joblib
import optuna

import optuna_race
from benchmarks.neatgp_standard import standard_gp
from neatgp_objective import NeatGPObjective, evolve
from neatgp_objective._evolve import rmse
from neatgp_objective._objective import SETS
from neatgp_objective._run import split_of

VARIANTS = ("original", "elitism", "gaussian")
BOTH = "both"  # the guided variant, raced on error and size
STANDARD_GP: Mapping[str, Any] = {}  # in place of a configuration
SEED = 0
# A race's seeds are below 2**31, so these are fresh.
FRESH_SEEDS = range(2**31, 2**31 + 30)


class Measurement(NamedTuple):
    train_rmse: float
    test_rmse: float
    mean_size: float
    cpu_seconds: float


@dataclass(frozen=True)
class Runs:
    """Every run made so far.

    The variants share a seed, so they share their slots and many of their random candidates. A run
    depends only on its configuration, problem and seed, and is made once for all of them.
    """

    path: Path

    def measure(self, config: Mapping[str, Any], problem: str, seed: int) -> Measurement:
        if (known := self.find(config, problem, seed)) is None:
            known = _measure(config, problem, seed)
            self._execute(
                "INSERT OR IGNORE INTO runs VALUES (?, ?, ?, ?)",
                (json.dumps(config, sort_keys=True), problem, seed, json.dumps(known)),
            )
        return known

    def find(self, config: Mapping[str, Any], problem: str, seed: int) -> Measurement | None:
        rows = self._execute(
            "SELECT result FROM runs WHERE (config, problem, seed) = (?, ?, ?)",
            (json.dumps(config, sort_keys=True), problem, seed),
        )
        return Measurement(*json.loads(rows[0][0])) if rows else None

    def all(self) -> list[tuple[str, int, Measurement]]:
        rows = self._execute("SELECT problem, seed, result FROM runs", ())
        return [(problem, seed, Measurement(*json.loads(text))) for problem, seed, text in rows]

    def _execute(self, statement: str, values: tuple[Any, ...]) -> list[Any]:
        with contextlib.closing(sqlite3.connect(self.path, timeout=60)) as database, database:
            database.execute("PRAGMA synchronous = OFF")
            database.execute(
                "CREATE TABLE IF NOT EXISTS runs "
                "(config, problem, seed, result, PRIMARY KEY (config, problem, seed))"
            )
            return database.execute(statement, values).fetchall()


def _measure(config: Mapping[str, Any], problem: str, seed: int) -> Measurement:
    X, y, X_test, y_test = split_of(problem, seed)
    start = time.process_time()
    result = evolve(X, y, seed=seed, **config) if config else standard_gp(X, y, seed)
    test_rmse = rmse(result.predict(X_test), y_test)
    return Measurement(result.train_rmse, test_rmse, result.mean_size, time.process_time() - start)


def _remembering(runs: Runs, with_size: bool) -> Callable[..., optuna_race.Result]:
    def run(config: Mapping[str, float], problem: str, seed: int) -> optuna_race.Result:
        train, test, size, seconds = runs.measure(config, problem, seed)
        metrics = {"test_rmse": test, "mean_size": size}
        return optuna_race.Result((train, size) if with_size else train, seconds, metrics)

    return run


def journal_of(folder: Path, problems: str, variant: str) -> Path:
    return folder / f"{problems}-{variant}.journal"


def load(folder: Path, problems: str, variant: str) -> optuna.Study:
    storage = optuna_race.open_journal(journal_of(folder, problems, variant))
    return optuna.load_study(study_name=f"{problems}-{variant}", storage=storage)


def race(folder: Path, problems: str, variant: str, arguments: argparse.Namespace) -> None:
    with_size = variant == BOTH
    plain = NeatGPObjective(problems, with_size=with_size)
    run = _remembering(Runs(folder / "runs.sqlite"), with_size)
    objective = optuna_race.RaceObjective(
        plain.suggest, run, plain.instances, aggregate=plain._aggregate
    )
    if with_size:
        sampler, budget = optuna_race.RaceSampler("guided", seed=SEED), {"max_runs": arguments.runs}
    else:
        sampler = optuna_race.RaceSampler(variant, n_candidates=arguments.candidates, seed=SEED)
        budget = {"n_races": arguments.races}
    study = optuna.create_study(
        study_name=f"{problems}-{variant}",
        storage=optuna_race.open_journal(journal_of(folder, problems, variant)),
        directions=plain.directions,
        sampler=sampler,
        pruner=optuna_race.FriedmanPruner(),
        load_if_exists=True,
    )
    optuna_race.optimize(study, objective, n_jobs=arguments.jobs, **budget)


def contestants(folder: Path, problems: str) -> dict[str, Mapping[str, Any]]:
    """The settings to judge on fresh seeds. The choice uses the races' results alone."""
    found: dict[str, Mapping[str, Any]] = {"manual": dict(NeatGPObjective.MANUAL)}
    for variant in VARIANTS:
        if journal_of(folder, problems, variant).exists():
            found[variant] = optuna_race.elites(load(folder, problems, variant))[0].params
    if journal_of(folder, problems, BOTH).exists():
        front = sorted(load(folder, problems, BOTH).best_trials, key=lambda trial: trial.values)
        found |= {f"{BOTH} {place}": trial.params for place, trial in enumerate(front, 1)}
    return found | {"standard GP": STANDARD_GP}


def judge(folder: Path, problems: str, n_jobs: int) -> None:
    runs, configs = Runs(folder / "runs.sqlite"), contestants(folder, problems).values()
    joblib.Parallel(n_jobs)(
        joblib.delayed(runs.measure)(config, problem, seed)
        for seed in FRESH_SEEDS
        for problem in SETS[problems]
        for config in configs
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path, help="for the journals")
    parser.add_argument("--sets", nargs="+", choices=SETS, default=list(SETS))
    parser.add_argument("--variants", nargs="*", choices=[*VARIANTS, BOTH])
    parser.add_argument("--candidates", type=int, default=200)
    parser.add_argument("--races", type=int, default=10)
    parser.add_argument("--runs", type=int, default=15_000, help=f"for the variant {BOTH}")
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--race-only", action="store_true", help="leave out the fresh seeds")
    arguments = parser.parse_args()

    arguments.folder.mkdir(parents=True, exist_ok=True)
    for problems in arguments.sets:
        usual = (*VARIANTS, BOTH) if problems == "easy" else VARIANTS
        for variant in usual if arguments.variants is None else arguments.variants:
            race(arguments.folder, problems, variant, arguments)
        if not arguments.race_only:
            judge(arguments.folder, problems, arguments.jobs)


if __name__ == "__main__":
    main()
