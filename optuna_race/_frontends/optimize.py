"""The lock-step loop as users call it."""

import contextlib
import logging
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import Executor
from typing import Any

from optuna import Study
from tqdm.auto import tqdm
from tqdm.contrib.logging import logging_redirect_tqdm

from optuna_race._core.checks import check_count, check_optional_count, check_optional_positive
from optuna_race._core.draws import Configuration
from optuna_race._core.lockstep.budget import Budget
from optuna_race._core.lockstep.capping import Capping
from optuna_race._core.lockstep.entrants import Entrant
from optuna_race._core.lockstep.scheduler import Scheduler, Tuning
from optuna_race._core.lockstep.state import RaceState
from optuna_race._core.log import Wording, logger
from optuna_race._core.runs.seeds import Purpose, generator
from optuna_race._core.runs.table import Run
from optuna_race._core.variant import SamplerSettings
from optuna_race._frontends.dashboard import dashboard_feed
from optuna_race._frontends.driver import Driver
from optuna_race._frontends.hooks import Callbacks, StudyHooks
from optuna_race._frontends.messages import announce_changes, announce_winners
from optuna_race._frontends.objective import RaceObjective
from optuna_race._frontends.rules import method_of, rule_of, schedule_of
from optuna_race._frontends.sampler import RaceSampler
from optuna_race._study import stored
from optuna_race._study.coordinates import axis_of
from optuna_race._study.given import Enqueued, configuration_of, hinted, stored_baseline
from optuna_race._study.lock import sole_driver
from optuna_race._study.optuna_internals import Store, stoppable
from optuna_race._study.problem import Problem, problem_of
from optuna_race._study.reader import StudyReader, signs_of
from optuna_race._study.warm_start import WarmStart, checked_studies
from optuna_race._study.writer import StudyWriter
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
    ``timeout`` are the study's totals, so the same call resumes and a larger one extends. After an
    extension, :func:`elites` is the authority: ``study.best_trial`` may be an earlier winner.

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
    sampler, problem, signs = _checked_sampler(study), problem_of(objective), signs_of(study)
    aggregates, rule = problem.aggregates(signs), rule_of(study.pruner)
    budget = _budget(problem, max_runs, n_races, max_target_time, timeout)
    if capping and problem.cutoff is None:
        raise ValueError("`capping` needs a run-time objective: give the RaceObjective a `cutoff`.")
    check_count("n_retries", n_retries, minimum=0)
    listeners = Callbacks(callbacks)
    present = None if baseline is None else configuration_of(baseline, problem.space, "baseline")
    earlier_studies = checked_studies(warm_start, study)

    with contextlib.ExitStack() as stack:
        enter = stack.enter_context
        enter(sole_driver(study))
        workers = enter(
            open_workers(problem.target, problem.instances, n_jobs, executor, run_timeout)
        )
        writer = StudyWriter(Store(study), signs)
        settings = _join_study(writer, problem, sampler)
        reader = StudyReader(study, problem.space)
        state = _read_state(reader, writer, problem, settings.seed)
        method = method_of(study, aggregates) | {"budget": stored.budget_record(budget)}
        writer.update(stored.METHOD, method)
        if present is not None and present.key != reader.baseline:
            writer.set(stored.BASELINE, dict(present.key))
        enqueued = Enqueued(writer, state, problem.space, settings.seed)
        present = present or _earlier_baseline(reader, state, problem)
        warm = WarmStart(writer, problem.space, settings, present)
        warm.take_over(earlier_studies)
        foreign = hinted(reader.hints, signs, problem.space, settings.seed) + warm.best()
        hints = [Entrant(found) for found in foreign]
        count_run = enter(_progress(show_progress_bar, state.table.n_runs, max_runs))
        feed = enter(dashboard_feed(study, dashboard))
        listeners.after_race.append(feed)

        def on_run(run: Run) -> None:
            count_run(run)
            feed(study)

        driver = Driver(state, problem, workers, n_retries, on_run)
        hooks = StudyHooks(
            study,
            state,
            problem,
            listeners,
            given=lambda: enqueued.entrants() + hints,
            stop_requested=enter(stoppable(study)),
            forget=driver.forget,
            max_runs=max_runs,
        )
        first_test, each_test = schedule_of(study, settings, problem.supply.block_size)
        tuning = Tuning(
            settings=settings,
            space=problem.space,
            supply=problem.supply,
            slots=problem.slots(settings.seed),
            aggregates=aggregates,
            rule=rule,
            first_test=first_test,
            each_test=each_test,
            budget=budget,
            cutoff=problem.cutoff,
            capping=capping if isinstance(capping, Capping) else Capping() if capping else None,
            baseline=present,
            earlier=warm.earlier(),
            n_parameters=problem.n_parameters,
            n_workers=workers.size,
            run_ahead=run_ahead,
            exclusive=problem.exclusive,
        )
        driver.drive(tuner := Scheduler(state, tuning, hooks))
        if not tuner.finished:
            made, load = state.table.n_runs, driver.load.described(run_ahead)
            logger.info(f"Time is up after {made} runs. The same call goes on from here.{load}")
            return
        _check_end(state, reader, n_waiting=len(enqueued.entrants()))
        hooks.cautions.check(state.table, ending=driver.load.n_runs > 0)
        announce_winners(state, present, driver.load.described(run_ahead), problem.naming)


