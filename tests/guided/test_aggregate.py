"""`guided` finds what the user's aggregate prefers, where that is not what ranks prefer."""

import math
import random

import numpy as np
import pytest

from optuna_race import RaceObjective, TTestPruner, ablation, elites, optimize, runs, validate
from tests.racing.targets import bowl, bowl_run, box, distance, every_variant, new_study, noise

SIZES = [1] * 8 + [100] * 2


def disagreeing(config, size, seed):
    """The many small instances want 0.2, and the few large ones 0.8."""
    miss = (config["x0"] - (0.8 if size > 1 else 0.2)) ** 2 + (config["x1"] - 0.5) ** 2
    return size * math.exp(3 * miss + 0.1 * noise(config, seed))


def winners(objective, loop="lock-step", seeds=range(3), **options):
    for seed in seeds:
        study = new_study("guided", seed=seed, **options)
        if loop == "lock-step":
            optimize(study, objective, max_runs=350)
        else:
            study.optimize(objective, n_trials=80)
        assert elites(study)[0].number == study.best_trial.number
        yield study.best_params["x0"]


@pytest.mark.parametrize(
    ("loop", "aggregate", "optimum"),
    [
        ("lock-step", "mean", 0.78),
        ("lock-step", "geometric", 0.32),
        ("lock-step", "median", 0.2),
        ("lock-step", "rank", 0.2),
        ("lock-step", np.max, 0.8),
        ("streaming", "mean", 0.78),
        ("streaming", "rank", 0.2),
    ],
)
def test_the_winner_suits_the_instances_that_make_up_the_aggregate(loop, aggregate, optimum):
    found = list(winners(bowl(2, SIZES, disagreeing, aggregate=aggregate), loop))
    assert np.median(found) == pytest.approx(optimum, abs=0.2)


def test_also_when_the_costs_are_negative_or_maximised():
    negated = bowl(2, SIZES, lambda *args: -disagreeing(*args))
    assert np.median(list(winners(negated, direction="maximize"))) > 0.6


def test_speed_is_not_bought_with_ruinous_runs():
    def risky(config, instance, seed):
        luck = random.Random(f"{config} {seed}")
        ruined = luck.random() < 0.2 * max(0, config["x0"] - 0.4)
        return math.exp(-config["x0"] + luck.gauss(0, 0.1)) * (100 if ruined else 1)

    by_mean, by_median = (
        np.median(list(winners(bowl(run=risky, aggregate=aggregate), seeds=range(5))))
        for aggregate in ("mean", "median")
    )
    assert by_mean < 0.55 < by_median


@pytest.mark.parametrize("budget", [{"max_runs": 300}, {"max_target_time": 1500, "capping": True}])
def test_nor_with_timeouts_on_instances_that_the_first_race_never_met(budget):
    def suggest(trial):
        return trial.suggest_categorical("kind", ["steady", "fast"]), trial.suggest_float("x", 0, 1)

    def run(config, instance, seed, *, context):
        return min(context.bound, 5 if config[0] == "steady" else 1 if instance % 5 else math.inf)

    found = []
    for seed in range(10, 16):
        study = new_study("guided", seed=seed, pruner=TTestPruner())
        optimize(study, RaceObjective(suggest, run, range(10), cutoff=10, penalty=10), **budget)
        found.append(study.best_params["kind"])
    assert found.count("steady") >= 4


def test_the_best_of_eight_is_found_on_right_or_wrong_scores():
    accuracy = dict(zip("ABCDEFGH", [0.5, 0.55, 0.6, 0.6, 0.65, 0.65, 0.7, 0.8], strict=True))
    found = []
    for seed in range(20):
        objective = RaceObjective(
            lambda trial: trial.suggest_categorical("p", list(accuracy)),
            lambda p, q, _, seed=seed: float(
                random.Random(f"{seed} {p} {q}").random() < accuracy[p]
            ),
            range(300),
            deterministic=True,
        )
        study = new_study("guided", seed=seed, pruner=TTestPruner(), direction="maximize")
        optimize(study, objective, max_runs=1200)
        found.append(elites(study)[0].params["p"])
    assert found.count("H") >= 18


