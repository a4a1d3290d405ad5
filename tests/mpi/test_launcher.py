import pytest

from optuna_race import mpi
from optuna_race.mpi._launcher import environment_outside_job


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ({}, False),
        ({"PMI_SIZE": "4"}, True),
        ({"PMI_SIZE": "1"}, False),
        ({"OMPI_COMM_WORLD_SIZE": "4", "SLURM_STEP_NUM_TASKS": "1"}, True),
        ({"OMPI_COMM_WORLD_SIZE": "1", "PMIX_RANK": "0"}, False),
        ({"SLURM_NTASKS": "64"}, False),
        ({"SLURM_NTASKS": "64", "SLURM_STEP_NUM_TASKS": "64"}, True),
        ({"PMIX_RANK": "0"}, True),
        ({"PMI_PORT": "localhost:1", "PMI_ID": "0"}, True),
        ({"SLURM_STEP_NUM_TASKS": "64", "OPTUNA_RACE_MPI": "0"}, False),
    ],
)
def test_launchers_are_recognised_by_their_variables(variables, expected, monkeypatch):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert mpi.launched() is expected


@pytest.mark.parametrize("rank", [{}, {"PMIX_RANK": "1"}, {"PMI_RANK": "1", "PMI_FD": "5"}])
def test_a_solver_is_not_told_that_srun_launched_it(rank, monkeypatch):
    step = ["SLURM_STEP_ID", "SLURM_STEPID", "SLURM_STEP_NUM_TASKS", "SLURM_SRUN_COMM_PORT"]
    kept = {"SLURM_JOB_ID": "7", "SLURM_LOCALID": "1", "SLURM_STEP_GPUS": "0"}
    for name, value in (dict.fromkeys(step, "2") | kept | rank).items():
        monkeypatch.setenv(name, value)
    found = environment_outside_job()
    assert kept.items() <= found.items()
    assert not found.keys() & {*step, "PMIX_RANK", "PMI_FD"}


def test_one_rank_runs_on_the_file_and_starts_no_mpi(job):
    script = """
        with mpi.executor() as pool:
            mpi.run(shared_study, "study.log")
        tell("seen", [pool, mpi.launched(), "mpi4py.MPI" in sys.modules])
    """
    assert job.start(script, 1).succeed().told("seen") == [None, False, False]
    assert job.study().trials == []


def test_a_missing_library_is_met_with_the_extra_to_install(job):
    missing = {"PMI_SIZE": "2", "MPI4PY_LIBMPI": str(job.folder / "libmpi.so")}
    assert job.start("mpi.run(print, 'study.log')", env=missing).finish() == 1
    assert 'pip install ".[mpich]"' in job.output


def test_a_launcher_that_the_library_does_not_see_is_refused(job):
    job.start("mpi.run(print, 'study.log')", env={"MV2_COMM_WORLD_SIZE": "4"})
    assert job.finish() == 1
    assert "started 4 ranks" in job.output
    assert "OPTUNA_RACE_MPI=0" in job.output
    assert not (job.folder / "study.log").exists()


@pytest.mark.parametrize("first", ["pass", "from mpi4py import MPI"])
def test_a_rank_that_crashes_before_the_call_ends_the_job(job, first):
    job.start(f"{first}\n1 / RANK\nmpi.run(shared_study, 'study.log')", 2)
    assert job.finish() == 1
    assert "ZeroDivisionError" in job.output
