"""What Optuna's users do with a study: stop it, add trials, change `suggest`, read it elsewhere."""

import dataclasses
import json
import random
import threading

import optuna
import pandas as pd
import pytest
from optuna.trial import TrialState

from optuna_race import (
    Forbidden,
    FriedmanPruner,
    RaceObjective,
    TTestPruner,
    elites,
    optimize,
    races,
    runs,
)
from optuna_race.visualization import plot_ranks
from tests.racing.targets import Recorder, bowl, bowl_run, box, distance, every_variant, new_study
from tests.racing.test_failures import both_loops, lock_step


@every_variant
def test_stop_ends_the_study_with_a_winner_and_it_can_go_on(variant):
    study = new_study(variant)
    optimize(study, bowl(), max_runs=1000, callbacks=[lambda study: study.stop()])
    assert len(runs(study)) < 500
    assert elites(study)[0].number == study.best_trial.number
    assert not study.get_trials(states=[TrialState.RUNNING])
    optimize(study, bowl(), max_runs=1000)
    assert len(runs(study)) > 800
    with pytest.raises(RuntimeError):
        study.stop()


def test_optunas_callbacks_get_every_finished_trial_beside_those_for_races():
    study, trials, n_races = new_study("guided"), [], []
    callbacks = [lambda s, trial: trials.append(trial), lambda s, extra=1: n_races.append(extra)]
    optimize(study, bowl(), max_runs=150, callbacks=callbacks)
    assert sorted(trials, key=lambda trial: trial.number) == study.trials
    assert n_races == [1] * len(races(study))
    with pytest.raises(TypeError, match=r"\(study\) or \(study, trial\)"):
        optimize(study, bowl(), max_runs=150, callbacks=[lambda: None])


def test_max_trials_callback_stops_the_race():
    study, limit = new_study("guided"), optuna.study.MaxTrialsCallback(30, [TrialState.PRUNED])
    optimize(study, bowl(), max_runs=2000, callbacks=[limit])
    assert 30 <= len(study.trials) < 200


@every_variant
def test_a_clock_alone_gives_best_params(variant):
    study = new_study(variant)
    while not runs(study):
        optimize(study, bowl(), timeout=0.2)
    assert elites(study)[0].params == study.best_params


def test_a_stop_before_a_races_first_slot_keeps_each_elite_once():
    def run(config, instance, seed):
        if len(races(study)) == 2:
            study.stop()
        return bowl_run(config, instance, seed)

    study = new_study("original", n_candidates=6)
    optimize(study, bowl(run=run), n_races=3)
    assert sorted(trial.number for trial in elites(study)) == sorted(races(study)[0].elites)


@both_loops
@pytest.mark.parametrize("source", [lock_step, lambda s, o: s.optimize(o, n_trials=30)])
@pytest.mark.parametrize("later", [False, True])
def test_added_trials_are_hints_that_use_no_budget(loop, source, later):
    def moved(config, instance, seed):
        return 5 + distance({name: x - 0.4 for name, x in config.items()})

    source(old := new_study("guided"), bowl())
    study, run = new_study("guided"), Recorder(moved)
    if later and loop is lock_step:
        optimize(study, bowl(run=run), max_runs=40)
    elif later:
        study.optimize(bowl(run=run), n_trials=3)
    study.add_trials(old.trials)
    loop(study, bowl(run=run))
    assert len(runs(study)) == len(run.calls) > (270 if loop is lock_step else 100)
    assert tuple(sorted(old.best_params.items())) in {config for config, _, _ in run.calls}
    assert elites(study)[0].value == pytest.approx(5, abs=0.03)


def test_a_copied_study_keeps_its_runs():
    source, target = optuna.storages.InMemoryStorage(), optuna.storages.InMemoryStorage()
    optimize(study := new_study(storage=source), bowl(), max_runs=60)
    optuna.copy_study(from_study_name="race", from_storage=source, to_storage=target)
    assert runs(new_study(storage=target)) == runs(study)


def suggest_up_to(high, banned=lambda x: False):
    def suggest(trial):
        if banned(x := trial.suggest_float("x", 0, high)):
            raise Forbidden("it is banned")
        return {"x": x}

    return suggest


CHANGES = pytest.mark.parametrize(
    "changed", [suggest_up_to(2), suggest_up_to(10, lambda x: x > 2)], ids=["range", "ban"]
)


def towards_seven(config, instance, seed):
    return abs(config["x"] - 7) + random.Random(seed).random()


