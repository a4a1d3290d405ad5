"""The table of runs: where the candidates lie, and what each did on each slot."""

import math
import operator
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

Status = Literal["ok", "failed", "timeout", "capped", "rejected", "unscored"]
Pair = tuple[int, int]
"""A candidate and a slot."""
Point = dict[str, float]
"""The unit coordinate of each active parameter. Level ``i`` of ``K`` lies at ``(i + 0.5) / K``."""


class Axis(NamedTuple):
    """A parameter as variants see it. ``levels`` is 0 for a continuous one."""

    levels: int
    ordered: bool

    def level(self, coordinate: float) -> int:
        return min(int(coordinate * self.levels), self.levels - 1)

    def centre(self, level: int) -> float:
        return (level + 0.5) / self.levels


class Run(NamedTuple):
    """One configuration on one slot, as :func:`~optuna_race.runs` lists it.

    ``cost`` is a tuple in a study with several directions. ``error`` says why a run failed.
    """

    trial: int
    candidate: int
    instance: int
    seed: int
    cost: Any
    time: float
    status: Status
    slot: int
    race: int
    metrics: dict[str, float]
    bound: float | None
    error: str | None
    constraints: Mapping[str, float] = {}
    text: str | None = None

    @property
    def costs(self) -> tuple[float, ...]:
        return self.cost if isinstance(self.cost, tuple) else (self.cost,)


def has_cost(run: Run) -> bool:
    """A run without one ranks last on its slot."""
    return run.status in ("ok", "timeout", "capped") and all(map(math.isfinite, run.costs))


def broke(run: Run) -> bool:
    """Unlike NaN or an exception, an infinite cost is an answer: a very bad configuration."""
    if run.status == "failed":
        return not any(map(math.isinf, run.costs))
    return run.status == "timeout" and any(map(math.isnan, run.costs))


def minimised(run: Run, signs: Sequence[float]) -> tuple[float, ...]:
    """Infinite for a run without a cost."""
    if not has_cost(run):
        return (math.inf,) * len(signs)
    return tuple(map(operator.mul, signs, run.costs))


class RunTable:
    """Runs by candidate and slot. ``signs`` turn each direction's costs into ones to minimise.

    The table fills in order of completion: sort wherever that order could reach a result.
    """

    def __init__(
        self, signs: Sequence[float] = (1.0,), set_price: NDArray[np.float64] | None = None
    ) -> None:
        self.signs = tuple(signs)
        self.set_price = set_price
        """Of a failed run, if it does not follow from the ``best`` and the ``worst`` costs."""
        self.best, self.worst = [math.inf] * len(signs), [-math.inf] * len(signs)
        self.n_objectives = len(self.signs)
        self.axes: dict[str, Axis] = {}
        self.points: dict[int, Point] = {}
        """Of the candidates that lie in the search space as it is today."""
        self.parents: dict[int, int] = {}
        self.runs: dict[int, dict[int, Run]] = {}
        self.costs: dict[int, dict[int, tuple[float, ...]]] = {}
        """The same runs, minimised."""
        self.by_slot: dict[int, list[int]] = {}
        self.instance_of: dict[int, int] = {}
        self.solved: dict[int, set[int]] = {}
        """For each instance, the slots on which some run has a cost."""
        self.has_constraints = False
        self.n_runs = 0
        self.target_time = 0.0

    def add_candidate(
        self, candidate: int, point: Point, axes: Mapping[str, Axis], parent: int | None = None
    ) -> None:
        self.points[candidate] = point
        self.runs.setdefault(candidate, {})
        self.costs.setdefault(candidate, {})
        for name in point:
            self.axes.setdefault(name, axes[name])
        if parent is not None:
            self.parents[candidate] = parent

    def add(self, run: Run) -> None:
        """A run that is there already has been scored anew, and is replaced."""
        own = self.runs.setdefault(run.candidate, {})
        if own.get(run.slot) is run:
            return
        if run.slot not in own:
            self.by_slot.setdefault(run.slot, []).append(run.candidate)
            self.instance_of[run.slot] = run.instance
            self.n_runs += 1
            self.target_time += run.time
        own[run.slot] = run
        self.has_constraints |= bool(run.constraints)
        costs = self.costs.setdefault(run.candidate, {})[run.slot] = minimised(run, self.signs)
        if costs[0] < math.inf:
            self.solved.setdefault(run.instance, set()).add(run.slot)
            self.best, self.worst = [*map(min, self.best, costs)], [*map(max, self.worst, costs)]

    def __iter__(self) -> Iterator[Run]:
        return (run for own in self.runs.values() for run in own.values())

    def has(self, candidate: int, slot: int) -> bool:
        return slot in self.runs.get(candidate, ())

    def array(self, slots: Sequence[int], candidates: Sequence[int]) -> NDArray[np.float64]:
        """Slots x candidates x objectives; every one of these runs must have been made."""
        columns = [self.costs[candidate] for candidate in candidates]
        rows = [[column[slot] for column in columns] for slot in slots]
        return np.array(rows, dtype=float).reshape(len(slots), len(candidates), self.n_objectives)

    def shared_slots(self, candidates: Iterable[int]) -> list[int]:
        return sorted(set.intersection(*(set(self.runs.get(c, ())) for c in candidates)))
