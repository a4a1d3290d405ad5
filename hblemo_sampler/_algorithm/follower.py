"""The follower's side: its interface and its NSGA-II (step 2 of a generation)."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple, Protocol

import numpy as np

from hblemo_sampler._algorithm.box import HUGE, Array, Box, Indices, Mask
from hblemo_sampler._algorithm.ranking import best_first, ranks, total_violation, tournament
from hblemo_sampler._algorithm.stopping import WINDOW, HypervolumeRule
from hblemo_sampler._algorithm.variation import breed

#: The follower at one `y`: rows of `x` to their objectives and constraints (feasible at <= 0).
#: An equality is two constraints. Where the follower is undefined, all values are `HUGE`.
Evaluate = Callable[[Array], tuple[Array, Array]]


def is_defined(f: Array) -> Mask:
    return np.asarray(f[..., 0] < HUGE)


def violations(f: Array, g: Array) -> Array:
    return np.where(is_defined(f), total_violation(g), HUGE)


class Follower(Protocol):
    box: Box
    n_variables: int
    n_evaluations: int
    #: Whether `solve` gives the replies, so that there is nothing to search.
    is_exact: bool
    #: Whether `solve` has ever given more than one.
    has_several_replies: bool

    def at(self, y: Array) -> Evaluate: ...

    def solve(self, y: Array) -> Array: ...


class Subpopulation(NamedTuple):
    """Several `x` for one `y`, with the follower's view of them."""

    x: Array
    f: Array
    violation: Array

    @classmethod
    def of(cls, x: Array, evaluate: Evaluate) -> Subpopulation:
        f, g = evaluate(x)
        return cls(x, f, violations(f, g))

    def take(self, rows: Indices | Mask) -> Subpopulation:
        return Subpopulation(self.x[rows], self.f[rows], self.violation[rows])

    def join(self, other: Subpopulation) -> Subpopulation:
        return Subpopulation(*map(np.concatenate, zip(self, other, strict=True)))

    def best(self, size: int) -> Subpopulation:
        return self.take(best_first(self.f, self.violation)[:size])

    def is_nondominated(self) -> Mask:
        return np.asarray((ranks(self.f, self.violation) == 0) & (self.violation <= 0))

    def scale(self) -> Array:
        """The denominators of eq. 19."""
        f = self.f[is_defined(self.f)]
        if not len(f):
            return np.ones(f.shape[1])
        width = np.ptp(f, axis=0)
        return np.where(width > 1e-9 * np.abs(f).max(axis=0), width, 1.0)

    def typical_scale(self) -> Array:
        """Like `scale`, for a sample of the whole range, in which a few values may be vast."""
        f = self.f[is_defined(self.f)]
        if not len(f):
            return self.scale()
        width = np.median(f, axis=0) - f.min(axis=0)
        return np.where(width > 1e-9 * np.abs(np.median(f, axis=0)), width, self.scale())


def evolve(
    members: Subpopulation,
    evaluate: Evaluate,
    max_generations: int,
    tolerance: float,
    rng: np.random.Generator,
    mating_pool: Array | None = None,
) -> tuple[Subpopulation, int]:
    """Run NSGA-II until the hypervolume rule holds; give the result and the generations used."""
    size = len(members.x)
    # Until a member is feasible, progress is measured on the least violation.
    rule, feasibility_rule = HypervolumeRule(tolerance), HypervolumeRule(tolerance)
    members = members.best(size)
    for generation in range(1, max_generations + 1):
        pool = members.x if mating_pool is None else mating_pool
        first, second = pool[tournament(len(pool), (2, size), rng)]
        members = members.join(Subpopulation.of(breed(first, second, rng), evaluate)).best(size)
        if max_generations > WINDOW:
            if members.violation[0] > 0:
                feasibility_rule.record(members.violation[:1, None])
            else:
                rule.record(members.f[members.is_nondominated()])
            current = feasibility_rule if members.violation[0] > 0 else rule
            if generation % WINDOW == 0 and current.is_met():
                return members, generation
    return members, max_generations
