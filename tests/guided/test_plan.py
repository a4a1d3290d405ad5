"""The budget plan, with uniform draws in place of the model so that many cases are cheap."""

import numpy as np
import optuna
import pytest

import optuna_race
from optuna_race import FriedmanPruner, RaceObjective, RaceSampler
from optuna_race._core.variant import Variant
from optuna_race._variants.guided.plan import Advice
from optuna_race._variants.guided.variant import Guided


class WithoutModel(Guided):
    fit, draws, elites = Variant.fit, Variant.draws, Variant.elites

    def _advice(self, evidence, settings):
        return Advice([], {})


def run(x, instance, seed):
    return (x - 0.3) ** 2 + np.random.default_rng([seed, int(1e9 * x)]).normal(0, 0.1)


def race(*, pruner=None, n_candidates=None, n_instances=20, levels=None, options=None, **budget):
    variant = WithoutModel()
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


def test_short_races_lengthen_and_a_long_one_closes():
    study, _ = race(max_runs=3200)
    lengths = [len(each.slots) for each in optuna_race.races(study)]
    assert lengths[:10] == [2] * 10
    assert {3, 4, 5} <= set(lengths)
    assert min(len(elite.intermediate_values) for elite in optuna_race.elites(study)) >= 10


@pytest.mark.parametrize(("n_candidates", "shape"), [(None, (8, 4)), (16, (16, 2))])
def test_where_rare_runs_decide_races_are_narrower_and_longer(monkeypatch, n_candidates, shape):
    monkeypatch.setattr(WithoutModel, "_advice", lambda *_: Advice([], {}, rare_runs_decide=True))
    study, _ = race(max_runs=1000, n_candidates=n_candidates)
    searching = optuna_race.races(study)[3:15]
    assert {(len(each.candidates), len(each.slots)) for each in searching} == {shape}


def test_a_small_space_is_raced_once_and_whole():
    study, _ = race(max_runs=300, levels=11)
    assert len(optuna_race.races(study)) == 1
    assert len(study.trials) == 11


def test_a_deterministic_target_goes_round_all_its_instances():
    study, _ = race(max_runs=400, n_instances=9, options={"deterministic": True})
    counts = np.bincount([run.instance for run in optuna_race.runs(study)], minlength=9)
    assert counts.min() > counts.max() / 3
