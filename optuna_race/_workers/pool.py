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
from optuna_race._workers.lanes import ExecutorLane, Lane, LocalLane, count_workers
from optuna_race._workers.parcel import Cargo, Missing, Task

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
    lanes: list[Lane]
    if executor is not None:
        if not hasattr(executor, "submit"):
            raise TypeError(f"`executor` must be a concurrent.futures executor, not {executor!r}.")
        if run_timeout is not None:
            raise ValueError(
                "`run_timeout` needs local workers, since an executor offers no way to end a run. "
                "Use `n_jobs`, or let `run` keep its own time limit."
            )
        size = n_jobs if n_jobs > 1 else count_workers(executor) or loky.cpu_count()
        lanes = [ExecutorLane(executor) for _ in range(size)]
    elif size == 1 and run_timeout is None:
        yield _Inline(target, instances)
        return
    else:
        lanes = [LocalLane(size) for _ in range(size)]
    kill = True
    try:
        yield _Pool(target, instances, lanes, run_timeout)
        kill = False
    finally:
        for lane in lanes:
            lane.close(kill=kill)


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
class _Flight:
    job: Job
    lane: int
    deadline: float = math.inf
    deaths: int = 0


class _Pool:
    def __init__(
        self, target: Target, instances: Sequence[Any], lanes: list[Lane], limit: float | None
    ) -> None:
        self.size = len(lanes)
        self._lanes = lanes
        self._limit = limit
        self._session = uuid.uuid4().hex
        self._target = Cargo(target, "`run`", "run")
        self._instances = [Cargo(x, f"instance {i}", str(i)) for i, x in enumerate(instances)]
        self._idle = list(range(self.size))
        self._rehearsed: list[set[int]] = [set() for _ in lanes]
        self._flights: dict[Future[Any], _Flight] = {}
        self._done: queue.SimpleQueue[Future[Any]] = queue.SimpleQueue()

    def submit(self, job: Job) -> None:
        self._send(_Flight(job, self._idle.pop()))

    def collect(self) -> tuple[Job, Outcome]:
        while True:
            future = self._next_done()
            flight = self._flights.pop(future)
            outcome = self._landed(flight, future) if future.done() else self._timed_out(flight)
            if outcome is not None:
                self._idle.append(flight.lane)
                return flight.job, outcome

    def salvage(self) -> list[tuple[Job, Outcome]]:
        return [
            (flight.job, future.result())
            for future, flight in self._flights.items()
            if future.done() and not future.cancelled() and future.exception() is None
            if isinstance(future.result(), Outcome)
        ]

    def _send(self, flight: _Flight, asked_for: frozenset[str] = frozenset()) -> None:
        index = flight.job.context.instance_index
        # Starting a process and loading data are not the run's time, so a timed run is rehearsed.
        timed = self._limit is not None
        rehearsal = timed and (bool(asked_for) or index not in self._rehearsed[flight.lane])
        cargo = [self._target, self._instances[index], Cargo(flight.job, "the configuration")]
        future = self._lanes[flight.lane].submit(Task(self._session, cargo, asked_for, rehearsal))
        flight.deadline = math.inf if rehearsal else time.monotonic() + (self._limit or math.inf)
        self._flights[future] = flight
        future.add_done_callback(self._done.put)

    def _next_done(self) -> Future[Any]:
        """Or one that is overdue."""
        while True:
            wait = _WAKE_SECONDS
            if self._limit is not None:
                first = min(self._flights, key=lambda future: self._flights[future].deadline)
                wait = min(wait, self._flights[first].deadline - time.monotonic())
                if wait <= 0:
                    return first
            with contextlib.suppress(queue.Empty):
                future = self._done.get(timeout=wait)
                if future in self._flights:
                    return future

    def _landed(self, flight: _Flight, future: Future[Any]) -> Outcome | None:
        if (error := future.exception()) is not None:
            self._lanes[flight.lane].recover(error)
            self._rehearsed[flight.lane].clear()
            flight.deaths += 1
            if flight.deaths > _RETRIES:
                died = RuntimeError(f"the worker died {flight.deaths} times on this run")
                died.__cause__ = error
                return Outcome(None, 0.0, "failed", raised=Raised.of(died))
            self._send(flight)
            return None
        reply = future.result()
        if isinstance(reply, Outcome):
            return reply
        if reply is None:
            self._rehearsed[flight.lane].add(flight.job.context.instance_index)
        self._send(flight, reply.labels if isinstance(reply, Missing) else frozenset())
        return None

    def _timed_out(self, flight: _Flight) -> Outcome:
        assert self._limit is not None
        self._lanes[flight.lane].close(kill=True)
        self._rehearsed[flight.lane].clear()
        error = TimeoutError(f"the run was ended after run_timeout={self._limit:g} seconds")
        return Outcome(None, self._limit, "timeout", raised=Raised.of(error))
