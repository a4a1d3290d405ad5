"""The lock-step loop: ask the tuner, hand the run to a worker, and tell the tuner its result."""

import contextlib
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from optuna_race._core.lockstep.dispatch import Request
from optuna_race._core.lockstep.scheduler import Computation, Signal
from optuna_race._core.runs.outage import Outage, is_suspect
from optuna_race._core.runs.table import Pair, Run
from optuna_race._frontends.messages import Load
from optuna_race._frontends.tuning import OpenTuning
from optuna_race._workers.pool import Workers
from optuna_race._workers.target import Job, Outcome


def was_outage(tuning: OpenTuning, workers: Workers) -> bool:
    """Whether the failures that a killed call left in doubt were no fault of their candidates."""
    watch = tuning.scheduler.watch
    for old in watch.to_recheck():
        request = Request(
            old.candidate, old.slot, old.instance, old.seed, old.bound, old.race, True
        )
        if old.candidate not in tuning.state.excluded:
            workers.submit(tuning.job(request))
            if is_suspect(tuning.run_of(request, *workers.collect())) != is_suspect(old):
                return True
    # If nothing has ever worked, the target may still be down.
    watch.accept(watch.clock if watch.has_succeeded else 0)
    return False


class Driver:
    def __init__(
        self, tuning: OpenTuning, workers: Workers, n_retries: int, on_run: Callable[[Run], None]
    ) -> None:
        self._tuning, self._scheduler = tuning, tuning.scheduler
        self._workers = workers
        self._n_retries = n_retries
        self._on_run = on_run
        self.load = Load(workers.size)
        self._running: dict[Pair, tuple[Request, int]] = {}
        """With the retries that each has had."""

    def drive(self) -> None:
        try:
            with ThreadPoolExecutor(1, "optuna-race-model") as thread:
                self._loop(thread)
            return
        except Outage as outage:
            self._scheduler.retract()
            error = self._tuning.results.failures.outage_error(outage)
        except KeyboardInterrupt:
            # Ctrl-C also reaches the target's own processes, and may have caused the last failures.
            self._salvage(self._scheduler.retract())
            raise
        raise error

    def _loop(self, thread: ThreadPoolExecutor) -> None:
        scheduler, workers, computing = self._scheduler, self._workers, None
        while True:
            step = scheduler.ask() if len(self._running) < workers.size else Signal.WAIT
            if step is Signal.DONE:
                return
            if isinstance(step, Request):
                self._running[step.candidate, step.slot] = step, 0
                workers.submit(self._tuning.job(step))
            elif isinstance(step, Computation) and workers.size == 1:
                scheduler.resume(step.function())
            elif isinstance(step, Computation):
                computing = thread.submit(step.function)
            elif (done := self._wait(computing)) is not None:
                self._tell(*done)
            elif computing is not None:
                scheduler.resume(computing.result())
                computing = None

    def _wait(self, computing: "Future[Any] | None") -> tuple[Job, Outcome] | None:
        """A finished job, or ``None`` if the computation comes first."""
        if computing is None:
            return self._workers.collect()
        return self._workers.collect_before(computing) if self._running else None

    def _tell(self, job: Job, outcome: Outcome) -> None:
        pair = job.context.candidate, job.slot
        request, n_retries = self._running.pop(pair)
        self.load.add(outcome.elapsed)
        self.load.resize(self._workers.size)
        raised = outcome.raised and outcome.status == "failed" and not outcome.fatal
        if raised and n_retries < self._n_retries:
            self._running[pair] = request, n_retries + 1
            self._workers.submit(job)
            return
        self._scheduler.tell(run := self._tuning.run_of(request, job, outcome))
        if not request.probe:
            self._on_run(run)

    def _salvage(self, retracted_races: list[int]) -> None:
        """Keep the runs that have succeeded in the meantime."""
        for job, outcome in self._workers.salvage():
            with contextlib.suppress(KeyError):
                request, _ = self._running[job.context.candidate, job.slot]
                wanted = not request.probe and request.race not in retracted_races
                if wanted and outcome.status == "ok" and not outcome.fatal:
                    self._tuning.state.record(self._tuning.run_of(request, job, outcome))
