"""`study.best_params` is the answer, and its value compares with the others."""

import math
import random

import numpy as np
import optuna
import pytest
from optuna.storages import JournalStorage
from optuna.storages.journal import BaseJournalBackend, JournalFileBackend

from optuna_race import (
    Forbidden,
    FriedmanPruner,
    RaceObjective,
    Result,
    TTestPruner,
    elites,
    open_journal,
    optimize,
    runs,
)
from optuna_race._variants import VARIANTS
from tests.racing.targets import bowl, bowl_run, box, content, new_study, noise


def growing(config, size, seed):
    return size * (1 + bowl_run(config, 0, seed))


def assert_agree(study):
    winner = elites(study)[0]
    assert (study.best_trial.number, study.best_params) == (winner.number, winner.params)


STORAGES = {
    "ours": open_journal,
    "optuna's": lambda path: JournalStorage(JournalFileBackend(str(path))),
    "sqlite": lambda path: f"sqlite:///{path}",
}


def extended_on_harder_instances(study, sign=1):
    objective = bowl(2, range(40), lambda config, _, seed: sign * growing(config, size, seed))
    size = 1
    optimize(study, objective, max_runs=30, dashboard=False)
    first, size = study.best_trial, 50
    optimize(study, objective, max_runs=200, dashboard=False)
    return first


@pytest.mark.parametrize(
    ("variant", "storage", "sign"),
    [
        *((variant, "ours", 1) for variant in VARIANTS),
        *(("irace", storage, -1) for storage in STORAGES),
    ],
)
def test_an_extension_names_its_own_winner_with_its_own_value(variant, storage, sign, tmp_path):
    direction = "minimize" if sign > 0 else "maximize"
    study = new_study(variant, direction=direction, storage=STORAGES[storage](tmp_path / "j"))
    first = extended_on_harder_instances(study, sign)
    loaded = optuna.load_study(study_name="race", storage=STORAGES[storage](tmp_path / "j"))
    for each in study, loaded:
        assert_agree(each)
        assert each.best_trial.number > first.number
        assert each.best_value == elites(each)[0].value
        assert each.trials[first.number].value == first.value
    assert sign * loaded.best_value > 2 > sign * first.value


def test_a_storage_that_allows_no_correction_still_names_the_winner():
    class InAList(BaseJournalBackend):
        def read_logs(self, log_number_from):
            return logs[log_number_from:]

        def append_logs(self, new):
            logs.extend(new)

    logs = []
    extended_on_harder_instances(study := new_study("irace", storage=JournalStorage(InAList())))
    assert_agree(study)
    assert elites(study)[0].value == study.best_trial.user_attrs["measured_value"] > 2


def test_a_front_holds_no_elite_of_an_earlier_call():
    def run(config, size, seed):
        return size * (1 + config["x0"]), size * (2 - config["x0"])

    study = new_study("irace", directions=["minimize"] * 2)
    for budget in (40, 300):
        optimize(study, bowl(1, [1] * 6 + [50] * 30, run, shuffle=False), max_runs=budget)
    assert {t.number for t in study.best_trials} == {t.number for t in elites(study)}


@pytest.mark.parametrize("seed", range(4))
def test_the_same_call_does_not_race_again_after_the_winner_was_picked(seed):
    def run(config, instance, seed):
        return Result(config["x0"], constraints={"lack": 0.5 - config["x0"] + noise(config, seed)})

    optimize(study := new_study("irace", seed=seed), bowl(4, run=run), max_runs=170)
    before = content(study)
    optimize(study, bowl(4, run=run), max_runs=170)
    assert content(study) == before


