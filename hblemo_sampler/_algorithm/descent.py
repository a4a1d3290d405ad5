"""Local search for a follower with variables of any kind, at one `y`."""

from __future__ import annotations

from itertools import combinations
from typing import NamedTuple

import numpy as np

from hblemo_sampler._algorithm.box import Array, Box, Mask
from hblemo_sampler._algorithm.certificate import Stencil
from hblemo_sampler._algorithm.follower import Evaluate, Subpopulation, is_defined, violations
from hblemo_sampler._algorithm.local_search import local_search
from hblemo_sampler._algorithm.members import Reply
from hblemo_sampler._algorithm.sqp import Measured, Model

#: Objectives that differ by less than this share of their spread are equal.
TIE = 1e-9
#: Optima nearer than this, as a share of each range, are the same.
SAME = 1e-3
TILT = 1e-3
MAX_MOVES = 200
MAX_PAIRED_MOVES = 2000


class Point(NamedTuple):
    """Where a local search has ended."""

    x: Array
    f: Array
    violation: float
    certified: bool
    #: How far `f` may lie above the exact local optimum.
    error: Array

    def reply(self, y: Array) -> Reply:
        return Reply(y, self.x, self.f, self.violation, self.certified)

    def is_beaten_by(self, f: Array, violation: Array | float) -> Mask:
        """Which rivals the follower would rather have."""
        if self.violation > 0:
            return np.asarray(violation <= 0)
        is_better = (f <= self.f).all(axis=-1) & (f < self.f - self.error).any(axis=-1)
        return np.asarray(is_better & (violation <= 0))

    def loses_to(self, other: Point) -> bool:
        return bool(self.is_beaten_by(other.f, other.violation))


class Descent:
    """Continuous variables move by `local_search`, and discrete ones to better neighbours."""

    def __init__(
        self, evaluate: Evaluate, box: Box, scale: Array, ignored: Mask | None = None
    ) -> None:
        self.evaluate, self.box, self.scale = evaluate, box, scale
        #: The continuous variables that had no effect at the latest optimum.
        self.ignored = ignored

    def run(self, x: Array, target: Array | None = None) -> Point:
        """Search from `x`, first for a point that dominates the objectives `target`, if given."""
        point = self._settle(self.box.snap(x), target)
        if not self.box.discrete.any():
            return point
        for _ in range(MAX_MOVES):
            better = self._better_neighbour(point)
            if better is None:
                return point
            point = better
        return point._replace(certified=False)

    def at(self, x: Array) -> Point:
        """A reply that was certified before."""
        free = self.box.continuous
        return self._point(x, Stencil.at(self._holding(x), x[free], self.ignored), True)

    def possible_ties(self, point: Point, rng: np.random.Generator) -> list[Array]:
        """The ends of the optimal face that `point` may lie on: where slight tilts of `f` lead."""
        free = self.box.continuous
        stencil = Stencil.at(self._holding(point.x), point.x[free], self.ignored)
        if len(point.f) > 1 or free.sum() < 2 or not stencil.touched.any():
            return []
        tilt = TILT * np.abs(stencil.df).max() * rng.standard_normal(len(stencil.x))
        tilt = (np.array([[1], [-1]]) * tilt * stencil.has_room)[..., None]
        ends = np.tile(point.x, (2, 1))
        for end, sign in zip(ends, (1, -1), strict=True):
            tilted = stencil._replace(df=stencil.df + sign * tilt)
            end[free] = Model(tilted, self.scale).minimise()[0]
        return list(ends[np.abs(ends - point.x).max(axis=1) > SAME])

    def _settle(self, x: Array, target: Array | None = None) -> Point:
        """The best continuous variables for the discrete ones of `x`."""
        evaluate, start = self._holding(x), x[self.box.continuous]
        if not len(start):
            stencil = Stencil.at(evaluate, start)
            return self._point(x, stencil, stencil.is_feasible())
        if target is not None and len(target) > 1:
            stencil = Stencil.at(evaluate, start, self.ignored)
            if is_defined(stencil.f):
                start = Measured(evaluate, stencil, self.scale, target).minimise()[0]
        stencil, certified = local_search(evaluate, start, self.scale, self.ignored)
        if certified:
            self.ignored = stencil.ignored
        return self._point(x, stencil, certified)

    def _holding(self, x: Array) -> Evaluate:
        """The follower as a function of the continuous variables alone."""
        if self.box.continuous.all():
            return self.evaluate

        def evaluate(values: Array) -> tuple[Array, Array]:
            points = np.tile(x, (len(values), 1))
            points[:, self.box.continuous] = values
            return self.evaluate(points)

        return evaluate

    def _point(self, x: Array, stencil: Stencil, certified: bool) -> Point:
        x = x.copy()
        x[self.box.continuous] = stencil.x
        is_feasible = certified or stencil.is_feasible()
        violation = 0.0 if is_feasible else float(violations(stencil.f, stencil.g))
        error = 1e-14 * np.abs(stencil.f)
        if len(stencil.x):
            # A variable that rests on a bound is exact, however steep the objectives are there.
            is_loose = (stencil.steps > 0).all(axis=0) | stencil.undefined.any(axis=0)
            error += np.abs(stencil.df[:, is_loose]).max(axis=0, initial=0.0).sum(axis=0)
            error += TIE * self.scale
        return Point(x, stencil.f, violation, certified, error)

    def _better_neighbour(self, point: Point) -> Point | None:
        singles = self.box.neighbours(point.x, far=True)
        for moves in (singles, self._paired_moves(point.x)):
            if not len(moves):
                continue
            members = Subpopulation.of(moves, self.evaluate)
            is_better = _improves(point, members.f, members.violation)
            if is_better.any():
                found = self._settle(members.take(is_better).best(1).x[0])
                if _improves(point, found.f, found.violation):
                    return found
        if self.box.continuous.any():
            # A discrete move may pay only once the continuous variables have followed it.
            for x in self.box.neighbours(point.x, far=False):
                found = self._settle(x, point.f if point.certified else None)
                if _improves(point, found.f, found.violation):
                    return found
        return None

    def _paired_moves(self, x: Array) -> Array:
        """Two variables at once, as a budget or an equality demands."""
        moves = self.box.neighbours(x, far=False) - x
        axes = np.abs(moves).argmax(axis=1) if len(moves) else []
        pairs = [(i, j) for i, j in combinations(range(len(moves)), 2) if axes[i] != axes[j]]
        if not pairs:
            return moves[:0]
        chosen = np.array(pairs)[:: 1 + len(pairs) // MAX_PAIRED_MOVES]
        return self.box.snap(x + moves[chosen].sum(axis=1))


def _improves(point: Point, f: Array, violation: Array | float) -> Mask:
    return np.asarray(point.is_beaten_by(f, violation) | (violation < 0.999 * point.violation))
