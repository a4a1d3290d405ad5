import itertools
import math
from collections import Counter

import numpy as np
import optuna
import pytest
from optuna.trial import TrialState

import optuna_race
from optuna_race import (
    Forbidden,
    FriedmanPruner,
    RaceObjective,
    RaceSampler,
    Result,
    TTestPruner,
    elites,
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
    noise,
    run_twelve,
    suggest_twelve,
)


class Watched(FriedmanPruner):
    def __init__(self, **options):
        super().__init__(**options)
        self.seen = []

    def survivors(self, costs):
        self.seen.append(np.shape(costs))
        return super().survivors(costs)


def assert_finished(study):
    winners = [trial.number for trial in elites(study)]
    assert winners[0] == study.best_trial.number
    for trial in study.trials:
        assert trial.state == (
            TrialState.COMPLETE if trial.number in winners else TrialState.PRUNED
        )


@every_variant
@pytest.mark.parametrize("direction", ["minimize", "maximize"])
def test_the_race_finds_the_optimum(variant, direction):
    sign = 1 if direction == "minimize" else -1
    study = new_study(variant, direction=direction)
    optimize(study, bowl(run=lambda *args: sign * bowl_run(*args)), max_runs=500)
    assert_finished(study)
    # A uniform draw lies at 0.25 on average.
    assert distance(study.best_params) < 0.03


@every_variant
@pytest.mark.parametrize("n_instances", [1, 1000])
@pytest.mark.parametrize("max_runs", [1, 2, 7, 30, 131])
def test_any_budget_gives_an_answer_and_holds(variant, n_instances, max_runs):
    study, run = new_study(variant), Recorder(bowl_run)
    optimize(study, bowl(8, range(n_instances), run), max_runs=max_runs)
    assert_finished(study)
    assert max_runs // 2 <= len(run.calls) == len(runs(study)) <= max_runs


@every_variant
def test_a_budget_of_races_alone(variant):
    study = new_study(variant, n_candidates=8)
    optimize(study, bowl(), n_races=3)
    assert_finished(study)
    assert [race.kind for race in races(study)].count("race") == 3


@every_variant
@pytest.mark.parametrize("deterministic", [False, True])
def test_a_small_space_runs_nothing_twice(variant, deterministic):
    study, run = new_study(variant), Recorder(run_twelve)
    objective = RaceObjective(suggest_twelve, run, range(8), deterministic=deterministic)
    optimize(study, objective, max_runs=1000)
    assert_finished(study)
    assert study.best_params == {"a": 2, "b": 1}
    assert len({config for config, _, _ in run.calls}) == 12
    assert len({call[:2] if deterministic else call for call in run.calls}) == len(run.calls)


@every_variant
def test_a_deterministic_target_on_one_instance(variant):
    study, run = new_study(variant), Recorder(lambda config, instance, seed: distance(config))
    optimize(study, bowl(2, [None], run, deterministic=True), max_runs=100)
    assert len({config for config, _, _ in run.calls}) == len(run.calls) > 50
    assert study.best_value == min(run.cost for run in runs(study))


@every_variant
def test_a_space_without_parameters(variant):
    study = new_study(variant)
    optimize(study, RaceObjective(lambda trial: {}, bowl_run, range(3)), max_runs=50)
    assert len(study.trials) == 1
    assert_finished(study)


@every_variant
def test_every_distribution_and_conditions(variant):
    study = new_study(variant)
    optimize(study, mixed(), max_runs=400)
    for trial in study.trials:
        assert ("tenure" in trial.params) == (trial.params["method"] == "tabu")
        # create_trial checks each value against its distribution.
        optuna.create_trial(params=trial.params, distributions=trial.distributions, value=0)
    assert study.best_params["method"] == "tabu"


@every_variant
def test_the_seed_alone_fixes_the_study(variant):
    studies = [new_study(variant, seed=seed) for seed in (1, 1, 2)]
    for study in studies:
        optimize(study, mixed(), max_runs=150)
    assert content(studies[0]) == content(studies[1]) != content(studies[2])


