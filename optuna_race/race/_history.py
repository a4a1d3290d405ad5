"""All that is known so far: where the candidates lie and what they cost."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from optuna_race.race._ranks import Floats

Point = dict[str, float]
"""The unit coordinate of each active parameter. Level ``i`` of ``K`` lies at ``(i + 0.5) / K``."""


class Axis(NamedTuple):
    """A parameter as proposals see it. ``levels`` is 0 for a continuous one."""

    levels: int
    ordered: bool

    def level(self, coordinate: float) -> int:
        return min(int(coordinate * self.levels), self.levels - 1)

    def centre(self, level: int) -> float:
        return (level + 0.5) / self.levels


class History:
    """Candidates and their minimised costs, in which a failed run is infinite.

    ``costs[candidate]`` and ``by_slot[slot]`` fill in order of completion: sort them wherever the
    order could reach a result.
    """

    def __init__(self, n_objectives: int = 1) -> None:
        self.n_objectives = n_objectives
        self.axes: dict[str, Axis] = {}
        self.points: dict[int, Point] = {}
        self.parents: dict[int, int] = {}
        self.costs: dict[int, dict[int, tuple[float, ...]]] = {}
        self.by_slot: dict[int, list[int]] = {}
        self.capped: set[tuple[int, int]] = set()
        """The candidate and slot of each run that was cut short, and costs as much as a timeout."""

    def add_candidate(
        self, candidate: int, point: Point, axes: Mapping[str, Axis], parent: int | None = None
    ) -> None:
        self.points[candidate] = point
        self.costs.setdefault(candidate, {})
        for name in point:
            self.axes.setdefault(name, axes[name])
        if parent is not None:
            self.parents[candidate] = parent

    def add_cost(self, candidate: int, slot: int, cost: tuple[float, ...]) -> None:
        known = self.costs.setdefault(candidate, {})
        if slot not in known:
            self.by_slot.setdefault(slot, []).append(candidate)
        known[slot] = cost if all(map(math.isfinite, cost)) else (math.inf,) * len(cost)

    def has(self, candidate: int, slot: int) -> bool:
        return slot in self.costs.get(candidate, ())

    def all_capped(self, slot: int) -> bool:
        """Such a slot says nothing about anyone."""
        return all((candidate, slot) in self.capped for candidate in self.by_slot[slot])

    def table(self, slots: Sequence[int], candidates: Sequence[int]) -> Floats:
        """Slots x candidates x objectives; every one of these runs must have been made."""
        columns = [self.costs[candidate] for candidate in candidates]
        rows = [[column[slot] for column in columns] for slot in slots]
        return np.array(rows, dtype=float).reshape(len(slots), len(candidates), self.n_objectives)

    def shared_slots(self, candidates: Iterable[int]) -> list[int]:
        return sorted(set.intersection(*(set(self.costs[c]) for c in candidates)))

    def without_failures(self, table: Floats, slots: Sequence[int]) -> Floats:
        """Count a failed run as the worst finite cost that anyone had on its slot."""
        worst = np.full((len(slots), self.n_objectives), np.nan)
        for row in np.flatnonzero(np.isinf(table).any(axis=(1, 2))).tolist():
            others = self.table([slots[row]], self.by_slot.get(slots[row], []))
            worst[row] = worst_costs(np.concatenate([others, table[[row]]], axis=1))[0]
        return fill_failures(table, worst)


def worst_costs(table: Floats) -> Floats:
    """Slots x objectives: the worst finite cost, or minus infinity where all failed."""
    return np.asarray(np.where(np.isfinite(table), table, -np.inf).max(axis=1))


def fill_failures(table: Floats, worst: Floats) -> Floats:
    """Replace failed runs by ``worst``, and leave out the slots on which all failed."""
    filled = np.where(np.isfinite(table), table, worst[:, None, :])
    return np.asarray(filled[np.isfinite(filled).all(axis=(1, 2))])
