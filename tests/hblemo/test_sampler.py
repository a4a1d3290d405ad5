"""The sampler among Optuna's loops, storages and other parts."""

import json
import pickle
import signal
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import optuna
import pytest
from optuna.storages.journal import JournalFileBackend, JournalStorage
from optuna.testing import pytest_samplers
from optuna.trial import TrialState

from hblemo_sampler import BilevelProblem, HBLEMOSampler, archive, follower_evaluations, problems
from tests.hblemo import toy
from tests.hblemo.toy import UNIT, new_study, solve
from tests.mpi.conftest import Job

ROOT = Path(__file__).parents[2]
both_variants = pytest.mark.parametrize("variant", ["frugal", "published"])


def journal(path):
    return JournalStorage(JournalFileBackend(str(path)))


def points(study):
    return [tuple(trial.params.values()) for trial in study.trials]


def assert_no_repeats(study):
    """Two workers may well both be pushed into a corner of the box, but into no other point."""
    inside = [point for point in points(study) if 0 < point[0] < 1]
    assert len(set(inside)) == len(inside) > len(study.trials) / 3


def assert_solved(study, limit=0.05):
    assert toy.distance(toy.FRONT, archive(study)) < limit
    assert max(map(toy.reply_error, study.best_trials)) < 1e-4


class TestConformance(
    pytest_samplers.BasicSamplerTestCase, pytest_samplers.MultiObjectiveSamplerTestCase
):
    """These cases change their ranges at will, so their parameters are not the problem's."""

    @pytest.fixture
    def sampler(self):
        bilevel = BilevelProblem({"u": UNIT}, {"v": UNIT}, solver=lambda y: [y["u"]])
        return lambda: HBLEMOSampler(bilevel, seed=0)


class TestRelativeConformance(pytest_samplers.RelativeSamplerTestCase):
    @pytest.fixture
    def sampler(self, request):
        given = getattr(getattr(request.node, "callspec", None), "params", {})
        choices = optuna.distributions.CategoricalDistribution
        upper = {
            "x": given.get("x_distribution", choices([1, 10, 100])),
            "y": given.get("y_distribution", choices([-1, -10, -100])),
        }
        if "n_jobs" in given:
            upper = dict.fromkeys("xy", optuna.distributions.FloatDistribution(-10, 10))
        return lambda: HBLEMOSampler(BilevelProblem(upper, {}), seed=0)


def test_the_seed_decides_the_points():
    first, again, other = (points(solve(toy.leader, 40, seed=seed)) for seed in (1, 1, 2))
    assert first == again
    # Any seed may be pushed to a bound of y.
    assert not {point for point in first if 0 < point[0] < 1} & set(other)


@both_variants
def test_ask_and_tell_gives_the_points_of_optimize(variant):
    study = new_study(variant=variant)
    for _ in range(80):
        trial = study.ask()
        study.tell(trial, toy.leader(trial))
    assert points(study) == points(solve(toy.leader, 80, variant=variant))


def test_batches_may_be_told_backwards_with_some_trials_never_told():
    study = new_study()
    for _ in range(6):
        batch = [(trial, toy.leader(trial)) for trial in (study.ask() for _ in range(40))]
        for trial, values in batch[:0:-1]:
            study.tell(trial, values)
    assert_solved(study)


@both_variants
def test_failed_and_pruned_trials_do_not_stall_the_search(variant):
    def unreliable(trial):
        values = toy.leader(trial)
        if trial.number < 70 or trial.number % 5 == 0:
            raise RuntimeError
        if trial.number % 5 == 1:
            raise optuna.TrialPruned
        return (float("inf"), 0.5) if trial.number % 50 == 2 else values

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    distances = []
    for seed in range(3):
        study = new_study(variant=variant, seed=seed)
        study.optimize(unreliable, n_trials=600, catch=RuntimeError)
        assert max(map(toy.reply_error, study.best_trials)) < 1e-4
        assert sum(trial.number >= 300 for trial in archive(study)) >= 3
        distances.append(toy.distance(toy.FRONT, archive(study)))
    # How much of the front the published variant covers by now is luck; that it goes on is not.
    assert variant == "published" or np.median(distances) < 0.1


