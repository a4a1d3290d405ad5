import os
import shutil
import subprocess
import sys

import optuna
import pytest
from optuna.storages.journal import JournalFileBackend

import optuna_race
from neatgp_objective._cli import main

SMALL = ["--candidates", "4", "--races", "1", "--repeats", "1"]


def study_in(path):
    return optuna.load_study(
        study_name=None, storage=optuna.storages.JournalStorage(JournalFileBackend(str(path)))
    )


def table_in(output):
    return output[output.index("p_crossover  beta") : output.index("Errors are")].splitlines()


def test_it_prints_the_elites_beside_the_manual_setting_and_resumes(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert main([*SMALL, "--jobs", "1"]) == 0
    header, manual, first, *_ = table_in(capsys.readouterr().out)
    study = study_in(tmp_path / "neatgp.journal")
    assert header.endswith("train RMSE  test RMSE  tree size")
    assert manual.split()[:5] == ["manual", "0.70", "0.50", "0.15", "0.50"]
    assert first.split()[:2] == ["trial", str(study.best_trial.number)]

    runs = optuna_race.runs(study)
    assert main([*SMALL, "--jobs", "1", "--repeats", "0"]) == 0
    assert optuna_race.runs(study) == runs


@pytest.mark.parametrize("has_dashboard", [False, True])
def test_a_log_gets_no_progress_bar_and_advice_that_works(
    has_dashboard, tmp_path, monkeypatch, capsys
):
    if not has_dashboard:
        monkeypatch.setitem(sys.modules, "optuna_dashboard", None)
    assert main([*SMALL, "--repeats", "0", "--jobs", "1", "--journal", str(tmp_path / "j")]) == 0
    out, err = capsys.readouterr()
    assert ("pip install optuna-dashboard" in out) != has_dashboard
    assert "\r" not in out + err


def test_with_size_it_shows_the_front(tmp_path, capsys):
    assert main([*SMALL, "--with-size", "--jobs", "1", "--journal", str(tmp_path / "j")]) == 0
    shown = {int(row.split()[1]) for row in table_in(capsys.readouterr().out)[2:] if row}
    assert shown == {trial.number for trial in study_in(tmp_path / "j").best_trials}


def test_a_journal_that_cannot_be_written_is_an_error_without_a_traceback(tmp_path, capsys):
    assert main(["--journal", str(tmp_path)]) == 1
    assert capsys.readouterr().err.startswith("error: ")


def test_under_mpirun_it_makes_the_same_runs_and_prints_once(tmp_path):
    mpirun = shutil.which("mpirun", path=os.path.dirname(sys.executable)) or shutil.which("mpirun")
    if mpirun is None:
        pytest.skip("mpirun is not installed")
    main([*SMALL, "--repeats", "0", "--jobs", "1", "--journal", str(tmp_path / "alone")])
    command = [mpirun, "-n", "4", sys.executable, "-m", "neatgp_objective", *SMALL]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=240)
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("train RMSE") == 1
    alone, together = (
        [(run.trial, run.seed, run.cost) for run in optuna_race.runs(study_in(tmp_path / name))]
        for name in ("alone", "neatgp.journal")
    )
    assert together == alone
