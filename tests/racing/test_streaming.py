import pickle
import random
import statistics
from collections import Counter

import optuna
import pytest
from optuna.trial import TrialState

from optuna_race import (
    Forbidden,
    FriedmanPruner,
    RaceObjective,
    TTestPruner,
    elites,
    open_journal,
    optimize,
    races,
    runs,
)
from tests.racing.targets import (
    Recorder,
    bowl,
    bowl_run,
    box,
    content,
    distance,
    every_variant,
    mixed,
    new_study,
    run_twelve,
    suggest_twelve,
)


@every_variant
@pytest.mark.parametrize("direction", ["minimize", "maximize"])
def test_the_race_finds_the_optimum_and_prunes_the_rest(variant, direction):
    sign = 1 if direction == "minimize" else -1
    study = new_study(variant, direction=direction)
    study.optimize(bowl(run=lambda *args: sign * bowl_run(*args)), n_trials=65)
    assert distance(study.best_params) < 0.03
    assert elites(study)[0].number == study.best_trial.number
    assert len(runs(study)) < 65 * 10
    for trial in study.get_trials(states=[TrialState.COMPLETE]):
        assert sorted(trial.intermediate_values) == list(range(10))
    assert Counter(t.user_attrs["race"] for t in study.trials) == {1: 20, 2: 20, 3: 20, 4: 5}
    assert all(race.elites for race in races(study)[:3])


@pytest.mark.parametrize("pruner", [FriedmanPruner(), TTestPruner()])
@pytest.mark.parametrize("completes_early", [False, True])
def test_the_pruner_works_alone_on_steps_in_any_order(pruner, completes_early):
    def objective(trial):
        config, costs = box(2)(trial), []
        for instance in random.Random(trial.number).sample(range(100, 120), 20):
            costs.append(bowl_run(config, 0, instance) + instance)
            trial.report(costs[-1], instance)
            if trial.should_prune():
                if completes_early:
                    return 1000
                raise optuna.TrialPruned
        return sum(costs) / 20

    study = optuna.create_study(sampler=optuna.samplers.RandomSampler(0), pruner=pruner)
    study.optimize(objective, n_trials=50)
    assert sum(len(trial.intermediate_values) for trial in study.trials) < 50 * 20 / 2
    closest = min(distance(trial.params) for trial in study.trials)
    assert distance(study.best_params) < closest + 0.02


def test_the_objective_runs_under_another_sampler():
    study = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=0), pruner=FriedmanPruner())
    run = Recorder(run_twelve)
    study.optimize(RaceObjective(suggest_twelve, run, range(10)), n_trials=30)
    assert study.best_params == {"a": 2, "b": 1}
    assert len(set(run.calls)) == len(run.calls)


@pytest.mark.parametrize(
    ("variant", "pruner"),
    [
        ("gaussian", optuna.pruners.HyperbandPruner),
        ("irace", optuna.pruners.MedianPruner),
        ("guided", optuna.pruners.HyperbandPruner),
    ],
)
def test_the_sampler_works_alone_with_any_pruner(variant, pruner):
    def objective(trial):
        cost = distance(box(4)(trial))
        for epoch in range(4):
            trial.report(cost + 1 / (1 + epoch), epoch)
            if trial.should_prune():
                raise optuna.TrialPruned
        return cost

    late = []
    for seed in range(3):
        study = new_study(variant, seed=seed, pruner=pruner(), study_name="fixes the brackets")
        study.optimize(objective, n_trials=100)
        late += [distance(trial.params) for trial in study.trials[-20:]]
    # Uniform draws lie at 0.46 in the median. One study may explore again after it has converged.
    assert statistics.median(late) < 0.2


@every_variant
def test_a_small_space_runs_nothing_twice(variant):
    study, run = new_study(variant), Recorder(run_twelve)
    study.optimize(RaceObjective(suggest_twelve, run, range(10)), n_trials=25)
    assert len({str(trial.params) for trial in study.trials[:12]}) == 12
    assert len(set(run.calls)) == len(run.calls) == len(runs(study))
    assert study.best_params == {"a": 2, "b": 1}