def test_threads_share_one_search():
    study = new_study()
    study.optimize(toy.leader, n_trials=200, n_jobs=4)
    assert len(set(points(study))) == 200
    assert_solved(study)


@both_variants
def test_threads_overlap_calls_of_a_solver_and_repeat_none(variant):
    together, calls = threading.Barrier(4, timeout=60), []

    def solver(y):
        calls.append(y["u"])
        if len(calls) <= 4:
            together.wait()
        return [y["u"]]

    grid = optuna.distributions.FloatDistribution(0, 1, step=0.02)
    bilevel = BilevelProblem({"u": grid}, {"v": UNIT}, solver=solver)
    study = new_study(bilevel, directions=["minimize"], variant=variant)
    study.optimize(toy.objective(bilevel, lambda u, v: (v - 0.5) ** 2), n_trials=24, n_jobs=4)
    assert len(set(calls)) == len(calls) == follower_evaluations(study)
    assert all(trial.params["u"] == trial.params["v"] for trial in study.trials)


@both_variants
def test_a_pickled_study_goes_on_as_the_original_does(variant):
    study = solve(toy.leader, 70, variant=variant)
    twin = pickle.loads(pickle.dumps(study))
    for each in (study, twin):
        each.optimize(toy.leader, n_trials=40)
    assert points(twin) == points(study)


def test_one_sampler_may_serve_two_studies_in_turn():
    first = solve(toy.leader, 40)
    second = optuna.create_study(directions=first.directions, sampler=first.sampler, study_name="s")
    second.optimize(toy.leader, n_trials=40)
    assert points(second) == points(first)


KILLED = """
import os, signal, sys
from optuna.storages.journal import JournalFileBackend, JournalStorage
from tests.hblemo import toy

def leader(trial):
    values = toy.leader(trial)
    if trial.number == 150:
        os.kill(os.getpid(), signal.SIGKILL)
    return values

storage = JournalStorage(JournalFileBackend(sys.argv[1]))
toy.solve(leader, 200, storage=storage, variant=sys.argv[2])
"""


@both_variants
def test_after_a_kill_the_search_goes_on_from_what_was_stored(tmp_path, variant):
    path = tmp_path / "study.log"
    killed = subprocess.run([sys.executable, "-c", KILLED, path, variant], cwd=ROOT)
    assert killed.returncode == -signal.SIGKILL
    study = new_study(storage=journal(path), variant=variant)
    before = toy.distance(toy.FRONT, archive(study))
    study.optimize(toy.leader, n_trials=150)
    assert study.trials[150].state == TrialState.RUNNING
    assert_solved(study, limit=before)


def test_a_new_sampler_breeds_from_the_stored_trials_instead_of_starting_again():
    def bowl(trial):
        return sum((trial.suggest_float(name, 0, 1) - 0.3) ** 2 for name in "uvw")

    bilevel = BilevelProblem(dict.fromkeys("uvw", UNIT), {})
    study = solve(bowl, 100, bilevel, directions=["minimize"])
    study.sampler = HBLEMOSampler(bilevel, seed=0)
    study.optimize(bowl, n_trials=9)
    assert sorted(trial.value for trial in study.trials[100:])[4] < 0.01


def test_two_workers_with_one_seed_take_turns_on_a_database(tmp_path):
    workers = [new_study(storage=f"sqlite:///{tmp_path}/study.db") for _ in range(2)]
    for _ in range(5):
        for worker in workers:
            worker.optimize(toy.leader, n_trials=3)
    assert_no_repeats(workers[0])
    assert_solved(workers[1], limit=0.2)


