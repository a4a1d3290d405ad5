import os
import signal
from collections import Counter

import optuna
import pytest
from optuna.testing.pytest_storages import StorageTestCase
from optuna.trial import TrialState

from optuna_race import mpi


def test_without_a_launcher_main_runs_once_on_the_file(tmp_path):
    seen = []
    storage = mpi.run(seen.append, tmp_path / "study.log")
    assert seen == [storage]
    optuna.create_study(study_name="in the file", storage=storage)
    assert "in the file" in (tmp_path / "study.log").read_text()


def test_swapped_arguments_are_refused():
    with pytest.raises(TypeError, match="main must be a function"):
        mpi.run("study.log", print)


def test_optunas_conformance_suite_passes_on_a_worker_rank(job):
    (job.folder / "test_suite.py").write_text(
        "import __main__, pytest\n"
        "from optuna.testing import pytest_storages\n"
        "class TestRank(pytest_storages.StorageTestCase):\n"
        "    @pytest.fixture\n"
        "    def storage(self):\n"
        "        return __main__.storage\n"
    )
    # Each case needs an empty journal, and so an mpi.run of its own.
    script = """
        import pytest
        from _pytest.runner import runtestprotocol

        class OneRunPerCase:
            passed = []

            def pytest_runtestloop(self, session):
                for number, item in enumerate(session.items):
                    def main(served):
                        global storage
                        storage = served
                        for report in runtestprotocol(item, log=False):
                            assert report.passed, report.longreprtext
                        self.passed.append(item.originalname)
                    mpi.run(main, f"{number}.log")
                return True

        options = ["-q", "-s", "--assert=plain", "-p", "no:cacheprovider", "test_suite.py"]
        assert pytest.main(options, [OneRunPerCase()]) == 0
        tell(f"passed{RANK}", OneRunPerCase.passed)
    """
    job.start(script, 2, {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}).succeed()
    assert set(job.told("passed1")) == {n for n in dir(StorageTestCase) if n.startswith("test_")}


def test_ranks_and_a_foreign_writer_share_one_live_study(job):
    script = """
        import threadpoolctl

        def objective(trial):
            x = trial.suggest_float("x", 0, 1)
            trial.report(2 * x, 0)
            trial.set_user_attr("rank", RANK)
            return x

        def main(storage):
            study = shared_study(storage)
            study.optimize(objective, n_trials=5)
            tell(f"half{RANK}", [pool["num_threads"] for pool in threadpoolctl.threadpool_info()])
            wait("go")
            study.optimize(objective, n_trials=20, n_jobs=2)
            study.set_user_attr(f"big{RANK}", "x" * 3_000_000)
            tell(f"seen{RANK}", study.user_attrs["note"])

        # Only rank 0 has the file system.
        storage = mpi.run(main, "/dev/null/none" if RANK else "study.log")
        tell(f"returned{RANK}", storage and len(shared_study(storage).trials))
    """
    job.start(script, 3)
    assert {*job.told("half1"), *job.told("half2")} == {1}
    dashboard = job.study()
    assert len(dashboard.trials) == 10
    dashboard.set_user_attr("note", "hello")
    dashboard.enqueue_trial({"x": 0.125})
    job.tell("go")
    for _ in range(10):
        dashboard.add_trial(optuna.trial.create_trial(value=5.0))
    job.succeed()

    theirs = [trial for trial in job.study().trials if trial.value != 5.0]
    assert Counter(trial.user_attrs["rank"] for trial in theirs) == {1: 25, 2: 25}
    assert all(t.value == t.params["x"] == t.intermediate_values[0] / 2 for t in theirs)
    assert [trial.value for trial in theirs].count(0.125) == 1
    assert job.told("seen1") == job.told("seen2") == "hello"
    assert len(job.study().user_attrs["big2"]) == 3_000_000
    assert [job.told(f"returned{rank}") for rank in range(3)] == [60, None, None]
    assert "unnamed" not in job.output


