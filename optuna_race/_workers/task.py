"""Sending a run to a worker so that its function and its instance travel there only once.

An executor cannot be told which worker to use. So a task names what it needs, and a worker that
lacks something says so and is sent the task again with it.
"""

import functools
import io
import pickle
import threading
import uuid
from collections.abc import Coroutine
from typing import Any, NamedTuple

import cloudpickle

from optuna_race._workers.target import Outcome, Raised, Target

# Anything smaller is cheaper to send each time than to ask for.
_SMALL_BYTES = 2048
# Several studies may share a long-lived cluster, which should not keep their data for ever.
_MAX_SESSIONS = 4

_caches: dict[str, dict[str, Any]] = {}
_caches_lock = threading.Lock()


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """A script's cached functions would go by name, and a worker does not load the script."""

    def reducer_override(self, obj: Any) -> Any:
        if isinstance(obj, functools.cached_property):
            return type(obj), (obj.func,), {"attrname": obj.attrname}
        is_cached = isinstance(obj, functools._lru_cache_wrapper)
        name = f"{obj.__module__}.{getattr(obj, '__qualname__', '<')}" if is_cached else ""
        if name.startswith("__main__.") or "<" in name:
            return _cached, (obj.__wrapped__, obj.cache_parameters())
        return super().reducer_override(obj)


def _cached(function: Any, options: dict[str, Any]) -> Any:
    return functools.lru_cache(**options)(function)


class Payload:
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
            _Pickler(file := io.BytesIO()).dump(self.content)
            return file.getvalue()
        except Exception as error:
            raise pickle.PicklingError(
                f"Cannot send {self._what} to a worker: {error}. Create such things inside `run`, "
                "or use threads with `executor=ThreadPoolExecutor(...)`."
            ) from error


class Missing(NamedTuple):
    labels: frozenset[str]


class RunTask:
    """A run. It is pickled only if the executor does so, so threads share the very objects."""

    def __init__(
        self, session: str, payloads: list[Payload], asked_for: frozenset[str], load_only: bool
    ) -> None:
        self._session = session
        self._payloads = payloads
        self._asked_for = asked_for
        self._load_only = load_only
        self._id = uuid.uuid4().hex

    def __dask_tokenize__(self) -> str:
        """Dask would answer a retry with the failure that it remembers for an equal task."""
        return self._id

    def perform(self) -> Outcome | Missing | None:
        target, instance, job = (payload.content for payload in self._payloads)
        outcome: Outcome = target(job, instance)
        return outcome

    def awaited(self, limit: float | None) -> Coroutine[Any, Any, Outcome]:
        target, instance, job = (payload.content for payload in self._payloads)
        return Target.awaited(target, job, instance, limit)

    def pickled(self) -> "PickledTask":
        blobs = [(p.label, p.pickled(p.label in self._asked_for)) for p in self._payloads]
        return PickledTask(self._session, blobs, self._load_only)

    def __reduce__(self) -> tuple[Any, ...]:
        return self.pickled().__reduce__()


class PickledTask:
    """A task as another process gets it. With ``load_only`` it returns ``None`` and no run."""

    def __init__(
        self, session: str, blobs: list[tuple[str | None, bytes | None]], load_only: bool
    ) -> None:
        self._session = session
        self._blobs = blobs
        self._load_only = load_only

    def perform(self) -> Outcome | Missing | None:
        with _caches_lock:
            cache = _caches[self._session] = _caches.pop(self._session, {})
            while len(_caches) > _MAX_SESSIONS:
                del _caches[next(iter(_caches))]
            try:
                contents = [_load(cache, label, blob) for label, blob in self._blobs]
            except Exception as error:
                error.add_note("A worker could not load `run`, its instance or its configuration.")
                return Outcome(None, 0.0, "failed", raised=Raised.of(error), fatal=True)
            missing = frozenset(label for label, _ in self._blobs if label and label not in cache)
        if missing or self._load_only:
            return Missing(missing) if missing else None
        target, instance, job = contents
        outcome: Outcome = target(job, instance)
        return outcome

    def __reduce__(self) -> tuple[Any, ...]:
        return PickledTask, (self._session, self._blobs, self._load_only)


def _load(cache: dict[str, Any], label: str | None, blob: bytes | None) -> Any:
    if label is None:
        return pickle.loads(blob or b"")
    if label not in cache and blob is not None:
        cache[label] = pickle.loads(blob)
    return cache.get(label)


def perform(task: RunTask | PickledTask) -> Outcome | Missing | None:
    return task.perform()
