"""How busy 32 workers are when run times have a heavy tail, and what running ahead costs.

Workers are threads that sleep, so the real driver is measured on a machine with few cores.

python -m benchmarks.race_workers [VARIANT ...]
"""

import argparse
import math
import random
import statistics
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import optuna

import optuna_race

N_WORKERS = 32
N_PARAMETERS = 8
# Log-normal: one run in a hundred takes ten times the median.
SIGMA = 1.0


def suggest(trial: optuna.Trial) -> list[float]:
    return [trial.suggest_float(f"x{i}", 0, 1) for i in range(N_PARAMETERS)]


def regret(config: list[float]) -> float:
    return sum((x - 0.3) ** 2 for x in config)


def measure(
    variant: str, run_ahead: bool, seed: int, n_runs: int, mean_seconds: float
) -> tuple[float, float, float]:
    """The busy share of worker time, the wall clock in mean run times, and the winner's regret."""

    def run(config: list[float], instance: int, seed: int) -> optuna_race.Result:
        rng = random.Random(f"{config} {seed}")
        seconds = mean_seconds * rng.lognormvariate(0, SIGMA) / math.exp(SIGMA**2 / 2)
        time.sleep(seconds)
        return optuna_race.Result(regret(config) + rng.gauss(0, 0.1), time=seconds)

    optuna.logging.set_verbosity(optuna.logging.WARNING)
    sampler = optuna_race.RaceSampler(variant, seed=seed)
    study = optuna.create_study(sampler=sampler, pruner=optuna_race.FriedmanPruner())
    objective = optuna_race.RaceObjective(suggest, run, range(20))
    with ThreadPoolExecutor(N_WORKERS) as pool:
        start = time.perf_counter()
        optuna_race.optimize(study, objective, max_runs=n_runs, executor=pool, run_ahead=run_ahead)
        wall = time.perf_counter() - start
    busy = sum(record.time for record in optuna_race.runs(study))
    return busy / (N_WORKERS * wall), wall / mean_seconds, regret([*study.best_params.values()])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("variants", nargs="*", default=["guided", "irace", "gaussian"])
    parser.add_argument("--runs", type=int, default=5000)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--mean-seconds", type=float, default=0.5)
    arguments = parser.parse_args()
    settings = [(variant, ahead) for variant in arguments.variants for ahead in (True, False)]
    sizes = arguments.runs, arguments.mean_seconds
    # The studies sleep nearly all the time, so they can go side by side.
    with ProcessPoolExecutor(len(settings) * arguments.seeds) as pool:
        started = [
            [pool.submit(measure, *setting, seed, *sizes) for seed in range(arguments.seeds)]
            for setting in settings
        ]
        for (variant, run_ahead), futures in zip(settings, started, strict=True):
            columns = zip(*(future.result() for future in futures), strict=True)
            busy, wall, found = map(statistics.mean, columns)
            print(f"{variant} {run_ahead=}: busy {busy:.0%}, wall {wall:.0f}, regret {found:.4f}")


if __name__ == "__main__":
    main()