def test_misuse_is_reported_and_corrupts_nothing(job):
    script = """
        import pickle, pytest
        from optuna.exceptions import UpdateFinishedTrialError

        def main(storage):
            global kept
            optuna.create_study(storage=storage)
            with pytest.raises(RuntimeError, match="busy with mpi.run"):
                mpi.run(print, "nested.log")

            kept = study = optuna.create_study(study_name=f"own{RANK}", storage=storage)
            study.ask().suggest_float("x", 1, 2)
            trial = study.ask()
            with pytest.raises(ValueError, match="different distribution kind"):
                trial.suggest_int("x", 1, 2)
            with pytest.raises(TypeError, match="JSON"):
                trial.set_user_attr("k", object())

            pickle.loads(pickle.dumps(study)).tell(trial.number, 1.0)
            trial.report(7.0, 0)
            assert study.trials[1].intermediate_values == {}
            with pytest.raises(ValueError, match="COMPLETE"):
                study.tell(trial, 2.0)
            with pytest.raises(UpdateFinishedTrialError):
                done = study.ask()
                study.tell(done, 3.0)
                done.report(7.0, 0)

        if mpi.run(main, "study.log") is None:
            kept.tell(0, 0.0)
    """
    job.start(script, 3).succeed()
    assert job.output.count("unnamed study") == 1
    assert [trial.value for trial in job.study("own2").trials] == [0.0, 1.0, 3.0]


ENDLESS = """
    def objective(trial):
        trial.report(trial.suggest_float("x", 0, 1), 0)
        tell(f"running{RANK}", os.getpid())
        if RANK == 2:
            wait("go")
            ACTION
        time.sleep(3600)

    def main(storage):
        study = shared_study(storage, sampler=optuna.samplers.RandomSampler())
        study.optimize(lambda trial: 1.0, n_trials=2)
        study.optimize(objective)

    tell(f"pid{RANK}", os.getpid())
    mpi.run(main, "study.log")
"""


def start_endless(job, action="pass"):
    job.start(ENDLESS.replace("ACTION", action), 3)
    job.told("running1")
    job.told("running2")


def states(job):
    return Counter(trial.state for trial in job.study().trials)


@pytest.mark.parametrize(
    ("action", "status", "message"),
    [
        ("1 / 0", 1, "ZeroDivisionError"),
        ("sys.exit(3)", 3, "Rank 2 called sys.exit(3)"),
        ("sys.exit(0)", 0, "Rank 2 called sys.exit(0)"),
    ],
)
def test_one_rank_ends_the_job_with_its_status(job, action, status, message):
    start_endless(job, action)
    job.tell("go")
    assert job.finish() == status
    assert message in job.output
    assert states(job)[TrialState.COMPLETE] == 4


def test_ctrl_c_ends_the_job_and_fails_the_running_trials(job):
    start_endless(job)
    # Straight to the ranks, as MPICH and Slurm forward it. Open MPI kills them instead.
    for rank in range(3):
        os.kill(job.told(f"pid{rank}"), signal.SIGINT)
    assert job.finish() == 130
    assert states(job) == {TrialState.COMPLETE: 4, TrialState.FAIL: 2}


@pytest.mark.parametrize(
    ("target", "number"),
    [
        ("launcher", signal.SIGINT),
        ("launcher", signal.SIGTERM),
        ("launcher", signal.SIGKILL),
        ("pid0", signal.SIGINT),
        ("pid1", signal.SIGKILL),
    ],
)
def test_a_signal_ends_the_job_and_leaves_a_readable_journal(job, target, number):
    start_endless(job)
    os.kill(job.process.pid if target == "launcher" else job.told(target), number)
    assert job.finish() != 0
    assert states(job)[TrialState.COMPLETE] == 4


def test_an_error_on_rank_0_ends_the_job(job):
    (job.folder / "study.log").write_text("shopping list")
    job.start("mpi.run(shared_study, 'study.log')", 2)
    assert job.finish() == 1
    assert job.output.count("study.log is not an Optuna journal") == 1
