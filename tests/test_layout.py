import ast
import graphlib
import importlib
import subprocess
import sys
from pathlib import Path

import optuna
import pytest

ROOT = Path(__file__).parents[1]


def imports_in(path):
    """Also those within functions, and those for type checkers."""
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (f"{alias.name}." for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}." for alias in node.names)


def imports_under(folder):
    return (name for path in (ROOT / folder).rglob("*.py") for name in imports_in(path))


# Each may import those before it.
LAYERS = ["_core", "_model", "_variants", "_workers", "_study", "_analysis", "_frontends"]
# Workers load none of Optuna, and the rules know none of it.
WITHOUT_OPTUNA = ["_core", "_model", "_variants", "_workers"]
MAY_USE_OPTUNAS_PRIVATE_NAMES = {
    "optuna_race/_study/optuna_internals.py",
    # These subclass Optuna's journal storage.
    "optuna_race/_study/journal.py",
    "optuna_race/mpi/_replay.py",
    "optuna_race/mpi/_storage.py",
}


@pytest.mark.parametrize("package", ["optuna_race", "hblemo_sampler"])
def test_the_two_plugins_import_no_other_package(package):
    others = {"optuna_race", "hblemo_sampler", "neatgp_objective"} - {package}
    assert not {name.split(".")[0] for name in imports_under(package)} & others


@pytest.mark.parametrize("layer", LAYERS)
def test_imports_point_one_way(layer):
    names = set(imports_under(f"optuna_race/{layer}"))
    used = {name.split(".")[1] for name in names if name.startswith("optuna_race.")}
    # `optimize` loads the dashboard's feed when it needs it.
    against_the_grain = {"visualization"} if layer == "_frontends" else set()
    assert layer in used
    assert used <= {*LAYERS[: LAYERS.index(layer) + 1], *against_the_grain}
    assert any(name.startswith("optuna.") for name in names) == (layer not in WITHOUT_OPTUNA)


@pytest.mark.parametrize("package", ["optuna_race", "hblemo_sampler", "neatgp_objective"])
def test_no_modules_import_each_other_in_a_circle(package):
    paths = {
        ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
        for path in (ROOT / package).rglob("*.py")
    }

    def module_of(name):
        return name if name in paths or not name else module_of(name.rpartition(".")[0])

    graph = {module: set(map(module_of, imports_in(path))) for module, path in paths.items()}
    assert any(used & paths.keys() for used in graph.values())
    graphlib.TopologicalSorter(graph).prepare()


def test_the_core_has_no_files_threads_or_clock():
    barred = {"os", "io", "pathlib", "json", "threading", "concurrent", "subprocess", "time"}
    assert not {name.split(".")[0] for name in imports_under("optuna_race/_core")} & barred


def is_private(name):
    return name.startswith("_") and not name.endswith("__")


def private_uses(path, optunas):
    """Of names that Optuna's objects have, and those read from anything with a default."""
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Attribute) and node.attr in optunas:
            if not (isinstance(node.value, ast.Name) and node.value.id == "self"):
                yield node.attr
        elif isinstance(node, ast.ImportFrom) and node.module.startswith("optuna."):
            yield from filter(is_private, [*node.module.split("."), *(a.name for a in node.names)])
        elif isinstance(node, ast.Call) and getattr(node.func, "id", "") in ("getattr", "hasattr"):
            silent = len(node.args) == 3 or node.func.id == "hasattr"
            if silent and getattr(node.args[1], "value", None) in optunas:
                yield "with a default"


def test_optunas_private_names_stand_in_few_files_and_never_with_a_default(tmp_path):
    backend = optuna.storages.journal.JournalFileBackend(str(tmp_path / "journal"))
    study = optuna.create_study(storage=optuna.storages.JournalStorage(backend))
    trial, distribution = study.ask(), optuna.distributions.FloatDistribution(0, 1)
    objects = [study, study._storage, backend, trial, study.trials[0], distribution]
    optunas = {name for each in objects for name in dir(each) if is_private(name)}
    optunas -= {"_asdict"}  # Every named tuple has it.
    uses = {
        path.relative_to(ROOT).as_posix(): set(private_uses(path, optunas))
        for path in (ROOT / "optuna_race").rglob("*.py")
    }
    assert "_storage" in uses["optuna_race/_study/optuna_internals.py"]
    assert {path for path, names in uses.items() if names} <= MAY_USE_OPTUNAS_PRIVATE_NAMES
    assert not [path for path, names in uses.items() if "with a default" in names]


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
        "optuna_race.sklearn",
        "optuna_race.solvers",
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
