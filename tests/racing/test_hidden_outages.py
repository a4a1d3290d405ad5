"""Outages that do not raise, that come at the very end, or that a kill follows."""

import math
import multiprocessing
import os
import shutil

import pytest

from optuna_race import Result, open_journal, optimize, runs
from tests.racing.targets import bowl, bowl_run, new_study
from tests.racing.test_outages import Server

LOOKS = {
    "error": (None, {}),
    "infinity": (math.inf, {}),
    "cutoff": (50, {"cutoff": 50, "penalty": 10}),
    "rejection": (Result(math.inf, status="rejected"), {}),
}
every_look = pytest.mark.parametrize(("fail", "options"), LOOKS.values(), ids=LOOKS)


def made(study):
    trials = study.trials
    return sorted((r.slot, r.cost, str(trials[r.trial].params)) for r in runs(study))


def unbroken(options):
    optimize(study := new_study(), bowl(run=Server(math.inf), **options), max_runs=120)
    return study


@every_look
@pytest.mark.parametrize("n_lost", [1, 2, 70])
def test_the_same_call_gives_the_unbroken_study(fail, options, n_lost):
    whole = unbroken(options)
    study, server = new_study(), Server(len(runs(whole)) - n_lost, fail)
    with pytest.raises((ConnectionError, RuntimeError)):
        optimize(study, bowl(run=server, **options), max_runs=120)
    server.mend()
    optimize(study, bowl(run=server, **options), max_runs=120)
    assert made(study) == made(whole)
    assert study.best_params == whole.best_params


@every_look
def test_also_after_a_kill_in_the_middle_of_it(fail, options, tmp_path):
    def run(*arguments):
        if server.n_failed == 4:
            shutil.copy(tmp_path / "live", tmp_path / "killed")
            raise KeyboardInterrupt
        return server(*arguments)

    server, live = Server(50, fail), new_study(storage=open_journal(tmp_path / "live"))
    with pytest.raises(KeyboardInterrupt):
        optimize(live, bowl(run=run, **options), max_runs=120, dashboard=False)
    study = new_study(storage=open_journal(tmp_path / "killed"))
    assert len(runs(study)) == 54
    optimize(study, bowl(run=Server(math.inf), **options), max_runs=120, dashboard=False)
    assert made(study) == made(unbroken(options))


def test_a_target_that_only_ever_returns_infinity_leaves_its_budget_whole():
    study, server = new_study(), Server(0, math.inf)
    with pytest.raises(RuntimeError, match="returned inf"):
        optimize(study, bowl(run=server), max_runs=120)
    server.mend()
    optimize(study, bowl(run=server), max_runs=120)
    assert {run.status for run in runs(study)} == {"ok"}
    assert len(runs(study)) > 100


def tune_a_solver_that_aborts(path):
    def run(config, instance, seed):
        return os._exit(134) if config["x0"] == 1 else bowl_run(config, instance, seed)

    study = new_study(storage=open_journal(path))
    study.enqueue_trial({"x0": 1}, skip_if_exists=True)
    optimize(study, bowl(1, run=run), max_runs=16, dashboard=False)


def test_a_run_that_kills_the_driver_is_moved_to_a_worker(tmp_path):
    codes = []
    while 0 not in codes and len(codes) < 4:
        job = multiprocessing.get_context("fork").Process(
            target=tune_a_solver_that_aborts, args=(tmp_path / "j",)
        )
        job.start()
        job.join()
        codes.append(job.exitcode)
    assert (codes[0], codes[-1]) == (134, 0)
    assert new_study(storage=open_journal(tmp_path / "j")).best_params["x0"] < 1
