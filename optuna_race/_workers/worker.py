"""A worker makes one run at a time: in a local process, on the event loop or in an executor."""

import contextlib
import os
import signal
import threading
import time
from collections.abc import Callable
from concurrent.futures import BrokenExecutor, Executor, Future
from typing import Any, Protocol

import loky
import psutil

from optuna_race._workers import family
from optuna_race._workers.event_loop import Calls
from optuna_race._workers.family import has_ended
from optuna_race._workers.task import RunTask, perform
from optuna_race._workers.threads import THREAD_VARIABLES, user_chose_threads

# A pool also retires processes on purpose, and needs a moment to strike them off its list.
_RETIRING_SECONDS = 2.0


class Worker(Protocol):
    def submit(self, task: RunTask) -> Future[Any]: ...

    def has_died(self) -> bool:
        """Whether it died unseen. Pools wait for a pipe to close, which a child can keep open."""

    def recover(self, error: BaseException) -> None:
        """Get ready for another run after ``error``; raise unless it means that a worker died."""

    def close(self, *, kill: bool) -> None: ...


class LocalWorker:
    """A loky executor of one process.

    In a shared pool the death of one worker, or the killing of one hung run, would take all the
    other runs with it and hide the culprit.
    """

    def __init__(self, n_workers: int) -> None:
        threads = str(max(1, loky.cpu_count() // n_workers))
        self._env = {} if user_chose_threads() else dict.fromkeys(THREAD_VARIABLES, threads)
        self._executor: Any = None

    def submit(self, task: RunTask) -> Future[Any]:
        return self.call(perform, task.pickled())

    def call(self, function: Callable[..., Any], *args: Any) -> Future[Any]:
        if self._executor is not None:
            with contextlib.suppress(BrokenExecutor):
                return self._executor.submit(function, *args)  # type: ignore[no-any-return]
            self.close(kill=True)
        # A driver that gets SIGKILL cannot end its workers, so its guard does.
        env = self._env | family.guard().mark
        self._executor = loky.ProcessPoolExecutor(1, initializer=_start_worker, env=env)
        return self._executor.submit(function, *args)  # type: ignore[no-any-return]

    def has_died(self) -> bool:
        # loky empties the list once it has seen the death, and then fails the run's future.
        return any(map(has_ended, list(self._executor._processes)))

    def recover(self, error: BaseException) -> None:
        if not isinstance(error, BrokenExecutor):
            raise error
        self.close(kill=True)

    def close(self, *, kill: bool) -> None:
        """Killing takes the worker's own children too."""
        executor, self._executor = self._executor, None
        if executor is not None:
            if not kill:
                with contextlib.suppress(BrokenExecutor):
                    executor.submit(_leave)
            executor.shutdown(wait=kill, kill_workers=kill)


def _start_worker() -> None:
    # Ctrl-C reaches the whole process group, and is the driver's to answer. Unlike SIG_IGN, a
    # handler is not passed on to the programs that `run` starts.
    signal.signal(signal.SIGINT, lambda number, frame: None)
    # loky would take a cache of large instances for a leak, and restart the worker.
    loky.process_executor._MAX_MEMORY_LEAK_SIZE = float("inf")


def _leave() -> None:
    """Python's exit would wait for the threads and the pools that `run` has left, as joblib's."""

    def insist() -> None:
        time.sleep(family.GRACE_SECONDS)
        os._exit(0)

    # Only SIGTERM, which a pool's resource tracker ignores until it has cleaned up.
    for child in psutil.Process().children(recursive=True):
        with contextlib.suppress(psutil.Error):
            child.terminate()
    threading.Thread(target=insist, daemon=True).start()


class AsyncWorker:
    """A place for one call of an ``async def run``, which is cancelled at its ``limit``."""

    def __init__(self, calls: Calls, limit: float | None) -> None:
        self._calls, self._limit = calls, limit

    def submit(self, task: RunTask) -> Future[Any]:
        return self._calls.start(task.awaited(self._limit))

    def has_died(self) -> bool:
        return False

    def recover(self, error: BaseException) -> None:
        raise error

    def close(self, *, kill: bool) -> None:
        """Leaving the block of the ``calls`` ends them."""


class _PoolProcesses:
    """The processes of the standard library's pool or loky's. Other executors list none."""

    def __init__(self, executor: Executor) -> None:
        self._executor = executor
        self._ended: set[int] = set()
        self._next_check = 0.0
        self._lost_one = False

    def lost_one(self) -> bool:
        if not self._lost_one and time.monotonic() >= self._next_check:
            ended = set(filter(has_ended, list(getattr(self._executor, "_processes", None) or ())))
            self._lost_one, self._ended = bool(ended & self._ended), ended
            self._next_check = time.monotonic() + _RETIRING_SECONDS
        return self._lost_one


class _ExecutorWorker:
    """One worker's share of an executor that stays the user's to shut down."""

    def __init__(self, executor: Executor, processes: _PoolProcesses) -> None:
        self._executor = executor
        self._processes = processes
        self._future: Future[Any] | None = None

    def submit(self, task: RunTask) -> Future[Any]:
        self._future = self._executor.submit(perform, task)
        return self._future

    def has_died(self) -> bool:
        return self._processes.lost_one()

    def recover(self, error: BaseException) -> None:
        if isinstance(error, BrokenExecutor):
            error.add_note(
                "This executor cannot replace a dead worker. The finished runs are stored: call "
                "again with a new executor, or use `n_jobs`, whose workers are replaced."
            )
        # Dask's word for a task whose workers died.
        if type(error).__name__ != "KilledWorker":
            raise error

    def close(self, *, kill: bool) -> None:
        if self._future is not None:
            self._future.cancel()


class ExecutorWorkers:
    """Makes a worker for each place in the user's executor, as the places appear."""

    def __init__(self, executor: Executor, size: int | None) -> None:
        self._executor = executor
        self._size = size
        self._processes = _PoolProcesses(executor)
        self._n_made = 0

    def new(self) -> list[Worker]:
        """None leaves: when a cluster shrinks, runs wait in its queue, which asks it to grow."""
        size = self._size or _count_workers(self._executor) or self._n_made or loky.cpu_count()
        n_new = max(0, size - self._n_made)
        self._n_made += n_new
        return [_ExecutorWorker(self._executor, self._processes) for _ in range(n_new)]


def _count_workers(executor: Any) -> int | None:
    """The standard library's, loky's, mpi4py's and Dask's executors each tell in their own way."""
    for name in ("num_workers", "_max_workers"):
        if isinstance(count := getattr(executor, name, None), int) and count > 0:
            return count
    client = getattr(executor, "_client", None)
    if client is not None and hasattr(client, "nthreads"):
        return sum(client.nthreads().values()) or None
    return None
