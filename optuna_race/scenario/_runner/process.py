"""Running one command to its end, or ending it together with its children."""

from __future__ import annotations

import contextlib
import errno
import math
import os
import signal
import subprocess
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from pathlib import Path
from typing import NamedTuple

import psutil

from optuna_race.mpi._launcher import environment_outside_job
from optuna_race.scenario._runner.streams import Output, Streams

_GRACE_SECONDS = 1.0

_running: set[subprocess.Popen[bytes]] = set()
_ending = threading.Event()


class Outcome(NamedTuple):
    """`cut_short` is "timeout" or "flood" if the command did not end by itself."""

    status: int
    output: Output
    cut_short: str | None


def execute(
    command: Sequence[str],
    folder: Path,
    timeout: float | None,
    is_answer: Callable[[Output], bool],
) -> Outcome:
    """Background processes of a command that succeeds are left alone, and not waited for."""
    with contextlib.closing(Streams()) as streams:
        process = _start(command, folder, streams.ends)
        _running.add(process)
        try:
            streams.release_ends()
            if _ending.is_set():
                raise CancelledError
            cut_short = _wait(process, streams, timeout)
            if cut_short or process.returncode:
                _end(process)
            else:
                _await_answer(streams, is_answer)
        except BaseException:
            _end(process)
            raise
        finally:
            _running.discard(process)
        return Outcome(process.returncode, streams.output(), cut_short or streams.flood)


@contextlib.contextmanager
def ending_all() -> Iterator[None]:
    """End the commands that any thread is waiting for, and those that start inside the block."""
    _ending.set()
    try:
        _end(*_running.copy())
        yield
    finally:
        _ending.clear()


def _start(command: Sequence[str], folder: Path, ends: list[int]) -> subprocess.Popen[bytes]:
    try:
        # In a session of its own, the whole family can be ended at once, and Ctrl-C reaches only
        # the driver, which then cannot mistake an interrupted run for a failed one.
        return subprocess.Popen(
            command,
            cwd=folder,
            env=environment_outside_job(),
            stdin=subprocess.DEVNULL,
            stdout=ends[0],
            stderr=ends[1],
            start_new_session=True,
        )
    except OSError as error:
        if error.errno != errno.ENOEXEC or command[0] == "/bin/sh":
            raise
        # A script without a "#!" line is a shell script, as for execvp. Its arguments stay text.
        return _start(["/bin/sh", *command], folder, ends)


def _wait(process: subprocess.Popen[bytes], streams: Streams, timeout: float | None) -> str | None:
    """Until the process itself ends, whoever else holds its pipes. Says why if it did not."""
    start = time.monotonic()
    while process.poll() is None:
        elapsed = time.monotonic() - start
        left = (timeout or math.inf) - elapsed
        if streams.flood or left <= 0:
            return streams.flood or "timeout"
        # Closing pipes tell of the usual end at once, so these looks can be rare.
        pause = min(left, _GRACE_SECONDS / 4, 0.01 + elapsed / 20)
        if streams.is_open:
            streams.read(pause)
        else:
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(pause)
    if streams.is_open:
        streams.read(0)
    return None


def _await_answer(streams: Streams, is_answer: Callable[[Output], bool]) -> None:
    """The answer may still be on its way through a child, as under `exec > >(tee log)`."""
    deadline = time.monotonic() + _GRACE_SECONDS
    while streams.is_open and not streams.flood and not is_answer(streams.output()):
        if (left := deadline - time.monotonic()) <= 0:
            return
        streams.read(left)


def _end(*processes: subprocess.Popen[bytes]) -> None:
    """Ask the processes and their descendants to end, and soon after kill what is left."""
    family: list[psutil.Process] = []
    for process in processes:
        if process.returncode is None:
            with contextlib.suppress(psutil.Error):
                parent = psutil.Process(process.pid)
                family += [parent, *parent.children(recursive=True)]
    _signal(processes, family, signal.SIGTERM)
    deadline = time.monotonic() + _GRACE_SECONDS
    while time.monotonic() < deadline and any(map(_is_alive, family)):
        time.sleep(0.01)
    _signal(processes, family, getattr(signal, "SIGKILL", signal.SIGTERM))
    for process in processes:
        process.wait()


def _signal(
    leaders: Sequence[subprocess.Popen[bytes]], family: list[psutil.Process], number: int
) -> None:
    # The group holds children whose parent has gone; the family, those that left the group.
    if hasattr(os, "killpg"):
        for leader in leaders:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(leader.pid, number)
    groups = {leader.pid for leader in leaders}
    for member in family:
        with contextlib.suppress(psutil.Error, ProcessLookupError):
            # A second SIGTERM would cut short a script's cleaning up after the first.
            if not hasattr(os, "killpg") or os.getpgid(member.pid) not in groups:
                member.send_signal(number)


def _is_alive(process: psutil.Process) -> bool:
    try:
        return bool(process.status() != psutil.STATUS_ZOMBIE)
    except psutil.Error:
        return False
