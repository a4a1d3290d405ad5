import os
import warnings

import optuna
import pytest

from benchmarks.tuning import scenarios
from benchmarks.tuning.scenarios import _solver
from benchmarks.tuning.space import choice

pytestmark = pytest.mark.skipif(not hasattr(os, "fork"), reason="The benchmark forks.")


@pytest.mark.parametrize("name", scenarios.SOLVERS + scenarios.HELD_OUT_SOLVERS)
def test_a_baseline_does_what_the_solver_does_without_options(name):
    pytest.importorskip(f"benchmarks.tuning.scenarios.{name}", exc_type=ModuleNotFoundError)
    scenario = scenarios.load(name)
    assert 30 <= len(scenario.parameters) <= 80
    # FixedTrial warns of a value out of range.
    with warnings.catch_warnings(action="error"):
        assert scenario.suggest(optuna.trial.FixedTrial(scenario.baseline)) == scenario.baseline
    for instance in scenario.train[:8]:
        slot = instance, 3, scenario.cutoff
        assert scenario.solve(scenario.baseline, *slot) == scenario.solve({}, *slot)


def solve(options, model, seed, limit):
    if options["mode"] == "crash":
        os._exit(1)
    return {"right": (5, model), "wrong": (1, model + 1), "slow": (limit, None)}[options["mode"]]


def build(rng):
    return rng.random()


def test_crashes_and_wrong_answers_cost_what_a_timeout_does(tmp_path, monkeypatch):
    monkeypatch.setattr(_solver, "_CACHE", tmp_path)
    modes = choice("mode", "crash", "wrong", "slow", "right")
    scenario = _solver.scenario("numpy", [modes], {"mode": "right"}, solve, build, cutoff=20)
    costs = [scenario.cost({"mode": mode}, scenario.train[0], 0) for mode in modes.domain]
    assert costs == [200, 200, 200, 5]
