"""The search of the follower's whole range, at one `y`, for better replies than those in hand."""

from __future__ import annotations

from collections.abc import Iterable
from itertools import product

import numpy as np
from scipy.spatial.distance import cdist

from hblemo_sampler._algorithm.box import Array, Box, Indices
from hblemo_sampler._algorithm.descent import SAME, Descent, Point
from hblemo_sampler._algorithm.follower import Subpopulation, evolve, is_defined
from hblemo_sampler._algorithm.ranking import ranks
from hblemo_sampler._algorithm.variation import latin_hypercube

#: A discrete follower with at most this many points has them all evaluated.
MAX_ENUMERATED = 4096
#: A mixed one with at most this many discrete combinations gets a local search from each.
MAX_COMBINATIONS = 64
MAX_STARTS = 24
MAX_HOLLOWS = 6
MAX_ROUNDS = 8
#: With this many basins, a follower is too rugged for local searches from random points alone.
RUGGED = 5
SCAN_SIZE = 32
PROBES = np.array([[0.15], [0.4], [0.7]])


def sample_size(box: Box) -> int:
    return min(24 + 8 * box.size, 64)


class RangeSearch:
    """Collects the local optima that samples, and local searches from them, lead to."""

    def __init__(self, descent: Descent, known: Iterable[Point], rng: np.random.Generator) -> None:
        self._descent, self._box, self._rng = descent, descent.box, rng
        self.points = list(known)
        #: One point of each basin found. A plateau, or a connected front, is one basin.
        self.basins = [point for point in self.points if point.violation <= 0][:1]

    def optima(self) -> list[Point]:
        """The certified points that no other beats; without any, the least infeasible point."""
        found = [p for p in self.points if p.certified and not any(map(p.loses_to, self.points))]
        return found or [min(self.points, key=self._order)._replace(certified=False)]

    def is_rugged(self) -> bool:
        return len(self.basins) >= RUGGED

    def descend(self, x: Array, *, is_aimed: bool = True) -> None:
        best = self._best() if self.points else None
        target = best.f if best is not None and best.certified and is_aimed else None
        point = self._descent.run(x, target)
        if any(point.certified <= p.certified and _is_same(point, p) for p in self.points):
            return
        self.points.append(point)
        if point.certified and all(self._is_apart(point, other) for other in self.basins):
            self.basins.append(point)

    def sample(self, size: int, first: Subpopulation | None = None) -> Subpopulation:
        """Evaluate new points, and search from those that look like other basins."""
        members = Subpopulation.of(self._draw(size), self._descent.evaluate)
        members = members if first is None else first.join(members)
        self._follow(members)
        return members

    def borrow(self, other: Array) -> None:
        """Take from `other` each variable that improves the best point, and search from there."""
        best = self._best()
        mixed = np.where(np.eye(self._box.size), other, best.x)
        members = Subpopulation.of(mixed, self._descent.evaluate)
        if (is_better := best.is_beaten_by(members.f, members.violation)).any():
            self.descend(np.where(is_better, other, best.x))

    def exhaust(self) -> bool:
        """Try every point, or every combination of the discrete variables, if they are few."""
        box = self._box
        is_mixed = box.continuous.any()
        if not box.discrete.any() or box.n_points > (
            MAX_COMBINATIONS if is_mixed else MAX_ENUMERATED
        ):
            return False
        if is_mixed:
            for x in box.grid(self._best().x if self.points else np.full(box.size, 0.5)):
                self.descend(x)
            return False
        members = Subpopulation.of(box.grid(np.zeros(box.size)), self._descent.evaluate)
        is_feasible = members.violation <= 0
        best = ranks(members.f, members.violation) == 0
        for row in self._rng.permutation(np.flatnonzero(best))[:MAX_STARTS]:
            x, f, violation = (column[row] for column in members)
            if not any((x == point.x).all() for point in self.points):
                error = 1e-14 * np.abs(f)
                self.points.append(Point(x, f, float(violation), bool(is_feasible[row]), error))
        for point in list(self.points):
            beating = np.flatnonzero(point.is_beaten_by(members.f, members.violation) & best)
            if len(beating) and not any(map(point.loses_to, self.points)):
                self.descend(members.x[beating[0]])
        return True

    def thoroughly(
        self,
        first: Subpopulation,
        n_starts: int,
        population_size: int,
        max_generations: int,
        *,
        is_charted: bool = False,
    ) -> None:
        """Search from `first`, a sample of the whole range, with effort that grows with the basins.

        Samples say little about a thin feasible set, so `n_starts` searches are made regardless.
        A follower that `is_charted` is rugged, and random starts no longer find better basins.
        """
        if not self.points:
            self.descend(first.best(1).x[0])
        extremes = self._extremes()
        members = self.sample(sample_size(self._box) // 2, first.join(extremes))
        unused = members.x[is_defined(members.f)]
        tried = np.array([point.x for point in self.points])
        for count in range(n_starts if is_charted else MAX_STARTS):
            if count >= n_starts + 3 * (len(self.basins) - 1) * (self._box.size > 1):
                break
            if len(unused):
                # The farthest of a few: far from what is known, but not always a corner.
                few = self._rng.permutation(unused)[:4]
                x = few[cdist(self._box.embed(few), self._box.embed(tried)).min(axis=1).argmax()]
                tried = np.vstack([tried, x])
                self.descend(x, is_aimed=False)
        if self._best().certified:
            for x in self._descent.possible_ties(self._best(), self._rng):
                self.descend(x)
        if first.f.shape[1] == 1 and len(self.optima()) > len(self.basins):
            # Ties within a basin are a plateau or a face, and searches from afar reach its ends.
            for x in self._rng.permutation(extremes.x)[:MAX_HOLLOWS]:
                self.descend(x)
        if is_charted or self.is_rugged() or self._box.n_points > MAX_COMBINATIONS:
            pool = self._with_known(members)
            evolved = evolve(
                pool.best(population_size), self._descent.evaluate, max_generations, 0.1, self._rng
            )[0]
            self._follow(evolved._replace(x=self._box.snap(evolved.x)))
            self._scan_axes()

    def _scan_axes(self) -> None:
        """Look along each axis through the best point, until that finds nothing better."""
        for _ in range(MAX_ROUNDS):
            before = self._best()
            for axis in range(self._box.size):
                line = np.tile(self._best().x, (SCAN_SIZE, 1))
                line[:, axis] = latin_hypercube(SCAN_SIZE, 1, self._rng)[:, 0]
                line = np.unique(self._box.snap(line), axis=0)
                members = Subpopulation.of(line, self._descent.evaluate)
                for row in _line_minima(line[:, axis], self._merit(members))[:3]:
                    self.descend(line[row])
            if not before.loses_to(self._best()):
                return

    def _follow(self, members: Subpopulation) -> None:
        for x in self._hollows(members):
            self.descend(x)
        for _ in range(MAX_ROUNDS):
            beats = [p.is_beaten_by(members.f, members.violation) for p in self.optima()]
            if not np.any(beats):
                break
            x = members.take(np.any(beats, axis=0)).best(1).x[0]
            self.descend(x, is_aimed=False)
            # Even if its local search fails, a feasible sample refutes what it beats.
            row = (members.x == x).all(axis=1).argmax()
            self.points.append(Point(x, members.f[row], 0.0, False, 0 * members.f[row]))
            members = members.take((members.x != x).any(axis=1))
        self._note_ties(members)

    def _note_ties(self, members: Subpopulation) -> None:
        """Samples that are as good as the best point: the follower is indifferent there."""
        best = self._best()
        is_tied = (np.abs(members.f - best.f) <= best.error).all(axis=1) & (members.violation <= 0)
        is_tied &= np.abs(members.x - best.x).max(axis=1) > SAME
        tied = members.x[is_tied & best.certified]
        # The leader's favourite is most often at an end of a plateau.
        for x in tied[np.argsort(-np.abs(tied - 0.5).sum(axis=1))][:4]:
            self.descend(x, is_aimed=False)

    def _hollows(self, members: Subpopulation) -> list[Array]:
        """Samples that are better than their neighbours, and not on the way to a better point."""
        n_samples, box = len(members.x), self._box
        members = self._with_known(members)
        merit = self._merit(members)
        merit[n_samples:] -= 1e-9  # Known optima come first among equals.
        if box.size == 1 and not box.unordered.any():
            rows = _line_minima(members.x[:, 0], merit)
            return list(members.x[rows[rows < n_samples][:MAX_HOLLOWS]])
        distances = cdist(box.embed(members.x[:n_samples]), box.embed(members.x))
        neighbours = distances.argsort(axis=1)[:, : 2 + min(2 * box.size, len(merit) // 4)]
        is_hollow = (merit[neighbours] >= merit[:n_samples, None]).all(axis=1)
        rows = np.flatnonzero(is_hollow & is_defined(members.f[:n_samples]))
        starts = []
        for row in rows[merit[rows].argsort()][:MAX_HOLLOWS]:
            better = np.where(merit < merit[row], distances[row], np.inf)
            if np.isinf(better.min()) or self._has_hill(members, row, int(better.argmin())):
                starts.append(members.x[row])
        return starts

    def _has_hill(self, members: Subpopulation, row: int, other: int) -> bool:
        """Whether the way between two members shows that the follower is not convex."""
        ends = members.take(np.array([row, other]))
        way = self._box.snap(ends.x[0] + PROBES * (ends.x[1] - ends.x[0]))
        probes = Subpopulation.of(way, self._descent.evaluate)
        for at_ends, on_way in [
            (ends.violation, probes.violation),
            (self._achievement(ends.f), self._achievement(probes.f)),
        ]:
            chord = at_ends[0] + PROBES[:, 0] * (at_ends[1] - at_ends[0])
            if (on_way > chord + 1e-6 * np.abs(at_ends).max() + 1e-9).any():
                return True
        return False

    def _is_apart(self, point: Point, other: Point) -> bool:
        if _is_same(point, other):
            return False
        if point.loses_to(other) or other.loses_to(point):
            return True
        if len(point.f) > 1 or (point.x != other.x)[self._box.discrete].any():
            return len(point.f) == 1
        between = Subpopulation.of(0.6 * point.x[None] + 0.4 * other.x, self._descent.evaluate)
        is_worse = between.f[0] > point.f + point.error + other.error
        return bool(between.violation[0] > 1e-6 or is_worse.any())

    def _draw(self, size: int) -> Array:
        """Half over the whole range; the rest near the best point, or along an axis through it."""
        n, rng, centre = self._box.size, self._rng, self._best().x
        x = latin_hypercube(size, n, rng)
        kind = np.arange(size)[:, None] % 4
        radii = 10 ** rng.uniform(-2.5, -0.5, (size, 1))
        x = np.where(kind == 3, centre + radii * rng.standard_normal((size, n)) / n**0.5, x)
        is_held = np.arange(n) != rng.integers(n, size=(size, 1))
        return self._box.snap(np.where((kind == 1) & is_held, centre, x))

    def _extremes(self) -> Subpopulation:
        """Where a concave objective has its optima: corners, and the ends of the best's axes."""
        n = self._box.size
        ends = np.where(np.tile(np.eye(n), (2, 1)), np.repeat([[0], [1]], n, 0), self._best().x)
        if n <= 3:
            ends = np.vstack([ends, list(product([0.0, 1.0], repeat=n))])
        return Subpopulation.of(np.unique(self._box.snap(ends), axis=0), self._descent.evaluate)

    def _with_known(self, members: Subpopulation) -> Subpopulation:
        rows = [(point.x, point.f, point.violation) for point in self.points]
        return members.join(Subpopulation(*map(np.array, zip(*rows, strict=True))))

    def _best(self) -> Point:
        """The first point that none beats, so that a reply under test keeps its place."""
        return self.optima()[0]

    def _achievement(self, f: Array) -> Array:
        return np.asarray(((f - self._best().f) / self._descent.scale).max(axis=1))

    def _merit(self, members: Subpopulation) -> Array:
        """Eq. 19 against the best point, with infeasible members after all the feasible."""
        is_feasible = members.violation <= 0
        achievement = self._achievement(members.f)
        worst = achievement[is_feasible].max(initial=0.0)
        return np.where(is_feasible, achievement, worst + 1 + members.violation)

    @staticmethod
    def _order(point: Point) -> tuple[float, float]:
        return point.violation, float(point.f.sum())


def _is_same(point: Point, other: Point) -> bool:
    is_near = np.abs(point.x - other.x).max() <= SAME
    return bool(is_near) and not point.loses_to(other) and not other.loses_to(point)


def _line_minima(places: Array, merit: Array) -> Indices:
    """The points of a line that are better than both neighbours, best first."""
    order = np.lexsort((merit, places))
    order = order[np.unique(places[order], return_index=True)[1]]
    padded = np.concatenate([[np.inf], merit[order], [np.inf]])
    rows = order[(padded[1:-1] < padded[:-2]) & (padded[1:-1] < padded[2:])]
    return np.asarray(rows[merit[rows].argsort()])
