import json
import os
import shutil
import signal
import subprocess
import sys
import textwrap
import time
from contextlib import suppress
from pathlib import Path

import optuna
import psutil
import pytest
from optuna.storages import JournalStorage
from optuna.storages.journal import JournalFileBackend

# Far beyond any honest delay on a loaded machine. Jobs that should end early never end otherwise.
TIMEOUT = 120

PRELUDE = """
import json, os, sys, time
from pathlib import Path

import optuna
from optuna_race import mpi

optuna.logging.set_verbosity(optuna.logging.WARNING)

def rank():
    return int(os.environ.get("PMI_RANK") or os.environ.get("OMPI_COMM_WORLD_RANK") or 0)

RANK = rank()

def tell(name, value=None):
    Path(f"{os.getpid()}.tmp").write_text(json.dumps(value))
    os.rename(f"{os.getpid()}.tmp", f"{name}.json")

def wait(name):
    while not os.path.exists(f"{name}.json"):
        time.sleep(0.02)

def shared_study(storage, **options):
    return optuna.create_study(study_name="s", storage=storage, load_if_exists=True, **options)
"""


class Job:
    """A script under mpirun, or under plain python. It talks to its test through small files."""

    def __init__(self, folder):
        self.folder = folder
        self.process = None
        self.ranks = []

    def start(self, script, n_ranks=None, env=()):
        (self.folder / "script.py").write_text(PRELUDE + textwrap.dedent(script))
        return self.start_python(["script.py"], n_ranks, env)

    def start_python(self, arguments, n_ranks=None, env=()):
        launcher = []
        if n_ranks:
            mpirun = shutil.which("mpirun", path=Path(sys.executable).parent)
            if not (mpirun := mpirun or shutil.which("mpirun")):
                pytest.skip("no mpirun: install optuna-race[mpich]")
            launcher = [mpirun, "-n", str(n_ranks)]
        environment = {k: v for k, v in os.environ.items() if not k.endswith("_THREADS")}
        environment |= {
            # Open MPI's options, which MPICH would refuse on the command line.
            "OMPI_ALLOW_RUN_AS_ROOT": "1",
            "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
            "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",
            "PRTE_MCA_hwloc_default_binding_policy": "none",
            **dict(env),
        }
        with (self.folder / "output.txt").open("w") as output:
            self.process = subprocess.Popen(
                [*launcher, sys.executable, *arguments],
                cwd=self.folder,
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=subprocess.STDOUT,
                # A test run in the background would pass on an ignored SIGINT.
                preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
            )
        return self

    @property
    def output(self):
        return (self.folder / "output.txt").read_text()

    def tell(self, name):
        (self.folder / f"{name}.json").touch()

    def told(self, name):
        path = self.folder / f"{name}.json"
        deadline = time.monotonic() + TIMEOUT
        while not path.exists():
            alive = self.process.poll() is None and time.monotonic() < deadline
            assert alive or path.exists(), self.output
            time.sleep(0.02)
        self._note_ranks()
        return json.loads(path.read_text())

    def finish(self):
        """The exit status, once the launcher and every rank are gone."""
        status = self.process.wait(TIMEOUT)
        deadline = time.monotonic() + TIMEOUT
        while any(map(_is_alive, self.ranks)):
            assert time.monotonic() < deadline, "a rank outlived its job"
            time.sleep(0.05)
        return status

    def succeed(self):
        assert self.finish() == 0, self.output
        return self

    def study(self, name="s", file="study.log"):
        """As Optuna's own reader, and so the dashboard, sees it."""
        storage = JournalStorage(JournalFileBackend(str(self.folder / file)))
        return optuna.load_study(study_name=name, storage=storage)

    def kill(self):
        if self.process:
            self._note_ranks()
            self.process.kill()
            self.process.wait()
        for rank in self.ranks:
            with suppress(psutil.Error):
                rank.kill()

    def _note_ranks(self):
        if self.process.poll() is None:
            with suppress(psutil.Error):
                self.ranks += psutil.Process(self.process.pid).children(recursive=True)


def _is_alive(process):
    with suppress(psutil.Error):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


@pytest.fixture
def job(tmp_path):
    job = Job(tmp_path)
    yield job
    job.kill()
