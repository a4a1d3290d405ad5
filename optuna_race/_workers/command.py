"""Starting a program without a shell, timing it, and ending it together with its children."""

import contextlib
import errno
import math
import os
import shlex
import subprocess
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import CancelledError, Executor, ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Literal, NamedTuple

import psutil

from optuna_race._core.log import logger
from optuna_race._workers import family
from optuna_race._workers.streams import Output, Streams
from optuna_race._workers.target import RunFailed

MEASURES_CPU = hasattr(os, "wait4")
SAT_STATUSES = (10, 20)
"""With these a SAT solver says that it has found a solution, or proved that there is none."""
_SHOWN_CHARACTERS = 2000

_Excess = Literal["time", "output"]
ending = threading.Event()


class CommandFailed(RunFailed, RuntimeError):
    """Only the first line is stored. The others show words and output, which may hold secrets."""


class CommandTimeout(CommandFailed):
    status = "timeout"


class Ended(NamedTuple):
    """``cpu`` includes the children that the program waited for."""

    status: int
    output: Output
    wall: float
    cpu: float
    cut_short: _Excess | None


@dataclass(frozen=True)
class Command:
    """``timeout`` and ``cpu_limit`` are seconds, and ``max_output`` is bytes of stdout."""

    words: Sequence[str]
    folder: Path | None = None
    env: Mapping[str, str] | None = None
    timeout: float | None = None
    cpu_limit: float | None = None
    max_output: float = math.inf
    stdin: IO[bytes] | None = None
    copy_to: IO[bytes] | None = None
    """Gets all of stdout, of which ``Ended`` has only the end."""

    def run(self, is_answer: Callable[[Output], bool] = lambda output: True) -> Ended:
        """What a program that succeeds leaves in the background may go on until the job ends."""
        logger.debug("%s", shlex.join(self.words))
        guard = family.guard()
        env = {**(os.environ if self.env is None else self.env), **guard.mark}
        with contextlib.closing(Streams(self.copy_to)) as streams:
            try:
                child = _Child(lambda: self._start(self.words, env, streams.ends))
            except (OSError, ValueError) as error:
                cause = getattr(error, "strerror", error)
                raise self.failure(f"could not be started: {cause}{self._start_hint()}") from None
            with guard.watching(child.pid):
                succeeded = False
                try:
                    streams.release_ends()
                    cut_short = self._wait(child, streams)
                    if not cut_short and child.status == 0:
                        _await_answer(streams, is_answer)
                        succeeded = True
                finally:
                    if not succeeded:
                        family.end([child.pid])
            child.ended.wait()
            cut_short = cut_short or ("output" if streams.n_bytes > self.max_output else None)
            return Ended(child.status, streams.output(), child.wall, child.cpu, cut_short)

    def failure(self, cause: str, ended: Ended | None = None) -> CommandFailed:
        """``cause`` completes the sentence "The command ..."."""
        fields = {"command": shlex.join(self.words), "folder": str(self.folder or Path.cwd())}
        if ended is not None:
            fields |= {
                "status": status_text(ended.status),
                "stdout": _tail(ended.output.stdout),
                "stderr": _tail(ended.output.stderr),
            }
        lines = [f"  {name + ':':9}{text}" for name, text in fields.items()]
        kind = CommandTimeout if ended and ended.cut_short == "time" else CommandFailed
        return kind("\n".join([f"the command {cause}.", *lines]))

    def _start(
        self, words: Sequence[str], env: Mapping[str, str], ends: list[int]
    ) -> subprocess.Popen[bytes]:
        try:
            # In a session of its own, the whole family can be ended at once, and Ctrl-C reaches
            # only the driver, which then cannot mistake an interrupted run for a failed one.
            return subprocess.Popen(
                words,
                cwd=self.folder,
                env=env,
                stdin=self.stdin or subprocess.DEVNULL,
                stdout=ends[0],
                stderr=ends[1],
                start_new_session=True,
            )
        except OSError as error:
            if error.errno != errno.ENOEXEC or words[0] == "/bin/sh":
                raise
            # A script without a "#!" line is a shell script, as for execvp.
            return self._start(["/bin/sh", *words], env, ends)

    def _start_hint(self) -> str:
        with contextlib.suppress(OSError, ValueError), open(self.words[0], "rb") as file:
            if (line := file.readline(200)).startswith(b"#!"):
                if line.endswith(b"\r\n"):
                    return ". It has Windows line endings: save it with LF"
                return f". Check its interpreter, {os.fsdecode(line[2:]).strip()}"
        return ""

    def _wait(self, child: "_Child", streams: Streams) -> _Excess | None:
        """Until the program itself ends, whoever else holds its pipes. Says why if it did not."""
        timeout, cpu_limit = self.timeout or math.inf, self.cpu_limit or math.inf
        next_cpu_check = cpu_limit
        while not child.ended.is_set():
            if ending.is_set():
                raise CancelledError
            if streams.n_bytes > self.max_output:
                return "output"
            if (elapsed := time.perf_counter() - child.start) >= timeout:
                return "time"
            if elapsed >= next_cpu_check:
                if (cpu_left := cpu_limit - _cpu_so_far(child.pid)) <= 0:
                    return "time"
                next_cpu_check = elapsed + max(cpu_left, 0.02)
            # Closing pipes tell of the usual end at once, so these looks can be rare.
            pause = min(timeout - elapsed, 0.25, 0.01 + elapsed / 20)
            (streams.read if streams.is_open else child.ended.wait)(pause)
        if streams.is_open:
            streams.read(0)
        return None


