"""Handing jobs to workers and collecting their outcomes, one job a worker at a time."""

import contextlib
import heapq
import math
import queue
import time
import uuid
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import BrokenExecutor, Executor, Future
from dataclasses import dataclass
from typing import Any, Protocol

import loky

from optuna_race._core.checks import check_count, check_optional_positive
from optuna_race._workers.event_loop import Calls
from optuna_race._workers.target import Job, Outcome, Raised, Target, timed_out
from optuna_race._workers.task import Missing, Payload, RunTask
from optuna_race._workers.throttle import Throttle
from optuna_race._workers.worker import AsyncWorker, ExecutorWorkers, LocalWorker, Worker

_RETRIES = 2
# How often dead and new workers are looked for. Some platforms deliver Ctrl-C only between waits.
_WAKE_SECONDS = 0.5


class Workers(Protocol):
    size: int
    """It grows during ``collect`` if workers have joined a cluster, and never shrinks."""

    def submit(self, job: Job) -> None:
        """At most ``size`` jobs may be out at once."""

    def collect(self, other: Future[Any] | None, until: float) -> tuple[Job, Outcome] | None:
        """Wait for any job that is out; ``None`` once ``other`` is done, or at that time."""

    def salvage(self) -> list[tuple[Job, Outcome]]:
        """The jobs that are done already, without waiting."""


@contextlib.contextmanager
def open_workers(
    target: Target,
    instances: Sequence[Any],
    n_jobs: int,
    executor: Executor | None,
    run_timeout: float | None,
) -> Iterator[Workers]:
    target.check()
    if n_jobs != -1:
        check_count("n_jobs", n_jobs)
    check_optional_positive("run_timeout", run_timeout)
    size = loky.cpu_count() if n_jobs == -1 else n_jobs
    workers: list[Worker]
    joined: Callable[[], list[Worker]] = list
    if executor is not None:
        if not hasattr(executor, "submit"):
            raise TypeError(f"`executor` must be a concurrent.futures executor, not {executor!r}.")
        if run_timeout is not None:
            raise ValueError(
                "`run_timeout` needs local workers, since an executor offers no way to end a run. "
                "Use `n_jobs`, or let `run` keep its own time limit."
            )
        joined = ExecutorWorkers(executor, n_jobs if n_jobs > 1 else None).new
        workers = joined()
    elif target.is_async:
        with Calls() as calls:
            workers = [AsyncWorker(calls, run_timeout) for _ in range(size)]
            yield _Pool(target, instances, workers, joined, None)
        return
    elif size == 1 and run_timeout is None:
        yield Inline(target, instances)
        return
    else:
        workers = [LocalWorker(size) for _ in range(size)]
    pool, kill = _Pool(target, instances, workers, joined, run_timeout), True
    try:
        yield pool
        kill = False
    finally:
        pool.close(kill=kill)


def perform_all(
    workers: Workers, jobs: Iterable[Job], exclusive: bool = False
) -> Iterator[tuple[Job, Outcome]]:
    """In order of completion. If ``exclusive``, no candidate has two jobs out at once.

    Refused ones are made again.
    """
    queues: dict[int, deque[Job]] = {}
    for index, job in enumerate(jobs):
        queues.setdefault(job.context.candidate if exclusive else index, deque()).append(job)
    # By the time from which each queue's first job may start.
    ready, throttle = [(0.0, key) for key in queues], Throttle()
    heapq.heapify(ready)
    out: dict[int, tuple[int, float]] = {}
    while ready or out:
        throttle.width = workers.size
        start = max(ready[0][0], throttle.next_start(len(out))) if ready else math.inf
        if start <= (now := time.time()):
            key = heapq.heappop(ready)[1]
            out[id(queues[key][0])] = key, now
            workers.submit(queues[key][0])
        elif not out:
            time.sleep(start - now)
        elif done := workers.collect(None, start):
            key, sent = out.pop(id(done[0]))
            if done[1].refused:
                heapq.heappush(ready, (throttle.refused(done[1], sent), key))
                continue
            throttle.answered()
            queues[key].popleft()
            if queues[key]:
                heapq.heappush(ready, (now, key))
            yield done


class Inline:
    size = 1

    def __init__(self, target: Target, instances: Sequence[Any]) -> None:
        self._target = target
        self._instances = instances

    def submit(self, job: Job) -> None:
        self._job = job

    def collect(self, other: Future[Any] | None, until: float) -> tuple[Job, Outcome] | None:
        job = self._job
        return job, self._target(job, self._instances[job.context.instance_index])

    def salvage(self) -> list[tuple[Job, Outcome]]:
        return []


@dataclass
class _Attempt:
    """A job that is out with a worker."""

    job: Job
    worker: Worker
    deadline: float = math.inf
    deaths: int = 0