@pytest.mark.parametrize("deterministic", [False, True])
def test_budget_that_is_left_goes_to_a_close_pair_but_not_to_a_clear_one(deterministic):
    def n_runs(gap, seed=0):
        def run(x, instance, seed):
            return gap * x + random.Random(f"{x} {instance if deterministic else seed}").random()

        suggest = lambda trial: trial.suggest_int("x", 0, 1)  # noqa: E731
        objective = RaceObjective(suggest, run, range(500), deterministic=deterministic)
        optimize(study := new_study("guided", seed=seed), objective, max_runs=900)
        return len(runs(study))

    assert n_runs(5) < 100
    # Now and then, luck makes one of two equals look clearly better.
    assert np.median([n_runs(0, seed) for seed in range(3)]) > 890


def test_an_unknown_aggregate_and_a_negative_geometric_cost_are_named():
    with pytest.raises(ValueError, match="'geometric', 'rank'"):
        bowl(aggregate="average")
    with pytest.raises(ValueError, match="geometric mean needs"):
        optimize(new_study(), bowl(run=lambda *_: -1, aggregate="geometric"), max_runs=9)


NEEDLE = {f"x{i}": 0.77 for i in range(6)}


def haystack(config, instance, seed):
    return -1 if config == NEEDLE else bowl_run(config, instance, seed)


@every_variant
def test_a_baseline_that_nothing_beats_wins_and_the_log_says_so(variant, log):
    study, objective = new_study(variant), bowl(6, run=haystack)
    optimize(study, objective, max_runs=300, baseline=NEEDLE)
    assert study.best_params == NEEDLE
    assert "That is the baseline" in log.messages[-1]


def test_a_baseline_wins_a_tie():
    optimize(study := new_study("guided"), bowl(6, run=lambda *_: 1), max_runs=200, baseline=NEEDLE)
    assert study.best_params == NEEDLE


def test_the_search_starts_around_the_baseline_and_the_study_keeps_it():
    study, objective = new_study("guided"), bowl(6)
    optimize(study, objective, max_runs=200, baseline=NEEDLE)
    assert study.trials[0].params == NEEDLE
    assert sum(0.77 in trial.params.values() for trial in study.trials[1:24]) >= 3
    assert distance(study.best_params) < distance(NEEDLE) / 3
    assert validate(study, objective, range(8), n_elites=1).baseline.params == NEEDLE
    assert ablation(study, objective, range(2)).steps[0].params == NEEDLE
    with pytest.raises(ValueError, match="'x1', which the baseline lacks"):
        optimize(study, objective, max_runs=300, baseline={"x0": 0.5})


def race(objective, loop):
    if loop == "lock-step":
        optimize(new_study("guided"), objective, max_runs=250)
    else:
        new_study("guided").optimize(objective, n_trials=50)


@pytest.mark.parametrize("loop", ["lock-step", "streaming"])
@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"instances": [1, 2, 3, 2, 1000]}, "'1000', so"),
        ({"instances": [1, 2, 3, 2, 1, 900, 1000]}, "'900' and '1000'"),
        ({"instances": [1, 2, 3, 2, 1000], "aggregate": "geometric"}, None),
        ({"instances": [1, 2, 5, 10]}, None),
    ],
)
def test_instances_that_make_up_most_of_a_mean_are_named_once(loop, options, named, log):
    race(RaceObjective(box(1), lambda c, size, s: size * (1 + c["x0"]), **options), loop)
    said = [message for message in log.messages if "of the mean cost" in message]
    assert [named in message for message in said] == ([True] if named else [])


@pytest.mark.parametrize("loop", ["lock-step", "streaming"])
@pytest.mark.parametrize(
    ("run", "n_warnings"),
    [
        (lambda c, i, s: min(100, 1e5 * distance(c)), 1),
        (lambda c, i, s: float(noise(c, s) > 0.3), 0),
        (bowl_run, 0),
    ],
    ids=["a short limit", "right or wrong", "no ties"],
)
def test_one_warning_when_most_runs_tie(loop, run, n_warnings, log):
    race(bowl(run=run), loop)
    assert sum("tie exactly" in message for message in log.messages) == n_warnings