def _read_state(reader: StudyReader, writer: StudyWriter, problem: Problem, seed: int) -> RaceState:
    problem.space.forget()
    state = reader.race_state(writer)
    for configuration in state.configurations.values():
        writer.check_kinds(configuration.distributions)
    surveyed = problem.space.survey(generator(seed, Purpose.SURVEY))
    writer.check_kinds(surveyed)
    axes = {name: axis_of(name, found, problem.space.ordinals) for name, found in surveyed.items()}
    state.table.axes |= axes
    announce_changes(reader)
    writer.set_excluded(reader.excluded)
    writer.claim_trials()
    return state


def _earlier_baseline(
    reader: StudyReader, state: RaceState, problem: Problem
) -> Configuration | None:
    lost = {state.configurations[candidate].key for candidate in state.excluded}
    if reader.baseline in lost and reader.baseline not in state.raced:
        logger.warning("The stored baseline is set aside: it has left the search space.")
        return None
    return stored_baseline(reader.baseline, problem.space)


def _check_end(state: RaceState, reader: StudyReader, n_waiting: int) -> None:
    if state.excluded and not state.elites:
        raise ValueError(
            f"`suggest` no longer allows any of this study's elites ({reader.why_excluded}), and "
            "the budget leaves no room for another race. Raise the budget, or undo the change."
        )
    if n_waiting:
        what = Wording("enqueued trial(s)", "configuration(s) of configurationsFile")
        logger.warning("%d %s wait for a larger budget.", n_waiting, what)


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
    problem: Problem,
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
    if max_target_time is not None and max_target_time < (problem.cutoff or 0):
        raise ValueError(
            f"`max_target_time`={max_target_time} does not cover one run with the cutoff "
            f"{problem.cutoff}. Raise the budget or lower the cutoff."
        )
    limits = max_runs and int(max_runs), n_races and int(n_races), max_target_time, timeout
    start = time.monotonic()
    return Budget(*limits, lambda: time.monotonic() - start)


def _join_study(writer: StudyWriter, problem: Problem, sampler: RaceSampler) -> SamplerSettings:
    """Store the setup, or check it against the stored one, whose seed then holds."""
    problem.check_study(writer.store)
    settings, attrs = sampler._settings, stored.read_attrs(writer.store)
    setup = problem.setup(stored.LOCK_STEP, settings.variant.name, settings.seed)
    if stored.SETUP not in attrs:
        if stored.ROUND.format(1) in attrs:
            stored.check_setup(setup | {"loop": stored.STREAMING}, setup)
        writer.set(stored.SETUP, setup)
        return settings
    stored.check_setup(attrs[stored.SETUP], setup)
    seed = attrs[stored.SETUP]["seed"]
    if sampler._seeded and seed != settings.seed:
        logger.warning(f"This study goes on with its own seed {seed}, not {settings.seed}.")
    return settings._replace(seed=seed)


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
