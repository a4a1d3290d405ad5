"""Solvers work in processes of their own, which are kept between runs.

A setting can abort a solver, the libraries of two solvers may clash in one process, and HiGHS
cannot change its number of threads.
"""

import functools
import importlib
import importlib.util
import math
import os
import re
import tempfile
import time
from collections import defaultdict, deque
from concurrent.futures import BrokenExecutor, CancelledError, wait
from typing import IO, Any

from optuna_race._workers.command import ending
from optuna_race._workers.target import RunFailed
from optuna_race._workers.worker import LocalWorker

PACKAGES = {"cpsat": "ortools", "highs": "highspy", "scip": "pyscipopt"}

_COMPLAINT = re.compile(r"(?:ERROR:|\] Error|Invalid model:) *(.{1,120})")
_idle: defaultdict[tuple[int, str, int], deque[LocalWorker]] = defaultdict(deque)


class SolverFailed(RunFailed, RuntimeError):
    pass


def call(solver: str, threads: int, task: str, *args: Any, timeout: float = math.inf) -> Any:
    """Call a function of `_tasks`. Threads may do so at once, and each gets a process."""
    if importlib.util.find_spec(PACKAGES[solver]) is None:
        install = f'pip install "optuna-race[{solver}]"'
        raise ImportError(f"{PACKAGES[solver]} is not installed. Install it with: {install}")
    idle, deadline = _idle[os.getpid(), solver, threads], time.monotonic() + timeout
    try:
        worker = idle.pop()
    except IndexError:
        worker = LocalWorker(1)
    future = worker.call(_perform, solver, task, args)
    try:
        while not wait([future], 0.1).done:
            if ending.is_set():
                raise CancelledError
            if time.monotonic() > deadline:
                raise TimeoutError
        return future.result()
    except BrokenExecutor:
        raise SolverFailed("the solver crashed") from None
    finally:
        if not future.done():
            worker.close(kill=True)
        idle.append(worker)


@functools.cache
def _output() -> IO[bytes]:
    """Solvers print to the process's own streams, and say only there what is wrong with a file."""
    file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
    for stream in (1, 2):
        os.dup2(file.fileno(), stream)
    return file


def _perform(solver: str, task: str, args: tuple[Any, ...]) -> Any:
    output = _output()
    output.truncate(output.seek(0))
    tasks, backend = (importlib.import_module(f"{__package__}._{x}") for x in ("tasks", solver))
    try:
        return getattr(tasks, task)(backend, *args)
    except ImportError:
        raise
    except Exception as error:
        output.seek(0)
        said = _COMPLAINT.search(output.read().decode(errors="replace"))
        raise SolverFailed(str(error).rstrip("!.") + (f": {said[1]}" if said else "")) from None
