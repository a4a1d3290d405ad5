"""Joining the MPI job, waiting in it cheaply, and ending it."""

from __future__ import annotations

import atexit
import functools
import math
import os
import signal
import stat
import sys
import threading
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, NoReturn, TypeVar

from optuna_race.mpi._launcher import SWITCH, announced_size, launched

if TYPE_CHECKING:
    from mpi4py.MPI import Intracomm

T = TypeVar("T")

# How long the other ranks get to record their trials once the job is to end.
GRACE_SECONDS = 2.0
LONGEST_PAUSE_SECONDS = 0.004
INTERRUPTED = 128 + signal.SIGINT


# Why the other ranks would never answer a further call, if that is so.
_unavailable: str | None = None


def world() -> Intracomm | None:
    """All ranks of the job, or None if this process is alone."""
    if _unavailable:
        raise RuntimeError(_unavailable)
    if not launched():
        return None
    try:
        from mpi4py import MPI
    except (ImportError, RuntimeError) as error:
        raise ImportError(
            "This process was started as an MPI rank, but no MPI library could be loaded. Load "
            "your cluster's MPI module, or install the extra optuna-race[mpich]: in the project's "
            'folder, pip install ".[mpich]"'
        ) from error
    if MPI.COMM_WORLD.Get_size() > 1:
        _die_with_launcher()
        return MPI.COMM_WORLD
    if size := announced_size():
        library = MPI.Get_library_version().splitlines()[0].split(",")[0]
        raise RuntimeError(
            f"The launcher started {size} ranks, but the MPI library ({' '.join(library.split())}) "
            "sees only this one, so the two do not match. Use that library's own mpirun, or give "
            f"srun the --mpi option that it needs. To work alone in this process, set {SWITCH}=0."
        )
    return None


@functools.cache
def _die_with_launcher() -> None:
    """Open MPI's ranks outlive a killed mpirun, and would write beside the restarted job."""

    def watch(parent: int) -> None:
        while os.getppid() == parent:
            time.sleep(0.5)
        os._exit(1)

    threading.Thread(target=watch, args=(os.getppid(),), daemon=True).start()


def set_unavailable(reason: str | None) -> None:
    """Make ``world`` refuse, where a collective call would hang."""
    global _unavailable
    _unavailable = reason


def wait_for(ready: Callable[[], T | None], timeout: float = math.inf) -> T | None:
    """Poll until ``ready`` gives a true value; None on timeout.

    MPI's blocking calls spin on a core. Pauses here grow with the time already waited, so a quick
    answer is seen quickly and a long wait costs next to nothing.
    """
    start = time.monotonic()
    # Twice, since a probe may only fetch the message that the next one finds.
    while not (result := ready() or ready()):
        waited = time.monotonic() - start
        if waited > timeout:
            return None
        time.sleep(min(waited / 2, LONGEST_PAUSE_SECONDS))
    return result


def exit_status(error: BaseException) -> int:
    """The status that a shell would see if this ended a plain Python process."""
    if isinstance(error, KeyboardInterrupt):
        return INTERRUPTED
    if isinstance(error, SystemExit) and isinstance(error.code, int | None):
        return error.code or 0
    return 1


def report(comm: Intracomm, error: BaseException) -> None:
    """Say why this rank ends the job, in one write so that ranks do not interleave."""
    if isinstance(error, KeyboardInterrupt):
        return
    if isinstance(error, SystemExit):
        text = f"called sys.exit({error.code!r}), which ends the job.\n"
    else:
        text = "failed, which ends the job:\n" + "".join(traceback.format_exception(error))
    sys.stderr.write(f"Rank {comm.Get_rank()} {text}")


def abort(comm: Intracomm, status: int) -> NoReturn:
    """End every rank. A rank that merely exits waits in MPI_Finalize for all the others."""
    try:
        _drain_output()
    finally:
        try:
            comm.Abort(status)
        finally:
            time.sleep(GRACE_SECONDS)  # MPICH's Abort returns before its launcher has acted.
            os._exit(status)


def _drain_output() -> None:
    for stream in (sys.stdout, sys.stderr):
        with suppress(OSError, ValueError):
            stream.flush()
    time.sleep(0.2)  # An aborting launcher drops what it has not forwarded yet.


@atexit.register
def _end_job_after_uncaught_error() -> None:
    """Outside ``run`` and ``executor``, a crashed rank would leave the others waiting for it."""
    error = getattr(sys, "last_value", None)
    if error is None or not launched():
        return
    if "mpi4py.MPI" in sys.modules:
        from mpi4py.run import set_abort_status

        set_abort_status(exit_status(error))
        return
    # MPICH's launcher overlooks a rank that dies before MPI_Init, so tell it in its PMI protocol.
    # A child process inherits the variable but not the socket.
    with suppress(KeyError, ValueError, OSError):
        channel = int(os.environ["PMI_FD"])
        if stat.S_ISSOCK(os.fstat(channel).st_mode):
            _drain_output()
            os.write(channel, f"cmd=abort exitcode={exit_status(error)}\n".encode())
