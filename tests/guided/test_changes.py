"""With a baseline, the winner changes what helps and nothing else."""

import math

import numpy as np
import pytest

from optuna_race import RaceObjective, changes, estimates, optimize
from tests.racing.targets import new_study, noise

BASELINE = {"rate": 1 / 3, "big": "off", "small": "off"} | {f"idle{i}": "off" for i in range(12)}


def suggest(trial):
    config = {"rate": trial.suggest_float("rate", 0.01, 1, log=True)}
    config |= {name: trial.suggest_categorical(name, ["off", "on"]) for name in [*BASELINE][1:]}
    if config["big"] == "on":
        config["depth"] = trial.suggest_int("depth", 1, 3)
    return config


def cost(config):
    return 10 * (0.4 if config["big"] == "on" else 1) * (0.8 if config["small"] == "on" else 1)


def tuned(seed):
    def run(config, size, seed):
        return size * cost(config) * math.exp(0.03 * noise(config, seed))

    study = new_study(seed=seed)
    optimize(study, RaceObjective(suggest, run, [0.5, 1.5]), max_runs=250, baseline=BASELINE)
    return study


def changed(study):
    return {name for name in BASELINE if study.best_params[name] != BASELINE[name]}


@pytest.fixture(scope="module")
def studies():
    return [tuned(seed) for seed in range(3)]


def test_idle_parameters_keep_the_users_very_values(studies):
    assert all({"big", "small"} <= changed(study) for study in studies)
    # One of the 39 may look useful by luck.
    assert sum(len(changed(study)) - 2 for study in studies) <= 1


def test_each_change_has_its_gain_and_the_configuration_up_to_it(studies):
    study = min(studies, key=lambda study: len(changed(study)))
    first, second = changes(study)
    assert (first.parameter, first.old, first.new, second.parameter) == (
        "big",
        "off",
        "on",
        "small",
    )
    gains = [[change.gain for change in changes(each)[:2]] for each in studies]
    assert np.median(gains, axis=0) == pytest.approx([6, 0.8], rel=0.25)
    assert first.low < first.gain < first.high
    assert first.params == BASELINE | {"big": "on", "depth": study.best_params["depth"]}
    assert first.value == pytest.approx(4, rel=0.15)
    assert second.params == study.best_params
    assert second.value == pytest.approx(estimates(study)[0].value)


def test_the_log_lists_the_changes_and_a_study_without_a_baseline_has_none(log):
    objective = RaceObjective(suggest, lambda config, instance, seed: cost(config), [0])
    optimize(new_study(), objective, max_runs=100, baseline=BASELINE)
    assert "off -> on" in log.messages[-1]
    optimize(study := new_study(), objective, max_runs=20)
    assert changes(study) == []


def test_one_switch_worth_a_hundredfold_is_found_although_half_of_the_settings_crash():
    def run(config, instance, seed):
        if config["idle0"] == "on":
            raise RuntimeError
        return (1 if config["idle7"] == "on" else 100) * math.exp(0.2 * noise(config, seed))

    optimize(
        study := new_study(), RaceObjective(suggest, run, range(5)), max_runs=120, baseline=BASELINE
    )
    assert (study.best_params["idle0"], study.best_params["idle7"]) == ("off", "on")