@pytest.mark.parametrize("loop", ["lock-step", "streaming"])
def test_a_winner_that_the_space_has_lost_is_not_best_params(loop):
    def race(lowest, n):
        def suggest(trial):
            if (x := trial.suggest_float("x", 0, 1)) < lowest:
                raise Forbidden
            return x

        objective = RaceObjective(suggest, lambda x, instance, seed: x + instance, range(4))
        if loop == "streaming":
            study.optimize(objective, n_trials=n // 4)
        else:
            optimize(study, objective, max_runs=n)

    study = new_study()
    race(0, 60)
    race(0.5, 160)
    assert_agree(study)
    assert study.best_params["x"] >= 0.5


@pytest.mark.parametrize(
    ("first", "then"),
    [
        ({"aggregate": "median"}, {}),
        ({"aggregate": "rank"}, {"aggregate": "geometric"}),
        ({"aggregate": np.max}, {"aggregate": lambda costs: np.quantile(costs, 0.9)}),
        ({}, {"aggregate": lambda costs: np.minimum(costs, 3600).mean()}),
        ({}, {"aggregate": lambda costs: np.maximum(costs, -50).mean()}),
        (
            {"aggregate": lambda costs: (costs > 1e-6).mean()},
            {"aggregate": lambda costs: (costs > 1e-8).mean()},
        ),
        (
            {"aggregate": lambda costs: (costs > 2e4).mean()},
            {"aggregate": lambda costs: (costs > 2.1e4).mean()},
        ),
        ({}, {"failure_cost": 3}),
    ],
)
@pytest.mark.parametrize("loop", ["lock-step", "streaming"])
def test_another_way_to_value_runs_is_refused(first, then, loop):
    def race(options):
        objective = bowl(2, range(1, 5), growing, **options)
        return (
            optimize(study, objective, max_runs=20)
            if loop == "lock-step"
            else study.optimize(objective, n_trials=2)
        )

    study = new_study()
    race(first)
    race(first)
    with pytest.raises(ValueError, match=r"(aggregate|failure_cost).*warm_start"):
        race(then)


def test_the_same_aggregate_may_be_given_in_another_way():
    optimize(study := new_study(), bowl(aggregate=np.mean), max_runs=20)
    optimize(study, bowl(), max_runs=40)
    assert len(runs(study)) > 20


@pytest.mark.parametrize("pruner", [FriedmanPruner, TTestPruner])
@pytest.mark.parametrize(("average", "sign"), [(np.mean, 1), (np.mean, -1), (np.median, 1)])
def test_an_average_over_fewer_instances_never_becomes_the_best_trial(pruner, average, sign):
    def objective(trial):
        x, costs = trial.suggest_float("x", 0, 1), []
        for size in random.Random(trial.number).sample(range(50, 150, 5), 20):
            costs.append(sign * size * (1 + x / 10))
            trial.report(costs[-1], size)
            if trial.should_prune():
                break
        return average(costs)

    study = new_study(pruner=pruner(), direction="minimize" if sign > 0 else "maximize")
    study.optimize(objective, n_trials=25)
    assert len(study.best_trial.intermediate_values) == 20
    assert min(len(trial.intermediate_values) for trial in study.trials) < 20


@pytest.mark.parametrize("fails_for_all", [True, False])
def test_an_instance_is_left_out_of_a_first_trial_only_if_it_fails_for_all(fails_for_all):
    def run(config, instance, seed):
        if instance == 9 and (fails_for_all or config["x0"] == 0):
            raise OSError
        return instance + config["x0"]

    study = new_study()
    study.enqueue_trial({"x0": 0})
    study.optimize(bowl(1, [1, 2, 9], run, deterministic=True), n_trials=4)
    assert_agree(study)
    assert (study.best_params["x0"] == 0) == fails_for_all
    assert study.best_value == pytest.approx(
        (1.5 if fails_for_all else 4) + study.best_params["x0"]
    )


@pytest.mark.parametrize("loop", ["lock-step", "streaming"])
def test_the_users_trial_attributes_are_kept(loop):
    mine = dict.fromkeys(["race", "n_runs", "outcome"], "mine")

    def suggest(trial):
        for name, value in mine.items():
            trial.set_user_attr(name, value)
        return box(1)(trial)

    study, objective = new_study(), RaceObjective(suggest, bowl_run, range(4))
    for n in (30, 60):
        optimize(study, objective, max_runs=n) if loop == "lock-step" else study.optimize(
            objective, n_trials=3
        )
    assert all(trial.user_attrs.items() >= mine.items() for trial in study.trials)


@pytest.mark.parametrize("failing", [0, 3])
@pytest.mark.parametrize("failure", [OSError, math.inf])
def test_a_run_that_gives_no_time_is_charged_like_the_others(failing, failure):
    def run(config, instance, seed):
        calls.append(seed)
        if len(calls) - 1 != failing:
            return Result(config["x0"], time=1e-9)
        if failure is OSError:
            raise OSError
        return failure

    calls = []
    optimize(study := new_study(), bowl(run=run), max_target_time=50e-9)
    assert len(runs(study)) > 35
