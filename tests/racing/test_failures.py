import math
import traceback

import numpy as np
import optuna
import pytest

from optuna_race import (
    FriedmanPruner,
    RaceObjective,
    Result,
    TTestPruner,
    elites,
    optimize,
    runs,
    validate,
)
from optuna_race._core.runs.values import priced
from tests.racing.targets import Recorder, bowl, bowl_run, box, distance, every_variant, new_study


def lock_step(study, objective):
    optimize(study, objective, max_runs=300)


def streaming(study, objective):
    study.optimize(objective, n_trials=40)


both_loops = pytest.mark.parametrize("loop", [lock_step, streaming])


def crash(*_):
    raise ZeroDivisionError("the solver broke")


@both_loops
@pytest.mark.parametrize(
    ("direction", "fail"),
    [
        ("minimize", crash),
        ("minimize", lambda: -math.inf),
        ("maximize", lambda: math.nan),
        ("maximize", lambda: math.inf),
    ],
)
def test_failed_runs_rank_last_and_show(loop, direction, fail, log):
    def run(config, instance, seed):
        cost = fail() if config["x0"] < 0.5 else bowl_run(config, instance, seed)
        return cost if direction == "minimize" else -cost

    study = new_study(direction=direction)
    loop(study, bowl(run=run))
    assert all(trial.params["x0"] >= 0.5 for trial in elites(study))
    trials = study.trials
    assert {(r.status, trials[r.trial].params["x0"] < 0.5) for r in runs(study)} == {
        ("failed", True),
        ("ok", False),
    }
    assert all(run.error for run in runs(study) if run.status == "failed")
    assert "ranks last" in log.text


@both_loops
@every_variant
def test_the_race_goes_on_when_the_first_instance_fails_for_everyone(loop, variant):
    def run(config, instance, seed):
        return crash() if instance == 0 else distance(config)

    study = new_study(variant)
    loop(study, bowl(2, range(4), run, shuffle=False))
    assert study.best_value == pytest.approx(distance(study.best_params))
    assert study.best_value < 0.1
    assert elites(study)[0].user_attrs["n_failed"] > 0


def test_a_failed_run_counts_as_twice_the_worst_cost(log):
    def run(config, instance, seed):
        return crash() if config["x"] == 0 and instance == 2 else config["x"] + instance

    study = new_study(pruner=optuna.pruners.NopPruner())
    suggest = lambda trial: {"x": trial.suggest_int("x", 0, 4)}  # noqa: E731
    optimize(study, RaceObjective(suggest, run, range(10), deterministic=True), n_races=1)
    worst = max(r.cost for r in runs(study) if r.status == "ok")
    (trial,) = (trial for trial in study.trials if trial.params == {"x": 0})
    own = [r for r in runs(study) if r.trial == trial.number]
    assert trial.value == np.mean([2 * worst if r.instance == 2 else r.cost for r in own])
    assert trial.user_attrs["n_failed"] == 1
    assert "1 of the 10 runs of the elite" in log.text


@both_loops
@every_variant
def test_a_broken_target_stops_early_with_its_own_traceback(loop, variant):
    study, run = new_study(variant), Recorder(crash)
    with pytest.raises(ZeroDivisionError, match="the solver broke") as caught:
        loop(study, bowl(run=run))
    assert len(run.calls) <= 12
    assert traceback.extract_tb(caught.tb)[-1].name == "crash"


@both_loops
def test_a_target_that_returns_only_nan_stops_too(loop):
    with pytest.raises(RuntimeError, match="returned nan"):
        loop(new_study(), bowl(run=lambda *_: math.nan))


def test_a_mended_target_starts_with_a_clean_record():
    study = new_study()
    with pytest.raises(ZeroDivisionError):
        lock_step(study, bowl(run=crash))
    lock_step(study, bowl())
    assert {run.status for run in runs(study)} == {"ok"}


@both_loops
def test_a_rejected_candidate_leaves_at_once_unless_all_are(loop):
    def run(config, instance, seed):
        rejected = config["x0"] < 0.5 and instance == 1
        return Result(math.inf, status="rejected") if rejected else distance(config)

    study = new_study()
    loop(study, bowl(2, range(5), run, shuffle=False))
    assert all(trial.params["x0"] >= 0.5 for trial in elites(study))
    rejecting = bowl(run=lambda c, i, s: Result(0, status="rejected") if i == 1 else distance(c))
    lock_step(study := new_study(), rejecting)
    assert study.best_value < 0.1


def test_candidates_can_be_scored_together_after_their_runs():
    class Relative(RaceObjective):
        def _score(self, instance_index, seed, candidates):
            best = min(outputs[candidate, seed] for candidate in candidates)
            return [Result(outputs[candidate, seed] - best) for candidate in candidates]

    def run(config, instance, seed, *, context):
        outputs[context.candidate, seed] = distance(config) + instance
        return Result(math.nan, status="unscored")

    outputs, study = {}, new_study("irace")
    optimize(study, Relative(box(2), run, range(5)), max_runs=200)
    assert {run.status for run in runs(study)} == {"ok"}
    assert len(runs(study)) == len(outputs)
    assert study.best_value == 0


