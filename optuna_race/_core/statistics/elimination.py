"""A statistical test as a value, so that a study can store which one it used."""

from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from optuna_race._core.statistics.friedman import friedman_test, friedman_wins
from optuna_race._core.statistics.ranks import Floats, Mask, as_costs, mean_ranks, undominated
from optuna_race._core.statistics.t_test import (
    Correction,
    mean_costs,
    t_test_survivors,
    t_test_wins,
)


class Elimination(NamedTuple):
    test: Literal["friedman", "t"] = "friedman"
    confidence: float = 0.95
    correction: Correction = None

    def survivors(self, costs: ArrayLike) -> Mask:
        table = as_costs(costs, ndim=(2, 3))
        if table.ndim == 3:
            tables = np.moveaxis(table, 2, 0)
            scores = np.array([self.scores(own) for own in tables])
            return undominated(scores, np.array([self._wins(own) for own in tables]))
        if self.test == "t":
            return t_test_survivors(table, self.confidence, self.correction)
        return friedman_test(table, self.confidence).survivors

    def scores(self, costs: Floats) -> Floats:
        return mean_costs(costs) if self.test == "t" else mean_ranks(costs)

    def _wins(self, costs: Floats) -> Mask:
        if self.test == "t":
            return t_test_wins(costs, self.confidence, self.correction)
        return friedman_wins(costs, self.confidence)
