"""How the frugal variant finds replies: by local search, and what other `y` have shown."""

from __future__ import annotations

from collections import deque
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from hblemo_sampler._algorithm.box import Array, Box, Mask
from hblemo_sampler._algorithm.descent import SAME, Descent, Point
from hblemo_sampler._algorithm.follower import Follower, Subpopulation
from hblemo_sampler._algorithm.frugal.range_search import MAX_COMBINATIONS, RangeSearch
from hblemo_sampler._algorithm.members import Reply
from hblemo_sampler._algorithm.variation import latin_hypercube

N_REMEMBERED = 256
#: The best basins of a search that are tried again at other `y`.
N_BASINS = 4
#: Of those, the most that are tried for a reply that may never lead.
N_HASTY = 2
#: A `y` this far from every thorough search, as a share of the box's diagonal, needs its own.
FAR = 0.03
#: Thorough searches of one `y`, after which there is no more to learn from another.
MAX_REPEATS = 3
#: After this many thorough searches with no second basin, most only sample.
N_DOUBTFUL = 12
N_EARLY_SAMPLES = 64
#: A thorough search is calm if the basins known from other `y` held its best reply. After so many
#: in a row, other basins are no reason for more. A rugged follower gets random starts again then.
N_CALM = 8
MAX_GENERATIONS = 50
#: The steps in `y` that are spent on following a basin.
MAX_TRACKING_STEPS = 14


class Findings(NamedTuple):
    """What a search of the range has shown at one `y`."""

    y: Array
    basins: Array
    scale: Array
    has_ties: bool


