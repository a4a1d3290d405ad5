"""The lock-step loop as users call it."""

import contextlib
import logging
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor
from importlib.util import find_spec

from optuna import Study
from tqdm.auto import tqdm
from tqdm.contrib.logging import logging_redirect_tqdm

from optuna_race import _format
from optuna_race._checks import check_optional_count, check_optional_positive
from optuna_race._failures import logger
from optuna_race._lockstep.driver import Driver, Options
from optuna_race._lockstep.ledger import Ledger
from optuna_race._lockstep.lock import sole_driver
from optuna_race._lockstep.scheduler import Budget
from optuna_race._objective import RaceObjective, check_objective
from optuna_race._optuna import Store
from optuna_race._pruners import rule_of
from optuna_race._sampler import RaceSampler
from optuna_race._target import Run
from optuna_race._variants import Settings
from optuna_race._workers.pool import open_workers
from optuna_race.race._capping import Capping
from optuna_race.race._seeds import Purpose, generator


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
    callbacks: Iterable[Callable[[Study], None]] = (),
    dashboard: bool = True,
) -> None:
    """Race configurations slot by slot until the budget is spent.

    The final elites become ``COMPLETE`` and all other trials ``PRUNED``. Budgets other than
    ``timeout`` are the study's totals, so the same call resumes and a larger one extends. After an
    extension, :func:`elites` is the authority: ``study.best_trial`` may be an earlier winner.

    Args:
        study: Made with a :class:`RaceSampler`, and a :class:`FriedmanPruner` or
            :class:`TTestPruner`.
        objective: What to race.
        max_runs: The most runs that the study may hold.
        n_races: The most races.
        timeout: Start no run after this many seconds. Trials stay open for the next call.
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
        callbacks: Each is called with the study after every race.
        dashboard: Keep figures of the race in the study, for optuna-dashboard. Without that
            package, or with a study in memory, nothing is kept.
    """
    sampler = _checked_sampler(study)
    check_objective(objective)
    objective._check_study(study)
    rule_of(study.pruner)
    budget = _budget(objective, max_runs, n_races, max_target_time, timeout)
    if capping and objective._cutoff is None:
        raise ValueError("`capping` needs a run-time objective: give the RaceObjective a `cutoff`.")
    after_race = list(callbacks)

    def on_race() -> None:
        for callback in after_race:
            callback(study)

    with (
        sole_driver(study),
        open_workers(objective._target, objective.instances, n_jobs, executor, run_timeout) as pool,
    ):
        settings = _join_study(study, objective, sampler)
        ledger = Ledger(study, objective._space.survey(generator(settings.seed, Purpose.SURVEY)))
        with (
            _progress(show_progress_bar, ledger.n_runs, max_runs) as on_run,
            _dashboard_feed(study, dashboard) as feed,
        ):
            after_race.append(feed)
            caps = capping if isinstance(capping, Capping) else Capping() if capping else None
            options = Options(caps, run_ahead, on_run, on_race)
            Driver(study, objective, settings, ledger, pool, budget, options).run()


def _checked_sampler(study: Study) -> RaceSampler:
    if not isinstance(study, Study):
        raise TypeError(f"The first argument must be an Optuna study, but is {study!r:.80}.")
    if not isinstance(study.sampler, RaceSampler):
        raise ValueError(
            f"A lock-step race cannot use {type(study.sampler).__name__}. Pass "
            "`sampler=optuna_race.RaceSampler()` to `create_study` or `load_study`, or keep your "
            "sampler and call `study.optimize(objective)`."
        )
    return study.sampler


def _budget(
    objective: RaceObjective,
    max_runs: int | None,
    n_races: int | None,
    max_target_time: float | None,
    timeout: float | None,
) -> Budget:
    check_optional_count("max_runs", max_runs)
    check_optional_count("n_races", n_races)
    check_optional_positive("max_target_time", max_target_time)
    check_optional_positive("timeout", timeout)
    if (max_runs, n_races, max_target_time, timeout) == (None, None, None, None):
        raise ValueError(
            "The race needs a budget. Pass `max_runs` (1000 is a fair start), `n_races`, "
            "`max_target_time` or `timeout`."
        )
    if max_target_time is not None and max_target_time < (objective._cutoff or 0):
        raise ValueError(
            f"`max_target_time`={max_target_time} does not cover one run with the cutoff "
            f"{objective._cutoff}. Raise the budget or lower the cutoff."
        )
    deadline = None if timeout is None else time.monotonic() + timeout
    return Budget(max_runs and int(max_runs), n_races and int(n_races), max_target_time, deadline)


def _join_study(study: Study, objective: RaceObjective, sampler: RaceSampler) -> Settings:
    """Store the setup, or check it against the stored one, whose seed then holds."""
    store, settings = Store(study), sampler._settings
    setup = objective._setup(_format.LOCK_STEP, settings.variant.name, settings.seed)
    attrs = _format.read_attrs(store)
    if _format.SETUP not in attrs:
        if _format.ROUND.format(1) in attrs:
            _format.check_setup(setup | {"loop": _format.STREAMING}, setup)
        _format.write_attr(store, _format.SETUP, setup)
        return settings
    _format.check_setup(attrs[_format.SETUP], setup)
    seed = attrs[_format.SETUP]["seed"]
    if sampler._seeded and seed != settings.seed:
        logger.warning(f"This study goes on with its own seed {seed}, not {settings.seed}.")
    return settings._replace(seed=seed)


def _dashboard_feed(
    study: Study, wanted: bool
) -> contextlib.AbstractContextManager[Callable[[Study], None]]:
    if not wanted or Store(study).in_memory() or find_spec("optuna_dashboard") is None:
        return contextlib.nullcontext(lambda study: None)
    from optuna_race.visualization import DashboardFeed

    return DashboardFeed(study)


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
