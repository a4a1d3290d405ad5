"""Small targets with known optima, and ways to compare studies."""

import random

import optuna
import pytest

import optuna_race
from optuna_race import FriedmanPruner, RaceObjective, RaceSampler
from optuna_race._variants import DEFAULT_VARIANT, VARIANTS

every_variant = pytest.mark.parametrize("variant", list(VARIANTS))


def new_study(variant=DEFAULT_VARIANT, *, seed=0, n_candidates=None, pruner=None, **options):
    sampler = RaceSampler(variant, seed=seed, n_candidates=n_candidates)
    if "storage" in options:
        options = {"study_name": "race", "load_if_exists": True} | options
    return optuna.create_study(sampler=sampler, pruner=pruner or FriedmanPruner(), **options)


def noise(config, seed):
    return random.Random(f"{sorted(config.items())} {seed}").gauss(0, 1)


def box(n_parameters):
    return lambda trial: {f"x{i}": trial.suggest_float(f"x{i}", 0, 1) for i in range(n_parameters)}


def distance(config):
    return sum((x - 0.3) ** 2 for x in config.values())


def bowl_run(config, instance, seed):
    return (1 + instance % 3) * (distance(config) + 0.03 * noise(config, seed))


def bowl(n_parameters=2, instances=range(10), run=bowl_run, **options):
    return RaceObjective(box(n_parameters), run, instances, **options)


def suggest_mixed(trial):
    config = {
        "rate": trial.suggest_float("rate", 1e-4, 1, log=True),
        "share": trial.suggest_float("share", 0, 1, step=0.1),
        "size": trial.suggest_int("size", 1, 1000, log=True),
        "depth": trial.suggest_int("depth", 0, 12, step=3),
        "method": trial.suggest_categorical("method", ["plain", "tabu", None]),
    }
    if config["method"] == "tabu":
        config["tenure"] = trial.suggest_int("tenure", 1, config["depth"] + 1)
    return config


def run_mixed(config, instance, seed):
    cost = abs(config["share"] - 0.3) + config["rate"] + (config["method"] != "tabu")
    return cost + 0.1 * noise({k: str(v) for k, v in config.items()}, seed)


def mixed(run=run_mixed, **options):
    return RaceObjective(suggest_mixed, run, range(6), **options)


def suggest_twelve(trial):
    return {"a": trial.suggest_int("a", 0, 3), "b": trial.suggest_categorical("b", [0, 1, 2])}


def run_twelve(config, instance, seed):
    return abs(config["a"] - 2) + abs(config["b"] - 1) + 0.3 * noise(config, seed)


class Recorder:
    """Wraps a `run` and keeps its calls."""

    def __init__(self, run):
        self.run = run
        self.calls = []

    def __call__(self, config, instance, seed):
        self.calls.append((tuple(sorted(config.items())), instance, seed))
        return self.run(config, instance, seed)


def content(study):
    """All that must not depend on workers, storage or interruptions."""
    trials = [
        (t.state, t.params, t.values, t.user_attrs, repr(sorted(t.intermediate_values.items())))
        for t in study.get_trials(deepcopy=False)
    ]
    runs = [repr(run._replace(time=0)) for run in optuna_race.runs(study)]
    return trials, runs, [trial.number for trial in optuna_race.elites(study)]
