"""A journal file in Optuna's format that survives kills and interrupts, and is cheap to write.

The file never shrinks. What a killed writer left of a record is overwritten with spaces, which
JSON allows before the next record, so the byte offsets held by other readers stay valid.
"""

from __future__ import annotations

import abc
import json
import os
import re
import socket
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import optuna
from optuna.exceptions import DuplicatedStudyError, UpdateFinishedTrialError
from optuna.storages import JournalStorage
from optuna.storages.journal import BaseJournalBackend

from optuna_race._core.log import logger
from optuna_race._workers.family import has_ended

BLOCK_BYTES = 1 << 22
# As long as Optuna allows: its writers keep the lock while they wait for the disk, or for NFS.
STALE_LOCK_SECONDS = 30.0

_BINARY = getattr(os, "O_BINARY", 0)
_RECORD_START = b'{"op_code"'
_to_json = json.JSONEncoder(separators=(",", ":")).encode

Record = dict[str, Any]


def open_journal(path: str | os.PathLike[str]) -> JournalStorage:
    """Open or create a journal file as a storage that can be resumed after any kill.

    The file is a standard Optuna journal, which the dashboard and Optuna's own
    ``JournalFileBackend`` may read and write at the same time. Unlike that backend, this one mends
    a record torn by a kill, and does not wait for a lock that it left on this machine. Each record
    is handed to the operating system at once, without waiting for the disk. After Ctrl-C or a
    failed write, the same storage remains usable.

    Example:
        >>> storage = open_journal("tuning.log")
        >>> study = optuna.create_study(study_name="anneal", storage=storage, load_if_exists=True)
    """
    return RecoveringStorage(JournalFile(path))


class RecoveringStorage(JournalStorage):
    """Replays the file from its start after a write or a replay was cut short.

    Optuna counts a record as read before it applies it. An exception between the two loses the
    record in this process alone, whose trial ids then differ from the file's.

    All of this module's use of Optuna's private names is in this class.
    """

    _unfinished = False

    def __init__(self, backend: BaseJournalBackend) -> None:
        super().__init__(backend)
        # An override of a method that Optuna has renamed would otherwise just never be called.
        for name in ("_write_log", "_sync_with_backend", "_replay_result"):
            if not hasattr(JournalStorage, name) and name not in vars(self):
                raise RuntimeError(
                    f"optuna-race needs JournalStorage.{name}, which Optuna {optuna.__version__} "
                    "lacks. Upgrade optuna-race, or install an earlier Optuna."
                )

    def _write_log(self, op_code: int, extra_fields: dict[str, Any]) -> None:
        self._begin()
        super()._write_log(op_code, extra_fields)
        self._unfinished = False

    def _sync_with_backend(self) -> None:
        self._begin()
        try:
            self._replay()
        except (DuplicatedStudyError, UpdateFinishedTrialError):
            # Everyday refusals, which change nothing and should not cost a whole replay.
            self._unfinished = False
            raise
        self._unfinished = False

    def _replay(self) -> None:
        super()._sync_with_backend()

    def _begin(self) -> None:
        if self._unfinished:
            # Under a new worker id, the refusals of earlier records are not raised a second time.
            self._replay_result = type(self._replay_result)(f"{uuid.uuid4()}-")
        self._unfinished = True