class ReplySearch:
    """The follower's side of the frugal variant."""

    def __init__(
        self, upper: Box, follower: Follower, population_size: int, max_generations: int
    ) -> None:
        self._upper, self._follower, self._box = upper, follower, follower.box
        self._population_size = population_size
        self._max_generations = min(max_generations, MAX_GENERATIONS)
        self._thorough: deque[Findings] = deque(maxlen=N_REMEMBERED)
        # The searches that came upon a basin to which no earlier one led.
        self._discoveries: deque[Findings] = deque(maxlen=N_REMEMBERED)
        # The `y` to which a basin could not be followed.
        self._dead_ends: deque[Findings] = deque(maxlen=N_REMEMBERED)
        self._n_thorough = 0
        self._n_calm, self._is_rugged, self._is_doubted = 0, False, False
        self._ignored: Mask | None = None
        # How often, lately, a search of the range has refuted a reply.
        self._failure_rate = 0.0
        #: The `y` of discoveries since this list was last emptied.
        self.news: list[Array] = []

    def has_choice(self, y: Array) -> bool:
        """Whether the follower is likely to leave the leader several replies near `y`."""
        return any(each.has_ties for each in self._nearest(self._thorough, y, 1))

    def is_far(self, y: Array) -> bool:
        distance = self._distances(self._thorough, y).min(initial=np.inf)
        return bool(distance > FAR * self._upper.size**0.5)

    def is_doubtful(self) -> bool:
        """Whether the follower has shown a second basin, or not yet had the chance."""
        is_unsettled = bool(self._discoveries) and self._n_calm < N_CALM
        return is_unsettled or self._n_thorough < N_DOUBTFUL

    def is_charted(self) -> bool:
        """Whether the follower has many basins, of which the best seem to be known."""
        return self._is_rugged and self._n_calm % N_CALM > 0

    def doubt(self) -> None:
        """Make the next challenge a thorough search that takes nothing for granted."""
        self._n_calm, self._is_doubted = 0, True

    def latest_reply(self) -> Array:
        """The best of the latest thorough search, which had all earlier basins to choose from."""
        return np.asarray(self._thorough[-1].basins[0])

    def n_searches(self, y: Array) -> int:
        return int((self._distances(self._thorough, y) == 0).sum())

    def search(self, y: Array, rng: np.random.Generator, start: Array | None = None) -> list[Point]:
        """The optima that a thorough search finds, or one uncertified point."""
        if self.n_searches(y) >= MAX_REPEATS:
            return [self.quick(y, self._nearest(self._thorough, y, 1)[0].basins[0], rng)]
        return self._thorough_search(y, rng, start, is_reply=False).optima()

    def quick(self, y: Array, start: Array, rng: np.random.Generator) -> Point:
        """Local search from `start`, and from the other basins known near `y`."""
        descent = self._descent(y)
        point = descent.run(start)
        self._ignored = descent.ignored
        if self._discoveries:
            search = RangeSearch(descent, [point], rng)
            if self.is_charted():
                search.borrow(self.latest_reply())
            for x in self._other_basins(y, point, descent, is_hasty=True):
                search.descend(x)
            point = search.optima()[0]
        return point

    def is_quick_enough(self) -> bool:
        """Whether `quick` will do for a reply that may never lead."""
        is_small = not self._box.continuous.any() and self._box.n_points <= MAX_COMBINATIONS
        return bool(self._thorough) and not is_small and self._failure_rate < 0.3

    def has_found_a_plateau(self, y: Array) -> bool:
        """Whether the latest `quick` met ignored variables where none were expected."""
        return self._ignored is not None and bool(self._ignored.any()) and not self.has_choice(y)

    def challenge(
        self, reply: Reply, n_samples: int, rng: np.random.Generator
    ) -> tuple[bool, list[Point]]:
        """Whether a certified reply stands a search of the range, and the other optima found."""
        y = reply.y
        is_doubted, self._is_doubted = self._is_doubted, False
        if is_doubted or self.is_far(y) or (self._box.discrete.any() and not self.n_searches(y)):
            search = self._thorough_search(y, rng, reply.x, is_reply=True)
        else:
            descent = self._descent(y)
            search = RangeSearch(descent, [descent.at(reply.x)], rng)
            if not search.exhaust():
                for x in self._other_basins(y, search.points[0], descent):
                    search.descend(x)
                n_known = len(search.points)
                self._recover_basin(y, search)
                if n_samples:
                    search.sample(n_samples)
                self._note_discovery(self._findings(y, search, descent), search, n_known)
        own = search.points[0]
        stands = not any(map(own.loses_to, search.points))
        self._failure_rate += 0.1 * ((not stands) - self._failure_rate)
        self._n_calm *= stands
        return stands, [point for point in search.optima() if point.certified and point is not own]

    def _thorough_search(
        self, y: Array, rng: np.random.Generator, start: Array | None, *, is_reply: bool
    ) -> RangeSearch:
        box, evaluate = self._box, self._follower.at(y)
        x = box.snap(latin_hypercube(self._population_size, box.size, rng))
        first = Subpopulation.of(x, evaluate)
        descent = Descent(evaluate, box, first.typical_scale(), self._ignored)
        known = [] if start is None else [descent.at(start) if is_reply else descent.run(start)]
        search = RangeSearch(descent, known, rng)
        n_known = None
        if not search.exhaust():
            if not search.points:
                search.descend(first.best(1).x[0])
            for x in self._other_basins(y, search.points[0], descent):
                search.descend(x)
            n_known = len(search.points)
            carried = search.optima()[0]
            is_charted = self.is_charted()
            if not is_charted:
                self._recover_basin(y, search)
            if self._n_thorough < N_DOUBTFUL and (self._n_thorough or box.size == 1):
                # A narrow basin is best found early, before trials that miss it have finished.
                search.sample(N_EARLY_SAMPLES)
            is_doubtful = self.is_doubtful()
            n_starts = int(self._n_thorough > 0 and (is_doubtful or self._n_thorough % 4 == 0))
            if is_doubtful and np.mean(first.violation > 0) > 0.9 and box.size > 1:
                n_starts += 2
            search.thoroughly(
                first, n_starts, self._population_size, self._max_generations, is_charted=is_charted
            )
            is_calm = len(carried.f) == 1 and not any(map(carried.loses_to, search.points))
            self._n_calm = (self._n_calm + 1) * is_calm
            self._is_rugged = is_charted or search.is_rugged()
        if start is not None and not is_reply:
            has_failed = any(map(known[0].loses_to, search.points))
            self._failure_rate += 0.1 * (has_failed - self._failure_rate)
        self._n_thorough += 1
        self._ignored = descent.ignored
        findings = self._findings(y, search, descent)
        self._thorough.append(findings)
        if n_known is not None:
            self._note_discovery(findings, search, n_known)
        return search

    def _findings(self, y: Array, search: RangeSearch, descent: Descent) -> Findings:
        optima = search.optima()
        basins = sorted(search.basins, key=lambda point: sum(map(point.loses_to, search.basins)))
        x = np.array([point.x for point in basins[:N_BASINS] or optima[:1]])
        has_ties = len(descent.scale) > 1 or np.ptp([p.x for p in optima], axis=0).max() > SAME
        is_flat = descent.ignored is not None and descent.ignored.any()
        return Findings(y, x, descent.scale, bool(has_ties or is_flat))

    def _note_discovery(self, findings: Findings, search: RangeSearch, n_known: int) -> None:
        new = [p.x for p in search.points[n_known:] if p.certified]
        if len(search.basins) > 1 and any((findings.basins == x).all(axis=1).any() for x in new):
            self._discoveries.append(findings)
            self.news.append(findings.y)

    def _other_basins(
        self, y: Array, point: Point, descent: Descent, *, is_hasty: bool = False
    ) -> list[Array]:
        """Starts in the basins seen near `y`, but for that of `point`."""
        if not self._discoveries:
            return []
        starts: list[Array] = []
        sources = self._nearest(self._thorough, y, 1) + self._nearest(self._discoveries, y, 2)
        for findings in [*sources, self._discoveries[-1]]:
            gaps = np.abs(findings.basins - point.x).max(axis=1)
            # Basins drift with `y`, so the nearest is most likely the point's own.
            is_own = (gaps == gaps.min()) & (gaps < (0.1 if is_hasty else SAME)) & point.certified
            for x in findings.basins[~is_own]:
                if all(np.abs(x - other).max() > 0.02 for other in starts):
                    starts.append(x)
        if not (is_hasty and starts and point.certified):
            return starts
        members = Subpopulation.of(np.array(starts), descent.evaluate)
        is_hopeless = ((members.f - point.f) / descent.scale).min(axis=1) > 0.25
        kept = members.take(~(is_hopeless & (members.violation <= 0)))
        return list(kept.x[kept.f.sum(axis=1).argsort()[:N_HASTY]])

    def _recover_basin(self, y: Array, search: RangeSearch) -> None:
        """A narrow basin that moves with `y` is not where it was seen. Follow it in small steps."""
        for source in self._nearest(self._discoveries, y, 1):
            x, *others = source.basins
            if not others or len(source.scale) > 1:
                return
            radius = np.abs(np.array(others) - x).max(axis=1).min() / 2
            if any(np.abs(point.x - x).max() < radius for point in search.points):
                return
            if self._distances(self._dead_ends, y).min(initial=np.inf) < FAR / 3:
                return
            done, step, slope = 0.0, 0.25, 0 * x
            for _ in range(MAX_TRACKING_STEPS):
                step = min(step, 1 - done)
                guess = (x + step * slope).clip(0.0, 1.0)
                between = self._upper.snap(y + (1 - done - step) * (source.y - y))
                point = self._descent(between).run(guess)
                if not point.certified or np.abs(point.x - guess).max() >= radius:
                    step /= 4
                elif done + step > 1 - 1e-9:
                    search.descend(point.x)
                    return
                else:
                    x, slope, done, step = point.x, (point.x - x) / step, done + step, 3 * step
                if step < 1e-3:
                    break
            self._dead_ends.append(source._replace(y=y))

    def _descent(self, y: Array) -> Descent:
        scale = self._nearest(self._thorough, y, 1)[0].scale
        return Descent(self._follower.at(y), self._box, scale, self._ignored)

    def _distances(self, findings: Sequence[Findings], y: Array) -> Array:
        known = np.array([each.y for each in findings]).reshape(len(findings), self._upper.size)
        return self._upper.distances(known, y)

    def _nearest(self, findings: Sequence[Findings], y: Array, count: int) -> list[Findings]:
        """Among equally near ones, the newest first."""
        order = self._distances(findings, y)[::-1].argsort(kind="stable")[:count]
        return [findings[-1 - row] for row in order]
