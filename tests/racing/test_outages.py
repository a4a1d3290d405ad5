"""A target that goes down, against configurations and instances that fail."""

import itertools
import math
from concurrent.futures import ThreadPoolExecutor

import pytest
from optuna.trial import TrialState

from optuna_race import Result, elites, open_journal, optimize, runs
from optuna_race._core.lockstep.budget import Budget
from tests.racing.targets import Recorder, bowl, bowl_run, content, every_variant, new_study


class Server:
    """A target that works for its first calls, and again once it is mended."""

    def __init__(self, up_for, fail=None):
        self.up_for, self.fail, self.count, self.n_failed = up_for, fail, itertools.count(), 0

    def __call__(self, config, instance, seed):
        if next(self.count) < self.up_for:
            return Result(bowl_run(config, instance, seed) + 1, time=1.0)
        self.n_failed += 1
        if self.fail is None:
            raise ConnectionError("the licence server is gone")
        return self.fail

    def mend(self):
        self.up_for = math.inf


def assert_unmarked(study):
    assert {run.status for run in runs(study)} == {"ok"}
    assert not any(trial.user_attrs.get("n_failed") for trial in study.trials)
    assert not any(
        map(math.isnan, (v for t in study.trials for v in t.intermediate_values.values()))
    )


@every_variant
@pytest.mark.parametrize("up_for", [5, 94, 190])
def test_an_outage_at_any_moment_costs_nothing_and_changes_no_run(variant, up_for):
    def made(study):
        trials = study.trials
        return sorted((r.slot, r.cost, str(trials[r.trial].params)) for r in runs(study))

    study, server = new_study(variant), Server(up_for)
    with pytest.raises(ConnectionError, match="licence"):
        optimize(study, bowl(run=server), max_runs=300)
    assert server.n_failed <= 50
    assert len(runs(study)) == up_for
    server.mend()
    optimize(study, bowl(run=server), max_runs=300)
    assert_unmarked(study)
    optimize(unbroken := new_study(variant), bowl(run=Server(math.inf)), max_runs=300)
    assert made(study) == made(unbroken)
    assert study.best_params == unbroken.best_params


@pytest.mark.parametrize(
    "budget",
    [{"n_races": 12}, {"max_target_time": 300}, {"timeout": 60}, {"max_runs": 300, "n_jobs": 8}],
    ids=lambda budget: "-".join(budget),
)
@pytest.mark.parametrize("fail", [None, math.nan])
def test_it_is_noticed_under_every_budget(budget, fail, tmp_path):
    study, server = new_study("guided", storage=open_journal(tmp_path / "j")), Server(100, fail)
    with ThreadPoolExecutor(8) as pool:
        options = budget | {"executor": pool if "n_jobs" in budget else None, "dashboard": False}
        # The second call starts while the target is still down.
        for calls in (1, 2):
            with pytest.raises(ConnectionError if fail is None else RuntimeError):
                optimize(study, bowl(run=server), **options)
            assert server.n_failed <= 60 * calls
        server.mend()
        optimize(study, bowl(run=server), **options | {"max_runs": 300})
    assert_unmarked(new_study("guided", storage=open_journal(tmp_path / "j")))
    assert len(runs(study)) > 250


@every_variant
@pytest.mark.parametrize("up_for", [33, 120])
def test_a_stream_stops_too_and_goes_on(variant, up_for):
    study, server = new_study(variant), Server(up_for)
    objective = bowl(run=server)
    with pytest.raises(ConnectionError):
        study.optimize(objective, n_trials=200)
    assert server.n_failed <= 30
    assert len(runs(study)) == up_for
    server.mend()
    study.optimize(objective, n_trials=20)
    assert {run.status for run in runs(study)} == {"ok"}
    assert elites(study)[0].number == study.best_trial.number


@every_variant
@pytest.mark.parametrize(
    "fails",
    [lambda c, i: c["x0"] > 0.35, lambda c, i: i == 3, lambda c, i: i > 6 and c["x1"] > 0.2],
    ids=["region", "instance", "both"],
)
def test_a_region_or_an_instance_that_always_fails_is_no_outage(variant, fails):
    def run(config, instance, seed):
        return math.nan if fails(config, instance) else bowl_run(config, instance, seed)

    study = new_study(variant, n_candidates=60)
    study.enqueue_trial({"x0": 0.1, "x1": 0.1})
    optimize(study, bowl(run=run), max_runs=700)
    assert not fails(study.best_params, 9)
    assert any(run.status == "failed" for run in runs(study))


@every_variant
def test_failures_do_not_make_a_study_depend_on_its_workers(variant):
    def run(config, instance, seed):
        return math.nan if config["x0"] > 0.6 or seed % 7 == 0 else bowl_run(config, instance, seed)

    optimize(alone := new_study(variant), bowl(run=run), max_runs=300)
    with ThreadPoolExecutor(8) as pool:
        optimize(study := new_study(variant), bowl(run=run), max_runs=300, executor=pool)
    assert content(study) == content(alone)


def test_retries_hide_a_passing_failure_and_cost_no_budget():
    def flaky(config, instance, seed):
        if run.calls.count(run.calls[-1]) < 3:
            raise OSError("busy")
        return bowl_run(config, instance, seed)

    study, run = new_study(), Recorder(flaky)
    optimize(study, bowl(run=run), max_runs=60, n_retries=2)
    optimize(steady := new_study(), bowl(), max_runs=60)
    assert content(study) == content(steady)
    assert len(run.calls) == 3 * len(runs(study))
    with pytest.raises(OSError, match="busy"):
        optimize(new_study(seed=1), bowl(run=run), max_runs=60, n_retries=1)


def test_failures_just_before_ctrl_c_are_not_kept():
    def run(config, instance, seed):
        if server.n_failed == 3:
            raise KeyboardInterrupt
        return server(config, instance, seed)

    study, server = new_study(), Server(50)
    with pytest.raises(KeyboardInterrupt):
        optimize(study, bowl(run=run), max_runs=200)
    assert len(runs(study)) == 50
    assert study.get_trials(states=[TrialState.RUNNING])


@pytest.mark.parametrize(("up_for", "n_instances"), [(147, 10), (145, 10), (135, 200)])
def test_an_outage_in_the_last_runs_does_not_pick_the_winner(up_for, n_instances):
    study, objective = new_study("guided"), bowl(run=Server(up_for), instances=range(n_instances))
    with pytest.raises(ConnectionError):
        optimize(study, objective, max_runs=150)
    objective.run.mend()
    optimize(study, objective, max_runs=150)
    assert_unmarked(study)


def test_an_outage_is_not_left_in_the_study_when_time_is_up(monkeypatch):
    study, server = new_study(), Server(40)
    monkeypatch.setattr(Budget, "time_is_up", lambda budget: server.n_failed >= 5)
    with pytest.raises(ConnectionError):
        optimize(study, bowl(run=server), max_runs=150, timeout=60)
    assert len(runs(study)) == 40


@pytest.mark.parametrize("up_for", [60, 75, 100])
def test_an_outage_does_not_mark_candidates_that_come_back_to_race_again(up_for):
    study, server = new_study("guided"), Server(up_for)
    with ThreadPoolExecutor(8) as pool:
        options = {"max_runs": 150, "run_ahead": True, "executor": pool}
        with pytest.raises(ConnectionError):
            optimize(study, bowl(run=server), **options)
        server.mend()
        optimize(study, bowl(run=server), **options)
    assert_unmarked(study)
