"""Whole tunings, scored by the true cost of what they return."""

import zlib

import moocore
import numpy as np
import optuna
import pytest

import optuna_race
from optuna_race import FriedmanPruner, RaceObjective, RaceSampler


def noise(config, seed, size=None):
    return np.random.default_rng([seed, zlib.crc32(repr(config).encode())]).standard_normal(size)


def suggest(trial):
    config = {f"x{k}": trial.suggest_float(f"x{k}", 0, 1) for k in range(6)}
    config["mode"] = trial.suggest_categorical("mode", ["plain", "deep", "odd"])
    if config["mode"] == "deep":
        config["depth"] = trial.suggest_int("depth", 1, 100, log=True)
    return config


def regret(config):
    extra = 0.2 * np.log10(config["depth"] / 10) ** 2 if config["mode"] == "deep" else 0.3
    return extra + sum((config[f"x{k}"] - 0.2 - 0.1 * k) ** 2 for k in range(6))


def run(config, scale, seed):
    return scale * (1 + regret(config) + 0.1 * noise(config, seed))


def tuned(variant, objective, max_runs, seed, **options):
    sampler = RaceSampler(variant, seed=seed)
    study = optuna.create_study(sampler=sampler, pruner=FriedmanPruner(), **options)
    optuna_race.optimize(study, objective, max_runs=max_runs)
    return study


def test_it_comes_close_to_the_optimum_on_instances_of_any_scale():
    objective = RaceObjective(suggest, run, np.geomspace(1, 1000, 30).tolist())
    # A uniform draw has the regret 0.9 on average.
    assert (
        np.median([regret(tuned("guided", objective, 300, s).best_params) for s in range(3)]) < 0.2
    )


def test_it_learns_to_stay_out_of_a_region_that_fails():
    def fragile(config, scale, seed):
        return np.nan if config["x0"] > 0.5 else run(config, scale, seed)

    runs = optuna_race.runs(tuned("guided", RaceObjective(suggest, fragile, [1]), 400, 0))
    assert np.mean([run.status != "ok" for run in runs[200:]]) < 0.15


def test_it_gives_up_a_small_edge_that_brings_rare_disasters():
    def risky(config, scale, seed):
        luck = noise(config, seed, 2)
        if config["x5"] > 0.6 and luck[1] > 1.3:
            return 40 * scale
        return scale * (1 + regret(config) - 0.3 * config["x5"] + 0.2 * luck[0])

    objective = RaceObjective(suggest, risky, [1, 3, 10])
    winners = [tuned("guided", objective, 600, seed).best_params for seed in range(5)]
    assert sum(winner["x5"] <= 0.6 for winner in winners) >= 3


def test_without_noise_the_best_configuration_run_is_the_winner():
    objective = RaceObjective(suggest, lambda c, i, s: regret(c), [0], deterministic=True)
    study = tuned("guided", objective, 200, 0)
    assert study.best_value == min(run.cost for run in optuna_race.runs(study))
    assert study.best_value < 0.02


def test_in_a_finite_space_dropped_candidates_come_back():
    def corners(trial):
        return [trial.suggest_categorical(f"c{k}", [0, 1, 2]) for k in range(4)]

    objective = RaceObjective(corners, lambda c, i, s: sum(c) + noise(c, s), range(20))
    study = tuned("guided", objective, 400, 0)
    assert sum(study.best_params.values()) == 0
    assert len(study.trials) > len({run.candidate for run in optuna_race.runs(study)})


def test_two_objectives_get_most_of_their_front():
    def costs(config):
        distance = 1 + 3 * sum((config[f"x{k}"] - 0.4) ** 2 for k in range(1, 6))
        return distance * np.array([config["x0"], 1 - config["x0"] ** 0.5])

    objective = RaceObjective(suggest, lambda c, i, s: tuple(costs(c) + noise(c, s, 2) / 20), [0])

    def volume(variant, seed):
        study = tuned(variant, objective, 400, seed, directions=["minimize"] * 2)
        return moocore.hypervolume([costs(t.params) for t in study.best_trials], ref=[1.2, 1.2])

    # The true front has the volume 1.44 - 1/3.
    assert volume("guided", 0) > 0.8


@pytest.mark.parametrize("sign", [1, -1])
def test_on_an_ordinary_objective_it_nears_the_optimum(sign):
    def best(sampler):
        study = optuna.create_study(
            sampler=sampler, direction="minimize" if sign > 0 else "maximize"
        )
        study.optimize(lambda trial: sign * regret(suggest(trial)), n_trials=80)
        return sign * study.best_value

    assert np.median([best(RaceSampler(seed=seed)) for seed in range(3)]) < 0.1
