import ast
import importlib
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


def imports_under(folder):
    for path in (ROOT / folder).rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import):
                yield from (f"{alias.name}." for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                yield from (f"{node.module}.{alias.name}." for alias in node.names)


@pytest.mark.parametrize(
    ("folder", "barred", "allowed"),
    [
        ("optuna_race", ("neatgp_objective.", "hblemo_sampler."), ()),
        ("hblemo_sampler", ("neatgp_objective.", "optuna_race."), ()),
        (
            "optuna_race/race",
            ("optuna.", "optuna_race."),
            ("optuna_race.race.", "optuna_race._checks."),
        ),
        (
            "optuna_race/proposals",
            ("optuna.", "optuna_race."),
            ("optuna_race.race.", "optuna_race.proposals."),
        ),
    ],
)
def test_imports_point_one_way(folder, barred, allowed):
    names = set(imports_under(folder))
    assert names
    assert {
        name for name in names if name.startswith(barred) and not name.startswith(allowed)
    } == set()


def test_importing_starts_no_mpi_and_loads_no_plotly():
    code = """
import sys
import hblemo_sampler.svm, neatgp_objective, optuna_race.mpi, optuna_race.scenario
from optuna_race import RaceObjective, RaceSampler, optimize
print(*(name for name in ("mpi4py.MPI", "plotly") if name in sys.modules))
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == ""


@pytest.mark.parametrize(
    "package",
    [
        "optuna_race",
        "optuna_race.mpi",
        "optuna_race.scenario",
        "optuna_race.visualization",
        "neatgp_objective",
        "hblemo_sampler",
        "hblemo_sampler.svm",
        "hblemo_sampler.visualization",
    ],
)
def test_every_public_name_exists_and_is_in_the_reference(package):
    module = importlib.import_module(package)
    reference = (ROOT / "docs" / "api.md").read_text(encoding="utf-8")
    for name in module.__all__:
        assert getattr(module, name) is not None
        assert f"`{name}" in reference or f".{name}`" in reference, name
