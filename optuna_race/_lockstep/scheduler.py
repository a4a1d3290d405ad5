"""Getting the runs that a race needs made and recorded, within the budgets."""

import time
from collections import Counter, deque
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from optuna_race._failures import PROBATION, FailureLog, broke, broken_target
from optuna_race._lockstep.ledger import Ledger
from optuna_race._objective import RaceObjective
from optuna_race._target import Job, Outcome, Run, RunContext
from optuna_race._workers.pool import Workers
from optuna_race.race._slots import Slots

Pair = tuple[int, int]
"""A candidate and a slot."""


class Budget(NamedTuple):
    max_runs: int | None
    n_races: int | None
    max_target_time: float | None
    deadline: float | None


class TimeIsUp(Exception):
    pass


class Scheduler:
    def __init__(
        self,
        ledger: Ledger,
        objective: RaceObjective,
        slots: Slots,
        workers: Workers,
        budget: Budget,
        on_run: Callable[[Run], None],
    ) -> None:
        self._ledger = ledger
        self._objective = objective
        self._slots = slots
        self._workers = workers
        self._budget = budget
        self._on_run = on_run
        self._log = FailureLog()
        self._configs: dict[int, Any] = {}
        self._out: dict[Pair, float] = {}
        """The runs under way, with their bounds."""
        self._n_out = Counter[int]()
        self._probation: set[Pair] = set()
        self._held: dict[Pair, tuple[Run, Outcome]] = {}
        """Failures from before the first success. A broken target leaves none of them behind."""

    @property
    def spent(self) -> int:
        return self._ledger.n_runs + len(self._out) + len(self._held)

    def is_busy(self, candidate: int) -> bool:
        return self._n_out[candidate] > 0

    def affordable(self, candidates: list[int], slots: list[int]) -> list[int]:
        """The leading slots on which the budget lets all the candidates run."""
        if self._budget.max_runs is None:
            return slots
        left = max(0, self._budget.max_runs - self.spent)
        for count, slot in enumerate(slots):
            left -= sum(self._is_new((candidate, slot)) for candidate in candidates)
            if left < 0:
                return slots[:count]
        return slots

    def complete(
        self,
        candidates: list[int],
        slots: list[int],
        bounds: dict[int, float] | None = None,
        ahead: Iterator[Pair] | None = None,
    ) -> bool:
        """Make sure that these runs exist; ``False`` if the target time ran out first.

        Workers that would otherwise wait take runs from ``ahead``.
        """
        history = self._ledger.history
        pairs = [(c, slot) for slot in slots for c in candidates if not history.has(c, slot)]
        if not self._ledger.target_works:
            first = _across(candidates, slots, set(pairs))
            self._probation, pairs = set(first), list(dict.fromkeys([*first, *pairs]))
        waiting, queue = set(pairs), deque(filter(self._is_new, pairs))
        while waiting:
            self.check_clock()
            while queue and self._submit(queue[0], (bounds or {}).get(queue[0][0])):
                queue.popleft()
            if ahead is not None and not queue:
                self._run_ahead(ahead)
            if not self._out:
                self._release_held()
                return False
            waiting.discard(self._collect())
        self._release_held()
        return True

    def check_clock(self) -> None:
        if self._budget.deadline is not None and time.monotonic() >= self._budget.deadline:
            raise TimeIsUp

    def drain(self) -> None:
        """Wait for the runs under way: they are paid for."""
        while self._out:
            self._collect()
        self._release_held()

    def salvage(self) -> None:
        """Keep what has finished. Ctrl-C may have caused the failures, so those are left out."""
        for job, outcome in self._workers.salvage():
            if outcome.status == "ok" and not outcome.fatal:
                self._record(self._settle(job, outcome), outcome)

    def forget(self, candidate: int) -> None:
        self._configs.pop(candidate, None)
        self._n_out.pop(candidate, None)

    def _is_new(self, pair: Pair) -> bool:
        return not (self._ledger.history.has(*pair) or pair in self._out or pair in self._held)

    def _run_ahead(self, ahead: Iterator[Pair]) -> None:
        limit = self._budget.max_runs
        while len(self._out) < self._workers.size and (limit is None or self.spent < limit):
            pair = next(filter(self._is_new, ahead), None)
            if pair is None or not self._submit(pair, None):
                return

    def _submit(self, pair: Pair, bound: float | None) -> bool:
        if len(self._out) >= self._workers.size:
            return False
        assert self._ledger.current is not None
        plan = self._ledger.current.plan
        bounds = bound, plan.ceiling, self._objective._cutoff
        bound = min(filter(None, bounds), default=None)
        if not self._has_time(bound or 0, plan.time_share):
            return False
        candidate, slot = pair
        self._ledger.reopen(candidate)
        if candidate not in self._configs:
            params = self._ledger.configurations[candidate].params
            owner = f"trial {candidate}, from before `suggest` changed,"
            self._configs[candidate] = self._objective._space.config(params, owner, candidate)
        instance, seed = self._slots[slot]
        context = RunContext(candidate, instance, bound)
        self._workers.submit(Job(self._configs[candidate], seed, context, slot))
        self._out[pair] = bound or 0.0
        self._n_out[candidate] += 1
        return True

    def _has_time(self, bound: float, share: float | None) -> bool:
        limit = self._budget.max_target_time
        if limit is None:
            return True
        spent = self._ledger.target_time + sum(self._out.values())
        # The races that follow cannot use the last cutoff, which is why it is not shared out.
        if share is not None and spent > share * (limit - (self._objective._cutoff or 0)):
            return False
        return spent < limit and bound <= limit - spent

    def _collect(self) -> Pair:
        job, outcome = self._workers.collect()
        pair = job.context.candidate, job.slot
        del self._out[pair]
        self._n_out[pair[0]] -= 1
        run = self._settle(job, outcome)
        if self._ledger.target_works or not broke(run):
            self._record(run, outcome)
            self._release_held()
        else:
            self._held[pair] = run, outcome
            if self._probation <= self._held.keys():
                raise broken_target(run, outcome, len(self._held))
        return pair

    def _settle(self, job: Job, outcome: Outcome) -> Run:
        ledger = self._ledger
        trial = ledger.trial_of[job.context.candidate]
        race = ledger.race_number - (ledger.current is None)
        return self._objective._settle(job, outcome, trial, race, len(ledger.signs))

    def _record(self, run: Run, outcome: Outcome) -> None:
        self._ledger.record(run)
        self._log.note(run, outcome, self._objective.names[run.instance])
        self._on_run(run)

    def _release_held(self) -> None:
        while self._held:
            self._record(*self._held.pop(next(iter(self._held))))


def _across(candidates: list[int], slots: list[int], wanted: set[Pair]) -> list[Pair]:
    """The first runs, spread so that no one bad instance or candidate can fail them all."""
    spread = (
        (candidate, slots[(index + shift) % len(slots)])
        for shift in range(len(slots))
        for index, candidate in enumerate(candidates)
    )
    return [pair for pair in spread if pair in wanted][:PROBATION]
