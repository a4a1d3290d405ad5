"""Warm starts beside cold ones. See docs/benchmarks/warm-start.md.

    python -m benchmarks.warm_start [--seeds 20] [--results FILE] [--scenarios NAME ...]

It runs what the results file lacks, and prints the tables.
"""

import argparse
import json
import math
from collections.abc import Callable
from itertools import product
from pathlib import Path
from typing import Any

import optuna
import pandas as pd

import optuna_race
from benchmarks.tuning.scenarios import load
from benchmarks.tuning.space import Config, Parameter, Scenario

SCENARIOS = ("annealing", "bowl")
LONG, SHORT = 1000, 300
Warp = Callable[[int, float], float]
"""From a parameter's index and its place in its range to the place at which it acts."""

# How the earlier job differed: its warp, and its number of instances.
CHANGES: dict[str, tuple[Warp | None, int | None]] = {
    "solver": (lambda index, place: place ** (1.3 if index % 2 else 1 / 1.3), None),
    "instances": (None, 10),
    "misleading": (lambda index, place: 1 - place, None),
}


def moved(parameter: Parameter, index: int, value: Any, warp: Warp) -> Any:
    if parameter.kind == "c":
        return value
    low, high, x = (math.log(v) if parameter.log else v for v in (*parameter.domain, value))
    x = low + (high - low) * warp(index, min(max((x - low) / (high - low), 0), 1))
    x = math.exp(x) if parameter.log else x
    return round(x) if parameter.kind == "i" else x


def tune(
    scenario: Scenario,
    max_runs: int,
    seed: int,
    warp: Warp | None = None,
    n_instances: int | None = None,
    warm_start: optuna.Study | None = None,
) -> optuna.Study:
    def run(config: Config, instance: int, seed: int) -> float:
        for index, p in enumerate(scenario.parameters):
            if warp and p.name in config:
                config[p.name] = moved(p, index, config[p.name], warp)
        return scenario.cost(scenario.settings(config), scenario.train[instance], seed)

    instances = range(n_instances or scenario.n_train)
    objective = optuna_race.RaceObjective(scenario.suggest, run, instances)
    sampler = optuna_race.RaceSampler(seed=seed)
    study = optuna.create_study(sampler=sampler, pruner=optuna_race.FriedmanPruner())
    optuna_race.optimize(study, objective, max_runs=max_runs, warm_start=warm_start)
    return study


def measure(scenario: Scenario, seed: int) -> dict[str, float]:
    studies = {f"cold, {runs}": tune(scenario, runs, seed) for runs in (SHORT, LONG)}
    for name, change in CHANGES.items():
        old = studies[f"{name}: old winner"] = tune(scenario, LONG, 1000 + seed, *change)
        studies[f"{name}: warm, {SHORT}"] = tune(scenario, SHORT, seed, warm_start=old)
    return {name: round(scenario.held_out_cost(s.best_params), 4) for name, s in studies.items()}


def print_table(cells: pd.DataFrame) -> None:
    for row in [["", *cells.columns], ["---"] * (1 + cells.shape[1]), *cells.itertuples()]:
        print("|", " | ".join(map(str, row)), "|")
    print()


def report(results: pd.DataFrame) -> None:
    costs = results.drop(columns="seed").groupby("scenario")
    mean, error = costs.mean(), costs.sem()
    print_table((mean.map("{:.3f} ± ".format) + error.map("{:.3f}".format)).T)
    gains = {
        f"{warm} against {cold}": (mean[cold] - mean[warm])
        / (error[cold] ** 2 + error[warm] ** 2) ** 0.5
        for warm, cold in product(mean.filter(like="warm"), mean.filter(like="cold"))
    }
    print_table(pd.DataFrame(gains).map("{:+.1f}".format).T)
    print("Seeds:", costs.size().to_dict())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    default = Path(__file__).parent / "results" / "warm_start.jsonl"
    parser.add_argument("--results", type=Path, default=default)
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--scenarios", nargs="+", default=SCENARIOS)
    args = parser.parse_args()
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    with args.results.open("a+", buffering=1) as file:
        file.seek(0)
        done = {(row["seed"], row["scenario"]) for row in map(json.loads, file)}
        for seed, name in product(range(args.seeds), args.scenarios):
            if (seed, name) not in done:
                row = {"scenario": name, "seed": seed} | measure(load(name), seed)
                print(json.dumps(row), file=file)
    report(pd.read_json(args.results, lines=True))


if __name__ == "__main__":
    main()