@every_variant
def test_elites_are_valued_over_the_same_slots(variant):
    study = new_study(variant)
    optimize(study, bowl(run=lambda c, i, seed: noise(c, seed), aggregate=np.median), max_runs=300)
    winners = elites(study)
    shared = set.intersection(*(set(trial.intermediate_values) for trial in winners))
    for trial in winners:
        assert trial.value == np.median([trial.intermediate_values[slot] for slot in shared])
    assert [t.value for t in winners] == sorted(t.value for t in winners)


def test_runs_show_as_intermediate_values_and_share_their_slots_seed():
    study = new_study()
    optimize(study, bowl(), max_runs=200)
    trials, slots = study.trials, {}
    for run in runs(study):
        assert trials[run.trial].intermediate_values[run.slot] == run.cost
        assert run.cost == bowl_run(trials[run.trial].params, run.instance, run.seed)
        assert slots.setdefault(run.slot, (run.instance, run.seed)) == (run.instance, run.seed)
        assert 0 <= run.seed < 2**31
    assert sorted(slots[slot][0] for slot in range(10)) == list(range(10))
    assert len({seed for _, seed in slots.values()}) == len(slots)


@every_variant
def test_every_variant_eliminates_through_the_pruner(variant):
    study = new_study(variant, pruner=Watched())
    optimize(study, bowl(), max_runs=300)
    assert max(width for _, width in study.pruner.seen) >= 5
    assert any("lost the test" in trial.user_attrs["outcome"] for trial in study.trials)


def test_a_paper_race_is_f_race_on_the_whole_field():
    study = new_study("gaussian", n_candidates=30)
    optimize(study, bowl(), n_races=1)
    (race,), trials = races(study), study.trials
    alive = race.candidates
    for step in range(3, 11):
        table = [[trials[c].intermediate_values[slot] for c in alive] for slot in race.slots[:step]]
        alive = np.array(alive)[optuna_race.friedman_test(table).survivors].tolist()
    assert sorted(race.elites) == alive
    assert Counter(len(t.intermediate_values) for t in trials)[3] > 10


def test_tests_come_when_the_pruner_says_and_in_whole_blocks():
    study = new_study(pruner=Watched(first_test=2, each_test=2))
    optimize(study, bowl(2, range(12), lambda *_: 1.0, block_size=2), n_races=1)
    assert study.pruner.seen == [(4, 20), (8, 20), (12, 20)]
    instance = {run.slot: run.instance for run in runs(study)}
    assert all(instance[s] % 2 == 0 and instance[s + 1] == instance[s] + 1 for s in range(0, 12, 2))


@pytest.mark.parametrize("variant", ["elitism", "gaussian"])
def test_elites_stay_one_trial_and_take_places_in_the_next_race(variant):
    study = new_study(variant, n_candidates=12)
    optimize(study, bowl(), n_races=3)
    first, second, _ = races(study)
    assert len(second.candidates) == 12
    assert second.candidates[: len(first.elites)] == first.elites
    assert not set(first.slots) & set(second.slots)
    assert len({str(trial.params) for trial in study.trials}) == len(study.trials)


def test_original_ends_with_the_elites_of_all_races():
    study = new_study("original", n_candidates=12)
    optimize(study, bowl(), n_races=3)
    *independent, final = races(study)
    assert sum(len(race.candidates) for race in independent) == len(study.trials) == 36
    assert {t.number for t in elites(study)} == {c for race in independent for c in race.elites}
    assert final.kind == "final"


def test_half_go_on_when_all_survive():
    study = new_study("gaussian", n_candidates=10)
    optimize(study, bowl(run=lambda *_: 1.0), n_races=2)
    first, second = races(study)
    assert len(set(first.candidates) & set(second.candidates)) == 5


def test_irace_plans_its_first_race_by_its_formulas():
    study = new_study("irace")
    optimize(study, bowl(8, run=lambda *_: 1.0), max_runs=1000)
    first, second, *_ = races(study)
    # A seventh slot for all 33 would exceed the race's 200 runs.
    assert (len(first.candidates), len(first.slots), len(first.elites)) == (33, 6, 5)
    assert second.slots[0] == 6
    assert sorted(second.slots[1:7]) == first.slots


