import json
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import optuna
import pytest
from optuna.trial import TrialState

from optuna_race import RaceObjective, RaceSampler, elites, open_journal, optimize, races, runs
from optuna_race._study.stored import candidate_of
from tests.racing.killer import open_study
from tests.racing.targets import (
    Recorder,
    bowl,
    bowl_run,
    box,
    content,
    every_variant,
    mixed,
    new_study,
    run_mixed,
)
from tests.racing.test_run_time import timed

ROOT = Path(__file__).parents[2]
WRITES = [
    name for name in dir(optuna.storages.BaseStorage) if name.startswith(("set_", "create_new_t"))
]


class Killed(BaseException):
    pass


class Mortal(optuna.storages.InMemoryStorage):
    """Dies in place of a write when its count runs out."""

    writes_left = float("inf")
    n_writes = 0

    def __getattribute__(self, name):
        if name in WRITES:
            self.writes_left -= 1
            if self.writes_left < 0:
                raise Killed
            self.n_writes += 1
        return super().__getattribute__(name)


@every_variant
@pytest.mark.parametrize(("objective", "options"), [(mixed, {}), (timed, {"capping": True})])
def test_dying_between_any_two_writes_changes_nothing(variant, objective, options):
    def start():
        study = new_study(variant, storage=Mortal())
        study.enqueue_trial({"share": 0.3, "x0": 0.3})
        return study

    options = options | {"max_runs": 125}
    optimize(expected := start(), objective(), **options)
    assert len(races(expected)) > 1
    study, rng, deaths = start(), np.random.default_rng(0), 0
    while True:
        study._storage.writes_left = rng.integers(1, 10)
        try:
            optimize(study, objective(), **options)
            break
        except Killed:
            deaths += 1
    assert deaths > 50
    assert content(study) == content(expected)


@pytest.mark.parametrize(
    ("kind", "variant", "max_runs"),
    [
        ("journal", "guided", 300),
        ("journal", "irace", 300),
        ("sqlite", "gaussian", 125),
    ],
)
def test_sigkill_at_random_moments_changes_nothing(kind, variant, max_runs, tmp_path):
    command = [sys.executable, "-m", "tests.racing.killer", tmp_path, kind, variant, str(max_runs)]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=True)
    report = json.loads(done.stdout)
    assert report["status"] == 0, done.stderr
    assert report["kills"] >= 5
    assert not (tmp_path / "repeated").exists()
    optimize(expected := new_study(variant), mixed(), max_runs=max_runs)
    assert content(open_study(tmp_path, kind, variant)) == content(expected)


@every_variant
def test_ctrl_c_leaves_trials_open_and_elites_answering(variant):
    def run(*args):
        if len(recorder.calls) in (15, 150):
            raise KeyboardInterrupt
        return run_mixed(*args)

    study, recorder = new_study(variant, seed=None), Recorder(run)
    for _ in range(2):
        with pytest.raises(KeyboardInterrupt):
            optimize(study, mixed(recorder), max_runs=250)
        assert {trial.state for trial in elites(study)} == {TrialState.RUNNING}
        study.sampler = RaceSampler(variant)
    optimize(study, mixed(recorder), max_runs=250)
    assert len(recorder.calls) == len(runs(study)) + 2
    assert len({(run.slot, run.seed) for run in runs(study)}) == len({r.slot for r in runs(study)})


@every_variant
def test_a_timeout_leaves_the_study_to_be_resumed(variant):
    def slow(*args):
        time.sleep(0.002)
        return bowl_run(*args)

    study = new_study(variant)
    while not runs(study):
        optimize(study, bowl(run=slow), max_runs=400, timeout=0.1)
    assert elites(study)[0].state == TrialState.RUNNING
    optimize(study, bowl(), max_runs=400)
    optimize(expected := new_study(variant), bowl(), max_runs=400)
    assert content(study) == content(expected)


@every_variant
def test_a_timeout_alone_is_a_budget(variant):
    study = new_study(variant)
    while len(races(study)) < 3:
        optimize(study, bowl(), timeout=0.2)
    assert elites(study)


