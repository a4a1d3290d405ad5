"""The lock-step loop as users call it."""

from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import Executor
from typing import Any

from optuna import Study

from optuna_race._core.lockstep.capping import Capping
from optuna_race._frontends.driver import Driver
from optuna_race._frontends.objective import RaceObjective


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
        n_jobs: Worker processes; -1 is one for each core. For an ``async def run``, the calls in
            flight. With ``executor``, its number of workers, should it not tell.
        executor: Any ``concurrent.futures`` executor to make the runs.
        show_progress_bar: Count the runs on a bar.
        max_target_time: A budget for the sum of the runs' times. With a ``cutoff`` it is never
            exceeded; without, by at most the runs under way.
        capping: Lower ``context.bound`` to what a candidate needs to keep up with the elites. The
            objective must have a ``cutoff``.
        run_timeout: End a run after this many seconds and record a timeout. Not with ``executor``.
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
    driver = Driver(
        study,
        objective,
        max_runs=max_runs,
        n_races=n_races,
        timeout=timeout,
        max_target_time=max_target_time,
        capping=capping,
        run_ahead=run_ahead,
        callbacks=callbacks,
        dashboard=dashboard,
        n_retries=n_retries,
        baseline=baseline,
        warm_start=warm_start,
    )
    driver.drive(n_jobs, executor, run_timeout, show_progress_bar)