class _Child:
    """A thread waits for the process, so that its time does not depend on when we look."""

    status, wall, cpu = 0, math.nan, math.nan

    def __init__(self, start: Callable[[], subprocess.Popen[bytes]]) -> None:
        self.start = time.perf_counter()
        self._process = start()
        self.pid = self._process.pid
        self.ended = threading.Event()
        threading.Thread(target=self._wait, daemon=True).start()

    def _wait(self) -> None:
        try:
            if MEASURES_CPU:
                _, status, usage = os.wait4(self.pid, 0)
                self._process.returncode = os.waitstatus_to_exitcode(status)
                self.cpu = usage.ru_utime + usage.ru_stime
        finally:
            self.status, self.wall = self._process.wait(), time.perf_counter() - self.start
            self.ended.set()


@contextlib.contextmanager
def waiting_threads(count: int) -> Iterator[Executor | None]:
    """An executor, unless one run at a time needs none. Leaving the block ends its programs."""
    threads = ThreadPoolExecutor(max(count, 1))
    try:
        yield threads if count > 1 else None
    finally:
        ending.set()
        try:
            threads.shutdown(cancel_futures=True)
        finally:
            ending.clear()


def status_text(status: int) -> str:
    return f"signal {-status}" if status < 0 else str(status)


def _cpu_so_far(leader: int) -> float:
    seconds = 0.0
    for member in family.members([leader]):
        with contextlib.suppress(psutil.Error):
            seconds += sum(member.cpu_times()[:4])
    return seconds


def _await_answer(streams: Streams, is_answer: Callable[[Output], bool]) -> None:
    """The answer may still be on its way through a child, as under `exec > >(tee log)`."""
    deadline = time.monotonic() + family.GRACE_SECONDS
    while streams.is_open and not is_answer(streams.output()):
        if (left := deadline - time.monotonic()) <= 0:
            return
        streams.read(left)


def _tail(output: str) -> str:
    text = output.strip()
    if len(text) > _SHOWN_CHARACTERS:
        text = "..." + text[-_SHOWN_CHARACTERS:]
    # A program may print anything, and a terminal would obey control characters.
    text = "".join(c if c.isprintable() or c in "\n\t" else "?" for c in text.replace("\r\n", "\n"))
    return text.replace("\n", "\n" + " " * 11) or "(nothing)"
