import os
import subprocess
import sys

import pytest

MODULE = """
from neatgp_objective._engine.jit import Entry

@Entry
def double(x):
    return 2 * x
"""
CALL = "from module import double; print(double(21), len(double._dispatcher.stats.cache_hits))"


def start(folder, **variables):
    env = {k: v for k, v in os.environ.items() if k != "NUMBA_CACHE_DIR"} | variables
    return subprocess.Popen(
        [sys.executable, "-c", CALL], cwd=folder, env=env, stdout=subprocess.PIPE, text=True
    )


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "module.py").write_text(MODULE)
    return tmp_path


def test_of_processes_that_start_together_only_one_compiles(folder):
    outputs = [process.communicate()[0] for process in [start(folder) for _ in range(3)]]
    assert sorted(outputs) == ["42 0\n", "42 1\n", "42 1\n"]


@pytest.mark.skipif(sys.platform != "linux", reason="sets the user's cache folder as Linux does")
def test_an_unwritable_package_folder_falls_back_to_the_users_cache_and_then_to_none(folder):
    (folder / "__pycache__").write_text("A file in the way stops even root.")
    home = {"XDG_CACHE_HOME": str(folder / "home")}
    assert [start(folder, **home).communicate()[0] for _ in range(2)] == ["42 0\n", "42 1\n"]
    nowhere = {"XDG_CACHE_HOME": str(folder / "__pycache__" / "home")}
    assert start(folder, **nowhere).communicate()[0] == "42 0\n"


def test_importing_compiles_nothing_and_loads_neither_optuna_nor_sklearn():
    script = (
        "import sys, neatgp_objective._run\n"
        "from neatgp_objective._engine import kernels\n"
        "assert not kernels.apply.signatures\n"
        "assert not {'optuna', 'sklearn', 'mpi4py.MPI'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
