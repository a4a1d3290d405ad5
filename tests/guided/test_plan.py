"""The budget plan, with uniform draws so that many cases are cheap."""

import numpy as np
import optuna
import pytest

import optuna_race
from optuna_race import FriedmanPruner, RaceObjective, RaceSampler
from optuna_race._core.variant import Variant
from optuna_race._variants.guided.variant import Guided


class UniformDraws(Guided):
    draws = Variant.draws


def run(x, instance, seed):
    return (x - 0.3) ** 2 + np.random.default_rng([seed, int(1e9 * x)]).normal(0, 0.1)


def race(*, pruner=None, n_candidates=None, n_instances=20, levels=None, options=None, **budget):
    variant = UniformDraws()
    sampler = RaceSampler(variant, n_candidates=n_candidates, seed=0)
    study = optuna.create_study(sampler=sampler, pruner=pruner or FriedmanPruner())
    step = levels and 1 / (levels - 1)
    objective = RaceObjective(
        lambda trial: trial.suggest_float("x", 0, 1, step=step),
        run,
        range(n_instances),
        **options or {},
    )
    optuna_race.optimize(study, objective, **budget)
    return study, objective


@pytest.mark.parametrize("max_runs", [30, 47, 100, 333])
@pytest.mark.parametrize(
    "case",
    [
        {},
        {"pruner": FriedmanPruner(first_test=6, each_test=2)},
        {"n_candidates": 2},
        {"n_candidates": 50},
        {"n_races": 1},
        {"n_races": 3},
        {"levels": 41},
        {"options": {"block_size": 4}},
        {"options": {"deterministic": True}, "n_instances": 1},
        {"options": {"deterministic": True}, "n_instances": 7},
    ],
    ids=lambda case: "-".join(case) or "defaults",
)
def test_most_of_the_budget_is_used_and_a_second_call_adds_nothing(case, max_runs):
    study, objective = race(max_runs=max_runs, **case)
    runs = optuna_race.runs(study)
    assert 0.7 * max_runs <= len(runs) <= max_runs
    assert len({(run.candidate, run.slot) for run in runs}) == len(runs)
    optuna_race.optimize(study, objective, max_runs=max_runs, n_races=case.get("n_races"))
    assert optuna_race.runs(study) == runs


def test_races_grow_with_the_budget_so_that_their_number_does_not():
    small, large = (optuna_race.races(race(max_runs=n)[0]) for n in (500, 2500))
    assert len(large) < 60
    assert max(len(r.slots) for r in large[:10] if r.kind == "race") > 2 * len(small[9].slots)
    assert len(small[-1].slots) >= 10


def test_the_runs_that_the_pruner_saves_go_to_further_candidates():
    pruned, whole = (race(max_runs=1500, pruner=p)[0] for p in (None, optuna.pruners.NopPruner()))
    assert len(pruned.trials) > 1.3 * len(whole.trials)


def test_heavy_instances_are_looked_for_and_get_more_runs_but_do_not_skew_the_value():
    sizes = [100 if i % 10 == 0 else 1 for i in range(60)]
    objective = RaceObjective(
        lambda trial: trial.suggest_float("x", 0, 1),
        lambda x, size, s: size * (1 + run(x, 0, s)),
        sizes,
    )
    study = optuna.create_study(sampler=RaceSampler(seed=0), pruner=FriedmanPruner())
    optuna_race.optimize(study, objective, max_runs=600)
    made = optuna_race.runs(study)
    assert len({run.instance for run in made}) > 50
    assert np.mean([sizes[run.instance] > 1 for run in made]) > 0.18
    assert study.best_value < 3 * np.mean(sizes)


def test_a_small_space_is_raced_whole():
    study, _ = race(max_runs=300, levels=11)
    assert len(optuna_race.races(study)[0].candidates) == 11


def test_a_deterministic_target_goes_round_all_its_instances():
    study, _ = race(max_runs=400, n_instances=9, options={"deterministic": True})
    counts = np.bincount([run.instance for run in optuna_race.runs(study)], minlength=9)
    assert counts.min() > counts.max() / 3
