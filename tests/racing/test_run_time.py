import math
import statistics

import pytest

from optuna_race import Capping, Result, TTestPruner, elites, optimize, races, runs
from tests.racing.targets import bowl, distance, every_variant, new_study, noise

CUTOFF = 20


def true_time(config, seed):
    return math.exp(8 * distance(config) + 0.3 * noise(config, seed))


def solve(config, instance, seed, *, context):
    return min(true_time(config, seed), context.bound)


def timed(run=solve):
    return bowl(3, run=run, cutoff=CUTOFF, penalty=10)


@every_variant
@pytest.mark.parametrize("capping", [False, True])
@pytest.mark.parametrize("budget", [CUTOFF, 70, 1500])
def test_a_budget_of_target_time_holds_and_gives_an_answer(variant, capping, budget):
    study = new_study(variant, pruner=TTestPruner())
    optimize(study, timed(), max_target_time=budget, capping=capping)
    assert 0.5 * budget - CUTOFF < sum(run.time for run in runs(study)) <= budget
    assert elites(study)[0].number == study.best_trial.number


def test_without_a_cutoff_only_the_last_run_may_cross_the_budget():
    study = new_study()
    optimize(study, bowl(run=lambda c, i, s: Result(distance(c), time=3)), max_target_time=400)
    assert 300 < sum(run.time for run in runs(study)) <= 402


@every_variant
def test_capped_runs_are_no_successes_and_the_cutoff_stands(variant):
    study = new_study(variant, pruner=TTestPruner())
    optimize(study, timed(), max_runs=300, capping=Capping(slack=1))
    trials, made = study.trials, runs(study)
    assert {"ok", "capped"} <= {run.status for run in made}
    for run in made:
        needed = true_time(trials[run.trial].params, run.seed)
        assert run.time == min(needed, run.bound) <= CUTOFF
        if needed < run.bound:
            assert (run.status, run.cost) == ("ok", needed)
        else:
            assert run.status == ("timeout" if run.bound == CUTOFF else "capped")
            assert run.cost == 10 * CUTOFF
    assert not {t.number for t in elites(study)} & {r.trial for r in made if r.status == "capped"}


def test_capping_lowers_the_time_of_the_same_number_of_runs():
    def mean_time(capping, seed):
        study = new_study("irace", seed=seed, pruner=TTestPruner())
        optimize(study, timed(), max_runs=400, capping=capping)
        assert distance(study.best_params) < 0.1
        return sum(run.time for run in runs(study)) / len(runs(study))

    assert statistics.mean(mean_time(True, s) / mean_time(False, s) for s in range(5)) < 0.8


def steep(config, instance, seed, *, context):
    """Most configurations need more than the cutoff, and the best a hundredth of it."""
    return min(0.2 * true_time(config, seed) ** 3, context.bound)


def test_capping_finds_in_half_the_time_what_no_capping_does():
    def regret(capping, budget):
        studies = [new_study("guided", seed=seed) for seed in range(5)]
        for study in studies:
            optimize(study, timed(steep), max_target_time=budget * CUTOFF, capping=capping)
        return statistics.mean(distance(study.best_params) for study in studies)

    assert regret(True, 8) < regret(False, 16)


def test_a_ceiling_rises_until_runs_finish_and_is_gone_in_the_closing_race():
    study = new_study("guided")
    slow = timed(lambda config, instance, seed: 3 + distance(config))
    optimize(study, slow, max_target_time=30 * CUTOFF, capping=True)
    made = runs(study)
    assert {run.status for run in made if run.race == 1} == {"capped"}
    assert {run.bound for run in made if run.race == len(races(study))} == {CUTOFF}
    # Slots on which everyone was capped must not count against the winner.
    assert 3 < study.best_value < 3.2


@pytest.mark.parametrize("capping", [False, True])
@pytest.mark.parametrize("seed", range(4))
def test_a_race_that_times_out_leaves_time_for_the_closing_one(capping, seed):
    def run(config, instance, seed, *, context):
        # One slot, met when half of the time is spent, is too hard for everyone.
        hard.setdefault(seed, sum(spent) > 10 * CUTOFF and not any(hard.values()))
        spent.append(context.bound if hard[seed] else min(0.5 + distance(config), context.bound))
        return spent[-1]

    study, spent, hard = new_study("guided", seed=seed), [], {}
    optimize(study, timed(run), max_target_time=20 * CUTOFF, capping=capping)
    number = min(run.race for run in runs(study) if hard[run.seed])
    assert any(len(race.candidates) > 1 < len(race.slots) for race in races(study)[number:])


@pytest.mark.parametrize("variant", ["irace", "guided"])
def test_bounds_can_be_whole_seconds(variant):
    study = new_study(variant)
    optimize(study, timed(), max_runs=150, max_target_time=2000, capping=Capping(digits=0))
    bounds = {run.bound for run in runs(study)}
    assert len(bounds) > 1
    assert all(bound == int(bound) for bound in bounds)


def test_streaming_applies_the_cutoff_and_the_penalty():
    study = new_study()
    study.optimize(timed(lambda c, i, s: Result(1, status="timeout") if i == 0 else 30), n_trials=2)
    assert {(run.status, run.cost, run.time) for run in runs(study)} == {("timeout", 200, CUTOFF)}


def test_run_times_cannot_be_maximised():
    with pytest.raises(ValueError, match="minimize"):
        optimize(new_study(direction="maximize"), timed(), max_runs=10)
