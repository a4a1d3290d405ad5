"""Races overlap to keep workers busy, and the study does not depend on that."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from dataclasses import replace

import pytest

from benchmarks.race_workers import Case, SimulatedWorkers
from optuna_race import optimize, races, runs
from optuna_race._variants.guided.variant import Guided
from tests.racing.targets import bowl, bowl_run, content, distance, new_study
from tests.racing.test_run_time import timed


def simulate(monkeypatch, study, objective, n_workers, sigma=1.0, **options):
    """Returns the busy share of the workers, without the driver's own time."""
    problem = objective._problem
    workers = SimulatedWorkers(problem.target, problem.instances, Case(n_workers, 0, sigma), None)
    monkeypatch.setattr(workers, "_cpu_used", lambda: 0.0)
    monkeypatch.setattr(
        "optuna_race._frontends.driver.open_workers", lambda *_: nullcontext(workers)
    )
    optimize(study, objective, **options)
    monkeypatch.undo()
    return workers.busy / (n_workers * workers.clock)


def failing(config, instance, seed):
    return bowl_run(config, instance, seed) if seed % 5 or config["x0"] < 0.4 else float("nan")


@pytest.mark.parametrize(
    ("objective", "options"),
    [
        (bowl, {}),
        (lambda: bowl(run=failing), {}),
        (lambda: bowl(2, range(7), lambda c, i, s: distance(c) * i, deterministic=True), {}),
        (timed, {"capping": True}),
    ],
    ids=["plain", "failing", "deterministic", "capped"],
)
def test_any_workers_in_any_order_and_across_an_interrupt_give_one_study(
    objective, options, monkeypatch
):
    def interrupt(study):
        if len(races(study)) >= 8:
            raise KeyboardInterrupt

    options = options | {"max_runs": 850}
    optimize(alone := new_study("guided"), objective(), **options)
    study = new_study("guided")
    with pytest.raises(KeyboardInterrupt):
        simulate(monkeypatch, study, objective(), 64, 2.0, callbacks=[interrupt], **options)
    assert sum(not race.elites for race in races(study)) >= 1
    simulate(monkeypatch, study, objective(), 5, **options)
    assert content(study) == content(alone)


def test_the_default_keeps_eight_workers_busy_and_running_ahead_many_more(monkeypatch):
    assert simulate(monkeypatch, new_study("guided"), bowl(), 8, max_runs=1000) > 0.75
    study = new_study("guided")
    assert simulate(monkeypatch, study, bowl(), 48, 0.5, max_runs=1500, run_ahead=True) > 0.7
    assert len(runs(study)) <= 1500
    assert distance(study.best_params) < 0.02


def test_an_exclusive_target_never_gets_one_configuration_twice_at_once():
    def run(config, instance, seed, *, context):
        with lock:
            assert context.candidate not in running
            running.add(context.candidate)
        time.sleep(0.001)
        running.remove(context.candidate)
        return bowl_run(config, instance, seed)

    study, objective, running, lock = new_study("guided"), bowl(run=run), set(), threading.Lock()
    objective._problem = replace(objective._problem, exclusive=True)
    with ThreadPoolExecutor(16) as pool:
        optimize(study, objective, max_runs=400, executor=pool)
    assert {made.status for made in runs(study)} == {"ok"}


def test_runs_go_on_while_the_model_is_fitted():
    class Slow(Guided):
        def fit(self, evidence, round_, model, rng):
            if round_.number == 1:
                # The first race is open, and only the driver can hand out its 32 runs.
                assert all(made.acquire(timeout=20) for _ in range(32))
            return super().fit(evidence, round_, model, rng)

    def run(*args):
        made.release()
        return bowl_run(*args)

    made = threading.Semaphore(0)
    with ThreadPoolExecutor(2) as pool:
        stop = [lambda study: study.stop()]
        optimize(new_study(Slow()), bowl(run=run), max_runs=800, executor=pool, callbacks=stop)


def test_the_last_line_says_how_busy_the_workers_were_and_what_to_change(log):
    with ThreadPoolExecutor(32) as pool:
        optimize(new_study("guided"), bowl(), max_runs=60, executor=pool)
    assert "The 32 workers were busy" in log.messages[-1]
    assert "use fewer" in log.messages[-1]