RANKS = """
from hblemo_sampler import HBLEMOSampler, problems

def main(storage):
    objective = problems.load("TP2")
    study = optuna.create_study(
        storage=storage,
        study_name="s",
        load_if_exists=True,
        directions=objective.directions,
        sampler=HBLEMOSampler(objective.problem, seed=0),
    )
    study.optimize(objective, n_trials=80)

mpi.run(main, "study.log")
"""


def test_ranks_with_one_seed_build_one_archive(tmp_path):
    job = Job(tmp_path)
    try:
        study = job.start(RANKS, n_ranks=3).succeed().study()
    finally:
        job.kill()
    objective = problems.load("TP2")
    assert len(study.trials) == 160
    assert_no_repeats(study)
    assert toy.distance(objective.front(100), archive(study)) < 0.1
    assert max(objective.reply_error(trial.params) for trial in study.trials) < 1e-6


def test_an_enqueued_upper_point_gets_its_reply():
    study = new_study()
    study.enqueue_trial({"y": 0.3})
    study.optimize(toy.leader, n_trials=1)
    (trial,) = archive(study)
    assert trial.params["y"] == 0.3
    assert toy.reply_error(trial) < 1e-4


@pytest.mark.parametrize("params", [{"y": 0.5, "a": 1.0, "b": 0.0}, {"a": 1.0, "b": 0.0}])
def test_an_enqueued_reply_is_not_certified(params):
    study = new_study()
    study.enqueue_trial(params)
    study.optimize(toy.leader, n_trials=40)
    assert study.trials[0].values == [0, 0]
    assert 0 not in [trial.number for trial in study.best_trials + archive(study)]


def test_a_fully_enqueued_trial_counts_where_there_is_no_lower_level():
    study = new_study(BilevelProblem({"u": UNIT}, {}), directions=["minimize"])
    study.enqueue_trial({"u": 0.123})
    study.optimize(lambda trial: abs(trial.suggest_float("u", 0, 1) - 0.123), n_trials=10)
    assert [trial.number for trial in archive(study)] == [0]


def test_the_work_of_a_trial_reads_no_history(monkeypatch):
    study = solve(toy.leader, 300)
    storage, reads = study._storage, []
    get_trial = storage.get_trial
    monkeypatch.setattr(storage, "get_trial", lambda i: reads.append(i) or get_trial(i))
    monkeypatch.setattr(optuna.Study, "_get_trials", None)
    study.optimize(toy.leader, n_trials=40)
    assert min(set(reads) - {0}) >= 300 - 16


def test_a_study_stored_in_version_1_still_opens_and_goes_on(tmp_path):
    path = tmp_path / "study.log"
    path.write_bytes((Path(__file__).parent / "version_1.jsonl").read_bytes())
    study = new_study(storage=journal(path))
    assert (len(study.trials), follower_evaluations(study)) == (12, 1920)
    assert [t.number for t in archive(study)] == [t.number for t in study.best_trials] != []
    study.optimize(toy.leader, n_trials=100)
    assert_solved(study, limit=0.1)


def test_a_newer_stored_version_is_refused():
    study = solve(toy.leader, 2)
    record = json.loads(json.dumps(study._storage.get_study_system_attrs(0)["hblemo:problem"]))
    study._storage.set_study_system_attr(0, "hblemo:problem", record | {"version": 2})
    with pytest.raises(ValueError, match="Upgrade optuna-race"):
        archive(study)
    study.sampler = HBLEMOSampler(toy.problem())
    with pytest.raises(ValueError, match="Upgrade optuna-race"):
        study.optimize(toy.leader, n_trials=1)


def test_importing_the_package_loads_no_heavy_module():
    heavy = "optuna_race neatgp_objective plotly numba sklearn mpi4py"
    code = f"import sys, hblemo_sampler; print(*sys.modules.keys() & {heavy.split()})"
    assert subprocess.check_output([sys.executable, "-c", code], cwd=ROOT).strip() == b""