class LineJournal(BaseJournalBackend):
    """Turns a journal's bytes, wherever they come from, into numbered records."""

    def __init__(self, path: Path) -> None:
        self.path = path
        # Records and bytes consumed: one value, so that Ctrl-C cannot update half of it.
        self._position = (0, 0)

    @abc.abstractmethod
    def read_lines(self, offset: int) -> bytes:
        """Whole lines from ``offset`` on: all of them, or at least ``BLOCK_BYTES``."""

    @abc.abstractmethod
    def append_lines(self, lines: bytes) -> None:
        """Add whole lines at the end."""

    def _found_debris(self, offset: int, length: int) -> None:
        """Called for bytes that belong to no record."""

    def append_logs(self, logs: list[Record]) -> None:
        self.append_lines("".join([_to_json(log) + "\n" for log in logs]).encode())

    def read_logs(self, log_number_from: int) -> Iterator[Record]:
        count, offset = self._position if log_number_from >= self._position[0] else (0, 0)
        while True:
            block = self.read_lines(offset)
            lines = block.split(b"\n")[:-1]
            for line, parsed in zip(lines, _parse_all(lines), strict=True):
                record = parsed or self._salvage(line, offset, count)
                offset += len(line) + 1
                count += record is not None
                self._position = (count, offset)
                if record is not None and count > log_number_from:
                    yield record
            if len(block) < BLOCK_BYTES:
                return

    def _salvage(self, line: bytes, offset: int, count: int) -> Record | None:
        """The record that Optuna's own writer appended to a torn one; None for an empty line."""
        if not line.strip():
            return None
        for start in re.finditer(re.escape(_RECORD_START), line):
            if record := _parse(line[start.start() :]):
                self._found_debris(offset, start.start())
                return record
        # Ids are positions in the log: to skip a record would give results to the wrong trials.
        raise ValueError(
            f"Record {count + 1} of the journal {self.path} is damaged: {line[:60]!r}. Restore "
            f"that line, or keep what precedes it by copying the file's first {offset} bytes."
        )


class JournalFile(LineJournal):
    """The file itself. It is opened anew for each call, which is what keeps NFS coherent."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        super().__init__(absolute_path(path))
        self._name = str(self.path)
        if not self.path.exists():
            self.path.parent.mkdir(parents=True, exist_ok=True)
            self.path.touch()
        with self.path.open("rb") as file:
            _check_is_journal(self.path, file.read(BLOCK_BYTES))
            torn = _is_torn(file.fileno())
        if torn and self._is_writable():
            self.append_lines(b"")

    def read_lines(self, offset: int) -> bytes:
        descriptor = os.open(self._name, os.O_RDONLY | _BINARY)
        try:
            size = os.lseek(descriptor, 0, os.SEEK_END)
            if size < offset:
                raise RuntimeError(
                    f"The journal {self.path} was cut or replaced while in use. Open it again."
                )
            wanted = 2 * BLOCK_BYTES
            while size > offset:
                os.lseek(descriptor, offset, os.SEEK_SET)
                block = os.read(descriptor, min(wanted, size - offset))
                end = block.rfind(b"\n") + 1
                if end >= BLOCK_BYTES or wanted >= size - offset:
                    return block[:end]
                wanted *= 2
            return b""
        finally:
            os.close(descriptor)

    def append_lines(self, lines: bytes) -> None:
        try:
            _with_lock(self._name, self._append, lines)
        except OSError as error:
            if error.errno is None:  # Not the system's: a signal handler's TimeoutError, say.
                raise
            raise OSError(
                error.errno,
                f"Cannot write to the journal {self.path}: {error.strerror}. Once that is mended, "
                "make the same call again to resume from the last stored record.",
            ) from error

    def _append(self, lines: bytes) -> None:
        descriptor = os.open(self._name, os.O_RDWR | os.O_APPEND | _BINARY)
        try:
            if _is_torn(descriptor):
                self._mend_tail(keep_record=True)
            try:
                while lines:
                    lines = lines[os.write(descriptor, lines) :]
            except OSError:
                # A record that lacks only its newline must not turn up after it was reported lost.
                self._mend_tail(keep_record=False)
                raise
        finally:
            os.close(descriptor)

    def _mend_tail(self, *, keep_record: bool) -> None:
        with self.path.open("r+b") as file:
            size = start = file.seek(0, os.SEEK_END)
            tail = b""
            while start and b"\n" not in tail:
                start = file.seek(max(0, size - 2 * len(tail) - 4096))
                tail = file.read(size - start)
            tail = tail.rpartition(b"\n")[2]
            if keep_record and _parse(tail):
                file.write(b"\n")
            elif tail.strip():
                logger.warning(f"Dropped an unfinished record at the end of {self.path}.")
                self._blank(size - len(tail), len(tail))

    def _found_debris(self, offset: int, length: int) -> None:
        if self._is_writable():
            _with_lock(self._name, self._blank, offset, length)

    def _blank(self, offset: int, length: int) -> None:
        with self.path.open("r+b") as file:
            file.seek(offset)
            file.write(b" " * length)

    def _is_writable(self) -> bool:
        return os.access(self.path, os.W_OK) and os.access(self.path.parent, os.W_OK)


def absolute_path(path: str | os.PathLike[str]) -> Path:
    """Where a journal is, whatever becomes of the working directory."""
    if "://" in os.fspath(path):
        raise ValueError(f"A journal is a file, such as 'tuning.log', but got the URL {path!r}.")
    return Path(os.path.abspath(os.path.expanduser(path)))


def _check_is_journal(path: Path, head: bytes) -> None:
    """Comes before any mending, as a mistyped path may name someone's database."""
    first = head.lstrip().partition(b"\n")[0].rstrip()
    if not (_RECORD_START.startswith(first[: len(_RECORD_START)]) or _parse(first)):
        raise ValueError(f"{path} is not an Optuna journal. Name one, or a new file.")
    if b"\r" in first:
        raise ValueError(f"{path} is not an Optuna journal: its lines end in CR. Save it with LF.")


