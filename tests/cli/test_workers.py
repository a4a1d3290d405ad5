import json
import shutil
import subprocess
import sys
from pathlib import Path
from unittest import mock

import pytest

import optuna_race
from tests.scenario.folders import COMMAND


def test_parallel_runs_overlap_and_give_the_same_result(tune, folder):
    alone = tune("--study", "alone")
    # No run ends before a second one has begun.
    (folder.path / "calls.log").unlink()
    folder.runner("until [ $(wc -l < calls.log) -ge 2 ]; do sleep 0.01; done; echo $cost")
    assert tune("--parallel", 3)["elites"] == alone["elites"]


def test_mpi_ranks_make_the_runs_and_one_of_them_reports(tune, folder):
    launcher = shutil.which("mpirun", path=Path(sys.executable).parent)
    if launcher is None:
        pytest.skip("needs the mpich extra")
    alone = tune("--study", "alone")
    folder.options("mpi = 1").runner("echo $PMI_RANK >> ranks; echo $cost")
    command = [launcher, "-n", "3", *COMMAND, "run", folder.scenario, "--json"]
    result = json.loads(subprocess.check_output(command, timeout=200))
    assert result["elites"] == alone["elites"]
    assert set((folder.path / "ranks").read_text().split()) == {"1", "2"}


def test_mpi_without_a_launcher_is_named(cli, folder):
    assert "mpirun -n" in cli("run", folder.scenario, "--mpi", 1).err


@pytest.mark.parametrize("flags", [(), ("--run-ahead",), ("--allow-overlap",)])
def test_a_configuration_has_one_run_at_a_time_unless_that_is_allowed(cli, folder, flags):
    folder.write("start.txt", "x mode y\n88 bad 0.25\n")
    folder.options('configurationsFile = "start.txt"; testInstancesFile = "instances.txt"')
    # With overlap, a test run waits for its twin, so that the clash does not depend on timing.
    wait = "case $2 in *t) until [ -f clashes ]; do sleep 0.01; done;; esac"
    folder.script(
        "target-runner",
        f"mkdir busy-$1 2>&- || {{ echo $1 >> clashes; echo $6; exit; }}\n"
        f"{wait if '--allow-overlap' in flags else 'sleep 0.01'}; rmdir busy-$1; echo $6",
    )
    cli("run", folder.path, "--parallel", 8, "--max-experiments", 40, *flags)
    if not flags:
        cli("ablation", folder.path, "--parallel", 8)
    assert (folder.path / "clashes").exists() == ("--allow-overlap" in flags)


def test_run_ahead_reaches_the_race(tune):
    with mock.patch("optuna_race._cli.run.optimize", wraps=optuna_race.optimize) as optimize:
        tune("--parallel", 2, "--run-ahead", "--max-experiments", 20)
    assert optimize.call_args.kwargs["run_ahead"] is True
