"""From runs on unlike slots to comparable effects of the candidates.

A run's score is its candidate's effect, plus levels for its slot, its instance and the whole study,
plus noise. The levels are random effects, and are integrated out.
"""

from collections.abc import Sequence

import numpy as np

from optuna_race._core.statistics.ranks import Floats
from optuna_race._model.process import Observations, inverse
from optuna_race._model.sample import Sample

_RIDGE = 1e-5
_SWEEPS = 8


class Regression:
    """Each candidate has an effect for each column of ``loadings``, which has a row for each run.

    ``variances`` are those of the three levels, where a run of weight 1 has the variance 1.
    """

    def __init__(
        self, sample: Sample, n: int, weights: Floats, loadings: Floats, variances: Sequence[float]
    ) -> None:
        self._slot, self._weights, self._loadings = sample.slot, weights, loadings
        self._columns = sample.who[:, None] + n * np.arange(loadings.shape[1])
        size, n_slots = n * loadings.shape[1], len(sample.instance_of)
        weighted = weights[:, None] * loadings
        pairs = size * self._columns[:, :, None] + self._columns[:, None]
        precision = _sums(pairs, weighted[:, :, None] * loadings[:, None], size, size)
        sums = _sums(size * sample.slot[:, None] + self._columns, weighted, n_slots, size)
        weight, self._layers = np.bincount(sample.slot, weights), []
        parents = sample.instance_of, np.zeros(len(sample.instances), int), np.zeros(1, int)
        for parent, variance in zip(parents, variances, strict=True):
            kept = 1 / (1 + variance * weight)
            self._layers.append((parent, variance, weight, kept))
            precision -= sums.T @ (sums * (variance * kept)[:, None])
            places = size * parent[:, None] + np.arange(size)
            sums = _sums(places, sums * kept[:, None], int(parent.max()) + 1, size)
            weight = np.bincount(parent, weight * kept)
        self._noise, self.log_precision = inverse(precision + _RIDGE * np.eye(size))
        self.log_volume = -float(sum(np.log(layer[3]).sum() for layer in self._layers))
        """What the levels add to the log determinant of a likelihood."""

    def levels(self, scores: Floats) -> tuple[Floats, Floats]:
        """By slot and by instance, from scores less their effects. Each includes those above."""
        totals = [np.bincount(self._slot, self._weights * scores)]
        for parent, _, _, kept in self._layers[:-1]:
            totals.append(np.bincount(parent, totals[-1] * kept))
        found = [np.zeros(1)]
        for (parent, variance, weight, kept), total in zip(
            self._layers[::-1], totals[::-1], strict=True
        ):
            above = found[-1][parent]
            found.append(above + variance * kept * (total - weight * above))
        return found[-1], found[-2]

    def observations(self, scores: Floats) -> Observations:
        left = self._weights * (scores - self.levels(scores)[0][self._slot])
        totals = _sums(self._columns, left[:, None] * self._loadings, 1, len(self._noise))[0]
        effects = self._noise @ totals
        residual = max(0.0, float(scores @ left - totals @ effects))
        n_free = int(np.count_nonzero(self._weights)) - len(effects)
        return Observations(effects, self._noise, residual, n_free)

    def by_run(self, effects: Floats) -> Floats:
        return np.asarray((effects.ravel()[self._columns] * self._loadings).sum(axis=1))


def rough_levels(sample: Sample, scores: Floats, weights: Floats) -> tuple[Floats, Floats]:
    """Each slot's level and each run's error, with no model of the candidates.

    Few candidates link one race to the next, so slots alone would take the search's progress for
    their own. The fit therefore starts from the instances, which come round again.
    """
    who, centre = sample.who, float(np.average(scores, weights=weights))
    scores, effects = scores - centre, np.zeros(int(who.max()) + 1)
    n_own = np.bincount(who, weights) + 0.01
    for groups in sample.instance_of[sample.slot], sample.slot:
        sizes = np.bincount(groups, weights) + 1e-9
        for _ in range(_SWEEPS):
            means = np.bincount(groups, weights * (scores - effects[who])) / sizes
            effects = np.bincount(who, weights * (scores - means[groups])) / n_own
    return centre + means, scores - effects[who] - means[sample.slot]


def _sums(places: np.ndarray, values: Floats, n_rows: int, n_columns: int) -> Floats:
    totals = np.bincount(places.ravel(), values.ravel(), n_rows * n_columns)
    return np.asarray(totals.reshape(n_rows, n_columns))
