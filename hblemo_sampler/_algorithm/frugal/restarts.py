"""When the frugal variant gives up its parents and starts afresh."""

from __future__ import annotations

import numpy as np

from hblemo_sampler._algorithm.box import Array, Box
from hblemo_sampler._algorithm.members import Members

#: With one objective, this many restarts in a row must find nothing better before it converges.
N_FRUITLESS = 4
PROGRESS = 1e-4
#: An attempt that comes this near to where an earlier one ended, and is no better, is over.
NEAR = 0.005


class Restarts:
    """Follows the attempts of a search with one objective."""

    def __init__(self, upper: Box) -> None:
        self._upper = upper
        self.count = 0
        self.n_fruitless = 0
        self._ends: list[tuple[Array, float]] = []
        self._record = (np.inf, np.inf)
        self._n_at_record = 0
        self._spread = 0.0

    def is_due(self, population: Members, n_told: int, n_genes: int) -> bool:
        """Whether the attempt, which has had `n_told` outcomes, has stalled."""
        violation, value = float(population.total_violation()[0]), float(population.values[0, 0])
        if not self._spread:
            self._spread = float(np.median(population.values) - population.values.min())
        best_violation, best_value = self._record
        if violation < (1 - PROGRESS) * best_violation or (
            violation <= best_violation and self._is_better(value, best_value)
        ):
            self._record, self._n_at_record = (violation, value), n_told
        if n_told - self._n_at_record >= 30 + 20 * n_genes:
            return True
        return n_told >= 20 + 10 * n_genes and any(
            not self._is_better(value, end_value)
            and self._upper.distances(population.y[:4], end).max() <= NEAR
            for end, end_value in self._ends
            if self._upper.size == n_genes
        )

    def restart(self, population: Members) -> None:
        violation, value = float(population.total_violation()[0]), float(population.values[0, 0])
        best = min((end_value for _, end_value in self._ends), default=np.inf)
        has_gained = violation <= 0 and self._is_better(value, best)
        self.n_fruitless = 0 if has_gained else self.n_fruitless + 1
        if violation <= 0:
            self._ends.append((population.y[0], value))
        self.count += 1
        self._record, self._n_at_record = (np.inf, np.inf), 0

    def _is_better(self, value: float, other: float) -> bool:
        # Relative to the value, unless that is near 0 or mostly a constant.
        size = min(max(abs(value), 1e-3 * min(self._spread, 1.0)), self._spread)
        return value < other - PROGRESS * size
