"""Which of the runs that the open races need may start now."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from optuna_race._core.lockstep.budget import Budget
from optuna_race._core.lockstep.open_race import OpenRace
from optuna_race._core.lockstep.state import RaceState
from optuna_race._core.runs.outage import OutageWatch
from optuna_race._core.runs.slots import Slots
from optuna_race._core.runs.table import Pair, Run


class Request(NamedTuple):
    """A run to make. A ``probe`` only shows whether the target works, and is not recorded."""

    candidate: int
    slot: int
    instance: int
    seed: int
    bound: float | None
    race: int
    probe: bool = False


class Dispatcher:
    def __init__(
        self,
        state: RaceState,
        slots: Slots,
        budget: Budget,
        cutoff: float | None,
        exclusive: bool,
    ) -> None:
        table = state.table
        self.watch = OutageWatch(table, state.doubts, state.confirm)
        self.n_running = Counter[int]()
        self._table = table
        self._slots = slots
        self._budget = budget
        self._cutoff = cutoff
        self._exclusive = exclusive
        self._running: dict[Pair, Request] = {}
        self._time_promised = 0.0
        self._probing = False
        for run in table:
            slots.pin(run.slot, run.instance, run.seed)

    @property
    def busy(self) -> bool:
        return bool(self._running)

    def committed(self, races: Sequence[OpenRace]) -> int:
        """The runs made, under way or queued."""
        n_running = len(self._running) - self._probing
        n_queued = sum(self._is_new(pair) for race in races for pair in race.queue)
        return self._table.n_runs + n_running + n_queued

    def affordable(
        self, races: Sequence[OpenRace], candidates: list[int], slots: list[int]
    ) -> list[int]:
        if self._budget.max_runs is None:
            return slots
        left = max(0, self._budget.max_runs - self.committed(races))
        for count, slot in enumerate(slots):
            left -= sum(self._is_new((candidate, slot)) for candidate in candidates)
            if left < 0:
                return slots[:count]
        return slots

    def probe(self, run: Run) -> Request | None:
        """``None`` while one is under way."""
        if self._probing or (self._exclusive and self.n_running[run.candidate]):
            return None
        request = Request(run.candidate, run.slot, run.instance, run.seed, self._cutoff, run.race)
        return self.start(request._replace(probe=True))

    def needed(self, races: Sequence[OpenRace]) -> Request | None:
        """The oldest race goes first, since the next one waits for it."""
        for race in races:
            while race.queue and not self._is_new(race.queue[0]):
                race.queue.popleft()
            pair = next(filter(self._is_ready, race.queue), None)
            if pair and (request := self._request(race, pair, race.bounds.get(pair[0]))):
                race.queue.remove(pair)
                return self.start(request)
        return None

    def ahead(self, races: Sequence[OpenRace], width: int) -> Request | None:
        """A run that no test needs yet, for a worker that would otherwise wait."""
        limit = self._budget.max_runs
        for race in races if limit is None or self.committed(races) < limit else ():
            pair = next(filter(self._is_ready, race.likely_next(width)), None)
            if pair and not race.queue and (request := self._request(race, pair, None)):
                return self.start(request)
        return None

    def settle(self, pair: Pair) -> Request:
        """What this run was asked as."""
        request = self._running.pop(pair)
        self.n_running[request.candidate] -= 1
        self._time_promised = self._time_promised - (request.bound or 0) if self._running else 0.0
        self._probing &= not request.probe
        return request

    def _is_new(self, pair: Pair) -> bool:
        return not (self._table.has(*pair) or pair in self._running)

    def _is_ready(self, pair: Pair) -> bool:
        return not (self._exclusive and self.n_running[pair[0]]) and self._is_new(pair)

    def _request(self, race: OpenRace, pair: Pair, bound: float | None) -> Request | None:
        """``None`` if the target time has no room for it."""
        limits = race.record.plan.limits
        bound = min(filter(None, (bound, limits.ceiling, self._cutoff)), default=None)
        spent = self._table.target_time + self._time_promised
        if not self._budget.has_time(spent, bound or 0, self._cutoff or 0, limits.time_share):
            return None
        return Request(*pair, *self._slots[pair[1]], bound, race.record.number)

    def start(self, request: Request) -> Request:
        self._running[request.candidate, request.slot] = request
        self._probing |= request.probe
        self.n_running[request.candidate] += 1
        self._time_promised += request.bound or 0
        return request
