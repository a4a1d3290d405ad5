"""Running one command to its end, or ending it together with its children."""

from __future__ import annotations

import contextlib
import errno
import math
import os
import signal
import subprocess
import tempfile
import threading
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import CancelledError
from pathlib import Path
from typing import IO, NamedTuple

import psutil

from optuna_race.mpi._launcher import environment_outside_job

MAX_OUTPUT_BYTES = 2**20
_GRACE_SECONDS = 1.0

_running: set[subprocess.Popen[bytes]] = set()
_ending = threading.Event()


class Outcome(NamedTuple):
    """`cut_short` is "timeout" or "flood" if the command did not end by itself."""

    status: int
    stdout: str
    stderr: str
    cut_short: str | None


def execute(command: Sequence[str], folder: Path, timeout: float | None) -> Outcome:
    # Noise on stderr can be of any size, so it goes to a file, of which only the end is read.
    with tempfile.TemporaryFile() as stderr:
        process = _start(command, folder, stderr)
        _running.add(process)
        try:
            if _ending.is_set():
                raise CancelledError
            stdout, cut_short = _wait(process, timeout)
            if cut_short:
                _end(process)
        except BaseException:
            _end(process)
            raise
        finally:
            _running.discard(process)
        stderr.seek(max(0, stderr.seek(0, os.SEEK_END) - MAX_OUTPUT_BYTES))
        texts = (data.decode("utf-8-sig", errors="replace") for data in (stdout, stderr.read()))
        return Outcome(process.returncode, next(texts), next(texts), cut_short)


@contextlib.contextmanager
def ending_all() -> Iterator[None]:
    """End the commands that any thread is waiting for, and those that start inside the block."""
    _ending.set()
    try:
        _end(*_running.copy())
        yield
    finally:
        _ending.clear()


def _start(command: Sequence[str], folder: Path, stderr: IO[bytes]) -> subprocess.Popen[bytes]:
    try:
        # In a session of its own, the whole family can be ended at once, and Ctrl-C reaches only
        # the driver, which then cannot mistake an interrupted run for a failed one.
        return subprocess.Popen(
            command,
            cwd=folder,
            env=environment_outside_job(),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=stderr,
            start_new_session=True,
        )
    except OSError as error:
        if error.errno != errno.ENOEXEC or command[0] == "/bin/sh":
            raise
        # A script without a "#!" line is a shell script, as for execvp. Its arguments stay text.
        return _start(["/bin/sh", *command], folder, stderr)


def _wait(process: subprocess.Popen[bytes], timeout: float | None) -> tuple[bytes, str | None]:
    output = bytearray()
    finished = threading.Event()

    def collect() -> None:
        assert process.stdout is not None
        with process.stdout as pipe:
            while len(output) <= MAX_OUTPUT_BYTES and (chunk := os.read(pipe.fileno(), 2**16)):
                output.extend(chunk)
        if len(output) <= MAX_OUTPUT_BYTES:
            process.wait()
        finished.set()

    threading.Thread(target=collect, daemon=True).start()
    deadline = time.monotonic() + (timeout or math.inf)
    while not finished.wait(min(_GRACE_SECONDS, deadline - time.monotonic())):
        if process.poll():  # It has failed, but its children keep the pipe open.
            _end(process)
            break
        if time.monotonic() >= deadline:
            return bytes(output), "timeout"
    return bytes(output), "flood" if len(output) > MAX_OUTPUT_BYTES else None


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
