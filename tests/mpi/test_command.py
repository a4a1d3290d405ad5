import sys

import pytest

MPI_SOLVER = f"""#!{sys.executable}
import os
from mpi4py import MPI

assert MPI.COMM_WORLD.Get_size() == 1
with open("ranks.txt", "a") as log:
    print(os.environ.get("PMI_RANK") or os.environ.get("OMPI_COMM_WORLD_RANK"), file=log)
print(1)
"""


@pytest.fixture
def scenario(tmp_path):
    (tmp_path / "parameters.txt").write_text('x "" r (0, 1)\n')
    (tmp_path / "instances.txt").write_text("a\nb\n")
    (tmp_path / "scenario.txt").write_text(
        'trainInstancesDir = ""\ntrainInstancesFile = "instances.txt"\nmaxExperiments = 100\n'
    )
    (tmp_path / "target-runner").write_text(MPI_SOLVER)
    (tmp_path / "target-runner").chmod(0o755)


def test_one_rank_checks_and_its_solver_can_start_an_mpi_of_its_own(job, scenario):
    job.start_python(["-m", "optuna_race", "check"], 2).succeed()
    assert (job.folder / "ranks.txt").read_text() == "0\n"


def test_a_check_works_in_a_shell_inside_a_step_of_several_tasks(job, scenario):
    job.start_python(["-m", "optuna_race", "check"], env={"SLURM_STEP_NUM_TASKS": "4"}).succeed()
    assert (job.folder / "ranks.txt").exists()


def test_a_worker_ranks_solver_can_start_an_mpi_of_its_own(job, scenario):
    (job.folder / "one.txt").write_text("x\n0.5\n")
    test = ["--only-test=one.txt", "--test-instances-file=instances.txt"]
    job.start_python(["-m", "optuna_race", "run", *test], 2).succeed()
    assert (job.folder / "ranks.txt").read_text() == "1\n1\n"
