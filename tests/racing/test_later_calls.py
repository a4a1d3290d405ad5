"""What the user changes between two calls, or stops in the middle of one."""

import pytest

from optuna_race import Forbidden, RaceObjective, elites, optimize, races
from tests.racing.targets import Recorder, bowl, new_study, noise


def test_a_stored_baseline_outside_a_narrowed_range_neither_runs_nor_wins():
    study = new_study("guided")
    for high, options in [(10, {"max_runs": 80, "baseline": {"x": 7}}), (1, {"max_runs": 200})]:
        run = Recorder(lambda config, instance, seed: abs(config["x"] - 7))
        suggest = lambda trial, high=high: {"x": trial.suggest_float("x", 0, high)}  # noqa: E731
        optimize(study, RaceObjective(suggest, run, [1, 2]), **options)
    assert max(dict(config)["x"] for config, _, _ in run.calls) <= 1
    assert elites(study)[0].params["x"] <= 1


@pytest.mark.parametrize("streaming", [False, True])
def test_a_ban_holds_although_the_objective_is_the_same_object(streaming):
    def suggest(trial):
        if (x := trial.suggest_int("x", 0, 40)) < lowest:
            raise Forbidden
        return {"x": x}

    run = Recorder(lambda config, instance, seed: config["x"] + noise(config, seed))
    study, objective = new_study("guided"), RaceObjective(suggest, run, [1, 2])
    for lowest, budget in [(0, 60), (30, 200)]:
        run.calls.clear()
        if streaming:
            study.optimize(objective, n_trials=budget // 10)
        else:
            optimize(study, objective, max_runs=budget)
        assert min(dict(config)["x"] for config, _, _ in run.calls) >= lowest
        assert min(trial.params["x"] for trial in elites(study)) >= lowest


@pytest.mark.parametrize("n_races", [2, 4])
def test_a_stop_keeps_the_present_elites_while_races_overlap(n_races):
    seen = []

    def callback(study):
        seen.append([trial.params for trial in elites(study)])
        if len(seen) == n_races:
            study.stop()

    optimize(study := new_study("guided"), bowl(), max_runs=3000, callbacks=[callback])
    assert study.best_params in seen[n_races - 1]


def test_a_stop_names_a_winner_although_the_elites_of_two_races_share_no_slot():
    def callback(study):
        if len(races(study)) == 2:
            study.stop()

    optimize(study := new_study("original"), bowl(), max_runs=600, callbacks=[callback])
    assert elites(study)[0].number == study.best_trial.number
