"""With one objective: when an attempt is over, and when enough attempts agree to stop."""

from __future__ import annotations

from itertools import pairwise

import numpy as np

from hblemo_sampler._algorithm.box import Array, Box
from hblemo_sampler._algorithm.members import Members

#: The restarts in a row that must find nothing better: at least, more for each further local
#: optimum that an attempt has ended in, and at most.
MIN_FRUITLESS, FRUITLESS_PER_OPTIMUM, MAX_FRUITLESS = 3, 2, 12
#: A new record must be better by this share; two ends that differ by less than the second are one.
PROGRESS, DISTINCT = 1e-7, 1e-3
#: An attempt that is behind must close this share of its gap to the record to count as moving.
CATCHING_UP = 0.1
#: An attempt that comes this near to where an earlier one ended, and is no better, is over.
NEAR = 0.01
#: The outcomes that must go by with nothing better. Small problems get more restarts from this.
MIN_QUIET = 150


class Restarts:
    """Follows the attempts of a search, each of which starts from new random points."""

    def __init__(self, upper: Box) -> None:
        self._upper = upper
        self.count = 0
        self.n_fruitless = 0
        self._n_quiet = 0
        # The distinct local optima: where attempts have ended, and with what value.
        self._ends: list[tuple[Array, float]] = []
        self._best = np.inf
        self._record = (np.inf, np.inf)
        self._n_at_record = 0
        self._spread = 0.0

    @property
    def n_optima(self) -> int:
        values = np.sort([value for _, value in self._ends])
        return len(values) - sum(
            not self._is_better(low, high, DISTINCT) for low, high in pairwise(values)
        )

    def agree(self) -> bool:
        """Whether another restart is unlikely to gain. Every optimum seen hints at unseen ones."""
        needed = min(MIN_FRUITLESS + FRUITLESS_PER_OPTIMUM * (self.n_optima - 1), MAX_FRUITLESS)
        return bool(self._ends) and self.n_fruitless >= needed and self._n_quiet >= MIN_QUIET

    def note(self, value: float) -> None:
        """A gain keeps the search going, even if the attempt that made it has only just begun."""
        if self._is_better(value, self._best, DISTINCT):
            self.rearm()

    def rearm(self) -> None:
        self.n_fruitless = self._n_quiet = 0

    def forget(self) -> None:
        """The record has been refuted, and so may other ends."""
        self.rearm()
        self._ends, self._best = [], np.inf
        self._record = (np.inf, np.inf)

    def is_due(self, population: Members, n_told: int, n_genes: int) -> bool:
        """Whether the attempt, which has had `n_told` outcomes, has stalled or met an old end."""
        violation, value = float(population.total_violation()[0]), float(population.values[0, 0])
        if not self._spread:
            self._spread = float(np.median(population.values) - population.values.min())
        is_behind = violation <= 0 and not self._is_better(value, self._best, PROGRESS)
        last_violation, last_value = self._record
        has_moved = self._is_better(value, last_value, PROGRESS)
        if is_behind:
            has_moved &= last_value - value > CATCHING_UP * (value - self._best)
        if violation < (1 - DISTINCT) * last_violation or (
            violation <= last_violation and has_moved
        ):
            self._record, self._n_at_record = (violation, value), n_told
        if n_told - self._n_at_record >= 20 + (10 if is_behind else 15) * n_genes:
            return True
        return is_behind and self._known_end(population, n_genes) is not None

    def restart(self, population: Members, n_told: int, n_genes: int) -> None:
        violation, value = float(population.total_violation()[0]), float(population.values[0, 0])
        self.n_fruitless += 1
        self._n_quiet += n_told
        if violation <= 0:
            if self._is_better(value, self._best, DISTINCT):
                self.n_fruitless, self._n_quiet = 0, n_told - self._n_at_record
            if self._known_end(population, n_genes) is None:
                self._ends.append((population.y[0], value))
            self._best = min(self._best, value)
        self.count += 1
        self._record, self._n_at_record = (np.inf, np.inf), 0

    def _known_end(self, population: Members, n_genes: int) -> Array | None:
        """The earlier end that the attempt has come to, by its place or by its value."""
        value = float(population.values[0, 0])
        for end, end_value in self._ends:
            if self._is_better(value, end_value, PROGRESS):
                continue
            distances = self._upper.distances(population.y[:2], end)
            is_near = self._upper.size == n_genes and distances.max() <= NEAR
            if is_near or (
                distances[0] <= NEAR and not self._is_better(end_value, value, DISTINCT)
            ):
                return end
        return None

    def _is_better(self, value: float, other: float, share: float) -> bool:
        # Relative to the value, unless that is near 0 or mostly a constant.
        return value < other - share * min(max(abs(value), 1.0), self._spread)
