"""The scripts of docs/clusters.md, as they stand there, under a real Slurm."""

import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import optuna
import pytest

import optuna_race
from tests.mpi.conftest import TIMEOUT
from tests.mpi.slurm import local_slurm, wait_until
from tests.mpi.test_racing import outcome

PAGE = (Path(__file__).parents[2] / "docs" / "clusters.md").read_text(encoding="utf-8")
BATCH_SCRIPT, SUBMITTING_RUNNER = re.findall(r"^```sh\n(.*?)^```", PAGE, re.M | re.S)
TUNE = re.findall(r"^```python\n(.*?)^```", PAGE, re.M | re.S)[0]

# Notes who makes the run. From the run whose number is in the file `stall`, it hangs.
NOTE = """\
echo "$SLURM_JOB_ID $SLURM_PROCID" >> runs.txt
if [ -e stall ] && [ $(wc -l < runs.txt) -ge $(cat stall) ]; then touch stalled; sleep 600; fi
"""
SOLVER = f"#!/bin/sh\n{NOTE}echo a warning >&2\necho $(( ($5 - 30) * ($5 - 30) + $3 % 7 ))\n"
COMMAND = [sys.executable, "-m", "optuna_race", "run"]


@pytest.fixture(scope="module")
def slurm(tmp_path_factory):
    with local_slurm(tmp_path_factory.mktemp("slurm")) as slurm:
        yield slurm


def project(folder, n_runs=200):
    noting = f"    import os; os.system({NOTE!r})\n    return (x"
    files = {
        ".venv/bin/activate": f'export PATH="{Path(sys.executable).parent}:$PATH"',
        "tune.py": TUNE.replace("    return (x", noting),
        "scenario.txt": 'trainInstancesDir = ""\ntrainInstancesFile = "instances.txt"\n'
        f'maxExperiments = {n_runs}\nseed = 1\nlogFile = "tuning.Rdata"\n',
        "parameters.txt": 'x "" i (0, 100)\n',
        "instances.txt": "a\nb\nc\nd\ne\nf\n",
        "target-runner": SOLVER,
    }
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    (folder / "target-runner").chmod(0o755)
    return folder


def submit(slurm, folder, script):
    (folder / "job.sh").write_text(script)
    return slurm("sbatch", "--parsable", "--ntasks=3", "--output=job.out", "job.sh", cwd=folder)


def study_in(folder):
    (journal,) = {*folder.glob("*.log"), *folder.glob("*.journal")}
    return optuna.load_study(study_name=None, storage=optuna_race.open_journal(journal))


def notes(folder):
    return [line.split() for line in (folder / "runs.txt").read_text().splitlines()]


@pytest.mark.parametrize("command", ["python tune.py", "optuna-race run scenario.txt"])
def test_a_job_that_is_cancelled_and_submitted_again_gives_the_study_of_one_process(
    slurm, command, tmp_path
):
    folder, script = project(tmp_path / "job"), BATCH_SCRIPT.replace("python tune.py", command)
    (folder / "stall").write_text("60")
    job = submit(slurm, folder, script)
    wait_until(lambda: (folder / "stalled").exists() or job not in slurm.queue())
    slurm("scancel", job)
    assert slurm.outcome(job) == "CANCELLED", (folder / "job.out").read_text()
    assert 55 < len(optuna_race.runs(study_in(folder))) < 60

    (folder / "stall").unlink()
    job = submit(slurm, folder, script)
    assert slurm.outcome(job) == "COMPLETED", (folder / "job.out").read_text()
    assert {rank for _, rank in notes(folder)} == {"1", "2"}
    assert len(notes(folder)) - len(optuna_race.runs(study_in(folder))) <= 2

    slurm("sh", "-c", f". .venv/bin/activate; {command}", cwd=project(tmp_path / "alone"))
    assert outcome(study_in(folder)) == outcome(study_in(tmp_path / "alone"))


def test_an_option_that_does_not_suit_the_library_stops_the_job(slurm, tmp_path):
    job = submit(slurm, project(tmp_path), BATCH_SCRIPT.replace("pmi2", "none"))
    assert slurm.outcome(job) == "FAILED"
    assert "--mpi option" in (tmp_path / "job.out").read_text()
    assert not (tmp_path / "tuning.log").exists()


def test_a_runner_can_make_each_run_a_job_and_ctrl_c_cancels_them(slurm, tmp_path):
    folder = project(tmp_path / "jobs", n_runs=40)
    (folder / "solve.sh").write_text(SOLVER)
    (folder / "target-runner").write_text(SUBMITTING_RUNNER)
    (folder / "stall").write_text("5")
    command = [*COMMAND, "--parallel=16"]
    with subprocess.Popen(
        command,
        cwd=folder,
        env=slurm.env,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as driver:
        try:
            wait_until(lambda: (folder / "stalled").exists() or driver.poll() is not None)
        finally:
            os.kill(driver.pid, signal.SIGINT)
        assert driver.wait(TIMEOUT) == 130
    wait_until(lambda: not slurm.queue())

    (folder / "stall").unlink()
    slurm(*command, cwd=folder)
    assert len({job for job, _ in notes(folder)}) == len(notes(folder)) > 20
    slurm(*COMMAND, cwd=project(tmp_path / "alone", n_runs=40))
    assert outcome(study_in(folder)) == outcome(study_in(tmp_path / "alone"))
