import contextlib
import os
import signal
import time
from types import SimpleNamespace

import numpy as np
import pytest

from optuna_race import optimize, runs
from optuna_race._frontends import messages
from tests.racing.targets import content, new_study
from tests.racing.test_workers import light, raced

distributed = pytest.importorskip("distributed")

LOCAL = {"dashboard_address": None, "host": "127.0.0.1", "protocol": "tcp", "threads_per_worker": 1}


@pytest.fixture
def pool():
    with distributed.Client(n_workers=2, processes=False, **LOCAL) as client:
        yield client.get_executor()


def test_dasks_executor_gives_the_study_of_one_process(pool):
    objective = light(lambda c, rows, s: c["x"] + rows[0], [np.full(1000, i) for i in range(3)])
    study = raced(objective, max_runs=40, executor=pool)
    assert content(study) == content(raced(objective, max_runs=40))


def test_a_retry_is_made_and_not_answered_from_dasks_memory(pool, tmp_path):
    def run(config, instance, seed, *, context):
        if not (tried := tmp_path / f"{context.candidate}-{seed}").exists():
            tried.touch()
            raise OSError("busy")
        return config["x"]

    study = raced(light(run), max_runs=20, executor=pool, n_retries=1)
    assert {run.status for run in runs(study)} == {"ok"}


def test_a_cluster_may_gain_and_lose_workers(tmp_path):
    def run(config, rows, seed):
        """Kills its worker once two runs overlap, which shows that the new one gets runs."""
        (mine := tmp_path / f"{os.getpid()}.busy").touch()
        if (tmp_path / "grown").exists() and not (tmp_path / "died").exists():
            time.sleep(0.1)
            if len(list(tmp_path.glob("*.busy"))) > 1:
                # Only one, since Dask gives up on workers that are slow to restart.
                with contextlib.suppress(FileExistsError):
                    (tmp_path / "died").touch(exist_ok=False)
                    os.kill(os.getpid(), signal.SIGKILL)
        mine.unlink()
        return config["x"] + rows[0]

    def grow(study, trial):
        if not (tmp_path / "grown").exists():
            client.cluster.scale(2)
            client.wait_for_workers(2)
            (tmp_path / "grown").touch()

    study, instances = new_study(), [np.full(1000, i) for i in range(3)]
    with distributed.Client(n_workers=1, **LOCAL) as client:
        pool = client.get_executor()
        optimize(study, light(run, instances), max_runs=120, executor=pool, callbacks=[grow])
    assert (tmp_path / "died").exists()
    alone = raced(light(lambda config, rows, seed: config["x"] + rows[0], instances), max_runs=120)
    assert content(study) == content(alone)


def test_workers_that_join_count_as_idle_only_from_then_on(monkeypatch):
    now = [0.0]
    monkeypatch.setattr(messages, "time", SimpleNamespace(monotonic=lambda: now[0]))
    load = messages.Load(2)
    now[0] = 10.0
    load.resize(8)
    now[0] = 20.0
    load.add(75.0)  # Of 2 * 10 + 8 * 10 seconds.
    assert load.described(run_ahead=False) == " The 8 workers were busy 75% of the time."
