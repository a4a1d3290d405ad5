import subprocess
import sys

import pytest

from optuna_race import _cli, _variants
from optuna_race._core.runs import aggregates


def test_help_and_version_do_not_load_optuna():
    script = (
        "import contextlib, sys; from optuna_race._cli import main\n"
        "for words in (['--version'], ['--help'], ['run', '--help']):\n"
        "    with contextlib.suppress(SystemExit): main(words)\n"
        "assert not {'optuna', 'numpy', 'mpi4py'} & set(sys.modules)"
    )
    output = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert output.startswith("optuna-race 0.")
    assert "--max-experiments" in output


def test_the_command_offers_every_variant_and_aggregate():
    assert set(_cli.arguments.VARIANTS) == set(_variants.VARIANTS)
    assert set(_cli.arguments.AGGREGATES) == set(aggregates.NAMES)


def test_a_misspelt_flag_gets_a_suggestion(capsys):
    with pytest.raises(SystemExit, match="2"):
        _cli.main(["run", "--max-expriments", "5"])
    assert "Did you mean '--max-experiments'" in capsys.readouterr().err


def test_check_shows_space_and_plan_and_runs_once(cli, folder):
    out = cli("check", folder.scenario, "--num-configurations", 4).out
    for text in ("3 to tune", '| mode == "bad"', "x > 90", "100 runs", "4 candidates", "works"):
        assert text in out
    assert len(folder.calls()) == 1
    assert not list(folder.path.glob("*.journal*"))


def test_a_mistake_is_one_line(cli, folder):
    output = cli("run", folder.options("sede = 1").scenario, status=1)
    assert output.out == ""
    assert output.err == (
        f"optuna-race: error: {folder.scenario}:4: there is no option 'sede'. "
        "Did you mean 'seed'?\n"
    )
    error = cli("run", folder.options("").scenario, "--parallel", "many", status=1).err
    assert "--parallel: parallel must be a whole number" in error


def test_flags_alone_make_a_scenario(cli, folder, monkeypatch):
    folder.scenario.unlink()
    monkeypatch.chdir(folder.path)
    cli("check", "--train-instances-file", "instances.txt", "--max-experiments", 50)
    assert "cannot read scenario.txt" in cli("check", status=1).err


def test_a_path_in_a_flag_starts_from_the_current_folder(cli, folder, monkeypatch):
    folder.write("../other.txt", "only-this")
    monkeypatch.chdir(folder.path.parent)
    cli("check", "-s", folder.scenario, "--train-instances-file", "other.txt")
    assert folder.calls()[0][3] == "only-this"


def test_a_space_in_which_all_is_forbidden_is_refused(cli, folder):
    folder.write("parameters.txt", 'x "" i (1, 9)\n[forbidden]\nx > 0')
    assert "x > 0" in cli("check", folder.scenario, status=1).err
    assert folder.calls() == []
