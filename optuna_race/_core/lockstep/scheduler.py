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
from optuna_race._core.lockstep.answer import Answer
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


class Tuning(NamedTuple):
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
        self, state: RaceState, tuning: Tuning, hooks: Hooks, under_way: Sequence[Request] = ()
    ) -> None:
        self.finished = False
        """Whether the elites have their final values; if not, the same call goes on."""
        self.evidence = Evidence(tuning.terms)
        self.evidence.earlier = tuning.earlier
        self.evidence.origin = tuning.space.locate(tuning.baseline)[0] if tuning.baseline else {}
        self._state, self._tuning, self._hooks = state, tuning, hooks
        self._dispatcher = Dispatcher(
            state, tuning.slots, tuning.budget, tuning.terms.cutoff, tuning.exclusive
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
        self._exhausted = tuning.spent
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
        self._tuning = self._tuning._replace(n_workers=n_workers)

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
                if self._tuning.run_ahead:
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
        state, cutoff = self._state, self._tuning.terms.cutoff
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
            if self._tuning.run_ahead:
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
        if lag and self._tuning.run_ahead:
            # Drafting takes time, so it starts while there are still runs to hand out.
            return sum(len(race.queue) for race in self._races) < self._tuning.n_workers
        return sum(race.most_runs for race in situation.open_races) < lag

    def _situation(self) -> Situation:
        state, tuning, table = self._state, self._tuning, self._state.table
        reserved = sum(race.most_runs for race in state.open_races)
        spent = self._dispatcher.committed(self._races)
        if not tuning.run_ahead:
            spent = max(spent, self.evidence.n_runs + reserved)
        limit, time_budget = tuning.budget.max_target_time, None
        if tuning.capping and tuning.terms.cutoff and limit:
            time_budget = TimeBudget(tuning.capping, tuning.terms.cutoff, table.target_time, limit)
        return Situation(
            races=state.races,
            n_done=state.n_done,
            spent=spent,
            remaining=tuning.budget.runs_left(
                table, spent, self._n_runs_before, tuning.terms.cutoff or 0
            ),
            n_races=tuning.budget.n_races,
            n_parameters=tuning.n_parameters or max(1, len(table.axes)),
            untried=None,
            supply=tuning.supply,
            n_candidates=tuning.settings.n_candidates,
            first_test=tuning.first_test,
            each_test=tuning.each_test,
            width=tuning.n_workers if tuning.run_ahead else 1,
            open_races=list(state.open_races),
            time_budget=time_budget,
            last_made_runs=self._last_race_with_runs >= len(state.races),
            by_target_time=limit is not None,
            capped=tuning.capping is not None,
            n_workers=tuning.n_workers if tuning.run_ahead or tuning.budget.by_time else None,
        )

    def _drafter(self, situation: Situation) -> Drafter:
        state, tuning, given = self._state, self._tuning, self._given()
        if (untried := tuning.space.untried(state.raced)) is not None:
            n_enqueued = sum(entrant.trial is not None for entrant in given)
            situation = situation._replace(untried=len(untried) + n_enqueued)
        if state.excluded:
            races = [race._replace(elites=state.allowed(race.elites)) for race in state.races]
            situation = situation._replace(races=races)
        return Drafter(tuning.settings, tuning.space, self.evidence, situation, state.raced, given)

    def _given(self) -> list[Entrant]:
        state, baseline = self._state, self._tuning.baseline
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
        record = RaceRecord(state.next_race, draft.plan, members, draft.model, len(state.races))
        state.begin_race(record)
        self._locate(members)
        self._open(record)

    def _open(self, record: RaceRecord) -> None:
        affordable = partial(self._dispatcher.affordable, self._races)
        services = Services(affordable, self._rescore, self._tuning.terms.cutoff)
        self._races.append(self._stepping(record, services))
        if not self.watch.ever_worked:
            self._races[-1].spread_first_runs()

    def _stepping(self, record: RaceRecord, services: Services) -> OpenRace:
        state, tuning = self._state, self._tuning
        race = Race(
            record.plan,
            state.allowed(record.members),
            state.table,
            tuning.rule,
            slot_limit=tuning.supply.limit,
            capping=tuning.capping,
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
            choose = self._tuning.settings.variant.elites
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
            raise self._tuning.space.all_forbidden()
        self._reveal(state.next_race)
        if state.races and (state.open or not self._hooks.agrees(state.elites)):
            choose = self._tuning.settings.variant.finalists
            choice = Computation(partial(choose, self.evidence, state.races[-1], state.elites))
            finalists = yield choice
            answer = Answer(state, self.evidence, self._departures, self._hooks)
            while answer.reject_refuted(finalists):
                finalists = yield choice
            answer.store(finalists)
        self.finished = True

    def _next_request(self) -> Request | None:
        request = self._dispatcher.needed(self._races)
        if request is None and self._tuning.run_ahead and not self._computing:
            request = self._dispatcher.ahead(self._races, self._tuning.n_workers)
        if request is not None and request.candidate not in self._state.open:
            self._state.reopen(request.candidate)
        return request

    def halted(self) -> bool:
        """No run may start."""
        return self._tuning.budget.time_is_up() or self._hooks.stop_requested()

    def _wrapping_up(self) -> bool:
        """The study ends here with its present elites, since no budget is left to resume."""
        budget = self._tuning.budget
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
        table, baseline = self._state.table, self._tuning.baseline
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
