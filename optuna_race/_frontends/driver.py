"""A tuner that makes its runs itself: it hands each to a worker, and takes in what came of it."""

import contextlib
import logging
import math
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from typing import Any

from tqdm.auto import tqdm
from tqdm.contrib.logging import logging_redirect_tqdm

from optuna_race._core.lockstep.dispatch import Request
from optuna_race._core.lockstep.scheduler import Computation, Signal
from optuna_race._core.log import logger
from optuna_race._core.runs.outage import is_suspect
from optuna_race._core.runs.table import Pair, Run
from optuna_race._frontends.messages import Load
from optuna_race._frontends.tuner import Tuner
from optuna_race._frontends.tuning import OpenTuning
from optuna_race._study import stored
from optuna_race._study.optuna_internals import stoppable
from optuna_race._study.tickets import Ticket
from optuna_race._workers.pool import Workers, open_workers, perform_all

# How often a pause looks whether the time is up.
_WAKE_SECONDS = 0.2


class Driver(Tuner):
    """It holds the study's lock throughout, so it need not store its requests."""

    def _start(self) -> None:
        self._running: dict[Pair, Ticket] = {}

    def drive(
        self, n_jobs: int, executor: Executor | None, run_timeout: float | None, show_bar: bool
    ) -> None:
        options, problem = self._options, self._options.problem
        with contextlib.ExitStack() as stack:
            enter = stack.enter_context
            enter(self._lock.held())
            given = problem.target, problem.instances, n_jobs, executor, run_timeout
            workers = enter(open_workers(*given))
            self._stop_requested = enter(stoppable(self._study))
            tuning = self._open(workers.size, None)
            alone = executor is None and workers.size == 1
            in_process = alone or isinstance(executor, ThreadPoolExecutor)
            may_die = in_process and run_timeout is None and not problem.target.is_async
            if may_die and enter(_watching_for_death(tuning)):
                workers = enter(open_workers(*given[:2], workers.size, None, math.inf))
            if _was_outage(tuning, workers):
                tuning.retract()
                tuning = self._open(workers.size, None)
            count = enter(_progress(show_bar, tuning.state.table.n_runs, options.max_runs))
            enter(self._showing)
            self._start_showing()
            load = Load(workers.size)
            try:
                with tuning.ending_outages(), ThreadPoolExecutor(1, "optuna-race-model") as thread:
                    for run in self._runs(tuning, workers, thread, load):
                        count(run)
                        self._show(self._study)
            except KeyboardInterrupt:
                # Ctrl-C also reaches the target's own processes, and may have caused failures.
                self._salvage(tuning, workers, tuning.retract())
                raise
            self._end(tuning, load.described(options.run_ahead))

    def _runs(
        self, tuning: OpenTuning, workers: Workers, thread: Executor, load: Load
    ) -> Iterator[Run]:
        computing: Future[Any] | None = None
        while (step := tuning.next()) is not Signal.DONE:
            if isinstance(step, Ticket):
                tuning.send(step)
                self._running[step.request.candidate, step.request.slot] = step
                workers.submit(tuning.job(step.request))
            elif isinstance(step, Computation) and workers.size == 1:
                tuning.scheduler.resume(step.function())
            elif isinstance(step, Computation):
                computing = thread.submit(step.function)
            elif self._running and (done := workers.collect(computing, tuning.next_start())):
                job, outcome = done
                load.add(outcome.elapsed)
                load.resize(workers.size)
                tuning.throttle.width = workers.size
                ticket = self._running.pop((job.context.candidate, job.slot))
                if run := tuning.take(ticket, outcome):
                    yield run
            elif computing is not None and (computing.done() or not self._running):
                tuning.scheduler.resume(computing.result())
                computing = None
            elif not self._running:
                time.sleep(max(0.0, min(tuning.next_start() - time.time(), _WAKE_SECONDS)))

    def _salvage(self, tuning: OpenTuning, workers: Workers, retracted_races: list[int]) -> None:
        """Keep the runs that have succeeded in the meantime."""
        for job, outcome in workers.salvage():
            if ticket := self._running.get((job.context.candidate, job.slot)):
                wanted = not ticket.request.probe and ticket.request.race not in retracted_races
                if wanted and outcome.status == "ok" and not outcome.fatal:
                    tuning.state.record(tuning.run_of(ticket.request, outcome))


def _was_outage(tuning: OpenTuning, workers: Workers) -> bool:
    """Whether the failures that a killed call left in doubt were no fault of their candidates."""
    watch = tuning.scheduler.watch
    for old in watch.to_recheck():
        request = Request(
            old.candidate, old.slot, old.instance, old.seed, old.bound, old.race, True
        )
        if old.candidate not in tuning.state.excluded:
            ((_, outcome),) = perform_all(workers, [tuning.job(request)])
            if is_suspect(tuning.run_of(request, outcome)) != is_suspect(old):
                return True
    # If nothing has ever worked, the target may still be down.
    watch.accept(watch.clock if watch.has_succeeded else 0)
    return False


@contextlib.contextmanager
def _watching_for_death(tuning: OpenTuning) -> Iterator[bool]:
    """Whether the last call died before it finished a run, as it does if that run kills it."""
    writer, n_runs = tuning.writer, tuning.state.table.n_runs
    if writer.store.in_memory() or (tuning.state.races and not tuning.state.open):
        yield False
        return
    if died := stored.read_attrs(writer.store).get(stored.BEGAN_AT) == n_runs:
        logger.warning(
            "The last call died in its first run, so this one makes its runs in worker processes."
        )
    writer.set(stored.BEGAN_AT, n_runs)
    try:
        yield died
    finally:
        with contextlib.suppress(Exception):  # A storage that is down has raised its own error.
            writer.set(stored.BEGAN_AT, None)


@contextlib.contextmanager
def _progress(show: bool, done: int, total: int | None) -> Iterator[Callable[[Run], None]]:
    if not show:
        yield lambda run: None
        return
    optuna_logger = logging.getLogger("optuna")
    with (
        tqdm(total=total, initial=done, unit="run") as bar,
        logging_redirect_tqdm([optuna_logger] if optuna_logger.handlers else []),
    ):

        def on_run(run: Run) -> None:
            bar.set_description_str(f"race {run.race}", refresh=False)
            bar.update()

        yield on_run
