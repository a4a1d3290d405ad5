"""`async def run` and `Retry`."""

import asyncio
import os
import signal
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest

import optuna_race
from optuna_race import Retry, Tuner
from tests.anywhere.test_tuner import REMOTE, finish, optimized
from tests.racing.targets import bowl, bowl_run, content, new_study

BASELINE = {"x0": 0.9, "x1": 0.9}


class Service:
    def __init__(self, seconds=lambda n_calls, config: 0.002, capacity=1000):
        self.seconds, self.capacity = seconds, capacity
        self.n_calls = self.n_refused = self.n_cancelled = self.in_flight = 0
        self.loads = []

    async def __call__(self, config, instance, seed):
        self.n_calls += 1
        if self.in_flight >= self.capacity:
            self.n_refused += 1
            raise Retry(after=0.001)
        self.in_flight += 1
        self.loads.append(self.in_flight)
        try:
            await asyncio.sleep(self.seconds(self.n_calls, config))
        except asyncio.CancelledError:
            await asyncio.sleep(0.01)
            self.n_cancelled += 1
            raise
        finally:
            self.in_flight -= 1
        return bowl_run(config, instance, seed)


def test_n_jobs_calls_are_in_flight_and_the_study_is_the_same():
    service = Service(lambda n_calls, config: 0.3 if n_calls <= 6 else 0.001)
    assert content(optimized(run=service, n_jobs=6)) == content(optimized())
    assert max(service.loads) == 6


def test_it_works_inside_a_running_loop_and_keeps_its_own_from_call_to_call():
    semaphore, service = asyncio.Semaphore(2), Service()

    async def run(config, instance, seed):
        async with semaphore:
            return await service(config, instance, seed)

    async def cell():
        study = optimized(run=partial(run), n_jobs=8, baseline=BASELINE)
        return [
            str(check(study, objective, range(8), n_jobs=n_jobs))
            for objective, n_jobs in ((bowl(run=run), 8), (bowl(), 1))
            for check in (optuna_race.validate, optuna_race.ablation)
        ]

    found = asyncio.run(cell())
    assert found[:2] == found[2:]


def test_study_optimize_executors_and_a_lambda_take_it_too():
    studies = [new_study("irace") for _ in range(2)]
    for study, run in zip(studies, (Service(), bowl_run), strict=True):
        study.optimize(bowl(run=run), n_trials=4)
    assert content(studies[0]) == content(studies[1])
    with ThreadPoolExecutor(3) as executor:
        study = optimized(run=lambda *job: Service()(*job), executor=executor)
    assert content(study) == content(optimized())


def test_run_timeout_cancels_a_call_and_lets_it_clean_up():
    service = Service(lambda n_calls, config: 60 if n_calls in (20, 21) else 0)
    study = optimized(run=service, n_jobs=4, run_timeout=1)
    assert [run.status for run in optuna_race.runs(study)].count("timeout") == 2
    assert (service.n_cancelled, service.in_flight) == (2, 0)


def test_ctrl_c_cancels_the_calls_and_the_same_call_goes_on():
    def seconds(n_calls, config):
        if n_calls == 8:
            os.kill(os.getpid(), signal.SIGINT)
        return 60 if n_calls > 4 else 0

    study, service = new_study("irace"), Service(seconds)
    with pytest.raises(KeyboardInterrupt):
        optuna_race.optimize(study, bowl(run=service), max_runs=100, n_jobs=4)
    assert (service.n_cancelled, service.in_flight) == (4, 0)
    assert [run.status for run in optuna_race.runs(study)] == ["ok"] * 4
    optuna_race.optimize(study, bowl(run=Service()), max_runs=100, n_jobs=4)
    assert content(study) == content(optimized())


def test_an_exit_in_a_call_reaches_the_caller():
    async def run(config, instance, seed):
        sys.exit(3)

    with pytest.raises(SystemExit):
        optimized(run=run, n_jobs=2)
    assert optimized(run=Service()).best_trial


