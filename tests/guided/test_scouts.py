"""How `guided` shares out runs under `study.optimize`."""

import random
from collections import Counter

import numpy as np
import optuna
import pytest
from optuna.trial import TrialState

from optuna_race import FriedmanPruner, RaceObjective, open_journal, races, runs
from tests.racing.targets import bowl, box, content, distance, new_study, noise

N_SLOTS = 20


def noisy(config, instance, seed):
    return distance(config) + 0.1 * noise(config, seed)


def objective(**options):
    return bowl(4, range(N_SLOTS), noisy, **options)


def lengths(trials):
    return [len(trial.intermediate_values) for trial in trials]


def by_hand(shuffled, on_stop):
    def objective(trial):
        config, costs, order = box(2)(trial), [], list(range(N_SLOTS))
        if shuffled:
            random.Random(trial.number).shuffle(order)
        for instance in order:
            costs.append(noisy(config, instance, instance))
            trial.report(costs[-1], instance)
            if trial.should_prune():
                return on_stop(costs)
        return np.mean(costs)

    return objective


def prune(costs):
    raise optuna.TrialPruned


def test_most_trials_are_short_and_they_cover_the_slots_evenly():
    study = new_study("guided")
    study.optimize(objective(), n_trials=120)
    assert np.median(lengths(study.trials)) == 2
    by_slot = Counter(run.slot for run in runs(study))
    counts = [by_slot[slot] for slot in range(N_SLOTS)]
    assert np.abs(counts / np.mean(counts) - 1).max() < 0.5
    assert set(lengths(study.get_trials(states=[TrialState.COMPLETE]))) == {N_SLOTS}
    # A challenger gets half of the slots before the test may drop it.
    assert min(lengths(study.trials[79::20])) >= N_SLOTS // 2
    # A uniform draw lies at 0.5, and a trial's value is off by about 0.02.
    assert np.median([distance(trial.params) for trial in study.trials[79::20]]) < 0.05
    assert distance(study.best_params) < 0.1


def test_a_short_study_completes_the_scouts_that_lead():
    study = new_study("guided")
    study.enqueue_trial({f"x{k}": 0.9 for k in range(4)})
    study.optimize(bowl(4, range(50)), n_trials=15)
    assert distance(study.best_params) < min(distance(t.params) for t in study.trials) + 0.06
    assert study.best_trial.number > 0


def test_scouts_get_the_slots_that_the_pruner_asks_for_in_whole_blocks():
    study = new_study("guided", pruner=FriedmanPruner(first_test=3))
    study.optimize(objective(block_size=2), n_trials=30)
    assert min(lengths(study.trials)) == np.median(lengths(study.trials)) == 6
    for trial in study.trials:
        assert {slot ^ 1 for slot in trial.intermediate_values} == set(trial.intermediate_values)


def test_an_enqueued_configuration_is_no_scout():
    study = new_study("guided")
    study.optimize(objective(), n_trials=25)
    study.enqueue_trial({f"x{k}": 1.0 for k in range(4)})
    study.optimize(objective(), n_trials=1)
    outcomes = [trial.user_attrs["outcome"] for trial in study.trials]
    assert "was outranked after 2 slots" in outcomes
    assert outcomes[-1].startswith("lost the test")


def test_a_challenger_may_be_an_earlier_scout_and_reuses_its_runs():
    def suggest(trial):
        return {name: trial.suggest_int(name, 0, 3) / 10 for name in "abc"}

    def run(config, instance, seed):
        calls.append((str(config), seed))
        return distance(config) + 0.01 * noise(config, seed)

    study, calls = new_study("guided"), []
    study.optimize(RaceObjective(suggest, run, range(N_SLOTS)), n_trials=62)
    assert study.best_params == {"a": 3, "b": 3, "c": 3}
    assert len({str(trial.params) for trial in study.trials}) < 62
    assert len(set(calls)) == len(calls)
    assert len(races(study)[0].candidates) <= 20


@pytest.mark.parametrize(
    ("shuffled", "on_stop", "scouting"),
    [(True, prune, True), (False, prune, False), (True, np.mean, False)],
    ids=["shuffled", "in one order", "completed when stopped"],
)
def test_a_hand_written_loop_is_scouted_only_where_that_is_safe(shuffled, on_stop, scouting):
    study = new_study("guided")
    study.optimize(by_hand(shuffled, on_stop), n_trials=60)
    assert (np.median(lengths(study.trials[30:])) == 2) == scouting


def test_a_new_process_takes_over_the_scouts_of_the_race_under_way(tmp_path):
    whole = new_study("guided")
    whole.optimize(objective(), n_trials=45)
    for n_trials in (27, 18):
        study = new_study("guided", storage=open_journal(tmp_path / "j"))
        study.optimize(objective(), n_trials=n_trials)
    assert content(study) == content(whole)


def test_threads_that_start_together_still_get_to_scout():
    study = new_study("guided")
    study.optimize(objective(), n_trials=80, n_jobs=16)
    assert np.median(lengths(study.trials[50:])) == 2
    assert len({str(trial.params) for trial in study.trials}) == 80
