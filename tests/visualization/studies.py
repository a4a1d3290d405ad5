"""Small studies with log, categorical and conditional parameters, failures and awkward text."""

import math

import numpy as np
import optuna

import optuna_race

MARKUP = "<a href='x'>$a$</a>"
ERROR = "</script><img src=x onerror=alert(1)> & co"
NAMES = [MARKUP, "=1+1", "größe", *(f"i{i}" for i in range(3, 8))]
BASELINE = {"rate": 1.0, "mode": "plain", "k": 4}


def suggest(trial):
    config = {
        "rate": trial.suggest_float("rate", 1e-4, 10, log=True),
        "mode": trial.suggest_categorical("mode", ["plain", "<b>tabu</b>", None]),
        "k": trial.suggest_int("k", 1, 4),
    }
    if config["mode"] == "<b>tabu</b>":
        config["tenure"] = trial.suggest_int("tenure", 1, 100)
    return config


def run(config, instance, seed):
    rng = np.random.default_rng([seed, int(1e9 * config["rate"])])
    if rng.random() < 0.04:
        raise RuntimeError(ERROR)
    cost = 1 + (math.log10(config["rate"]) + 2) ** 2 / 4 + config["k"] / 20
    cost *= (1 + instance) * rng.lognormal(0, 0.2)
    return optuna_race.Result(cost, metrics={"size": config["k"] + instance})


def run_two(config, instance, seed):
    return run(config, instance, seed).cost, config["k"]


def objective_of(function=run):
    return optuna_race.RaceObjective(suggest, function, range(len(NAMES)), names=NAMES)


def new_study(variant="gaussian", n_candidates=None, **options):
    sampler = optuna_race.RaceSampler(variant, n_candidates=n_candidates, seed=0)
    return optuna.create_study(sampler=sampler, pruner=optuna_race.FriedmanPruner(), **options)


def traces(figure, name):
    return [trace for trace in figure.data if trace.name == name]


def note_of(figure):
    return figure.layout.title.subtitle.text.replace("<br>", " ")