def test_a_refusal_inside_a_task_group_is_a_refusal():
    service = Service(capacity=2)

    async def run(config, instance, seed):
        async with asyncio.TaskGroup() as group:
            task = group.create_task(service(config, instance, seed))
        return task.result()

    assert content(optimized(run=run, n_jobs=4)) == content(optimized())


def test_after_refusals_fewer_calls_are_sent_and_then_more_again():
    def seconds(n_calls, config):
        service.capacity = 3 if len(service.loads) < 150 else 1000
        return 0.03

    service = Service(seconds, capacity=3)
    study = optimized(run=service, max_runs=600, n_jobs=10)
    assert 0 < service.n_refused < 75
    assert max(service.loads) > 6
    assert content(study) == content(optimized(max_runs=600))


def refusing_at_first(folder):
    """It refuses once for each seed, in whichever process. Workers need not load this module."""

    def run(config, instance, seed):
        if folder and not (mark := folder / str(seed)).exists():
            mark.touch()
            raise Retry("0.01" if seed % 2 else None)
        return config["x0"] + seed % 7 / 10

    return run


@pytest.mark.parametrize("n_jobs", [1, 2])
def test_refusals_of_a_plain_function_leave_no_trace(n_jobs, tmp_path):
    run, willing = refusing_at_first(tmp_path), refusing_at_first(None)
    study = optimized(run=run, n_jobs=n_jobs)
    assert content(study) == content(optimized(run=willing))
    found = optuna_race.validate(study, bowl(run=run), range(6), n_jobs=n_jobs)
    assert str(found) == str(optuna_race.validate(study, bowl(run=willing), range(6)))


def test_nor_do_they_under_study_optimize(tmp_path):
    studies = [new_study("irace") for _ in range(2)]
    for study, folder in zip(studies, (tmp_path, None), strict=True):
        study.optimize(bowl(run=refusing_at_first(folder)), n_trials=5)
    assert content(studies[0]) == content(studies[1])


@pytest.fixture
def clock(monkeypatch):
    """Sleeping takes no time."""
    now = [time.time()]
    monkeypatch.setattr("time.time", lambda: now[0])
    monkeypatch.setattr("time.sleep", lambda seconds: now.append(now.pop() + seconds + 1e-6))
    return now


@pytest.mark.parametrize("after", [None, 2])
def test_a_target_that_refuses_for_ever_stops_the_race_resumably(after, clock):
    study, times = new_study("irace"), []

    def run(config, instance, seed):
        times.append(time.time())
        if len(times) > 30:
            raise Retry(after)
        return bowl_run(config, instance, seed)

    with pytest.raises(Retry, match="the same call goes on"):
        optuna_race.optimize(study, bowl(run=run), max_runs=100)
    assert len(times) < 100
    assert times[-1] - times[30] >= 59 * (after or 1)
    optuna_race.optimize(study, bowl(), max_runs=100)
    assert content(study) == content(optimized())
    with pytest.raises(Retry, match="the same call goes on"):
        optuna_race.validate(study, bowl(run=run), range(3))


def test_so_it_does_with_a_new_tuner_for_every_call(clock):
    study = new_study("irace")
    with pytest.raises(Retry, match="the same call goes on"):
        for _ in range(70):
            for request in Tuner(study, REMOTE, max_runs=100).ask():
                Tuner(study, REMOTE, max_runs=100).tell(request.id, Retry(5))
            time.sleep(5)
    finish(Tuner(study, REMOTE, max_runs=100))
    assert content(study) == content(optimized())


def test_a_long_pause_does_not_outlast_the_timeout():
    def run(config, instance, seed):
        raise Retry(after=3600)

    assert not optuna_race.runs(optimized(run=run, timeout=0.3))


@pytest.mark.parametrize("after", [-1, float("inf"), "Wed, 21 Oct 2026 07:28:00 GMT"])
def test_a_pause_that_is_no_time_is_an_error_and_no_failed_run(after):
    def run(config, instance, seed):
        raise Retry(after)

    with pytest.raises(ValueError, match="`after` must be") as error:
        optimized(run=run)
    assert not hasattr(error.value, "__notes__")
