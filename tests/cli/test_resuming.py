import json
import os
import shutil
import signal
import subprocess

import pytest

from optuna_race.scenario._study import contents
from tests.scenario.folders import COMMAND, PARAMETERS, has_ended, wait_until


def test_a_finished_scenario_makes_no_run_and_a_larger_budget_extends_it(tune, folder):
    folder.write("start.txt", "x mode y\n88 bad 0.25\n")
    folder.options('configurationsFile = "start.txt"; testInstancesFile = "instances.txt"')
    first, calls = tune(), folder.calls()
    assert calls[0][0] == "1"
    assert calls[0][4:] == ["--x", "88", "--mode", "bad", "--y=0.25"]
    assert tune() == first
    assert folder.calls() == calls
    assert tune("--max-experiments", 200)["n_runs"] > first["n_runs"]
    assert {call[0] for call in folder.calls() if call[4:] == calls[0][4:]} == {"1"}


def test_a_moved_folder_resumes(cli, tune, folder):
    folder.write("data/one", "")
    folder.options('trainInstancesFile = ""; trainInstancesDir = "data"')
    first = tune()
    moved = folder.path.rename(folder.path.with_name("moved"))
    assert json.loads(cli("run", moved, "--json").out)["elites"] == first["elites"]


def test_results_for_other_parameters_or_instances_are_not_mixed_in(cli, tune, folder):
    first = tune()
    folder.write("parameters.txt", "# Tidied.\n" + PARAMETERS.replace("x > 90", "x>90"))
    assert tune() == first
    folder.write("parameters.txt", PARAMETERS.replace("100", "200"))
    assert "(0, 200)" in cli("run", folder.scenario, status=1).err
    folder.write("parameters.txt", PARAMETERS)
    folder.write("instances.txt", "z")
    assert "instances" in cli("run", folder.scenario, status=1).err


