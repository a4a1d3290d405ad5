"""Sending a run to a worker so that its function and its instance travel there only once.

An executor cannot be told which worker to use. So a task names what it needs, and a worker that
lacks something says so and is sent the task again with it.
"""

import pickle
import threading
from typing import Any, NamedTuple

import cloudpickle

from optuna_race._target import Outcome, Raised

# Anything smaller is cheaper to send each time than to ask for.
_SMALL_BYTES = 2048
# Several studies may share a long-lived cluster, which should not keep their data for ever.
_MAX_SESSIONS = 4

_shelves: dict[str, dict[str, Any]] = {}
_shelves_lock = threading.Lock()


class Cargo:
    """Something that runs need, on the driver's side. Workers keep it if it has a ``label``."""

    def __init__(self, content: Any, what: str, label: str | None = None) -> None:
        self.content = content
        self.label = label
        self._what = what
        self._blob: bytes | None = None
        self._large = False

    def pickled(self, asked_for: bool) -> bytes | None:
        """``None`` for something large that the worker has not asked for."""
        if self._large and not asked_for:
            return None
        blob = self._blob = self._blob or self._dumps()
        self._large = self.label is not None and len(blob) > _SMALL_BYTES
        if self._large and asked_for:
            # Keeping it would double the driver's memory.
            self._blob = None
        return blob if asked_for or not self._large else None

    def _dumps(self) -> bytes:
        try:
            return bytes(cloudpickle.dumps(self.content))
        except Exception as error:
            raise pickle.PicklingError(
                f"Cannot send {self._what} to a worker: {error}. Create such things inside `run`, "
                "or use threads with `executor=ThreadPoolExecutor(...)`."
            ) from error


class Missing(NamedTuple):
    labels: frozenset[str]


class Task:
    """A run. It is pickled only if the executor does so, so threads share the very objects."""

    def __init__(
        self, session: str, cargo: list[Cargo], asked_for: frozenset[str], rehearsal: bool
    ) -> None:
        self._session = session
        self._cargo = cargo
        self._asked_for = asked_for
        self._rehearsal = rehearsal

    def perform(self) -> Outcome | Missing | None:
        target, instance, job = (cargo.content for cargo in self._cargo)
        outcome: Outcome = target(job, instance)
        return outcome

    def sealed(self) -> "SealedTask":
        parcels = [(c.label, c.pickled(c.label in self._asked_for)) for c in self._cargo]
        return SealedTask(self._session, parcels, self._rehearsal)

    def __reduce__(self) -> tuple[Any, ...]:
        return self.sealed().__reduce__()


class SealedTask:
    """A task as another process gets it. A ``rehearsal`` only unpacks, and returns ``None``."""

    def __init__(
        self, session: str, parcels: list[tuple[str | None, bytes | None]], rehearsal: bool
    ) -> None:
        self._session = session
        self._parcels = parcels
        self._rehearsal = rehearsal

    def perform(self) -> Outcome | Missing | None:
        with _shelves_lock:
            shelf = _shelves[self._session] = _shelves.pop(self._session, {})
            while len(_shelves) > _MAX_SESSIONS:
                del _shelves[next(iter(_shelves))]
            try:
                contents = [_unpack(shelf, label, blob) for label, blob in self._parcels]
            except Exception as error:
                error.add_note("A worker could not load `run`, its instance or its configuration.")
                return Outcome(None, 0.0, "failed", raised=Raised.of(error), fatal=True)
            missing = frozenset(label for label, _ in self._parcels if label and label not in shelf)
        if missing or self._rehearsal:
            return Missing(missing) if missing else None
        target, instance, job = contents
        outcome: Outcome = target(job, instance)
        return outcome

    def __reduce__(self) -> tuple[Any, ...]:
        return SealedTask, (self._session, self._parcels, self._rehearsal)


def _unpack(shelf: dict[str, Any], label: str | None, blob: bytes | None) -> Any:
    if label is None:
        return pickle.loads(blob or b"")
    if label not in shelf and blob is not None:
        shelf[label] = pickle.loads(blob)
    return shelf.get(label)


def perform(task: Task | SealedTask) -> Outcome | Missing | None:
    return task.perform()