class _Pool:
    def __init__(
        self,
        target: Target,
        instances: Sequence[Any],
        workers: list[Worker],
        joined: Callable[[], list[Worker]],
        limit: float | None,
    ) -> None:
        self._joined = joined
        self._limit = limit
        self._session = uuid.uuid4().hex
        self._target = Payload(target, "`run`", "run")
        self._instances = [Payload(x, f"instance {i}", str(i)) for i, x in enumerate(instances)]
        self._idle: list[Worker] = []
        self._loaded: dict[Worker, set[int]] = {}
        self._add(workers)
        self._out: dict[Future[Any], _Attempt] = {}
        self._done: queue.SimpleQueue[Future[Any]] = queue.SimpleQueue()
        self._awaited: Future[Any] | None = None
        self._next_check = time.monotonic() + _WAKE_SECONDS

    def submit(self, job: Job) -> None:
        self._send(_Attempt(job, self._idle.pop()))

    def collect(self, other: Future[Any] | None, until: float) -> tuple[Job, Outcome] | None:
        while True:
            if (future := self._next_ended(other, until)) is None:
                return None
            attempt = self._out.pop(future)
            if future.done():
                error = future.exception()
                outcome = self._failed(attempt, error) if error else self._answered(attempt, future)
            elif time.monotonic() < attempt.deadline or attempt.worker.has_died():
                outcome = self._failed(attempt, BrokenExecutor("A worker process has died."))
            else:
                outcome = self._timed_out(attempt)
            if outcome is not None:
                self._idle.append(attempt.worker)
                return attempt.job, outcome

    def salvage(self) -> list[tuple[Job, Outcome]]:
        return [
            (attempt.job, future.result())
            for future, attempt in self._out.items()
            if future.done() and not future.cancelled() and future.exception() is None
            if isinstance(future.result(), Outcome)
        ]

    def close(self, *, kill: bool) -> None:
        for worker in self._loaded:
            worker.close(kill=kill)

    def _add(self, workers: list[Worker]) -> None:
        self._idle += workers
        self._loaded |= {worker: set() for worker in workers}
        self.size = len(self._loaded)

    def _send(self, attempt: _Attempt, asked_for: frozenset[str] = frozenset()) -> None:
        job, worker = attempt.job, attempt.worker
        index = job.context.instance_index
        # Starting a process and loading data are not the run's time, so a timed run loads first.
        timed = self._limit is not None
        load_only = timed and (bool(asked_for) or index not in self._loaded[worker])
        payloads = [self._target, self._instances[index], Payload(job, "the configuration")]
        future = worker.submit(RunTask(self._session, payloads, asked_for, load_only))
        attempt.deadline = math.inf if load_only else time.monotonic() + (self._limit or math.inf)
        self._out[future] = attempt
        future.add_done_callback(self._done.put)

    def _next_ended(self, other: Future[Any] | None, until: float) -> Future[Any] | None:
        """One that is done or overdue, or whose worker has died."""
        if other is not None and other is not self._awaited:
            self._awaited = other
            other.add_done_callback(self._done.put)
        while True:
            now = time.monotonic()
            if now >= self._next_check:
                for future, attempt in self._out.items():
                    if attempt.worker.has_died():
                        return future
                self._add(self._joined())
                self._next_check = now + _WAKE_SECONDS
            wait = self._next_check - now
            if self._limit is not None:
                first = min(self._out, key=lambda future: self._out[future].deadline)
                wait = min(wait, self._out[first].deadline - now)
                if wait <= 0:
                    return first
            with contextlib.suppress(queue.Empty):
                ended = self._done.get(timeout=max(0.0, min(wait, until - time.time())))
                if ended in self._out:
                    return ended
            if (other and other.done()) or time.time() >= until:
                return None

    def _answered(self, attempt: _Attempt, future: Future[Any]) -> Outcome | None:
        reply = future.result()
        if isinstance(reply, Outcome):
            return reply
        if reply is None:
            self._loaded[attempt.worker].add(attempt.job.context.instance_index)
        self._send(attempt, reply.labels if isinstance(reply, Missing) else frozenset())
        return None

    def _failed(self, attempt: _Attempt, error: BaseException) -> Outcome | None:
        attempt.worker.recover(error)
        self._loaded[attempt.worker].clear()
        attempt.deaths += 1
        if attempt.deaths > _RETRIES:
            died = RuntimeError(f"the worker died {attempt.deaths} times on this run")
            died.__cause__ = error
            return Outcome(None, 0.0, "failed", raised=Raised.of(died))
        self._send(attempt)
        return None

    def _timed_out(self, attempt: _Attempt) -> Outcome:
        assert self._limit is not None
        attempt.worker.close(kill=True)
        self._loaded[attempt.worker].clear()
        return timed_out(self._limit)