@pytest.mark.parametrize(
    ("number", "parallel"), [(signal.SIGINT, 2), (signal.SIGTERM, 1), (signal.SIGKILL, 1)]
)
def test_an_interrupted_run_resumes_to_the_same_result(tune, folder, number, parallel):
    unbroken = tune("--study", "unbroken")
    (folder.path / "calls.log").unlink()
    folder.runner(
        "if [ $(wc -l < calls.log) -gt 30 ] && [ ! -f go ]; then\n"
        "    echo $$ >> pids; until [ -f go ]; do sleep 0.1; done\n"
        "fi; echo $cost"
    )
    pids = folder.path / "pids"
    process = subprocess.Popen(
        [*COMMAND, "run", folder.scenario, "--parallel", str(parallel)],
        stderr=subprocess.PIPE,
        text=True,
        # A test run in the background inherits an ignored SIGINT.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    try:
        wait_until(lambda: pids.exists() and pids.read_text())
        process.send_signal(number)
        error = process.communicate(timeout=120)[1]
        if number != signal.SIGKILL:
            assert (process.returncode, "Traceback" in error) == (130, False)
            assert all(map(has_ended, pids.read_text().split()))
        wait_until(lambda: all(map(has_ended, pids.read_text().split())))
    finally:
        process.kill()
        folder.write("go", "")
    assert tune()["elites"] == unbroken["elites"]
    assert len(folder.calls()) <= unbroken["n_runs"] + parallel


@pytest.mark.parametrize(
    ("line", "file"),
    [
        ("data/a", "data/a"),
        ("data/a --time 5", "data/a"),
        ("name data/a", "data/a"),
        ("name --input=data/a", "data/a"),
        ("data/a", "data/a/inner/part"),
        ("data/a", "data/a.cnf"),
    ],
)
def test_an_instance_is_known_by_its_contents(cli, tune, folder, line, file):
    folder.options("maxExperiments = 12").write("instances.txt", line)
    path = folder.write(file, "x" * 100_000)
    first, times = tune(), path.stat()
    folder.write(file, "x" * 50_000 + "y" + "x" * 49_999)
    os.utime(path, ns=(times.st_atime_ns, times.st_mtime_ns))
    for command in ("run", "export"):
        assert "has other contents" in cli(command, folder.path, status=1).err
    folder.write(file, "x" * 100_000)
    assert tune() == first


def test_instances_are_read_once_and_a_copy_resumes(cli, tune, folder, monkeypatch):
    monkeypatch.setattr(contents, "_SETTLED_NANOSECONDS", 0)
    folder.write("instances.txt", str(folder.write("data/a", "1")))
    first = tune("--max-experiments", 12)
    with monkeypatch.context() as patch:
        patch.delattr(contents.Contents, "_read")
        assert tune("--max-experiments", 12) == first
    copy = shutil.copytree(folder.path, folder.path.with_name("copy"))
    (copy / "instances.txt").write_text(str(copy / "data/a"))
    result = json.loads(cli("run", copy, "--json", "--max-experiments", 12).out)
    assert result["elites"] == first["elites"]


@pytest.mark.parametrize(
    ("flags", "named"),
    [
        (("--bound-max", 5), "boundMax"),
        (("--target-runner", "other"), "targetRunner"),
        (("--target-cmdline", "{seed} {instance} {targetRunnerArgs}"), "targetCmdline"),
        (("--aggregate", "mean"), "--aggregate rank"),
        (("--variant", "irace"), "variant"),
    ],
)
def test_another_job_is_refused_and_told_of_warm_starts(
    cli, tune, folder, monkeypatch, flags, named
):
    monkeypatch.chdir(folder.options("maxExperiments = 12").path)
    folder.script("other", "echo 1")
    tune()
    error = cli("run", *flags, status=1).err
    assert named in error and "--warm-start" in error


def test_another_seed_makes_another_study(cli, tune, folder):
    folder.options("maxExperiments = 20")
    first, first_calls = tune(), folder.new_calls()
    second = tune("--seed", 2)
    assert (first["study"], second["study"]) == ("scenario", "scenario-seed2")
    assert [] != folder.new_calls() != first_calls
    assert (tune("--seed", 2), tune("--seed", 1), folder.calls()) == (second, first, [])
    assert "--seed 1" in cli("run", folder.path, "--study", "scenario", "--seed", 3, status=1).err
    table = cli("export", folder.path, "--seed", 2).out
    assert table == cli("export", folder.path, "--study", "scenario-seed2").out
    assert table != cli("export", folder.path).out


def test_a_warm_start_races_the_earlier_winner_first(cli, tune, folder):
    winner, journal = tune()["elites"][0], folder.path / "irace.journal"
    folder.new_calls()
    folder.write("instances.txt", "y\nz\n")
    tune("--study", "new", "--warm-start", journal, "--max-experiments", 20)
    assert next(call[4:] for call in folder.calls() if call[0] == "1") == winner["arguments"]
    assert (
        "no journal" in cli("run", folder.path, "--study", "x", "--warm-start", "y", status=1).err
    )


@pytest.mark.parametrize("journal", ["data/irace.journal", "data/runs.log"])
def test_the_journal_may_stand_among_the_instances(cli, tune, folder, journal):
    folder.write("data/runs.cnf", "1")
    folder.options('trainInstancesFile = ""; trainInstancesDir = "data"; maxExperiments = 10')
    first = tune("--journal", folder.path / journal)
    (folder.path / journal).with_suffix(".html").touch()
    assert tune("--journal", folder.path / journal, "--max-experiments", 40) != first
    assert {call[3] for call in folder.calls()} == {str(folder.path / "data/runs.cnf")}


@pytest.mark.parametrize(("variable", "may_change"), [("API_KEY", True), ("SERVER", False)])
def test_a_value_from_the_environment_is_not_stored(
    cli, tune, folder, monkeypatch, variable, may_change
):
    monkeypatch.setenv(variable, "hunter2")
    monkeypatch.chdir(folder.path)
    folder.options(
        f'.key = Sys.getenv("{variable}"); maxExperiments = 30; trainInstancesFile = ""\n'
        'targetCmdline = paste("{seed} {instance} {seed} {targetRunnerArgs} --key", .key)\n'
        'instances = paste0(c("a", "b"), "?key=", .key); testInstances = paste0("c?key=", .key)'
    ).runner('[ "$mode" = good ] || { tail -n 1 calls.log >&2; exit 1; }; echo $cost')
    assert tune()["n_runs"] and folder.calls()[0][-1] == "hunter2"
    cli("report", "irace.journal")
    cli("export", "--csv", "runs.csv")
    assert "failed" in (folder.path / "runs.csv").read_text()
    for name in ("irace.journal", "irace.html", "runs.csv"):
        assert b"hunter2" not in (folder.path / name).read_bytes()
    monkeypatch.setenv(variable, "hunter3")
    cli("run", status=0 if may_change else 1)
