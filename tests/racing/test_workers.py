import multiprocessing
import os
import pickle
import random
import signal
import subprocess
import sys
import threading
import time
from collections import Counter
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor, ThreadPoolExecutor

import numpy as np
import pytest
import threadpoolctl
from optuna.trial import TrialState

from optuna_race import RaceObjective, Result, elites, optimize, runs
from optuna_race._workers.threads import THREAD_VARIABLES
from tests.racing.targets import bowl, bowl_run, content, every_variant, mixed, new_study, run_mixed
from tests.scenario.folders import has_ended as ended
from tests.scenario.folders import wait_until


def raced(objective, variant="guided", max_runs=120, **options):
    study = new_study(variant)
    optimize(study, objective, max_runs=max_runs, **options)
    return study


def light(run, instances=range(4)):
    """Workers that import only what `run` names start much sooner."""
    return RaceObjective(lambda trial: {"x": trial.suggest_float("x", 0, 1)}, run, instances)


def jittered(config, instance, seed):
    time.sleep(random.random() / 1000)
    return run_mixed(config, instance, seed)


@every_variant
def test_workers_and_their_order_do_not_change_the_study(variant):
    expected = content(raced(mixed(), variant, 200))
    for n_workers in (3, 32):
        with ThreadPoolExecutor(n_workers) as pool:
            assert content(raced(mixed(jittered), variant, 200, executor=pool)) == expected


def test_processes_take_closures():
    centre, here = 0.3, os.getpid()
    objective = light(lambda c, i, s: Result(abs(c["x"] - centre), metrics={"pid": os.getpid()}))
    study = raced(objective, n_jobs=2)
    assert study.best_params == raced(objective).best_params
    pids = {int(run.metrics["pid"]) for run in runs(study)}
    assert pids
    assert here not in pids
    wait_until(lambda: all(map(ended, pids)))


@pytest.mark.parametrize("method", ["fork", "spawn"])
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_the_standard_process_pool_takes_lambdas(method):
    objective = light(lambda config, instance, seed: config["x"] + seed % 3)
    with ProcessPoolExecutor(2, multiprocessing.get_context(method)) as pool:
        assert content(raced(objective, executor=pool)) == content(raced(objective))


def test_a_large_instance_travels_to_a_worker_once():
    sent = Counter()

    class Large:
        def __init__(self, name):
            self.name = name

        def __reduce__(self):
            sent[self.name] += 1
            return bytes, (b"x" * 100_000,)

    study = raced(light(lambda c, data, s: c["x"] + len(data), [Large("a"), Large("b")]), n_jobs=2)
    assert len(runs(study)) > 80
    assert set(sent) == {"a", "b"}
    # Once for each worker, and once for the fingerprint by which a resumed study knows it.
    assert max(sent.values()) <= 3


