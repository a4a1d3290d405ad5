"""The lock-step loop as users call it."""

import contextlib
import logging
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import Executor, ThreadPoolExecutor
from functools import partial
from typing import Any

from optuna import Study
from tqdm.auto import tqdm
from tqdm.contrib.logging import logging_redirect_tqdm

from optuna_race._core.lockstep.capping import Capping
from optuna_race._core.log import logger
from optuna_race._core.runs.table import Run
from optuna_race._frontends.dashboard import dashboard_feed
from optuna_race._frontends.driver import Driver, was_outage
from optuna_race._frontends.objective import RaceObjective
from optuna_race._frontends.tuning import OpenTuning, Options
from optuna_race._study import stored
from optuna_race._study.lock import sole_driver
from optuna_race._study.optuna_internals import stoppable
from optuna_race._workers.pool import open_workers


def optimize(
    study: Study,
    objective: RaceObjective,
    *,
    max_runs: int | None = None,
    n_races: int | None = None,
    timeout: float | None = None,
    n_jobs: int = 1,
    executor: Executor | None = None,
    show_progress_bar: bool = False,
    max_target_time: float | None = None,
    capping: bool | Capping = False,
    run_timeout: float | None = None,
    run_ahead: bool = False,
    callbacks: Iterable[Callable[..., None]] = (),
    dashboard: bool = True,
    n_retries: int = 0,
    baseline: Mapping[str, Any] | None = None,
    warm_start: Study | Iterable[Study] | None = None,
) -> None:
    """Race configurations slot by slot until the budget is spent.

    The final elites become ``COMPLETE`` and all other trials ``PRUNED``. Budgets other than
    ``timeout`` are the study's totals, so the same call resumes and a larger one extends. Then too
    ``study.best_trial`` is the first of :func:`elites`.

    Args:
        study: Made with a :class:`RaceSampler`, and a :class:`FriedmanPruner` or
            :class:`TTestPruner`.
        objective: What to race.
        max_runs: The most runs that the study may hold.
        n_races: The most races.
        timeout: Start no run after this many seconds. Beside another budget, trials then stay open
            for the next call; alone, it is the budget, and the study finishes within it.
        n_jobs: Worker processes; -1 is one for each core. With ``executor``, its number of workers,
            should it not tell.
        executor: Any ``concurrent.futures`` executor to make the runs.
        show_progress_bar: Count the runs on a bar.
        max_target_time: A budget for the sum of the runs' times. With a ``cutoff`` it is never
            exceeded; without, by at most the runs under way.
        capping: Lower ``context.bound`` to what a candidate needs to keep up with the elites. The
            objective must have a ``cutoff``.
        run_timeout: End a run after this many seconds and record a timeout. Local workers only.
        run_ahead: Let idle workers start on coming slots. Those runs count against the budget, so
            the result then depends on timing; otherwise only on the seed.
        callbacks: ``callback(study)`` is called after every race, and ``callback(study, trial)``
            after every finished trial. ``study.stop()`` ends the study with its present elites.
        dashboard: Keep figures of the race in the study, for optuna-dashboard. Without that
            package, or with a study in memory, nothing is kept.
        n_retries: Further tries of a run that raises. Only the last is recorded and counted.
        baseline: The parameters that you run today, as in ``study.best_params``. They are raced,
            and win if nothing beats them. The study keeps them, for later calls and for
            :func:`validate` and :func:`ablation`.
        warm_start: Earlier studies, of any sampler, space and instances. Their best configurations
            are raced first, and their runs inform the model as far as they agree with the new
            ones. The study keeps what it takes, so later calls do not need them.
    """
    options = Options(
        study=study,
        objective=objective,
        max_runs=max_runs,
        n_races=n_races,
        timeout=timeout,
        max_target_time=max_target_time,
        capping=capping,
        run_ahead=run_ahead,
        callbacks=callbacks,
        n_retries=n_retries,
        baseline=baseline,
        warm_start=warm_start,
    )
    problem = options.problem
    with contextlib.ExitStack() as stack:
        enter = stack.enter_context
        enter(sole_driver(study))
        given = problem.target, problem.instances, n_jobs, executor, run_timeout
        workers = enter(open_workers(*given))
        reopen = partial(OpenTuning, options, enter(stoppable(study)), workers.size)
        tuning = reopen()
        in_process = isinstance(executor, ThreadPoolExecutor) or (executor, workers.size) == (
            None,
            1,
        )
        if in_process and run_timeout is None and enter(_watching_for_death(tuning)):
            workers = enter(open_workers(*given[:2], workers.size, None, math.inf))
        if was_outage(tuning, workers):
            tuning.scheduler.retract()
            tuning = reopen()
        count_run = enter(_progress(show_progress_bar, tuning.state.table.n_runs, max_runs))
        feed = enter(dashboard_feed(study, dashboard))
        options.listeners.after_race.append(feed)

        def on_run(run: Run) -> None:
            count_run(run)
            feed(study)

        (driver := Driver(tuning, workers, n_retries, on_run)).drive()
        load = driver.load.described(run_ahead)
        if tuning.scheduler.finished:
            tuning.conclude(load)
        else:
            made = tuning.state.table.n_runs
            logger.info(f"Time is up after {made} runs. The same call goes on from here.{load}")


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
