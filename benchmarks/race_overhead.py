"""What the tuner itself costs for each run: a target that takes no time, 8 parameters, in memory.

python -m benchmarks.race_overhead [--rscript PATH]
"""

import argparse
import math
import subprocess
import time
from typing import Any

import numpy as np
import optuna

import optuna_race

N_PARAMETERS = 8
N_INSTANCES = 20

# The same target as `run`, as an R function inside irace's own process.
IRACE = f"""
suppressMessages(library(irace))
space <- paste0("x", 1:{N_PARAMETERS}, ' "" r (0, 1)', collapse = "\\n")
runner <- function(experiment, scenario) {{
  x <- as.numeric(experiment$configuration[paste0("x", 1:{N_PARAMETERS})])
  list(cost = sum((x - 0.3)^2) + 0.1 * sin(experiment$seed + 1e4 * x[1]))
}}
scenario <- list(parameters = readParameters(text = space), targetRunner = runner, quiet = TRUE,
  instances = 1:{N_INSTANCES}, maxExperiments = 10000, logFile = "", seed = 1)
cat(sum(system.time(irace(scenario))[1:2]) / 10000 * 1000)
"""


def suggest(trial: optuna.Trial) -> list[float]:
    return [trial.suggest_float(f"x{i}", 0, 1) for i in range(N_PARAMETERS)]


def run(config: list[float], instance: int, seed: int) -> float:
    return sum((x - 0.3) ** 2 for x in config) + 0.1 * math.sin(seed + 1e4 * config[0])


def cost_per_run(variant: str, n_runs: int, streaming: bool = False) -> float:
    """CPU milliseconds, the target's few microseconds included."""
    sampler = optuna_race.RaceSampler(variant, seed=0)
    study = optuna.create_study(sampler=sampler, pruner=optuna_race.FriedmanPruner())
    objective = optuna_race.RaceObjective(suggest, run, range(N_INSTANCES))
    start = time.process_time()
    if streaming:
        study.optimize(objective, n_trials=n_runs // 12)
    else:
        optuna_race.optimize(study, objective, max_runs=n_runs)
    return (time.process_time() - start) * 1000 / len(optuna_race.runs(study))


def cost_per_test(costs: Any) -> float:
    start = time.process_time()
    for _ in range(100):
        optuna_race.friedman_test(costs)
    return (time.process_time() - start) * 10


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rscript", help="an Rscript that has irace, to measure it too")
    arguments = parser.parse_args()
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    cost_per_run("gaussian", 300)

    print("ms a run at 1,000, 10,000 and 100,000 runs")
    for variant, streaming in (("gaussian", False), ("irace", False), ("gaussian", True)):
        costs = [cost_per_run(variant, n_runs, streaming) for n_runs in (1000, 10_000, 100_000)]
        print(variant, "streaming" if streaming else "lock-step", *(f"{c:.2f}" for c in costs))
    if arguments.rscript:
        peer = subprocess.run(
            [arguments.rscript, "-"], input=IRACE, capture_output=True, text=True, check=True
        )
        print(f"R irace at 10,000 runs: {float(peer.stdout.split()[-1]):.2f}")

    print("ms a Friedman test on distinct, tied, all-tied and infinite costs")
    for shape in ((30, 200), (12, 2)):
        distinct = np.random.default_rng(0).random(shape)
        tables = (
            distinct,
            distinct.round(),
            np.ones(shape),
            np.where(distinct < 0.3, np.inf, distinct),
        )
        print(shape, *(f"{cost_per_test(table):.2f}" for table in tables))


if __name__ == "__main__":
    main()