@every_variant
@CHANGES
@pytest.mark.parametrize("interrupted", [False, True])
def test_nothing_outside_a_changed_space_runs_or_wins(variant, changed, interrupted, log):
    def first(*args):
        if interrupted and len(before.calls) == 70:
            raise KeyboardInterrupt
        return towards_seven(*args)

    study, before, run = new_study(variant), Recorder(first), Recorder(towards_seven)
    try:
        optimize(study, RaceObjective(suggest_up_to(10), before, range(5)), max_runs=120)
    except KeyboardInterrupt:
        assert interrupted
    optimize(study, RaceObjective(changed, run, range(5)), max_runs=500)
    assert max(x for ((_, x),), _, _ in run.calls) <= 2
    assert 1.5 < elites(study)[0].params["x"] <= 2
    assert all(trial.params["x"] <= 2 for trial in elites(study))
    assert not study.get_trials(states=[TrialState.RUNNING])
    assert "left the search space" in log.text


@every_variant
@CHANGES
def test_nor_in_a_stream(variant, changed):
    study, run = new_study(variant), Recorder(towards_seven)
    study.optimize(RaceObjective(suggest_up_to(10), towards_seven, range(5)), n_trials=25)
    study.optimize(RaceObjective(changed, run, range(5)), n_trials=40)
    assert max(x for ((_, x),), _, _ in run.calls) <= 2
    assert 1.5 < elites(study)[0].params["x"] <= 2


def test_a_change_without_a_budget_for_it_is_refused_and_can_be_undone():
    def call(suggest):
        optimize(study, RaceObjective(suggest, towards_seven, range(5)), max_runs=100)

    study = new_study("guided")
    call(suggest_up_to(10))
    with pytest.raises(ValueError, match=r"is outside .*Raise the budget"):
        call(suggest_up_to(2))
    assert elites(study) == []
    call(suggest_up_to(10))
    assert abs(elites(study)[0].params["x"] - 7) < 1


def test_a_new_parameter_takes_effect():
    optimize(study := new_study("guided"), bowl(1), max_runs=100)
    optimize(study, bowl(2), max_runs=300)
    assert all(len(trial.params) == 2 for trial in elites(study))


@pytest.mark.parametrize("pruner", [FriedmanPruner(confidence=0.6), TTestPruner(confidence=0.999)])
@pytest.mark.parametrize("by_hand", [False, True])
def test_readers_agree_whatever_their_pruner(pruner, by_hand):
    def loop(trial):
        config = box(2)(trial)
        for step in range(10):
            trial.report(bowl_run(config, step, step), step)
            if trial.should_prune():
                raise optuna.TrialPruned
        return distance(config)

    study = new_study(pruner=pruner, storage=(storage := optuna.storages.InMemoryStorage()))
    study.optimize(loop if by_hand else bowl(), n_trials=40)
    for other in (None, optuna.pruners.WilcoxonPruner, FriedmanPruner):
        loaded = optuna.load_study(study_name="race", storage=storage, pruner=other and other())
        assert elites(loaded) == elites(study)
        assert plot_ranks(loaded) == plot_ranks(study)


@dataclasses.dataclass
class Settings:
    queue: list


@both_loops
@pytest.mark.parametrize("lock", [None, threading.Lock()], ids=["plain", "with a lock"])
def test_no_run_sees_what_another_did_to_its_configuration(loop, lock):
    def suggest(trial):
        shared["settings"] = Settings([trial.suggest_float("x", 0, 1)] * 3)
        return shared

    def run(config, instance, seed):
        assert config["lock"] is lock
        assert len(config["settings"].queue) == 3
        return config.pop("settings").queue.pop()

    study, shared = new_study(), {"lock": lock}
    loop(study, RaceObjective(suggest, run, range(4)))
    trials = study.trials
    assert all(made.cost == trials[made.trial].params["x"] for made in runs(study))


def test_a_table_is_not_taken_for_its_column_names():
    with pytest.raises(TypeError, match=r"Pass its rows.*to_dict"):
        bowl(instances=pd.DataFrame({"question": range(3)}))


def test_no_attribute_outgrows_mysql():
    names = [f"/data/instances/a-rather-long-name-{i}.cnf" for i in range(5000)]
    study, objective = new_study(), RaceObjective(box(1), lambda c, i, s: c["x0"], names)
    for budget in (20, 40):
        optimize(study, objective, max_runs=budget)
    attrs = study._storage.get_study_system_attrs(study._study_id)
    assert max(len(json.dumps(value)) for value in attrs.values()) < 65_535
    with pytest.raises(ValueError, match="5000 instances, not 4999"):
        optimize(study, RaceObjective(box(1), bowl_run, names[1:]), max_runs=40)