def test_irace_ends_a_race_after_two_tests_that_remove_nobody():
    study = new_study("irace", n_candidates=10)
    optimize(study, bowl(8, run=lambda *_: 1.0), max_runs=1000)
    assert len(races(study)[0].slots) == 7


def test_irace_protects_elites_until_their_old_slots_are_passed():
    study = new_study("irace", pruner=TTestPruner())
    optimize(study, bowl(4), max_runs=1000)
    history, trials, dropped = races(study), study.trials, 0
    for before, race in itertools.pairwise(history):
        for elite in set(before.elites) - set(race.elites):
            words = trials[elite].user_attrs["outcome"].split()
            if words[0] == "lost":
                dropped += 1
                assert int(words[-2]) >= len(before.slots)
    assert dropped


@every_variant
def test_an_enqueued_configuration_joins_the_next_race(variant):
    study, objective = new_study(variant), bowl(6, run=lambda c, i, s: distance(c))
    best = {f"x{i}": 0.3 for i in range(6)}
    study.enqueue_trial({"x0": 0.9})
    optimize(study, objective, max_runs=100)
    assert study.trials[0].params["x0"] == 0.9
    assert len(study.trials[0].params) == 6
    study.enqueue_trial(best, user_attrs={"source": "manual"})
    optimize(study, objective, max_runs=300)
    assert elites(study)[0].params == best
    assert elites(study)[0].user_attrs["source"] == "manual"


def test_an_enqueued_repeat_is_not_run_twice():
    study, run = new_study(), Recorder(bowl_run)
    for _ in range(2):
        study.enqueue_trial({"x0": 0.5, "x1": 0.5})
    optimize(study, bowl(run=run), max_runs=60)
    assert len(set(run.calls)) == len(run.calls)
    assert study.trials[1].user_attrs["outcome"] == "repeats a running trial"


def test_an_invalid_enqueued_trial_is_named_and_blocks_nothing():
    study = new_study()
    study.enqueue_trial({"method": "tabbu"})
    with pytest.raises(ValueError, match="'method' of the enqueued trial 0"):
        optimize(study, mixed(), max_runs=60)
    optimize(study, mixed(), max_runs=60)
    assert elites(study)


@every_variant
def test_forbidden_configurations_get_no_trial(variant):
    def suggest(trial):
        config = box(2)(trial)
        if config["x0"] + config["x1"] < 1.5:
            raise Forbidden
        trial.set_constraint("order", config["x0"] - config["x1"])
        return config

    study = new_study(variant)
    study.enqueue_trial({"x0": 0.3, "x1": 0.3})
    optimize(study, RaceObjective(suggest, bowl_run, range(5)), max_runs=150)
    assert not study.trials[0].intermediate_values
    assert all(sum(trial.params.values()) >= 1.5 for trial in study.trials[1:])
    assert all(trial.params["x0"] <= trial.params["x1"] for trial in study.trials[1:])


@every_variant
@pytest.mark.parametrize("pruner", [FriedmanPruner(), TTestPruner()])
def test_both_extremes_of_a_trade_off_survive(variant, pruner):
    def run(config, instance, seed):
        waste = config["x1"] + 0.01 * noise(config, seed)
        return config["x0"] + waste, config["x0"] - waste

    study = new_study(variant, directions=["minimize", "maximize"], pruner=pruner)
    study.enqueue_trial({"x0": 0.0, "x1": 0.0})
    study.enqueue_trial({"x0": 1.0, "x1": 0.0})
    study.enqueue_trial({"x0": 0.5, "x1": 1.0})
    optimize(study, bowl(run=run), max_runs=400)
    front = [trial.params["x0"] for trial in study.best_trials]
    assert min(front) < 0.05
    assert max(front) > 0.95
    assert study.trials[2].state == TrialState.PRUNED
    winners = [trial.number for trial in elites(study)]
    assert set(winners[: len(front)]) == {trial.number for trial in study.best_trials}
    assert all(len(run.cost) == 2 for run in runs(study))


