"""Large studies on a database server.

Name an empty database of your own, such as postgresql://user@localhost/race,
mysql+pymysql://user@localhost/race, redis://localhost or grpc://localhost:13000:

    OPTUNA_RACE_TEST_STORAGE=URL pytest tests/test_servers.py
"""

import json
import math
import os
import subprocess
import sys
import uuid
from pathlib import Path
from urllib.parse import urlsplit

import optuna
import pytest
from optuna.storages import GrpcStorageProxy, JournalStorage
from optuna.storages.journal import JournalRedisBackend

import optuna_race
from optuna_race import Result, elites, optimize, runs
from optuna_race._study.optuna_internals import Store
from optuna_race.visualization import DashboardFeed
from tests.racing.targets import bowl, bowl_run, content, new_study

URL = os.environ.get("OPTUNA_RACE_TEST_STORAGE", "")
MYSQL_BYTES = 65_535
PATHS = [f'/data/größe/"tsp"\\🙂/instance-{number:05}.tsp' for number in range(5000)]


def connect():
    url = urlsplit(URL)
    if url.scheme == "redis":
        return JournalStorage(JournalRedisBackend(URL))
    return GrpcStorageProxy(host=url.hostname, port=url.port) if url.scheme == "grpc" else URL


@pytest.fixture
def reopen():
    """Opens one new study again and again, as another process would."""
    if not URL:
        pytest.skip("OPTUNA_RACE_TEST_STORAGE names no database server")
    name = uuid.uuid4().hex
    yield lambda variant, **options: new_study(
        variant, storage=connect(), study_name=name, **options
    )
    optuna.delete_study(study_name=name, storage=connect())


def solve(config, path, seed):
    cost = bowl_run(config, int(path[-9:-4]), seed)
    if config["x0"] > 0.9:
        raise ValueError("a long message, with \0 and 🙂. " * 5000)
    return Result(math.inf if config["x0"] > 0.8 else cost, 1.0, {"gap": math.nan, "tiny": 1e-300})


def solve_until(n_calls, error):
    calls = iter(range(n_calls))

    def run(config, path, seed):
        if next(calls, None) is None:
            raise error
        return solve(config, path, seed)

    return run


def large(run=solve, n_parameters=3):
    return bowl(n_parameters, PATHS, run)


def made(study):
    trials = study.trials
    return sorted(repr((r.slot, r.cost, r.metrics, trials[r.trial].params)) for r in runs(study))


@pytest.mark.parametrize("variant", ["guided", "irace"])
def test_an_interrupted_race_goes_on_to_the_study_of_an_unbroken_one(reopen, variant):
    with pytest.raises(KeyboardInterrupt):
        optimize(reopen(variant), large(solve_until(100, KeyboardInterrupt)), max_runs=250)
    optimize(reopen(variant), large(), max_runs=250)
    optimize(unbroken := new_study(variant), large(), max_runs=250)
    assert content(reopen(variant)) == content(unbroken)

    for study in reopen(variant), unbroken:
        optimize(study, large(), max_runs=400)
    assert content(reopen(variant)) == content(unbroken)


def test_an_outage_of_the_target_leaves_no_run_behind(reopen):
    with pytest.raises(ConnectionError):
        optimize(reopen("guided"), large(solve_until(100, ConnectionError)), max_runs=250)
    study = reopen("guided")
    assert any(None in trial.system_attrs.values() for trial in study.trials)
    assert not any("ConnectionError" in (run.error or "") for run in runs(study))
    optimize(study, large(), max_runs=250)
    optimize(unbroken := new_study("guided"), large(), max_runs=250)
    assert made(reopen("guided")) == made(unbroken)
    assert reopen("guided").best_params == unbroken.best_params


def test_a_stream_goes_on_after_an_outage_as_it_does_in_memory(reopen):
    in_memory = new_study("guided")
    for open_study in (lambda: reopen("guided")), (lambda: in_memory):
        with pytest.raises(ConnectionError):
            open_study().optimize(large(solve_until(60, ConnectionError)), n_trials=100)
        open_study().optimize(large(), n_trials=6)
    study = reopen("guided")
    assert len(runs(study)) > 60
    assert not any("ConnectionError" in (run.error or "") for run in runs(study))
    assert content(study) == content(in_memory)


def test_a_validation_and_the_dashboards_figures_are_kept(reopen):
    optimize(study := reopen("irace"), large(), max_runs=100)
    with DashboardFeed(study):
        optuna_race.validate(study, large(), PATHS[:400], n_elites=1)
    keys = " ".join(Store(reopen("irace")).study_attrs())
    assert all(f"optuna-race-{name}" in keys for name in ("progress", "races", "validation"))
    assert elites(reopen("irace"))[0].params == study.best_params


def test_a_second_driver_on_this_machine_is_refused(reopen):
    study, tried = reopen("irace"), []
    rival = f"""
from tests.test_servers import *
study = new_study("irace", storage=connect(), study_name={study.study_name!r})
optimize(study, large(), max_runs=9)
"""

    def meddle(study):
        command, root = [sys.executable, "-c", rival], Path(__file__).parents[1]
        tried.append(subprocess.run(command, cwd=root, capture_output=True))
        study.stop()

    optimize(study, large(), max_runs=100, callbacks=[meddle])
    assert b"is driving the study" in tried[0].stderr


@pytest.mark.parametrize("loop", ["lock-step", "streaming"])
def test_every_attribute_fits_into_mysql(loop):
    study, objective = new_study("guided", n_candidates=40), large(n_parameters=50)
    with DashboardFeed(study):
        if loop == "lock-step":
            optimize(study, objective, max_runs=300)
        else:
            study.optimize(objective, n_trials=42)
    attrs = Store(study).study_attrs()
    assert any(key.startswith("dashboard:") for key in attrs)
    assert any(run.error and "long message" in run.error for run in runs(study))
    for each in attrs, *(trial.system_attrs for trial in study.trials):
        assert not [key for key, value in each.items() if len(json.dumps(value)) > MYSQL_BYTES]