@every_variant
def test_the_same_budget_does_nothing_and_a_larger_one_extends(variant):
    study, run = new_study(variant), Recorder(bowl_run)
    optimize(study, bowl(run=run), max_runs=150)
    finished, old = content(study), elites(study)
    optimize(study, bowl(run=run), max_runs=150)
    optimize(study, bowl(run=run), max_runs=20)
    assert content(study) == finished

    optimize(study, bowl(run=run), max_runs=500)
    assert study.best_trial.number == elites(study)[0].number
    assert 350 < len(set(run.calls)) == len(run.calls) == len(runs(study)) <= 500
    assert not study.get_trials(states=[TrialState.RUNNING])
    assert all(trial.number >= len(finished[0]) for trial in elites(study))
    returned = [t for t in study.trials[len(finished[0]) :] if t.params in [e.params for e in old]]
    assert returned
    for trial in returned:
        (first,) = (elite for elite in old if elite.params == trial.params)
        assert first.intermediate_values.items() <= trial.intermediate_values.items()
        assert {r.candidate for r in runs(study) if r.trial == trial.number} <= {
            candidate_of(first)
        }


@dataclass
class Graph:
    weights: np.ndarray
    _cache: object = None


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"instances": ["a", "b"]}, "3 instances, not 2"),
        ({"instances": ["a", "c", Graph(np.ones(3))]}, "number 1 is 'b', not 'c'"),
        ({"instances": ["a", "b", Graph(np.zeros(3))]}, "contents of number 2"),
        ({"variant": "irace"}, "variant is 'gaussian', not 'irace'"),
        ({"deterministic": True}, "deterministic=False, not True"),
    ],
)
def test_resuming_with_another_setup_names_the_difference(change, message, tmp_path):
    def call(variant="gaussian", instances=None, **options):
        instances = instances or ["a", "b", Graph(np.ones(3), object())]
        study = new_study(variant, storage=open_journal(tmp_path / "j"))
        objective = RaceObjective(box(1), lambda c, i, s: c["x0"], instances, **options)
        optimize(study, objective, max_runs=20)
        return content(study)

    before = call()
    with pytest.raises(ValueError, match=message):
        call(**change)
    assert call() == before


def test_a_parameter_that_changed_its_choices_is_named():
    def objective(*choices):
        return RaceObjective(lambda t: t.suggest_categorical("move", choices), lambda *_: 0, [0])

    optimize(study := new_study(), objective("a", "b"), max_runs=10)
    with pytest.raises(ValueError, match="'move' must keep its kind"):
        optimize(study, objective("a", "b", "c"), max_runs=100)


@pytest.mark.parametrize("kind", ["journal", "sqlite"])
def test_a_second_driver_is_refused(kind, tmp_path):
    rival = f"""
from optuna_race._study.stored import candidate_of
from tests.racing.killer import *
optimize(open_study({str(tmp_path)!r}, {kind!r}, "gaussian"), mixed(), max_runs=99)
"""

    def meddle(study):
        with pytest.raises(RuntimeError, match="is driving the study 'race'"):
            optimize(open_study(tmp_path, kind, "gaussian"), mixed(), max_runs=99)
        tried.append(subprocess.run([sys.executable, "-c", rival], cwd=ROOT, capture_output=True))

    tried, study = [], open_study(tmp_path, kind, "gaussian")
    optimize(study, mixed(), max_runs=9, callbacks=[meddle])
    assert b"is driving the study" in tried[0].stderr
    assert len(runs(study)) <= 9


def test_a_newer_format_is_refused():
    study = new_study()
    optimize(study, bowl(), max_runs=20)
    study._storage.set_study_system_attr(study._study_id, "optuna_race:format", 99)
    for call in (elites, runs, races, lambda study: optimize(study, bowl(), max_runs=50)):
        with pytest.raises(ValueError, match=r"format 99.*Upgrade"):
            call(study)


def test_what_is_stored_is_plain_json():
    study = new_study("irace")
    optimize(study, bowl(run=lambda c, i, s: [c["x0"], np.inf, np.nan][i % 3]), max_runs=200)
    stored = [study._storage.get_study_system_attrs(study._study_id)]
    stored += [trial.system_attrs for trial in study.trials]
    assert json.loads(json.dumps(stored, allow_nan=False)) == stored
