"""One trial of a `RaceObjective` under ``study.optimize``."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from optuna import Trial, TrialPruned
from optuna.trial import FrozenTrial

from optuna_race._core.draws import Configuration, Key, uniform_draws
from optuna_race._core.runs.outage import TRIES_OF_AN_INSTANCE, Outage, OutageWatch
from optuna_race._core.runs.seeds import Purpose, fresh_seed, generator
from optuna_race._core.runs.table import Run, has_cost
from optuna_race._core.runs.values import is_feasible, worst_values
from optuna_race._core.statistics.interval import upper_bound
from optuna_race._core.trials import Exit
from optuna_race._core.variant import SamplerSettings
from optuna_race._frontends.cautions import Cautions
from optuna_race._frontends.messages import announce_changes, announce_if_nearest
from optuna_race._frontends.results import Results
from optuna_race._frontends.sampler import RaceSampler
from optuna_race._frontends.session import Session, session_of
from optuna_race._model.model import Model, can_model
from optuna_race._study import stored
from optuna_race._study.interrupts import deferred_interrupts
from optuna_race._study.joining import join
from optuna_race._study.problem import Problem
from optuna_race._study.reader import signs_of
from optuna_race._study.space import checked_config, configuration_of
from optuna_race._study.writer import reported_cost
from optuna_race._workers.pool import Inline, perform_all
from optuna_race._workers.target import Forbidden, Job, RunContext

# Until some run has worked, a trial gets this many, so that the first runs span configurations.
_RUNS_BEFORE_A_SUCCESS = 2


def run_trial(problem: Problem, trial: Trial) -> float | list[float]:
    problem.target.check()
    session, sampler = session_of(trial.study), trial.study.sampler
    settings = sampler._settings if isinstance(sampler, RaceSampler) else None
    with session.lock:
        if session.walker is None or session.problem is not problem or session.walker.is_outdated():
            session.walker = None
            session.walker = _Walker(problem, session, settings, trial.number)
        walker: _Walker = session.walker
    if settings is not None:
        session.picker(trial.number, settings, checked=True)
    try:
        return walker.walk(trial)
    except Outage as outage:
        with session.lock:
            session.writer.void(outage.runs)
            session.walker = None
        error = walker.results.failures.outage_error(outage)
    raise error


class _Walker:
    """The slots of one study, and what this process has seen of the target on them."""

    def __init__(
        self, problem: Problem, session: Session, settings: SamplerSettings | None, number: int
    ) -> None:
        terms = problem.terms(signs_of(session.study))
        self._problem, self._session, self._store = problem, session, session.writer.store
        self._n_slots = problem.supply.race_length
        setup = problem.setup(
            stored.STREAMING,
            settings.variant.name if settings else None,
            settings.seed if settings else fresh_seed(),
            terms,
            n_slots=self._n_slots,
        )
        self._seed = join(session.writer, problem, setup, number)
        self._slots = problem.slots(self._seed)
        problem.space.forget()
        session.use(problem, settings)
        for run in session.stream.table:
            self._slots.pin(run.slot, run.instance, run.seed)
        self._watch = OutageWatch(session.stream.table)
        self._cautions = Cautions(session.stream.table.n_runs, problem.names)
        self.results = Results(problem, session.writer, session.stream.table)
        self._is_broken: dict[int, bool] = {}
        self._under_way: set[Key] = set()
        announce_changes(session.reader)
        session.writer.set_excluded(session.reader.excluded)

    def is_outdated(self) -> bool:
        """Whether the same ``suggest`` has come to refuse one of the leaders."""
        stream = self._session.stream
        leaders = {*stream.rivals, *([] if stream.best is None else [stream.best])}
        found = (configuration_of(self._stored(candidate)) for candidate in leaders)
        return any(c.key in stream.raced and self._problem.space.today(c) is None for c in found)

    def walk(self, trial: Trial) -> float | list[float]:
        session, runs, values = self._session, list[Run](), None
        try:
            config = checked_config(self._problem.space.suggest(trial))
        except Forbidden as error:
            session.writer.write_exit(trial.number, runs, Exit("forbidden"))
            raise TrialPruned(f"It is forbidden. {error}") from None
        with self._entered(trial) as candidate:
            verdict = self._run_slots(trial, candidate, config, runs)
        constraints: dict[str, float] = {}
        if verdict is None:
            # Its value is final, so no failure in it may be in doubt.
            self._watch.settle_unexplained()
        self._probe(ending=True)
        if verdict is None:
            values, constraints = self._values(trial, candidate, runs)
            verdict = Exit("failed on every slot" if values is None else "ran every slot")
            given = values and session.stream.to_store(candidate, values)
            if values and not is_feasible(constraints):
                given = worst_values(session.reader.signs)
                announce_if_nearest(session.stream, trial.number, constraints)
            if given != values:
                verdict, values = verdict._replace(measured=values), given
        session.writer.write_exit(trial.number, runs, verdict, constraints)
        if values is None:
            raise TrialPruned(f"It {verdict}.")
        return values[0] if len(values) == 1 else values

    def _values(
        self, trial: Trial, candidate: int, runs: list[Run]
    ) -> tuple[list[float] | None, dict[str, float]]:
        """With what each constraint's mean is at most."""
        session, stream = self._session, self._session.stream
        with session.lock, deferred_interrupts():
            for run in runs:
                stream.add(run)
            unsolved = stream.unsolved(candidate)
            values = stream.values(candidate, self._excused(trial, candidate, runs))
            constraints = {
                name: upper_bound([run.constraints[name] for run in runs if run.status == "ok"])
                for name in stream.table.constraints
            }
        lost = {run.instance: run for run in runs if run.instance in unsolved}
        if values is not None and not all(map(self._fails_for_all, lost.values())):
            values = worst_values(stream.table.signs)
        return values, constraints

    def _excused(self, trial: Trial, candidate: int, runs: list[Run]) -> set[int]:
        """The slots on which it failed no more than any configuration would."""
        table = self._session.stream.table
        if all(has_cost(run) or run.instance not in table.solved for run in runs):
            return set()
        table.add_candidate(
            candidate, *self._problem.space.locate(configuration_of(self._stored(trial)))
        )
        return Model(table, wanted=[candidate]).excused(candidate) if can_model(table) else set()

    def _fails_for_all(self, run: Run) -> bool:
        """Whether a value may leave its instance out. Other configurations try it, unrecorded."""
        if run.instance not in self._is_broken:
            space, rng = self._problem.space, generator(self._seed, Purpose.SURVEY, run.instance)
            n_failed, works = self._session.stream.n_failures[run.instance] + 1, False
            for _ in range(n_failed, TRIES_OF_AN_INSTANCE):
                if not works and (found := space.draw_new(uniform_draws(rng), (), rng)):
                    config = space.config(found[0].params, "a probe")
                    works = has_cost(
                        self._perform(config, run.candidate, run.slot, run.trial, True)
                    )
            self._is_broken[run.instance] = not works
        return self._is_broken[run.instance]

    @contextmanager
    def _entered(self, trial: Trial) -> Iterator[int]:
        """The trial's candidate: an earlier one, if that had the same configuration."""
        session, key = self._session, Configuration(trial.params, trial.distributions, {}).key
        with session.lock:
            session.refresh(trial.number)
            self._cautions.check(session.stream.table)
            if key in self._under_way:
                session.writer.write_exit(trial.number, [], Exit("repeats a running trial"))
                raise TrialPruned("It repeats a running trial.")
            self._under_way.add(key)
            candidate = session.stream.raced.get(key, trial.number)
        try:
            old = stored.entry_of(self._stored(trial))
            earlier = None if candidate == trial.number else candidate
            entry = old | session.writer.entry(old.get("race", 1), candidate=earlier)
            if entry != old:
                with deferred_interrupts():
                    self._store.set_attr(trial.number, stored.ENTRY, entry)
            yield candidate
        finally:
            self._under_way.discard(key)

    def _run_slots(self, trial: Trial, candidate: int, config: Any, runs: list[Run]) -> Exit | None:
        """Fill ``runs``. Returns why the trial stopped early, if it did."""
        session, watch, n_slots = self._session, self._watch, self._n_slots
        with session.lock:
            known = dict(session.stream.table.runs.get(candidate, {}))
            role, single = stored.role_of(self._stored(trial)), len(session.reader.signs) == 1
            start = session.stream.rules.first_slot(role, trial.number, n_slots, session.block_size)
        if not watch.ever_worked:
            # Each trial starts further on: the first instances may be bad.
            start = watch.clock
        for slot in ((start + step) % n_slots for step in range(n_slots)):
            run = known.get(slot) or self._run(trial, candidate, config, slot)
            runs.append(run)
            if run.status == "rejected":
                return Exit("was rejected", n_slots=len(runs))
            if single:
                with session.writer.around_runs():
                    trial.report(reported_cost(run), slot)
            if not watch.ever_worked and len(runs) >= _RUNS_BEFORE_A_SUCCESS:
                return Exit("failed its first runs")
            if single and trial.should_prune():
                why = session.verdicts.pop(trial.number, "lost the test")
                return Exit(why, n_slots=len(runs))
        return None

    def _run(self, trial: Trial, candidate: int, config: Any, slot: int) -> Run:
        began = self._watch.clock
        run = self._perform(config, candidate, slot, trial.number)
        self._session.writer.write_run(run, report=False)
        with self._session.lock:
            self._watch.note(run, began)
        self._probe(ending=False)
        return run

    def _probe(self, ending: bool) -> None:
        while (good := self._watch.probe(ending)) is not None:
            params, began = self._stored(good.trial).params, self._watch.clock
            config = self._problem.space.config(params, f"trial {good.trial}", good.candidate)
            run = self._perform(config, good.candidate, good.slot, good.trial, probe=True)
            with self._session.lock:
                self._watch.note_probe(run, began)

    def _perform(
        self, config: Any, candidate: int, slot: int, trial: int, probe: bool = False
    ) -> Run:
        problem, session = self._problem, self._session
        with session.lock:
            instance, seed = self._slots[slot]
            race = session.race
        job = Job(config, seed, RunContext(candidate, instance, problem.cutoff), slot)
        ((_, outcome),) = perform_all(Inline(problem.target, problem.instances), [job])
        return self.results.settle(job, outcome, trial, race, quietly=probe)

    def _stored(self, trial: Trial | int) -> FrozenTrial:
        found = self._store.trial(trial if isinstance(trial, int) else trial.number)
        assert found is not None
        return found
