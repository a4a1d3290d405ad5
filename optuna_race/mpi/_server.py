"""Rank 0: writes what the ranks send to the journal file, and sends them what they have missed.

It replays no record and holds none in memory. The file alone fixes their order, which is why
other processes may write to it as well.
"""

from __future__ import annotations

import math
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, NamedTuple

import optuna

from optuna_race._study.journal import JournalFile
from optuna_race.mpi import _job

if TYPE_CHECKING:
    from mpi4py import MPI

_logger = optuna.logging.get_logger("optuna.race")

# How long records that nobody waits for may be held, to share a write with those that follow.
_BATCH_SECONDS = 0.002
_UNNAMED_STUDY = b'"study_name":"no-name-'


class Message(NamedTuple):
    rank: int
    lines: bytes = b""
    # If set, the reply is (serial, the journal from this offset on), after `lines` are written.
    offset: int | None = None
    serial: int = 0
    goodbye: bool = False


class Server:
    def __init__(self, comm: MPI.Intracomm, journal: JournalFile) -> None:
        self._comm = comm
        self._journal = journal
        self._working = comm.Get_size() - 1
        self._replies: list[MPI.Request] = []
        self._ranks_with_unnamed_study: set[int] = set()
        self._deadline = math.inf

    def serve(self) -> None:
        """Return when every rank has said goodbye."""
        for _ in self._journal.read_logs(0):
            pass  # Mends the file, or refuses it with one message instead of one a rank.
        with self._interrupt_deferred():
            while self._working:
                _job.wait_for(self._has_mail)
                self._answer(self._receive())

    def _has_mail(self) -> bool:
        if time.monotonic() > self._deadline:
            raise KeyboardInterrupt
        self._replies = [reply for reply in self._replies if not reply.Test()]
        return self._comm.iprobe()

    def _receive(self) -> list[Message]:
        batch: list[Message] = []
        deadline = time.monotonic() + _BATCH_SECONDS
        awaited = False
        while (left := deadline - time.monotonic()) > 0:
            message = self._comm.improbe() if awaited else _job.wait_for(self._comm.improbe, left)
            if message is None:
                break
            batch.append(Message(*message.recv()))
            awaited = awaited or batch[-1].offset is not None
        return batch

    def _answer(self, batch: list[Message]) -> None:
        # One lock and one write for all: the busier rank 0 is, the less a record costs.
        if lines := b"".join([request.lines for request in batch]):
            self._journal.append_lines(lines)
        for request in batch:
            if request.offset is not None:
                reply = (request.serial, self._journal.read_lines(request.offset))
                self._replies.append(self._comm.isend(reply, request.rank))
            if _UNNAMED_STUDY in request.lines:
                self._note_unnamed_study(request.rank)
            self._working -= request.goodbye

    def _note_unnamed_study(self, rank: int) -> None:
        ranks = self._ranks_with_unnamed_study
        if len(ranks) == 1 and rank not in ranks:
            _logger.warning(
                "Several ranks have each created an unnamed study, so they share no trials. Give "
                "create_study a study_name and load_if_exists=True."
            )
        ranks.add(rank)

    @contextmanager
    def _interrupt_deferred(self) -> Iterator[None]:
        """Ctrl-C reaches all ranks at once, and the others still have trials to mark as failed."""

        def set_deadline(*_: object) -> None:
            self._deadline = min(self._deadline, time.monotonic() + _job.GRACE_SECONDS)

        if (
            threading.current_thread() is not threading.main_thread()
            or signal.getsignal(signal.SIGINT) is not signal.default_int_handler
        ):
            yield
            return
        signal.signal(signal.SIGINT, set_deadline)
        try:
            yield
        finally:
            signal.signal(signal.SIGINT, signal.default_int_handler)
        if self._deadline < math.inf:
            raise KeyboardInterrupt