@every_variant
def test_a_new_process_or_a_pickle_goes_on_as_the_first_would(variant, tmp_path):
    whole = new_study(variant, n_candidates=6)
    whole.optimize(mixed(), n_trials=24)
    for n_trials in (9, 3):
        study = new_study(variant, n_candidates=6, storage=open_journal(tmp_path / "j"))
        study.optimize(mixed(), n_trials=n_trials)
    study = pickle.loads(pickle.dumps(study))
    study.optimize(mixed(), n_trials=12)
    assert content(study) == content(whole)


def test_threads_draw_different_candidates_on_one_list_of_slots():
    study = new_study(n_candidates=5)
    study.optimize(bowl(), n_trials=40, n_jobs=4)
    assert len({str(trial.params) for trial in study.trials}) == 40
    assert len({(run.slot, run.instance, run.seed) for run in runs(study)}) == 10


def test_workers_with_different_seeds_share_the_slots(tmp_path):
    workers = [new_study(seed=seed, storage=open_journal(tmp_path / "j")) for seed in (1, None)]
    for study in workers * 3:
        study.optimize(bowl(), n_trials=2)
    assert len({(run.slot, run.instance, run.seed) for run in runs(workers[0])}) == 10


def test_trials_of_dead_workers_neither_block_nor_skew_later_races():
    def dies_after_a_perfect_start(config, instance, seed):
        if len(killed.calls) % 5 == 0:
            raise SystemExit
        return -100

    study, killed = new_study(n_candidates=5), Recorder(dies_after_a_perfect_start)
    study.optimize(bowl(), n_trials=3)
    for _ in range(6):
        with pytest.raises(SystemExit):
            study.optimize(bowl(run=killed), n_trials=1)
    study.optimize(bowl(), n_trials=30)
    dead = {trial.number for trial in study.get_trials(states=[TrialState.RUNNING])}
    assert len(dead) == 6
    assert [len(set(race.candidates) - dead) for race in races(study)] == [5] * 6 + [3]
    assert not dead & {elite for race in races(study) for elite in race.elites}
    assert distance(elites(study)[0].params) < 0.05


def test_enqueued_and_forbidden_configurations():
    def suggest(trial):
        config = box(2)(trial)
        if config["x0"] > 0.5:
            raise Forbidden
        return config

    study = new_study()
    study.enqueue_trial({"x0": 0.3, "x1": 0.3})
    study.enqueue_trial({"x0": 0.9})
    study.optimize(RaceObjective(suggest, lambda c, i, s: distance(c), range(5)), n_trials=25)
    assert study.best_trial.number == 0
    assert [t.number for t in study.trials if t.params["x0"] > 0.5] == [1]
    assert not study.trials[1].intermediate_values


def test_an_infeasible_trial_is_no_elite():
    def objective(trial):
        x = trial.suggest_float("x", 0, 1)
        trial.set_constraint("floor", 0.5 - x)
        return x

    study = new_study()
    study.optimize(objective, n_trials=45)
    assert elites(study)[0].number == study.best_trial.number
    assert all(trial.params["x"] >= 0.5 for trial in elites(study))


def test_several_directions_run_every_slot():
    study = new_study(directions=["minimize", "maximize"], n_candidates=5)
    study.optimize(bowl(run=lambda c, i, s: (c["x0"], c["x0"] - c["x1"])), n_trials=12)
    assert len(runs(study)) == 120
    assert {t.number for t in elites(study)} == {t.number for t in study.best_trials}


def test_results_that_would_not_compare_are_refused():
    study = new_study()
    study.optimize(bowl(), n_trials=2)
    with pytest.raises(ValueError, match="10 instances, not 11"):
        study.optimize(bowl(instances=range(11)), n_trials=1)
    with pytest.raises(ValueError, match=r"began under `study\.optimize`"):
        optimize(study, bowl(), max_runs=50)
    optimize(study := new_study(), bowl(), max_runs=30)
    with pytest.raises(ValueError, match=r"began under `optuna_race\.optimize`"):
        study.optimize(bowl(), n_trials=1)
