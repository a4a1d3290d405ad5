"""Lock-step racing as an ask/tell object: race after race, and then the winners.

Races may overlap. They end in the order in which they began, and each is planned from the results
of those that have ended, however many later ones are in. So the study does not depend on the order
in which runs finish, unless the user allows that with ``run_ahead``.
"""

import enum
from collections.abc import Callable, Generator, Sequence
from functools import partial
from typing import Any, NamedTuple

from optuna_race._core.draws import Configuration, Key, SearchSpace
from optuna_race._core.lockstep.answer import FinalTrials
from optuna_race._core.lockstep.budget import Budget
from optuna_race._core.lockstep.capping import Capping, TimeBudget
from optuna_race._core.lockstep.departures import Departures
from optuna_race._core.lockstep.dispatch import Dispatcher, Request
from optuna_race._core.lockstep.entrants import Draft, Drafter, Entrant
from optuna_race._core.lockstep.hooks import Hooks
from optuna_race._core.lockstep.open_race import OpenRace, Services
from optuna_race._core.lockstep.plan import RaceRecord, Situation
from optuna_race._core.lockstep.race import Race, Rule
from optuna_race._core.lockstep.state import RaceState
from optuna_race._core.runs.evidence import EarlierStudy, Evidence, Terms
from optuna_race._core.runs.outage import is_suspect
from optuna_race._core.runs.slots import Slots, SlotSupply
from optuna_race._core.runs.table import Run
from optuna_race._core.variant import SamplerSettings


class Signal(enum.Enum):
    WAIT = enum.auto()
    """For a run or a computation that is under way."""
    DONE = enum.auto()


class Computation(NamedTuple):
    """Call it, on any thread, and pass the result to ``Scheduler.resume``."""

    function: Callable[[], Any]


class RaceSetup(NamedTuple):
    """What is tuned, and how."""

    settings: SamplerSettings
    space: SearchSpace
    supply: SlotSupply
    slots: Slots
    terms: Terms
    rule: Rule
    first_test: int
    each_test: int
    budget: Budget
    capping: Capping | None = None
    baseline: Configuration | None = None
    earlier: Sequence[EarlierStudy] = ()
    n_parameters: int | None = None
    n_workers: int = 1
    run_ahead: bool = False
    exclusive: bool = False
    """No candidate has two runs under way at once."""
    spent: bool = False
    """An earlier call has used up this very budget."""


_Steps = Generator[Computation | None, Any, None]
"""Yields ``None`` to wait for runs."""


