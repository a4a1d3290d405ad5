"""One trial of a `RaceObjective` under ``study.optimize``."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from optuna import Trial, TrialPruned
from optuna.trial import FrozenTrial, TrialState

from optuna_race._core.draws import Configuration, Key
from optuna_race._core.runs.cautions import Cautions
from optuna_race._core.runs.outage import Outage, OutageWatch
from optuna_race._core.runs.seeds import fresh_seed
from optuna_race._core.runs.table import Run
from optuna_race._core.variant import SamplerSettings
from optuna_race._frontends.messages import announce_changes
from optuna_race._frontends.sampler import RaceSampler
from optuna_race._frontends.session import Session, session_of
from optuna_race._study import stored
from optuna_race._study.interrupts import deferred_interrupts
from optuna_race._study.problem import Problem
from optuna_race._study.reader import signs_of
from optuna_race._study.space import checked_config, configuration_of
from optuna_race._study.writer import StudyWriter, reported_cost, tally
from optuna_race._workers.failures import FailureLog
from optuna_race._workers.target import Forbidden, Job, RunContext

# Until some run has worked, a trial gets this many, so that the first runs span configurations.
_RUNS_BEFORE_A_SUCCESS = 2
_SETUP_WAIT_SECONDS = 1.0
_MAX_SETUP_WAITS = 5


def run_trial(problem: Problem, trial: Trial) -> float | list[float]:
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
        error = walker.failures.outage_error(outage)
    raise error


class _Walker:
    """The slots of one study, and what this process has seen of the target on them."""

    def __init__(
        self, problem: Problem, session: Session, settings: SamplerSettings | None, number: int
    ) -> None:
        problem.aggregates(signs_of(session.study))
        self.failures = FailureLog(problem.names, problem.naming)
        self._problem, self._session, self._store = problem, session, session.writer.store
        self._n_slots = problem.supply.race_length
        problem.check_study(self._store)
        setup = problem.setup(
            stored.STREAMING,
            settings.variant.name if settings else None,
            settings.seed if settings else fresh_seed(),
            n_slots=self._n_slots,
        )
        self._slots = problem.slots(_agree_on(setup, session.writer, number)["seed"])
        problem.space.forget()
        session.use(problem, settings)
        for run in session.stream.table:
            self._slots.pin(run.slot, run.instance, run.seed)
        self._watch = OutageWatch(session.stream.table)
        self._cautions = Cautions(
            session.stream.table, session.stream.table.aggregates, problem.names
        )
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
            self._tally(trial, runs, "forbidden")
            raise TrialPruned(f"It is forbidden. {error}") from None
        with self._entered(trial) as candidate:
            verdict = self._run_slots(trial, candidate, config, runs)
        self._probe(ending=True)
        if verdict is None:
            with session.lock, deferred_interrupts():
                values = session.stream.values(candidate, runs)
            verdict = "failed on every slot" if values is None else "ran every slot"
        self._tally(trial, runs, verdict)
        if values is None:
            raise TrialPruned(f"It {verdict}.")
        return values[0] if len(values) == 1 else values

    @contextmanager
    def _entered(self, trial: Trial) -> Iterator[int]:
        """The trial's candidate: an earlier one, if that had the same configuration."""
        session, key = self._session, Configuration(trial.params, trial.distributions, {}).key
        with session.lock:
            session.refresh(trial.number)
            self._cautions.check(session.stream.table)
            if key in self._under_way:
                self._tally(trial, [], "repeats a running trial")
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

    def _run_slots(self, trial: Trial, candidate: int, config: Any, runs: list[Run]) -> str | None:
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
                return f"was rejected on slot {slot}"
            if single:
                with session.writer.around_runs():
                    trial.report(reported_cost(run), slot)
            if not watch.ever_worked and len(runs) >= _RUNS_BEFORE_A_SUCCESS:
                return "failed its first runs"
            if single and trial.should_prune():
                why = session.verdicts.pop(trial.number, "lost the test")
                return f"{why} after {len(runs)} slots"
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
            race, n_objectives = session.race, len(session.reader.signs)
        job = Job(config, seed, RunContext(candidate, instance, problem.cutoff), slot)
        outcome = problem.target(job, problem.instances[instance])
        run = problem.settle(job, outcome, trial, race, n_objectives)
        self.failures.note(run, outcome, quietly=probe)
        return run

    def _tally(self, trial: Trial, runs: list[Run], outcome: str) -> None:
        with deferred_interrupts():
            self._store.set_user_attrs(trial.number, tally(runs, outcome))

    def _stored(self, trial: Trial | int) -> FrozenTrial:
        found = self._store.trial(trial if isinstance(trial, int) else trial.number)
        assert found is not None
        return found


def _agree_on(setup: dict[str, Any], writer: StudyWriter, number: int) -> dict[str, Any]:
    """The study's setup; ``setup`` if this trial is the first to offer one.

    Ranks that start together must end up with one seed for the slots, and storages have no
    compare-and-set. So the lowest running trial writes, and the others give it a moment.
    """
    store = writer.store
    found = stored.read_attrs(store).get(stored.SETUP)
    if found is None and not store.in_memory():
        ahead = sum(trial.number < number for trial in store.trials(TrialState.RUNNING))
        deadline = time.monotonic() + _SETUP_WAIT_SECONDS * min(ahead, _MAX_SETUP_WAITS)
        while found is None and time.monotonic() < deadline:
            time.sleep(0.02)
            found = stored.read_attrs(store).get(stored.SETUP)
    if found is None:
        writer.set(stored.SETUP, setup)
        return setup
    stored.check_setup(found, setup)
    return dict(found)
