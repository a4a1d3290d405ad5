"""What the dashboard's feed, the figures and the report cost when the target costs nothing.

python -m benchmarks.figures --variant guided --runs 5000
"""

import argparse
import random
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import optuna

import optuna_race
from optuna_race import visualization


def suggest(trial: optuna.Trial) -> list[float]:
    return [trial.suggest_float(name, 0, 1) for name in "abcd"]


def run(config: list[float], instance: int, seed: int) -> float:
    return instance + sum(config) + random.Random(seed + config[0]).random()


def seconds(function: Callable[..., Any], *arguments: Any) -> float:
    start = time.process_time()
    function(*arguments)
    return time.process_time() - start


def measure(folder: Path, variant: str, n_candidates: int | None, max_runs: int) -> None:
    journal = folder / "race.log"
    study = optuna.create_study(
        storage=optuna_race.open_journal(journal),
        sampler=optuna_race.RaceSampler(variant, n_candidates=n_candidates, seed=0),
        pruner=optuna_race.FriedmanPruner(),
    )
    # The feed that `optimize` would use, passed by hand so that it can be timed.
    feed, spent = visualization.DashboardFeed(study), []
    race = partial(
        optuna_race.optimize,
        max_runs=max_runs,
        dashboard=False,
        callbacks=[lambda study: spent.append(seconds(feed, study))],
    )
    total = seconds(race, study, optuna_race.RaceObjective(suggest, run, range(10)))
    last = seconds(feed.__exit__)
    lines = journal.read_bytes().splitlines()
    fed = sum(len(line) for line in lines if b"dashboard:" in line)
    print(f"{len(optuna_race.runs(study))} runs, {len(spent)} races, {len(study.trials)} trials")
    print(f"tuning {total + last:.1f} s; feed {sum(spent):.2f} s and {last:.2f} s at the end")
    print(f"journal {journal.stat().st_size / 1e6:.1f} MB; feed {fed / 1e3:.0f} kB")
    for analyse in optuna_race.estimates, optuna_race.importances:
        print(f"{analyse.__name__} {seconds(analyse, study):.2f} s")
    for name in "progress", "race":
        print(f"plot_{name} {seconds(getattr(visualization, f'plot_{name}'), study):.2f} s")
    for write, name in (visualization.write_report, "a.html"), (optuna_race.export_csv, "a.csv"):
        taken = seconds(write, study, folder / name)
        print(f"{write.__name__} {taken:.2f} s, {(folder / name).stat().st_size / 1e6:.1f} MB")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--variant", default="guided")
    parser.add_argument("--candidates", type=int)
    parser.add_argument("--runs", type=int, default=5000)
    arguments = parser.parse_args()
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    with tempfile.TemporaryDirectory() as folder:
        measure(Path(folder), arguments.variant, arguments.candidates, arguments.runs)


if __name__ == "__main__":
    main()
