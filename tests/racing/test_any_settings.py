"""The promises that hold whatever the settings, on seeded random combinations of them."""

import math
import random

import pytest
from optuna.trial import TrialState

from optuna_race import FriedmanPruner, RaceObjective, TTestPruner, elites, optimize, runs
from optuna_race._variants import VARIANTS
from tests.racing.targets import Recorder, box, content, new_study, suggest_mixed, suggest_twelve


def suggest_sixty(trial):
    return {"a": trial.suggest_int("a", 1, 20), "b": trial.suggest_categorical("b", "xyz")}


def check(seed, max_target_time=None):
    pick = random.Random(seed).choice
    n_objectives, block_size = pick([1, 1, 1, 2]), pick([1, 1, 1, 3])
    cutoff = pick([None, 1.5]) if n_objectives == 1 else None
    if max_target_time:
        n_objectives, cutoff = 1, 1.5
    deterministic, failing, noise = pick([False, True]), pick([0, 0, 0.2]), pick([0, 0.3, 5])

    def target(config, instance, seed):
        own = random.Random(str(sorted(config.items())))
        luck = random.Random(f"{own.random()} {instance} {0 if deterministic else seed}")
        if luck.random() < failing and run.calls[-1] != run.calls[0]:
            return math.nan
        return [own.random() + noise * luck.random() for _ in range(n_objectives)]

    run = Recorder(target)
    objective = RaceObjective(
        pick([box(1), box(5), suggest_mixed, suggest_twelve, suggest_sixty]),
        run,
        range(block_size * pick([1, 2, 7, 60])),
        n_slots=pick([None, None, 1, 4, 30]),
        deterministic=deterministic,
        block_size=block_size,
        cutoff=cutoff,
    )
    pruner = pick([FriedmanPruner, TTestPruner])(
        first_test=pick([None, None, 1, 8]), each_test=pick([1, 1, 3])
    )
    study = new_study(
        pick(sorted(VARIANTS)),
        seed=seed,
        n_candidates=pick([None, None, 2, 9, 50]),
        pruner=pruner,
        directions=["minimize"] * n_objectives,
    )
    options = {"n_races": pick([None, None, 1, 4]), "capping": bool(cutoff) and pick([False, True])}
    options["max_target_time"] = max_target_time
    max_runs = pick([3, 11, 40, 100])
    for budget in (max_runs, 2 * max_runs):
        optimize(study, objective, max_runs=budget, **options)
        assert 0 < len(runs(study)) <= budget
        # Only the probe after a last run that failed repeats a call.
        n_probes = len(run.calls) - len(runs(study))
        assert n_probes <= sum(made.status != "ok" for made in runs(study))
        assert sum(made.time for made in runs(study)) <= (max_target_time or math.inf)
        assert len({call[:2] if deterministic else call for call in run.calls}) == len(runs(study))
        assert not study.get_trials(states=[TrialState.RUNNING])
        assert {trial.state for trial in elites(study)} == {TrialState.COMPLETE}
        if n_objectives == 1:
            assert elites(study)[0].number == study.best_trial.number
        finished = content(study)
        optimize(study, objective, max_runs=budget, **options)
        assert content(study) == finished


@pytest.mark.parametrize("seed", range(100))
def test_budgets_hold_and_every_study_finishes_with_elites(seed):
    check(seed)


@pytest.mark.parametrize("seed", range(50))
def test_so_does_a_budget_of_target_time(seed):
    check(seed, max_target_time=[2, 10, 40][seed % 3])
