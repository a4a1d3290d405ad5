"""A worker rank's storage: Optuna's journal storage, with rank 0 in place of the file."""

from __future__ import annotations

import os
import threading
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar, copy_context
from pathlib import Path
from typing import TYPE_CHECKING, Any

from optuna.distributions import BaseDistribution
from optuna.trial import FrozenTrial, TrialState

from optuna_race._study.journal import JournalFile, LineJournal, Record
from optuna_race.mpi._job import wait_for
from optuna_race.mpi._replay import POSTED, QuickReplayStorage, detached
from optuna_race.mpi._server import Message

if TYPE_CHECKING:
    from mpi4py import MPI

# Backends hold a key and no communicator, so that they can be pickled. A forked child must not
# speak for its parent.
_open_connections: dict[str, Connection] = {}
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_open_connections.clear)

# Set during a write that needs no answer.
_posting = ContextVar("posting", default=False)


class Connection:
    """This rank's line to rank 0. Messages arrive in the order they were sent."""

    def __init__(self, comm: MPI.Intracomm) -> None:
        self.key = uuid.uuid4().hex
        self._comm = comm
        self._rank = comm.Get_rank()
        self._lock = threading.Lock()
        self._serial = 0
        # A request owns its buffer, so one that Ctrl-C cut short has to be kept.
        self._sending: list[MPI.Request] = []
        _open_connections[self.key] = self

    def post(self, lines: bytes) -> None:
        with self._lock:
            self._send(Message(self._rank, lines))

    def exchange(self, lines: bytes, offset: int) -> bytes:
        """Append ``lines``, then read the journal from ``offset``."""
        with self._lock:
            self._serial += 1
            self._send(Message(self._rank, lines, offset, self._serial))
            while True:
                message = wait_for(self._comm.improbe)
                assert message is not None
                reply: tuple[int, bytes] = message.recv()
                if reply[0] == self._serial:  # Else it answers a call that was interrupted.
                    return reply[1]

    def close(self) -> None:
        with self._lock:
            del _open_connections[self.key]
            self._send(Message(self._rank, goodbye=True))

    def _send(self, request: Message) -> None:
        self._sending.append(self._comm.isend(tuple(request), 0))
        while self._sending:
            wait_for(self._sending[-1].Test)
            self._sending.pop()


class RankJournal(LineJournal):
    """The journal as rank 0 serves it. In another process, or after the job, it is the file."""

    def __init__(self, connection: Connection, path: Path) -> None:
        super().__init__(path)
        self._key = connection.key
        # A read follows every write, so the write's reply brings it along: (offset, lines).
        self._fetched: tuple[int, bytes] | None = None

    def append_logs(self, logs: list[Record]) -> None:
        if _posting.get():
            # Replay raises a record's errors in its author, which has moved on by then.
            logs = [{**log, "worker_id": log["worker_id"] + POSTED} for log in logs]
        super().append_logs(logs)

    def read_logs(self, log_number_from: int) -> Iterator[Record]:
        return iter(()) if _posting.get() else super().read_logs(log_number_from)

    def append_lines(self, lines: bytes) -> None:
        self._fetched = None
        if (connection := _open_connections.get(self._key)) is None:
            self._file().append_lines(lines)
        elif _posting.get():
            connection.post(lines)
        else:
            offset = self._position[1]
            self._fetched = (offset, connection.exchange(lines, offset))

    def read_lines(self, offset: int) -> bytes:
        fetched, self._fetched = self._fetched, None
        if fetched is not None and fetched[0] == offset:
            return fetched[1]
        if (connection := _open_connections.get(self._key)) is None:
            return self._file().read_lines(offset)
        return connection.exchange(b"", offset)

    def _file(self) -> JournalFile:
        if not self.path.exists():
            raise FileNotFoundError(
                f"Outside its rank's mpi.run(), this storage needs the file {self.path}, which is "
                "not here. Use it within main, or put the journal on a shared file system."
            )
        return JournalFile(self.path)


class RankStorage(QuickReplayStorage):
    """Does not wait for rank 0 when it adds to a trial that it is running itself.

    Such a write is sent at once and can only be refused if someone else has finished the trial,
    which ``tell`` then reports. Every other call waits, and so sees all the writes before it.
    """

    def __init__(self, connection: Connection, path: Path) -> None:
        super().__init__(RankJournal(connection, path))
        self._study_of_own_trial: dict[int, int] = {}
        self._accepted: dict[tuple[int, str], BaseDistribution] = {}

    def __getstate__(self) -> dict[Any, Any]:
        return {**super().__getstate__(), "_study_of_own_trial": {}, "_accepted": {}}

    def create_new_trial(self, study_id: int, template_trial: FrozenTrial | None = None) -> int:
        trial_id = super().create_new_trial(study_id, template_trial)
        if template_trial is None:
            self._study_of_own_trial[trial_id] = study_id
        return trial_id

    def get_trial(self, trial_id: int) -> FrozenTrial:
        trial = super().get_trial(trial_id)
        # Optuna's Trial writes into its copy, and expects the storage to have moved on by then.
        return detached(trial) if trial_id in self._study_of_own_trial else trial

    def set_trial_state_values(
        self, trial_id: int, state: TrialState, values: Sequence[float] | None = None
    ) -> bool:
        self._study_of_own_trial.pop(trial_id, None)
        return super().set_trial_state_values(trial_id, state, values)

    def set_trial_param(
        self,
        trial_id: int,
        param_name: str,
        param_value_internal: float,
        distribution: BaseDistribution,
    ) -> None:
        # A distribution that the study has not accepted before may clash with another rank's.
        study_id = self._study_of_own_trial.get(trial_id)
        known = study_id is not None and self._accepted.get((study_id, param_name)) == distribution
        write = super().set_trial_param
        _write(known, write, trial_id, param_name, param_value_internal, distribution)
        if study_id is not None:
            self._accepted[study_id, param_name] = distribution

    def set_trial_intermediate_value(
        self, trial_id: int, step: int, intermediate_value: float
    ) -> None:
        own = trial_id in self._study_of_own_trial
        _write(own, super().set_trial_intermediate_value, trial_id, step, intermediate_value)

    def set_trial_user_attr(self, trial_id: int, key: str, value: Any) -> None:
        own = trial_id in self._study_of_own_trial
        _write(own, super().set_trial_user_attr, trial_id, key, value)

    def set_trial_system_attr(self, trial_id: int, key: str, value: Any) -> None:
        own = trial_id in self._study_of_own_trial
        _write(own, super().set_trial_system_attr, trial_id, key, value)


def _write(posted: bool, write: Callable[..., None], *arguments: object) -> None:
    # In a context of its own, since an interrupt could skip the resetting of a shared one.
    context = copy_context()
    context.run(_posting.set, posted)
    context.run(write, *arguments)
