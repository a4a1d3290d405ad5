"""What a failed run costs, under every variant."""

import math
import random

import pytest

from optuna_race import RaceObjective, Result, TTestPruner, optimize, runs
from tests.racing.targets import bowl, bowl_run, distance, every_variant, new_study


def either(trial):
    return trial.suggest_categorical("mode", ["safe", "bold"])


def crashing_now_and_then(mode, instance, seed):
    if mode == "bold" and instance % 5 == 0:
        raise RuntimeError
    return (1 if mode == "bold" else 3) + random.Random(seed).random() / 10


@every_variant
@pytest.mark.parametrize(
    ("options", "winner"),
    [({"cutoff": 100}, "safe"), ({"failure_cost": 100}, "safe"), ({"failure_cost": 2}, "bold")],
)
def test_a_crash_costs_a_timeout_or_what_the_user_says(variant, options, winner):
    study = new_study(variant, pruner=TTestPruner(first_test=10))
    optimize(study, RaceObjective(either, crashing_now_and_then, range(10), **options), max_runs=80)
    assert study.best_params == {"mode": winner}


@pytest.mark.parametrize("variant", ["guided", "irace", "gaussian"])
def test_the_winner_does_not_crash_on_the_one_large_instance(variant):
    def run(config, size, seed):
        if size == 20 and config["x0"] < 0.5:
            raise MemoryError
        return size * (1 + config["x0"])

    optimize(study := new_study(variant), bowl(1, [1, 2, 3, 20], run), max_runs=200)
    assert study.best_params["x0"] >= 0.5


@pytest.mark.parametrize("variant", ["irace", "gaussian", "original", "elitism"])
def test_nor_if_those_who_can_solve_it_had_left_before_it_came_up(variant):
    def run(config, size, seed):
        if size == 20 and config["x0"] < 0.3:
            raise MemoryError
        return size * (1 + config["x0"])

    # Several of the first candidates can solve it. A single success might be luck.
    objective = bowl(1, [1, 2, 3, 1, 2, 20], run, shuffle=False)
    optimize(study := new_study(variant), objective, max_runs=400)
    assert study.best_params["x0"] >= 0.3


def test_nor_if_nine_candidates_in_ten_crash_there():
    def run(config, size, seed):
        if size == 20 and config["x0"] < 0.5:
            raise MemoryError
        return size * (1 + config["x0"])

    study = new_study("gaussian", n_candidates=50)
    for x in [*(step / 100 for step in range(46)), 0.6, 0.7, 0.8, 0.9]:
        study.enqueue_trial({"x0": x})
    optimize(study, bowl(1, [20, 1, 2, 3], run, shuffle=False), n_races=1)
    assert study.best_params["x0"] >= 0.5


@pytest.mark.parametrize("variant", ["guided", "irace"])
def test_failures_that_strike_all_alike_decide_nothing_and_stay_out_of_the_value(variant):
    def run(config, instance, seed):
        flaky = random.Random(f"{config} {seed} flaky").random() < 0.1
        return math.nan if flaky else 1 + bowl_run(config, 0, seed)

    study = new_study(variant)
    optimize(study, bowl(run=run), max_runs=400, baseline={"x0": 0.9, "x1": 0.9})
    assert distance(study.best_params) < 0.1
    assert study.best_value < 1.15


def test_rejections_of_one_choice_do_not_hide_the_best_of_the_others():
    def suggest(trial):
        return trial.suggest_int("level", 1, 9), either(trial)

    def run(config, instance, seed):
        return Result(math.inf, status="rejected") if config[1] == "bold" else config[0]

    objective, baseline = RaceObjective(suggest, run, range(7)), {"level": 9, "mode": "safe"}
    optimize(study := new_study(), objective, max_runs=60, baseline=baseline)
    best = min(run.cost for run in runs(study))
    assert study.best_params == {"level": best, "mode": "safe"}


@pytest.mark.parametrize("cost", ["high", math.inf, [1, 2]])
def test_a_failure_cost_that_is_no_cost_is_refused(cost):
    with pytest.raises(ValueError, match="failure_cost"):
        optimize(new_study(), bowl(failure_cost=cost), max_runs=10)


@pytest.mark.parametrize("seed", range(6))
def test_a_clear_lead_on_the_first_instances_does_not_hide_crashes_on_others(seed):
    def run(mode, instance, seed):
        if mode == "risky" and instance % 5 == 0:
            raise RuntimeError("the solver died")
        return (1 if mode == "risky" else 3) + seed % 100 / 1000

    objective = RaceObjective(
        lambda trial: trial.suggest_categorical("mode", ["safe", "risky"]),
        run,
        range(20),
        cutoff=100,
        penalty=10,
    )
    optimize(study := new_study(seed=seed), objective, max_runs=100)
    assert study.best_params == {"mode": "safe"}
