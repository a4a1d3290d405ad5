"""What a variant sees before a race, and what it decides."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from optuna_race._core.lockstep.capping import Limits, TimeBudget
from optuna_race._core.runs.slots import SlotSupply

# A pilot would use up a space this small.
_TOO_SMALL_FOR_A_PILOT = 6


@dataclass(frozen=True)
class RacePlan:
    """One race, fixed before it starts."""

    n_new: int
    slots: list[int]
    """The order in which slots are met. Unseen ones follow, up to ``max_slots``."""
    max_slots: int
    n_seen: int
    """Slots numbered below this belong to earlier races."""
    first_test: int | None
    """The number of slots after which the first test comes; ``None`` for no tests."""
    each_test: int = 1
    carried: list[int] = field(default_factory=list)
    """Earlier candidates that race again; their results are reused."""
    parked: list[int] = field(default_factory=list)
    """Earlier elites that sit this race out and stay open."""
    protected_slots: int = 0
    """No test removes a carried candidate before this many slots."""
    min_slots: int = 0
    """The three stop rules below wait for this many slots."""
    min_survivors: int = 0
    budget: int | None = None
    idle_tests: int = 0
    """Stop after this many tests in a row that removed nobody; 0 never does."""
    max_elites: int | None = None
    progress: float = 0.0
    """How much of the search lies behind this race, from 0 to 1."""
    kind: Literal["pilot", "survey", "race", "final"] = "race"
    """Only a ``"race"`` counts towards ``n_races`` and moves the proposal's model."""
    limits: Limits = field(default_factory=Limits)
    overlap: int = 0
    """The next race may begin while the open ones hold fewer runs than this."""
    picked: list[int] = field(default_factory=list)
    """Those of its slots that it takes for their weight, and not in their turn."""
    leads_on: bool = False
    """The slots after its last are the next race's first, so its survivors may run ahead there."""
    repeats: bool = False
    """A draw that repeats a candidate from outside the race brings that one back."""
    screening: bool = False
    """Its tests ask for less confidence, since one that is dropped by mistake can come back."""

    @property
    def closing(self) -> bool:
        """The search is over, and it is meant to pick the winner."""
        return self.progress >= 1

    @property
    def first_unlisted(self) -> int:
        return max(self.n_seen, max(self.slots, default=-1) + 1)


class RaceRecord(NamedTuple):
    """A race of either loop as it began and, once it is over, as it ended.

    A streaming race only begins: its trials name it themselves, and none of them is its last.
    """

    number: int
    """From 1."""
    plan: RacePlan
    members: list[int]
    model: Any
    n_known: int
    """The races that had ended when it began."""
    variant: str | None = None
    slots: Sequence[int] = ()
    """The slots that it met, in order."""
    elites: Sequence[int] = ()
    """Best first."""
    n_runs: int = 0

    @property
    def most_runs(self) -> int:
        return len(self.members) * self.plan.max_slots


class Situation(NamedTuple):
    """The state of a study between races. At least one of the two budgets is set."""

    races: Sequence[RaceRecord]
    """Those that have ended."""
    n_done: int
    """The races so far, open ones too, without pilots and finals."""
    spent: int
    """With all that the open races may still take."""
    remaining: int | None
    """Runs left; an estimate under a budget of time."""
    n_races: int | None
    n_parameters: int
    untried: int | None
    """New configurations still to be had, if the space is small and finite."""
    supply: SlotSupply
    n_candidates: int | None
    first_test: int
    each_test: int
    """Like ``first_test`` in slots, so a multiple of the block size."""
    width: int = 1
    """The workers to keep supplied: 1 unless the user gave up reproducibility for that."""
    open_races: Sequence[RaceRecord] = ()
    time_budget: TimeBudget | None = None
    """Set if there is both capping and a budget of target time."""
    capped: bool = False
    by_target_time: bool = False
    last_made_runs: bool = True
    """The last race to end did more than go over results that were already known."""
    n_workers: int | None = None
    """Known only where the result depends on the workers anyway, as under a budget of time."""

    @property
    def elites(self) -> list[int]:
        return list(self.races[-1].elites) if self.races else []

    @property
    def n_seen(self) -> int:
        if self.open_races:
            return self.open_races[-1].plan.first_unlisted
        if not self.races:
            return 0
        last = self.races[-1]
        return max(last.plan.n_seen, max(last.slots, default=-1) + 1)

    @property
    def needs_pilot(self) -> bool:
        roomy = self.untried is None or self.untried > _TOO_SMALL_FOR_A_PILOT
        return (
            (self.by_target_time or self.capped) and roomy and not (self.races or self.open_races)
        )

    @property
    def out_of_races(self) -> bool:
        return self.untried == 0 or (self.n_races is not None and self.n_done >= self.n_races)

    @property
    def usual_size(self) -> int:
        """The candidates of a race when no budget of runs suggests a number."""
        return self.n_candidates or max(20, 4 * self.n_parameters)


def usual_races(n_parameters: int) -> int:
    """irace's rule for the number of races, and of elites."""
    return int(2 + math.log2(max(1, n_parameters)))


def pilot_plan(situation: Situation, limits: Limits) -> RacePlan:
    """A few runs whose times turn a budget of time into one of runs, and set the first caps."""
    n_slots = situation.supply.available(max(2, situation.supply.block_size))
    slots = list(range(n_slots))
    return RacePlan(
        3,
        slots,
        n_slots,
        n_seen=0,
        first_test=None,
        max_elites=1,
        kind="pilot",
        limits=limits,
    )
