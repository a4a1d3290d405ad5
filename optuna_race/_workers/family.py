"""Ending processes together with all that they started, also after this process has been killed.

No handler runs on SIGKILL. So this file is also the script of a guard, which waits in a session of
its own for its parent's pipe to close, and then ends what the parent left.
"""

import atexit
import contextlib
import os
import signal
import subprocess
import sys
import threading
import time
import uuid
from collections.abc import Collection, Iterator

import psutil

GRACE_SECONDS = 1.0

_guards: dict[int, "Guard"] = {}
_guards_lock = threading.Lock()


class Guard:
    """``mark`` is for the environment of children, whose descendants inherit it."""

    def __init__(self) -> None:
        name = f"OPTUNA_RACE_JOB_{uuid.uuid4().hex[:12]}"
        self.mark = {name: "1"}
        self._process = subprocess.Popen(
            [sys.executable, "-P", __file__, name],
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )

    @contextlib.contextmanager
    def watching(self, leader: int) -> Iterator[None]:
        """A child may clear its environment, so the guard also knows those that run by number."""
        self._tell(leader)
        try:
            yield
        finally:
            self._tell(leader)

    def dismiss(self) -> None:
        self._process.communicate(b"\n")

    def _tell(self, leader: int) -> None:
        assert self._process.stdin is not None
        with contextlib.suppress(OSError, ValueError):
            self._process.stdin.write(b"%d\n" % leader)


def guard() -> Guard:
    """This process's own, which starts when it is first needed."""
    with _guards_lock:
        if os.getpid() not in _guards:
            _guards[os.getpid()] = Guard()
        return _guards[os.getpid()]


@atexit.register
def _dismiss_guard() -> None:
    if own := _guards.get(os.getpid()):
        own.dismiss()


def end(leaders: Collection[int], mark: str | None = None) -> None:
    """Ask these processes, their sessions and their descendants to end, and soon kill the rest."""
    family = members(leaders, mark)
    _signal(leaders, family, signal.SIGTERM)
    deadline = time.monotonic() + GRACE_SECONDS
    while not all(has_ended(member.pid) for member in family):
        if time.monotonic() > deadline:
            family |= members(leaders, mark)
            break
        time.sleep(0.005)
    _signal(leaders, family, getattr(signal, "SIGKILL", signal.SIGTERM))


def members(leaders: Collection[int], mark: str | None = None) -> set[psutil.Process]:
    session_of = getattr(os, "getsid", int)
    found: list[psutil.Process] = []
    children: dict[int, list[psutil.Process]] = {}
    for pid in psutil.pids():
        with contextlib.suppress(psutil.Error, OSError):
            process = psutil.Process(pid)
            children.setdefault(process.ppid(), []).append(process)
            if pid in leaders or session_of(pid) in leaders or (mark and mark in process.environ()):
                found.append(process)
    for process in found:
        found += children.pop(process.pid, [])
    return set(found)


def has_ended(pid: int) -> bool:
    try:
        return bool(psutil.Process(pid).status() == psutil.STATUS_ZOMBIE)
    except psutil.NoSuchProcess:
        return True


def _signal(leaders: Collection[int], family: set[psutil.Process], number: int) -> None:
    """A group gets it all at once, and nobody twice, which would cut short a script's clean-up."""
    groups = leaders if hasattr(os, "killpg") else ()
    for group in groups:
        with contextlib.suppress(OSError):
            os.killpg(group, number)
    for member in family:
        with contextlib.suppress(psutil.Error, OSError):
            if not groups or os.getpgid(member.pid) not in groups:
                member.send_signal(number)


if __name__ == "__main__":
    running: set[int] = set()
    while line := sys.stdin.readline().strip():
        running ^= {int(line)}
    end(running, mark=sys.argv[1])
