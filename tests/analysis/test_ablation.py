import re

import numpy as np
import optuna
import pytest
from scipy import stats

from optuna_race import RaceObjective, ablation


def suggest(trial):
    return {name: trial.suggest_float(name, 0, 1) for name in ("big", "idle")}


def run(config, instance, seed):
    return 10 * instance + config["big"] * (5 + instance % 3) + config["idle"] * (-1) ** instance


OBJECTIVE = RaceObjective(suggest, run, range(12))
HIGH, LOW = {"big": 1.0, "idle": 1.0}, {"big": 0.0, "idle": 0.0}


def test_a_path_to_a_target_has_paired_intervals():
    path = ablation(optuna.create_study(), OBJECTIVE, baseline=HIGH, target=LOW)
    assert [(step.parameter, step.clear) for step in path.steps[1:]] == [
        ("big", True),
        ("idle", False),
    ]
    gains = [run(HIGH, i, 0) - run(LOW, i, 0) for i in range(12)]
    end, interval = path.steps[-1], stats.ttest_1samp(gains, 0).confidence_interval()
    assert (end.params, end.gain) == (LOW, pytest.approx(np.mean(gains)))
    assert (end.low, end.high) == pytest.approx(interval, abs=0.15)
    assert path.caution == ""


@pytest.mark.parametrize(
    ("target", "words"),
    [(HIGH, "clearly worse"), (LOW | {"idle": 1.0}, "within chance"), (LOW, "are the same")],
)
def test_a_path_without_a_clear_gain_ends_in_a_caution(target, words):
    assert words in str(ablation(optuna.create_study(), OBJECTIVE, baseline=LOW, target=target))


@pytest.mark.parametrize(("target", "words"), [(3, "must be a trial"), ({"big": 0}, "idle")])
def test_a_bad_target_is_refused(target, words):
    with pytest.raises((TypeError, ValueError), match=words):
        ablation(optuna.create_study(), OBJECTIVE, baseline=LOW, target=target)


def test_a_rows_remark_is_about_the_interval_beside_it():
    objective = RaceObjective(
        suggest, lambda c, i, _: 10 * c["big"] + i * (1 + c["big"] / 10), range(8)
    )
    for case, idle in (objective, "0 to 0"), (OBJECTIVE, r"-0\.\d+ to 0\.\d+"):
        path = ablation(optuna.create_study(), case, baseline=HIGH, target=LOW)
        _, big, last = path.table()[1:]
        assert float(big[4].split()[0]) > 0 and big[5] == ""
        assert re.fullmatch(idle, last[4]) and last[5] == "no clear change"