def test_workers_share_the_cores_between_their_blas_libraries(monkeypatch):
    for name in THREAD_VARIABLES:
        monkeypatch.delenv(name, raising=False)

    def run(config, instance, seed):
        np.ones((2, 2)) @ np.ones(2)
        return max((pool["num_threads"] for pool in threadpoolctl.threadpool_info()), default=1)

    study = raced(light(run), max_runs=6, n_jobs=2)
    assert max(run.cost for run in runs(study)) <= max(1, os.cpu_count() // 2)


def test_a_hung_run_is_ended_with_its_children_and_recorded(tmp_path):
    def run(config, instance, seed, *, context):
        if context.candidate == 1 and instance == 0:
            child = subprocess.Popen(["sleep", "600"])
            (tmp_path / "child").write_text(str(child.pid))
            child.wait()
        return config["x"]

    study = raced(light(run, range(2)), max_runs=30, run_timeout=2)
    assert [(r.trial, r.instance, r.status) for r in runs(study) if r.status != "ok"] == [
        (1, 0, "timeout")
    ]
    wait_until(lambda: ended(int((tmp_path / "child").read_text())))


def test_a_dead_worker_costs_a_retry_and_a_deadly_run_only_itself(tmp_path):
    def run(config, instance, seed, *, context):
        first_time = context.candidate == 1 and not (tmp_path / "died").exists()
        if first_time:
            (tmp_path / "died").touch()
        if first_time or (context.candidate == 2 and instance == 0):
            os.kill(os.getpid(), signal.SIGKILL)
        return config["x"]

    study = raced(light(run, range(2)), max_runs=30, n_jobs=2)
    (failed,) = (run for run in runs(study) if run.status != "ok")
    assert (failed.trial, failed.instance) == (2, 0)
    assert "worker died" in failed.error

    def gentle(config, instance, seed, *, context):
        return np.nan if (context.candidate, instance) == (2, 0) else config["x"]

    assert len(runs(study)) == len(runs(raced(light(gentle, range(2)), max_runs=30)))


@pytest.fixture
def deadly(tmp_path):
    """Makes a `run` that on one call starts a child and kills its worker. Ends that child."""
    pid_file = tmp_path / "child"

    def is_first():
        try:
            pid_file.touch(exist_ok=False)
        except FileExistsError:
            return False
        return True

    def make(start):
        def run(config, instance, seed, *, context):
            if context.candidate == 1 and is_first():
                if start == "exec":
                    pid = subprocess.Popen(["sleep", "600"], close_fds=False).pid
                elif (pid := os.fork()) == 0:
                    time.sleep(600)
                    os._exit(0)
                pid_file.write_text(str(pid))
                os._exit(0) if start == "exec" else os.kill(os.getpid(), signal.SIGKILL)
            return config["x"]

        return run

    yield make
    os.kill(int(pid_file.read_text()), signal.SIGKILL)


@pytest.mark.timeout(120)
@pytest.mark.parametrize(
    ("start", "options"), [("fork", {"n_jobs": 2}), ("exec", {"run_timeout": 600})]
)
def test_a_dead_worker_is_replaced_although_its_child_lives(deadly, start, options):
    study = raced(light(deadly(start), range(3)), max_runs=30, **options)
    assert content(study) == content(raced(light(lambda c, i, s: c["x"], range(3)), max_runs=30))


@pytest.mark.timeout(120)
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_dead_process_of_the_users_pool_stops_the_call_although_its_child_lives(deadly):
    study, objective = new_study(), light(deadly("fork"), range(3))
    pool = ProcessPoolExecutor(2, multiprocessing.get_context("fork"))
    try:
        with pytest.raises(BrokenExecutor) as caught:
            optimize(study, objective, max_runs=30, executor=pool)
    finally:
        pool.shutdown(wait=False)
    assert "call again with a new executor" in caught.value.__notes__[0]
    optimize(study, objective, max_runs=30)
    assert content(study) == content(raced(light(lambda c, i, s: c["x"], range(3)), max_runs=30))


def test_a_workers_exception_arrives_with_its_traceback():
    def unlucky(config, instance, seed):
        raise KeyError("no such move")

    with pytest.raises(KeyError, match="no such move") as caught:
        raced(light(unlucky), n_jobs=2)
    assert "in unlucky" in caught.value.__notes__[0]


def test_what_cannot_travel_is_named():
    with pytest.raises(pickle.PicklingError, match="Cannot send instance 0"):
        raced(light(lambda *_: 0, [threading.Lock()]), n_jobs=2)
    with ThreadPoolExecutor(2) as pool:
        assert elites(raced(light(lambda *_: 0, [threading.Lock()]), executor=pool))
        with pytest.raises(ValueError, match="needs local workers"):
            raced(bowl(), executor=pool, run_timeout=1)


@every_variant
def test_running_ahead_keeps_the_budget_and_records_every_run(variant):
    calls = []

    def run(config, instance, seed):
        calls.append((str(config), seed))
        time.sleep(random.random() ** 4 / 200)
        return bowl_run(config, instance, seed)

    with ThreadPoolExecutor(16) as pool:
        study = raced(bowl(run=run), variant, 400, executor=pool, run_ahead=True)
    assert len(set(calls)) == len(calls) == len(runs(study)) <= 400
    assert not study.get_trials(states=[TrialState.RUNNING])
    assert elites(study)[0].number == study.best_trial.number


@pytest.mark.parametrize("run_ahead", [False, True])
def test_only_running_ahead_starts_later_slots_during_a_slow_run(run_ahead):
    later_slot_began, overlapped = threading.Event(), []

    def run(config, instance, seed, *, context):
        if instance > 2:
            later_slot_began.set()
        if context.candidate == 0 and instance == 0:
            overlapped.append(later_slot_began.wait(30 if run_ahead else 0.3))
        return config["x0"]

    with ThreadPoolExecutor(4) as pool:
        objective = bowl(run=run, shuffle=False)
        optimize(new_study(), objective, n_races=1, executor=pool, run_ahead=run_ahead)
    assert overlapped == [run_ahead]


HELPERS = """
import functools, os, subprocess, threading, time
import joblib, optuna, optuna_race, psutil

@functools.cache
def factorial(n):
    return n * factorial(n - 1) if n else 1

class Data:
    @functools.cached_property
    def size(self):
        return self.load()

    @functools.lru_cache(maxsize=2)
    def load(self):
        return factorial(3)

def run(config, instance, seed):
    threading.Thread(target=time.sleep, args=[600]).start()
    subprocess.Popen(["sleep", "600"])
    cost = sum(joblib.Parallel(n_jobs=2)(joblib.delayed(abs)(x) for x in (1, instance.size)))
    for process in (psutil.Process(), *psutil.Process().children()):
        open(f"{process.pid}.pid", "w").close()
    return cost

study = optuna.create_study(sampler=optuna_race.RaceSampler(), pruner=optuna_race.FriedmanPruner())
objective = optuna_race.RaceObjective(lambda t: t.suggest_float("x", 0, 1), run, [Data()])
optuna_race.optimize(study, objective, max_runs=2, run_timeout=100)
print(study.best_value, flush=True)
input()
"""


def test_a_scripts_cached_helpers_reach_a_worker_and_what_run_leaves_ends_with_the_call(tmp_path):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    driver = subprocess.Popen([sys.executable, "-c", HELPERS], cwd=tmp_path, text=True, **pipes)
    try:
        assert driver.stdout.readline() == "7.0\n"
        wait_until(lambda: all(ended(int(path.stem)) for path in tmp_path.glob("*.pid")))
    finally:
        errors = driver.communicate("\n", timeout=60)[1]
    assert "Traceback" not in errors


SCRIPT = """
import os, pathlib, subprocess, sys, time
import optuna, optuna_race

folder = pathlib.Path(sys.argv[1])

def run(config, instance, seed):
    child = subprocess.Popen(["sleep", "600"], start_new_session=True)
    for pid in (os.getpid(), child.pid):
        (folder / f"{pid}.pid").touch()
    time.sleep(600)

study = optuna.create_study(sampler=optuna_race.RaceSampler(), pruner=optuna_race.FriedmanPruner())
objective = optuna_race.RaceObjective(lambda t: t.suggest_float("x", 0, 1), run, [0])
optuna_race.optimize(study, objective, max_runs=100, n_jobs=2)
"""


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_workers_end_with_a_script_that_has_no_main_guard(number, tmp_path):
    (tmp_path / "tune.py").write_text(SCRIPT)
    driver = subprocess.Popen(
        [sys.executable, tmp_path / "tune.py", tmp_path],
        stderr=subprocess.DEVNULL,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.default_int_handler),
    )
    try:
        wait_until(lambda: len(list(tmp_path.glob("*.pid"))) == 4)
        driver.send_signal(number)
        assert driver.wait(60) == -number
    finally:
        driver.kill()
    wait_until(lambda: all(ended(int(path.stem)) for path in tmp_path.glob("*.pid")))
