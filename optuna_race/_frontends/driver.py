"""The lock-step loop: ask the tuner, hand the run to a worker, and tell the tuner its result."""

import contextlib
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from optuna_race._core.lockstep.dispatch import Request
from optuna_race._core.lockstep.scheduler import Computation, Scheduler, Signal
from optuna_race._core.lockstep.state import RaceState
from optuna_race._core.runs.outage import Outage
from optuna_race._core.runs.table import Pair, Run
from optuna_race._frontends.messages import Load
from optuna_race._study.problem import Problem
from optuna_race._workers.failures import FailureLog
from optuna_race._workers.pool import Workers
from optuna_race._workers.target import Job, Outcome, RunContext, own_copy


class Driver:
    def __init__(
        self,
        state: RaceState,
        problem: Problem,
        workers: Workers,
        n_retries: int,
        on_run: Callable[[Run], None],
    ) -> None:
        self._state = state
        self._problem = problem
        self._workers = workers
        self._n_retries = n_retries
        self._on_run = on_run
        self._failures = FailureLog(problem.names, problem.naming)
        self.load = Load(workers.size)
        self._configs: dict[int, Any] = {}
        self._running: dict[Pair, tuple[Request, int]] = {}
        """With the retries that each has had."""

    def drive(self, tuner: Scheduler) -> None:
        try:
            with ThreadPoolExecutor(1, "optuna-race-model") as thread:
                self._loop(tuner, thread)
            return
        except Outage as outage:
            tuner.retract()
            error = self._failures.outage_error(outage)
        except KeyboardInterrupt:
            # Ctrl-C also reaches the target's own processes, and may have caused the last failures.
            self._salvage(tuner.retract())
            raise
        raise error

    def forget(self, candidate: int) -> None:
        self._configs.pop(candidate, None)

    def _loop(self, tuner: Scheduler, thread: ThreadPoolExecutor) -> None:
        workers, computing = self._workers, None
        while True:
            step = tuner.ask() if len(self._running) < workers.size else Signal.WAIT
            if step is Signal.DONE:
                return
            if isinstance(step, Request):
                self._submit(step)
            elif isinstance(step, Computation) and workers.size == 1:
                tuner.resume(step.function())
            elif isinstance(step, Computation):
                computing = thread.submit(step.function)
            elif (done := self._wait(computing)) is not None:
                self._tell(tuner, *done)
            elif computing is not None:
                tuner.resume(computing.result())
                computing = None

    def _wait(self, computing: "Future[Any] | None") -> tuple[Job, Outcome] | None:
        """A finished job, or ``None`` if the computation comes first."""
        if computing is None:
            return self._workers.collect()
        return self._workers.collect_before(computing) if self._running else None

    def _submit(self, request: Request) -> None:
        candidate = request.candidate
        if candidate not in self._configs:
            params = self._state.configurations[candidate].params
            config = self._problem.space.config(params, f"trial {candidate}", candidate)
            # `suggest` may return one object again and again, and refill it.
            self._configs[candidate] = own_copy(config)
        context = RunContext(candidate, request.instance, request.bound)
        self._running[candidate, request.slot] = request, 0
        self._workers.submit(Job(self._configs[candidate], request.seed, context, request.slot))

    def _tell(self, tuner: Scheduler, job: Job, outcome: Outcome) -> None:
        pair = job.context.candidate, job.slot
        request, n_retries = self._running.pop(pair)
        self.load.add(outcome.elapsed)
        self.load.resize(self._workers.size)
        raised = outcome.raised and outcome.status == "failed" and not outcome.fatal
        if raised and n_retries < self._n_retries:
            self._running[pair] = request, n_retries + 1
            self._workers.submit(job)
            return
        run = self._settle(request, job, outcome)
        self._failures.note(run, outcome, quietly=request.probe)
        tuner.tell(run)
        if not request.probe:
            self._on_run(run)

    def _settle(self, request: Request, job: Job, outcome: Outcome) -> Run:
        trial, n_objectives = (
            self._state.trial_of[request.candidate],
            self._state.table.n_objectives,
        )
        return self._problem.settle(job, outcome, trial, request.race, n_objectives)

    def _salvage(self, retracted_races: list[int]) -> None:
        """Keep the runs that have succeeded in the meantime."""
        for job, outcome in self._workers.salvage():
            with contextlib.suppress(KeyError):
                request, _ = self._running[job.context.candidate, job.slot]
                wanted = not request.probe and request.race not in retracted_races
                if wanted and outcome.status == "ok" and not outcome.fatal:
                    self._state.record(self._settle(request, job, outcome))
