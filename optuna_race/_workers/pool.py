"""Handing jobs to workers and collecting their outcomes, one job a worker at a time."""

import contextlib
import math
import queue
import time
import uuid
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Executor, Future
from dataclasses import dataclass
from typing import Any, Protocol

import loky

from optuna_race._checks import check_count, check_optional_positive
from optuna_race._target import Job, Outcome, Raised, Target
from optuna_race._workers.task import Missing, Payload, Task
from optuna_race._workers.worker import ExecutorWorker, LocalWorker, Worker, count_workers

_RETRIES = 2
# Waits are cut into pieces this long, since some platforms deliver Ctrl-C only between them.
_WAKE_SECONDS = 0.5


class Workers(Protocol):
    size: int

    def submit(self, job: Job) -> None:
        """At most ``size`` jobs may be out at once."""

    def collect(self) -> tuple[Job, Outcome]:
        """Wait for any job that is out."""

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
    if n_jobs != -1:
        check_count("n_jobs", n_jobs)
    check_optional_positive("run_timeout", run_timeout)
    size = loky.cpu_count() if n_jobs == -1 else n_jobs
    workers: list[Worker]
    if executor is not None:
        if not hasattr(executor, "submit"):
            raise TypeError(f"`executor` must be a concurrent.futures executor, not {executor!r}.")
        if run_timeout is not None:
            raise ValueError(
                "`run_timeout` needs local workers, since an executor offers no way to end a run. "
                "Use `n_jobs`, or let `run` keep its own time limit."
            )
        size = n_jobs if n_jobs > 1 else count_workers(executor) or loky.cpu_count()
        workers = [ExecutorWorker(executor) for _ in range(size)]
    elif size == 1 and run_timeout is None:
        yield _Inline(target, instances)
        return
    else:
        workers = [LocalWorker(size) for _ in range(size)]
    kill = True
    try:
        yield _Pool(target, instances, workers, run_timeout)
        kill = False
    finally:
        for worker in workers:
            worker.close(kill=kill)


def perform_all(workers: Workers, jobs: Iterable[Job]) -> Iterator[tuple[Job, Outcome]]:
    """In order of completion."""
    n_out = 0
    for job in jobs:
        if n_out == workers.size:
            yield workers.collect()
            n_out -= 1
        workers.submit(job)
        n_out += 1
    for _ in range(n_out):
        yield workers.collect()


class _Inline:
    size = 1

    def __init__(self, target: Target, instances: Sequence[Any]) -> None:
        self._target = target
        self._instances = instances

    def submit(self, job: Job) -> None:
        self._job = job

    def collect(self) -> tuple[Job, Outcome]:
        job = self._job
        return job, self._target(job, self._instances[job.context.instance_index])

    def salvage(self) -> list[tuple[Job, Outcome]]:
        return []


@dataclass
class _Assignment:
    job: Job
    worker: int
    deadline: float = math.inf
    deaths: int = 0


class _Pool:
    def __init__(
        self, target: Target, instances: Sequence[Any], workers: list[Worker], limit: float | None
    ) -> None:
        self.size = len(workers)
        self._workers = workers
        self._limit = limit
        self._session = uuid.uuid4().hex
        self._target = Payload(target, "`run`", "run")
        self._instances = [Payload(x, f"instance {i}", str(i)) for i, x in enumerate(instances)]
        self._idle = list(range(self.size))
        self._loaded_instances: list[set[int]] = [set() for _ in workers]
        self._assignments: dict[Future[Any], _Assignment] = {}
        self._done: queue.SimpleQueue[Future[Any]] = queue.SimpleQueue()

    def submit(self, job: Job) -> None:
        self._send(_Assignment(job, self._idle.pop()))

    def collect(self) -> tuple[Job, Outcome]:
        while True:
            future = self._next_done()
            assignment = self._assignments.pop(future)
            outcome = (
                self._finished(assignment, future) if future.done() else self._timed_out(assignment)
            )
            if outcome is not None:
                self._idle.append(assignment.worker)
                return assignment.job, outcome

    def salvage(self) -> list[tuple[Job, Outcome]]:
        return [
            (assignment.job, future.result())
            for future, assignment in self._assignments.items()
            if future.done() and not future.cancelled() and future.exception() is None
            if isinstance(future.result(), Outcome)
        ]

    def _send(self, assignment: _Assignment, asked_for: frozenset[str] = frozenset()) -> None:
        index = assignment.job.context.instance_index
        # Starting a process and loading data are not the run's time, so a timed run loads first.
        timed = self._limit is not None
        load_only = timed and (
            bool(asked_for) or index not in self._loaded_instances[assignment.worker]
        )
        payloads = [
            self._target,
            self._instances[index],
            Payload(assignment.job, "the configuration"),
        ]
        future = self._workers[assignment.worker].submit(
            Task(self._session, payloads, asked_for, load_only)
        )
        assignment.deadline = (
            math.inf if load_only else time.monotonic() + (self._limit or math.inf)
        )
        self._assignments[future] = assignment
        future.add_done_callback(self._done.put)

    def _next_done(self) -> Future[Any]:
        """Or one that is overdue."""
        while True:
            wait = _WAKE_SECONDS
            if self._limit is not None:
                first = min(
                    self._assignments, key=lambda future: self._assignments[future].deadline
                )
                wait = min(wait, self._assignments[first].deadline - time.monotonic())
                if wait <= 0:
                    return first
            with contextlib.suppress(queue.Empty):
                future = self._done.get(timeout=wait)
                if future in self._assignments:
                    return future

    def _finished(self, assignment: _Assignment, future: Future[Any]) -> Outcome | None:
        if (error := future.exception()) is not None:
            self._workers[assignment.worker].recover(error)
            self._loaded_instances[assignment.worker].clear()
            assignment.deaths += 1
            if assignment.deaths > _RETRIES:
                died = RuntimeError(f"the worker died {assignment.deaths} times on this run")
                died.__cause__ = error
                return Outcome(None, 0.0, "failed", raised=Raised.of(died))
            self._send(assignment)
            return None
        reply = future.result()
        if isinstance(reply, Outcome):
            return reply
        if reply is None:
            self._loaded_instances[assignment.worker].add(assignment.job.context.instance_index)
        self._send(assignment, reply.labels if isinstance(reply, Missing) else frozenset())
        return None

    def _timed_out(self, assignment: _Assignment) -> Outcome:
        assert self._limit is not None
        self._workers[assignment.worker].close(kill=True)
        self._loaded_instances[assignment.worker].clear()
        error = TimeoutError(f"the run was ended after run_timeout={self._limit:g} seconds")
        return Outcome(None, self._limit, "timeout", raised=Raised.of(error))