def test_results_and_context_reach_the_record():
    def run(config, instance, seed, *, context):
        assert context.bound is None
        metrics = {"candidate": context.candidate, "index": context.instance_index, "no": math.nan}
        return Result(np.float32(config.pop("x0")), time=2, metrics=metrics)

    study = new_study()
    optimize(study, bowl(run=run), max_runs=40)
    for record in runs(study):
        assert (record.time, record.status) == (2, "ok")
        assert (record.metrics["candidate"], record.metrics["index"]) == record[1:3]
        assert math.isnan(record.metrics["no"])


def test_one_log_line_a_race_and_a_bar_on_request(log, capsys):
    study, seen = new_study(), []
    log.clear()
    optimize(study, bowl(), max_runs=300, callbacks=[lambda s: seen.append(len(races(s)))])
    *lines, last = log.messages
    assert [line.split(":")[0].split()[1] for line in lines] == [
        str(r.number) for r in races(study)
    ]
    assert f"is trial {study.best_trial.number} " in last
    assert seen == [race.number for race in races(study)]
    assert "run/s" not in capsys.readouterr().err
    optimize(new_study(), bowl(), max_runs=30, show_progress_bar=True)
    assert "/30" in capsys.readouterr().err


def refuse_all(trial):
    raise Forbidden(f"x is {trial.suggest_int('x', 0, 3)}")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: bowl(instances=[]), "at least one instance"),
        (lambda: bowl(instances="a.tsp"), "single instance in a list"),
        (lambda: bowl(run=lambda config: 0), r"\(config, instance, seed\)"),
        (lambda: bowl(block_size=3), "whole blocks"),
        (lambda: RaceSampler("gauss"), "'gaussian'"),
        (lambda: optimize(new_study(), bowl()), "max_runs"),
        (lambda: optimize(new_study(), bowl(), max_runs=0), "at least 1"),
        (lambda: optimize(new_study(), bowl(), max_runs=9, n_jobs=0), "n_jobs"),
        (lambda: optimize(new_study(), bowl(), max_runs=9, capping=True), "cutoff"),
        (lambda: optimize(new_study(), box(1), max_runs=9), "RaceObjective"),
        (lambda: optimize(new_study(), bowl(run=lambda *_: None), max_runs=9), "Return the run's"),
        (lambda: optimize(new_study(), bowl(run=lambda *_: "1"), max_runs=9), "return a number"),
        (lambda: optimize(new_study(), bowl(run=lambda *_: (1, 2)), max_runs=9), "each direction"),
        (lambda: optimize(optuna.create_study(), bowl(), max_runs=9), "RaceSampler"),
        (
            lambda: optimize(optuna.create_study(sampler=RaceSampler()), bowl(), max_runs=9),
            "MedianPruner.*FriedmanPruner",
        ),
        (
            lambda: optimize(new_study(), RaceObjective(lambda t: None, bowl_run, [0]), max_runs=9),
            "`suggest` returned None",
        ),
        (
            lambda: optimize(new_study(), RaceObjective(refuse_all, bowl_run, [0]), max_runs=9),
            "forbade every configuration",
        ),
    ],
)
def test_misuse_names_the_fix(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()


@every_variant
@pytest.mark.parametrize("seed", range(4))
def test_a_study_ends_although_known_results_cost_nothing(variant, seed):
    def suggest(trial):
        return {"a": trial.suggest_int("a", 0, 9), "b": trial.suggest_int("b", 0, 3)}

    def stop_a_runaway(study):
        assert len(study.get_trials(deepcopy=False)) < 500

    study = new_study(variant, seed=seed)
    objective = RaceObjective(
        suggest, lambda c, i, s: c["a"] + c["b"], range(6), deterministic=True
    )
    optimize(study, objective, max_runs=100 + 40 * seed, callbacks=[stop_a_runaway])
    assert_finished(study)
