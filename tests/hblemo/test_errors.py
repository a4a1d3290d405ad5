import logging

import numpy as np
import pytest
from optuna.distributions import FloatDistribution

from hblemo_sampler import HBLEMOSampler, archive, problems
from tests.hblemo import toy
from tests.hblemo.toy import UNIT, solve


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"lower": {"y": UNIT}}, "'y' is in both"),
        ({"lower": {}}, "`lower` is empty"),
        ({"upper": {"y": (0, 1)}}, "such as FloatDistribution"),
        ({"upper": [UNIT]}, "must map names"),
        ({"follower": None}, "needs a `follower` or a `solver`"),
        ({"follower": 3}, "must be callable"),
        ({"follower_equalities": 3}, "must be callable"),
    ],
)
def test_a_bad_problem_is_refused_at_once(changes, message):
    with pytest.raises((TypeError, ValueError), match=message):
        toy.problem(**changes)


@pytest.mark.parametrize(
    "options",
    [
        {"variant": "best"},
        {"seed": -1},
        {"population_size": 2},
        {"max_follower_generations": 1.5},
        {"max_follower_evaluations": 0},
    ],
)
def test_a_bad_option_is_refused_with_its_name_and_value(options):
    ((name, value),) = options.items()
    with pytest.raises(ValueError, match=f"`{name}`.*{value}"):
        HBLEMOSampler(toy.problem(), **options)


def test_an_objective_in_place_of_its_problem_is_refused():
    with pytest.raises(TypeError, match=r"as `\.problem`"):
        HBLEMOSampler(problems.load("TP1"))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"follower": lambda y, x: (x[:, 0], x[:, 1])}, r"shape \(2, 20\).*column_stack"),
        ({"follower": lambda y, x: x.sum()}, r"`follower` returned shape \(\)"),
        ({"follower": lambda y, x: x[:, :0]}, "`follower` returned shape"),
        ({"follower": lambda y, x: None}, "returned None"),
        ({"follower": lambda y, x: "x"}, "array of numbers"),
        ({"follower": lambda y, x: x.astype(np.float32)}, "float32.*local_search=False"),
        ({"follower": lambda y, x: x[:, : 1 + len(x) % 2]}, "columns must not change"),
        ({"follower": lambda y, x: x + np.inf}, r"NaN.* at y=\{'y'"),
        ({"follower_constraints": lambda y, x: x * np.nan}, "`follower_constraints` returned NaN"),
        ({"solver": lambda y: [[0.1, 0.2, 0.3]]}, r"one column for each of \['a', 'b'\]"),
        ({"solver": lambda y: [[0.1, 2.0]]}, "outside the bounds"),
        ({"solver": lambda y: [[0.1, np.nan]]}, "NaN"),
    ],
)
def test_a_bad_answer_from_the_follower_is_named(changes, message):
    with pytest.raises(ValueError, match=message):
        solve(toy.leader, 5, toy.problem(**changes))


def test_a_follower_may_write_into_its_arguments():
    def careless(y, x):
        values = toy.follower(y, x)
        x[:] = 0
        y.clear()
        return values

    study = solve(toy.leader, 20, toy.problem(follower=careless))
    assert max(map(toy.reply_error, study.trials)) < 1e-4


def test_the_search_goes_on_after_the_follower_has_raised():
    calls = iter(range(10**9))

    def flaky(y, x):
        if next(calls) in (5, 150):
            raise OSError
        return toy.follower(y, x)

    study = toy.new_study(toy.problem(follower=flaky))
    study.optimize(toy.leader, n_trials=150, catch=OSError)
    assert sum(trial.values is None for trial in study.trials) == 2
    assert toy.distance(toy.FRONT, archive(study)) < 0.05


@pytest.mark.parametrize(("low", "high"), [(0, 2), (5, 6), (0.5, 0.5)])
def test_an_objective_with_another_range_fails_at_its_first_trial(low, high):
    def leader(trial):
        return trial.suggest_float("y", 0, 1), trial.suggest_float("a", low, high)

    study = toy.new_study()
    with pytest.raises(ValueError, match=r"suggests 'a' from .* but the BilevelProblem has"):
        study.optimize(leader, n_trials=5)
    assert len(study.trials) == 1
    assert study.best_trials == []


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"upper": {"y": FloatDistribution(0, 2)}}, "was started with upper="),
        ({"lower": {"b": UNIT, "a": UNIT}}, "same order"),
        ({"solver": lambda y: [0, 0]}, "without a `solver`"),
    ],
)
def test_a_study_cannot_go_on_with_another_problem(changes, message):
    study = solve(toy.leader, 2)
    study.sampler = HBLEMOSampler(toy.problem(**changes))
    with pytest.raises(ValueError, match=message):
        study.optimize(toy.leader, n_trials=1)
    assert [trial.state.name for trial in study.trials] == ["COMPLETE", "COMPLETE", "FAIL"]


def test_a_parameter_outside_the_problem_is_warned_of_once(caplog):
    def misspelt(trial):
        return trial.suggest_float("y", 0, 1), trial.suggest_float("A", 0, 1)

    logger = logging.getLogger("optuna.hblemo_sampler")
    logger.addHandler(caplog.handler)
    try:
        solve(misspelt, 5)
    finally:
        logger.removeHandler(caplog.handler)
    assert len({record for record in caplog.records if "'A' is drawn at" in record.message}) == 1