def _parse(line: bytes) -> Record | None:
    try:
        return _as_record(json.loads(line))
    except ValueError:
        return None


def _parse_all(lines: list[bytes]) -> list[Record | None]:
    if len(lines) > 1:
        with suppress(ValueError):  # One call for all is over twice as fast.
            values = json.loads(b"[" + b",".join(lines) + b"]")
            if len(values) == len(lines):
                return [_as_record(value) for value in values]
    return [_parse(line) for line in lines]


def _as_record(value: object) -> Record | None:
    return value if isinstance(value, dict) and "op_code" in value else None


def _is_torn(descriptor: int) -> bool:
    size = os.lseek(descriptor, 0, os.SEEK_END)
    os.lseek(descriptor, max(0, size - 1), os.SEEK_SET)
    return os.read(descriptor, 1) not in (b"", b"\n")


def _with_lock(journal: str, action: Callable[..., None], *arguments: object) -> None:
    """Act under the lock that Optuna's writers use: whoever creates ``<journal>.lock`` has it.

    Not a context manager, whose own frames an interrupt can hit with the lock taken.
    """
    lock = journal + ".lock"
    created: list[int] = []
    try:
        try:
            _create_lock(lock, created)
            os.write(created[0], f"{socket.gethostname()} {os.getpid()}".encode())
        finally:
            if created:
                os.close(created[0])
        action(*arguments)
    finally:
        if created:
            try:  # noqa: SIM105 (an interrupt in `suppress` would skip the unlink)
                os.unlink(lock)
            except FileNotFoundError:  # Broken by a waiter while this process was stopped.
                pass


def _create_lock(lock: str, created: list[int]) -> None:
    """Adds the lock file's descriptor to ``created``."""
    seen, since = None, 0.0
    while True:
        with suppress(FileExistsError):
            # One call into C opens and notes it, so that no interrupt can come between the two.
            created.extend(map(os.open, [lock], [os.O_CREAT | os.O_EXCL | os.O_WRONLY], [0o666]))
            return
        with suppress(FileNotFoundError):
            if (current := _identity(lock)) != seen:
                seen, since = current, time.monotonic()
            waited = time.monotonic() - since
            stale = waited > STALE_LOCK_SECONDS or (waited > 0.01 and _owner_is_dead(lock))
            if stale and _identity(lock) == seen:
                os.unlink(lock)
            else:
                time.sleep(min(0.0002 + waited / 4, 0.05))


def _identity(lock: str) -> tuple[int, int]:
    status = os.lstat(lock)
    return status.st_ino, status.st_mtime_ns


def _owner_is_dead(lock: str) -> bool:
    """Known only for this module's locks, on the host that took them."""
    if os.path.islink(lock):
        return False
    try:
        host, pid = Path(lock).read_text().split()
        return host == socket.gethostname() and has_ended(int(pid))
    except (OSError, ValueError):
        return False
