import json
import sys

import optuna
import pytest

from optuna_race import _cli
from tests.scenario.folders import Folder


@pytest.fixture
def folder(tmp_path):
    return Folder(tmp_path / "my scenario")


@pytest.fixture(autouse=True)
def without_dashboard(monkeypatch):
    """Its figures would take most of these tests' time."""
    monkeypatch.setitem(sys.modules, "optuna_dashboard", None)


@pytest.fixture
def cli(capfd):
    """Runs the command in this process, and gives its stdout and stderr."""

    def reset_log_stream():
        optuna.logging._reset_library_root_logger()
        optuna.logging.set_verbosity(optuna.logging.WARNING)

    def cli(*words, status=0):
        reset_log_stream()
        actual = _cli.main([str(word) for word in words])
        output = capfd.readouterr()
        assert actual == status, output.err
        assert "Traceback" not in output.err
        return output

    yield cli
    with capfd.disabled():
        reset_log_stream()


@pytest.fixture
def tune(cli, folder):
    return lambda *flags: json.loads(cli("run", folder.scenario, "--json", *flags).out)


@pytest.fixture
def with_baseline(folder):
    """A short scenario with a poor baseline and six test instances."""
    folder.write("start.txt", "x mode y\n88 bad 0.25\n")
    folder.write("held-out.txt", "\n".join("uvwxyz"))
    folder.options(
        'configurationsFile = "start.txt"; testInstancesFile = "held-out.txt"; maxExperiments = 40'
    )
