"""Tune simulated annealing for the travelling salesman, then check that the gain is real."""

import math
import random
from typing import Any

import optuna

import optuna_race

Cities = list[tuple[float, float]]

DEFAULTS = {"temperature": 1.0, "cooling": 0.001, "move": "swap"}


def random_cities(seed: int) -> Cities:
    rng = random.Random(seed)
    return [(rng.random(), rng.random()) for _ in range(rng.randint(15, 30))]


def length(tour: Cities) -> float:
    return sum(map(math.dist, tour, tour[1:] + tour[:1]))


def suggest(trial: optuna.Trial) -> dict[str, Any]:
    config: dict[str, Any] = {
        "temperature": trial.suggest_float("temperature", 1e-3, 10, log=True),
        "cooling": trial.suggest_float("cooling", 1e-4, 0.1, log=True),
        "move": trial.suggest_categorical("move", ["swap", "reverse"]),
    }
    if config["move"] == "reverse":
        config["reach"] = trial.suggest_int("reach", 2, 15)
    return config


def anneal(config: dict[str, Any], cities: Cities, seed: int) -> float:
    rng = random.Random(seed)
    tour, temperature = cities, config["temperature"]
    cost = length(tour)
    for _ in range(600):
        other, i = tour.copy(), rng.randrange(len(tour))
        if config["move"] == "swap":
            j = rng.randrange(len(tour))
            other[i], other[j] = other[j], other[i]
        else:
            j = i + rng.randint(2, config["reach"])
            other[i:j] = reversed(other[i:j])
        if (new_cost := length(other)) < cost + temperature * rng.expovariate(1):
            tour, cost = other, new_cost
        temperature *= 1 - config["cooling"]
    return cost


def main() -> None:
    objective = optuna_race.RaceObjective(suggest, anneal, map(random_cities, range(20)))
    study = optuna.create_study(
        sampler=optuna_race.RaceSampler(seed=0), pruner=optuna_race.FriedmanPruner()
    )
    study.enqueue_trial(DEFAULTS)
    optuna_race.optimize(study, objective, max_runs=400)
    print(study.best_params)

    unseen = [random_cities(seed) for seed in range(100, 120)]
    print(optuna_race.validate(study, objective, unseen, baseline=DEFAULTS))
    print(optuna_race.ablation(study, objective, unseen, baseline=DEFAULTS))


if __name__ == "__main__":
    main()