def crashes_when_large(config, size, seed):
    """Those that crash are the best on the small instances."""
    if config["x0"] > 0.5 and size == 1000:
        raise MemoryError
    return size * (2 - config["x0"])


@both_loops
@every_variant
@pytest.mark.parametrize(("sign", "pruner"), [(1, FriedmanPruner()), (-1, TTestPruner())])
def test_crashing_on_the_large_instance_never_wins(loop, variant, sign, pruner):
    study = new_study(variant, pruner=pruner, direction="minimize" if sign > 0 else "maximize")
    # Nobody has run yet when these crash.
    for x in (0.9, 0.99):
        study.enqueue_trial({"x0": x})
    study.enqueue_trial({"x0": 0.4})
    loop(study, bowl(1, [1, 1000], lambda *args: sign * crashes_when_large(*args)))
    assert study.best_params["x0"] <= 0.5
    assert elites(study)[0].params == study.best_params


def test_an_instance_that_seemed_broken_counts_once_someone_solves_it():
    study = new_study(pruner=optuna.pruners.NopPruner())
    for x in [*np.linspace(0.6, 0.9, 12), 0.1]:
        study.enqueue_trial({"x0": x})
    study.optimize(bowl(1, [1, 1000], crashes_when_large), n_trials=13)
    assert elites(study)[0].params == {"x0": 0.1}


@pytest.mark.parametrize("variant", ["guided", "irace"])
def test_a_crash_that_most_configurations_share_is_not_taken_for_chance(variant):
    study = new_study(variant, pruner=optuna.pruners.NopPruner())
    for x in (0.9, 0.99, 0.4, 0.93, 0.51, 0.8, 0.6):
        study.enqueue_trial({"x0": x})
    study.optimize(bowl(1, [1, 1000], crashes_when_large), n_trials=7)
    assert study.best_params == {"x0": 0.4}


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("n_slots", [10, 20])
def test_a_chance_failure_on_the_large_instance_does_not_flatter_a_trial(sign, n_slots):
    def run(config, size, seed):
        is_new = (config["x0"], size) not in seen
        seen.add((config["x0"], size))
        if is_new and size == unlucky[config["x0"]]:
            raise ConnectionError
        return sign * size * (1 + config["x0"])

    seen, sizes = set(), [*range(1, 10), 1000]
    unlucky = {0.5: None, 0.3: 1, 0.7: 2, 0.2: 3, 0.9: 4, 0.1: 5, 0.4: 6, 0.6: 1000}
    direction = "minimize" if sign > 0 else "maximize"
    study = new_study(pruner=optuna.pruners.NopPruner(), direction=direction)
    for x in unlucky:
        study.enqueue_trial({"x0": x})
    study.optimize(bowl(1, sizes, run, n_slots=n_slots), n_trials=len(unlucky))
    assert study.best_params == {"x0": 0.1}
    assert study.best_value == pytest.approx(sign * 1.1 * np.mean(sizes), rel=0.01)


@pytest.mark.parametrize("broken", range(10))
@pytest.mark.parametrize(("fail", "cutoff"), [(crash, None), (lambda: 5, 5)])
def test_a_short_stream_with_a_broken_instance_still_names_its_best(broken, fail, cutoff):
    def run(config, instance, seed):
        return fail() if instance == broken % 5 else config["x0"]

    study = new_study(seed=broken // 5)
    study.optimize(bowl(1, range(5), run, cutoff=cutoff, n_slots=5), n_trials=6)
    best = {"x0": min(trial.params["x0"] for trial in study.trials)}
    assert elites(study)[0].params == study.best_params == best


@pytest.mark.parametrize("costs", [[3, 5], [0, 0], [-4, -1], [-2, 0], [7, 7], [1e308, 1e308]])
def test_a_failure_costs_more_than_any_run_beside_it(costs):
    *others, failure = priced(np.array([[*costs, np.inf]]))[0]
    assert others == costs
    assert max(costs) < failure < np.inf
    assert (failure < 0) == (max(costs) < 0)


@pytest.mark.parametrize("aggregate", ["mean", "median", "rank"])
def test_validate_calls_nobody_better_who_fails_more_often(aggregate):
    def run(config, instance, seed):
        return crash() if config["x0"] < 0.5 and instance >= 36 else 1 + 9 * config["x0"]

    study, objective = new_study(), bowl(1, run=run, aggregate=aggregate)
    optimize(study, objective, max_runs=100)
    result = validate(study, objective, range(40), baseline={"x0": 0.9}, n_elites=1)
    assert result.entries[0].low > 0
    assert not result.entries[0].better
    assert "fails more often" in str(result)