class Scheduler:
    def __init__(
        self, state: RaceState, setup: RaceSetup, hooks: Hooks, under_way: Sequence[Request] = ()
    ) -> None:
        self.finished = False
        """Whether the elites have their final values; if not, the same call goes on."""
        self.evidence = Evidence(setup.terms)
        self.evidence.earlier = setup.earlier
        self.evidence.origin = setup.space.locate(setup.baseline)[0] if setup.baseline else {}
        self._state, self._setup, self._hooks = state, setup, hooks
        self._dispatcher = Dispatcher(
            state, setup.slots, setup.budget, setup.terms.cutoff, setup.exclusive
        )
        self.watch = self._dispatcher.watch
        self._departures = Departures(
            state, self.evidence, self.watch, self._dispatcher.n_running, hooks.trial_closed
        )
        self._n_runs_before = state.table.n_runs
        self._unseen: dict[int, list[Run]] = {}
        """By race, the runs that are not yet evidence."""
        self._last_race_with_runs = 0
        self._races: list[OpenRace] = []
        self._computing = self._ending = self._refused = False
        self._exhausted = setup.spent
        self._result: Any = None
        for request in under_way:
            self._dispatcher.start(request)
        self._take_up_state()
        self._steps = self._go_through()

    def ask(self) -> Request | Computation | Signal:
        """What to do next. Ask only while a worker is free."""
        while True:
            if (good := self.watch.probe(self._ending)) is not None:
                return self._dispatcher.probe(good) or Signal.WAIT
            if not self._computing:
                result, self._result = self._result, None
                try:
                    if computation := self._steps.send(result):
                        self._computing = True
                        return computation
                except StopIteration:
                    return Signal.DONE
            if self.watch.probe(self._ending) is not None:
                continue
            halted = self.halted()
            if not halted and (request := self._next_request()):
                return request
            if self._dispatcher.busy or self._computing:
                return Signal.WAIT
            if halted and not self._wrapping_up():
                # No later run of this call will settle the doubt.
                self.watch.settle_unexplained()
                self._ending = True
                if self.watch.probe(ending=True) is None:
                    self.watch.accept(self.watch.clock if self.watch.ever_worked else 0)
                    self._departures.close_those_ready()
                    return Signal.DONE
            elif self._races:
                self._races[0].cut_short()

    def tell(self, run: Run, began: int) -> None:
        """With the watch's clock at its start. Raises ``Outage`` if the target is down."""
        if self._dispatcher.settle((run.candidate, run.slot)).probe:
            self.watch.note_probe(run, began)
        else:
            self._state.record(run, self.watch.clock + 1 if is_suspect(run) else None)
            self._unseen.setdefault(run.race, []).append(run)
            self.watch.note(run, began)
            for race in self._races:
                race.note((run.candidate, run.slot))
        self._departures.close_those_ready()

    def resume(self, result: Any) -> None:
        self._computing, self._result = False, result

    def abandon(self, request: Request) -> None:
        """It will have no result, and is asked for again if a race needs it."""
        self._dispatcher.settle(pair := (request.candidate, request.slot))
        for race in self._races:
            if race.needs(pair) and pair not in race.queue:
                race.queue.appendleft(pair)

    def take_on(self, request: Request) -> bool:
        """Whether its race needs this run, which was abandoned. It is then under way again."""
        races = (race for race in self._races if race.record.number == request.race)
        needed = any(race.needs((request.candidate, request.slot)) for race in races)
        if needed := needed and request.candidate in self._state.open:
            self._dispatcher.start(request)
        return needed

    def widen(self, n_workers: int) -> None:
        self._setup = self._setup._replace(n_workers=n_workers)

    def _go_through(self) -> _Steps:
        state = self._state
        while True:
            self._refused = False
            yield from self._begin_races()
            if not self._races:
                break
            oldest = self._races[0]
            self._departures.keep_only(self._racing(), len(state.races))
            self._take_steps(oldest)
            while not oldest.over:
                yield None
                if self._setup.run_ahead:
                    yield from self._begin_races()
                self._take_steps(oldest)
            yield from self._end(oldest)
        self._ending = True
        while self._dispatcher.busy:
            yield None
        self.watch.settle_unexplained()
        while self._dispatcher.busy or self.watch.probe(ending=True):
            yield None
        if not self.halted() or self._wrapping_up():
            yield from self._finish()

    def _take_up_state(self) -> None:
        state, cutoff = self._state, self._setup.terms.cutoff
        self.evidence.axes.update(state.table.axes)
        self._locate(list(state.table.points))
        for run in state.table:
            self._unseen.setdefault(run.race, []).append(run)
        self._reveal(len(state.races))
        self._note_ended(state.races)
        for record in state.open_races:
            self._open(record)
        # Trials that a kill left open. Going through their race again shows why they left it.
        waiting = state.open.keys() - self._racing()
        for record in (r for r in state.races[-2:] if waiting.intersection(r.members)):
            met = partial(_among, record.slots)
            for step in self._stepping(record, Services(met, lambda *_: None, cutoff)).steps:
                self._departures.add({c: step.leaving[c] for c in waiting & step.leaving.keys()})
        reopened = [c for c, race in state.open.items() if race >= state.next_race]
        self._departures.keep_only([*self._racing(), *reopened], len(state.races))

    def _begin_races(self) -> _Steps:
        while not (self._refused or self._exhausted or self.halted()):
            situation = self._situation()
            if self._races and not self._has_room(situation):
                return
            if self._setup.run_ahead:
                self._reveal(self._state.next_race)
            draft = yield Computation(self._drafter(situation).draft)
            self._refused = draft is None
            if draft is not None:
                known = [self._state.raced.get(new.configuration.key) for new in draft.entrants]
                while self._departures.must_wait([*draft.plan.carried, *known]):
                    yield None
                self._begin(draft)

    def _has_room(self, situation: Situation) -> bool:
        lag = situation.open_races[-1].plan.overlap
        if lag and self._setup.run_ahead:
            # Drafting takes time, so it starts while there are still runs to hand out.
            return sum(len(race.queue) for race in self._races) < self._setup.n_workers
        return sum(race.most_runs for race in situation.open_races) < lag

    def _situation(self) -> Situation:
        state, setup, table = self._state, self._setup, self._state.table
        reserved = sum(race.most_runs for race in state.open_races)
        spent = self._dispatcher.committed(self._races)
        if not setup.run_ahead:
            spent = max(spent, self.evidence.n_runs + reserved)
        limit, time_budget = setup.budget.max_target_time, None
        if setup.capping and setup.terms.cutoff and limit:
            time_budget = TimeBudget(setup.capping, setup.terms.cutoff, table.target_time, limit)
        return Situation(
            races=state.races,
            n_done=state.n_done,
            spent=spent,
            remaining=setup.budget.runs_left(
                table, spent, self._n_runs_before, setup.terms.cutoff or 0
            ),
            n_races=setup.budget.n_races,
            n_parameters=setup.n_parameters or max(1, len(table.axes)),
            untried=None,
            supply=setup.supply,
            n_candidates=setup.settings.n_candidates,
            first_test=setup.first_test,
            each_test=setup.each_test,
            width=setup.n_workers if setup.run_ahead else 1,
            open_races=list(state.open_races),
            time_budget=time_budget,
            last_made_runs=self._last_race_with_runs >= len(state.races),
            by_target_time=limit is not None,
            capped=setup.capping is not None,
            n_workers=setup.n_workers if setup.run_ahead or setup.budget.by_time else None,
        )

    def _drafter(self, situation: Situation) -> Drafter:
        state, setup, given = self._state, self._setup, self._given()
        if (untried := setup.space.untried(state.raced)) is not None:
            n_enqueued = sum(entrant.trial is not None for entrant in given)
            situation = situation._replace(untried=len(untried) + n_enqueued)
        if state.excluded:
            races = [race._replace(elites=state.allowed(race.elites)) for race in state.races]
            situation = situation._replace(races=races)
        return Drafter(setup.settings, setup.space, self.evidence, situation, state.raced, given)

    def _given(self) -> list[Entrant]:
        state, baseline = self._state, self._setup.baseline
        found: dict[Key, Entrant] = {}
        for entrant in [*self._hooks.given(), *([Entrant(baseline)] if baseline else [])]:
            twin = state.raced.get(key := entrant.configuration.key)
            if entrant.trial is None:
                if twin is None:
                    found.setdefault(key, entrant)
            elif key in found or (twin in self._racing() and state.trial_of[twin] != entrant.trial):
                state.turn_away(entrant.trial, "repeats a running trial")
            else:
                found[key] = entrant
        # The baseline goes first, in case a small budget has no room for all.
        return sorted(found.values(), key=lambda e: not baseline or e.configuration != baseline)

    def _begin(self, draft: Draft) -> None:
        state, members = self._state, list(draft.plan.carried)
        # What a kill or an outage left of an earlier drawing of this race.
        drawn = {state.configurations[c].key: c for c in state.open.keys() - state.table.points}
        latest = max(state.table.points, default=-1)
        for configuration, parent, trial in draft.entrants:
            # The model goes by the order of candidates, which must be that of an unbroken study.
            if drawn.get(configuration.key, -1) <= max([*members, latest]):
                drawn.pop(configuration.key, None)
            known = state.raced.get(configuration.key, drawn.get(configuration.key))
            if trial is not None:
                if known is not None and known in self._departures:
                    self._departures.close_now(known)
                members.append(state.adopt(trial, configuration))
            else:
                members.append(state.enter(configuration, parent) if known is None else known)
        members = list(dict.fromkeys(members))
        for candidate in members:
            self._departures.recall(candidate)
        variant, n_known = self._setup.settings.variant.name, len(state.races)
        record = RaceRecord(state.next_race, draft.plan, members, draft.model, n_known, variant)
        state.begin_race(record)
        self._locate(members)
        self._open(record)

    def _open(self, record: RaceRecord) -> None:
        affordable = partial(self._dispatcher.affordable, self._races)
        services = Services(affordable, self._rescore, self._setup.terms.cutoff)
        self._races.append(self._stepping(record, services))
        if not self.watch.ever_worked:
            self._races[-1].spread_first_runs()

    def _stepping(self, record: RaceRecord, services: Services) -> OpenRace:
        state, setup = self._state, self._setup
        race = Race(
            record.plan,
            state.allowed(record.members),
            state.table,
            setup.rule,
            slot_limit=setup.supply.limit,
            capping=setup.capping,
        )
        return OpenRace(record, race, state.table, services)

    def _take_steps(self, oldest: OpenRace) -> None:
        while oldest.steps:
            slot, ran, leaving = oldest.steps.popleft()
            for candidate in ran:
                self.evidence.add(self._state.table.runs[candidate][slot])
            elsewhere = self._racing(but=oldest)
            self._departures.add({c: why for c, why in leaving.items() if c not in elsewhere})

    def _end(self, oldest: OpenRace) -> _Steps:
        state, race, record = self._state, oldest.race, oldest.record
        self._reveal(record.number)
        record = record._replace(slots=race.met, n_runs=race.n_runs)
        elites = state.allowed(state.races[-1].elites) if state.races else []
        # A race that overlapped others carries elites that are older than the present ones.
        outdated = record.n_known < len(state.races) and self.halted()
        if race.met or (record.plan.carried and not outdated) or not elites:
            choose = self._setup.settings.variant.elites
            elites = yield Computation(partial(choose, self.evidence, record, race.standings()))
        staying = [*elites, *state.allowed(record.plan.parked), *self._racing(but=oldest)]
        self._departures.keep_only(staying, record.number)
        while self._departures.must_wait(elites):
            yield None
        for candidate in elites:
            self._departures.recall(candidate)
        state.end_race(record._replace(elites=elites))
        self._note_ended(state.races[-1:])
        del self._races[0]
        self._hooks.race_ended(state.races[-1], self.evidence)
        # A race that could afford no slot would be followed by any number like it.
        self._exhausted |= not race.met and self._last_race_with_runs < record.number

    def _finish(self) -> _Steps:
        state = self._state
        self.watch.close()
        if not state.races and not self.halted():
            raise self._setup.space.all_forbidden()
        self._reveal(state.next_race)
        if state.races and (state.open or not self._hooks.agrees(state.elites)):
            choose = self._setup.settings.variant.finalists
            choice = Computation(partial(choose, self.evidence, state.races[-1], state.elites))
            finalists = yield choice
            trials = FinalTrials(state, self.evidence, self._departures, self._hooks)
            while trials.reject_refuted(finalists):
                finalists = yield choice
            trials.store(finalists)
        self.finished = True

    def _next_request(self) -> Request | None:
        request = self._dispatcher.needed(self._races)
        if request is None and self._setup.run_ahead and not self._computing:
            request = self._dispatcher.ahead(self._races, self._setup.n_workers)
        if request is not None and request.candidate not in self._state.open:
            self._state.reopen(request.candidate)
        return request

    def halted(self) -> bool:
        """No run may start."""
        return self._setup.budget.time_is_up() or self._hooks.stop_requested()

    def _wrapping_up(self) -> bool:
        """The study ends here with its present elites, since no budget is left to resume."""
        budget = self._setup.budget
        return self._hooks.stop_requested() or (budget.clock_only and budget.time_is_up())

    def _racing(self, but: OpenRace | None = None) -> set[int]:
        """The candidates that an open race, or the next one, may need."""
        state = self._state
        records = [race.record for race in self._races if race is not but]
        found = [c for record in records for c in [*record.members, *record.plan.parked]]
        if but is None and all(record.n_known < len(state.races) for record in records):
            found += state.elites
        # A kill or an outage may have left these of a race that is yet to be drawn again.
        found += [
            c
            for c, race in state.open.items()
            if race >= state.next_race and c not in state.table.points
        ]
        return set(state.allowed(found))

    def _locate(self, candidates: list[int]) -> None:
        table, baseline = self._state.table, self._setup.baseline
        for c in candidates:
            self.evidence.add_candidate(c, table.points[c], table.axes, table.parents.get(c))
        self.evidence.baseline = self._state.raced.get(baseline.key) if baseline else None

    def _note_ended(self, races: Sequence[RaceRecord]) -> None:
        self.evidence.leaders = self._state.elites
        self.evidence.picked.update(slot for race in races for slot in race.plan.picked)

    def _reveal(self, last_race: int) -> None:
        for number in sorted(n for n in self._unseen if n <= last_race):
            self._last_race_with_runs = max(self._last_race_with_runs, number)
            for run in sorted(self._unseen.pop(number), key=lambda run: (run.slot, run.candidate)):
                self.evidence.add(self._state.table.runs[run.candidate][run.slot])

    def _rescore(self, slot: int, candidates: list[int]) -> None:
        state = self._state
        # A closed trial shows that the slot was scored before a kill; its scores must stand.
        if all(candidate in state.open for candidate in candidates):
            for run in self._hooks.rescored([state.table.runs[c][slot] for c in candidates]):
                state.record(run._replace(trial=state.trial_of[run.candidate]))


def _among(met: Sequence[int], candidates: list[int], slots: list[int]) -> list[int]:
    return [slot for slot in slots if slot in met]
