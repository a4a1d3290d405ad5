"""What instances and seeds add to the scores of all candidates alike.

A run's score is its candidate's effect, plus its instance's offset, plus its slot's, plus noise.
The offsets are random effects, with variances in units of the noise.
"""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from optuna_race._analysis.record import Costs, Indices
from optuna_race._core.statistics.ranks import Floats
from optuna_race._variants.guided.process import Observations, inverse

_SWEEPS, _RIDGE = 10, 0.01
# With fewer repeats of instances, what a seed adds cannot be told from what an instance does.
_MIN_REPEATS = 4
_USUAL_SLOT_VARIANCE = 0.1
_LEAST_VARIANCE, _MOST_VARIANCE = 0.01, 1e4
# The common level is left free.
_LEVEL_VARIANCE = 25.0


class Drawn(NamedTuple):
    instances: Floats
    """With the common level."""
    slots: Floats


class Offsets:
    def __init__(
        self, slot: Indices, instance_of: Indices, instance_variance: float, slot_variance: float
    ) -> None:
        self._slot, self._instance_of = slot, instance_of
        self._variances = instance_variance, slot_variance
        self._counts = np.bincount(slot, minlength=len(instance_of))
        self._kept = 1 / (1 + slot_variance * self._counts)
        self._weight = np.bincount(instance_of, self._kept * self._counts)
        self._precision = self._weight + 1 / instance_variance

    def of(
        self, scores: Floats, noise: float = 0.0, rng: np.random.Generator | None = None
    ) -> Drawn:
        """From scores less their candidates' effects. With ``rng``, a draw of what they may be."""

        def error(precision: Any) -> Floats | float:
            return (
                noise * rng.standard_normal(np.shape(precision)) / np.sqrt(precision)
                if rng
                else 0.0
            )

        instance_variance, slot_variance = self._variances
        sums = np.bincount(self._slot, scores, len(self._counts))
        totals = np.bincount(self._instance_of, self._kept * sums)
        share = 1 / (instance_variance * self._precision)
        level = (share @ totals) / (share @ self._weight) + error(share @ self._weight)
        instances = level + (totals - level * self._weight) / self._precision
        instances += error(self._precision)
        slots = slot_variance * self._kept * (sums - self._counts * instances[self._instance_of])
        return Drawn(instances, slots + error(self._counts + 1 / slot_variance))

    def by_run(self, drawn: Drawn) -> Floats:
        return np.asarray((drawn.instances[self._instance_of] + drawn.slots)[self._slot])

    def observations(self, who: Indices, scores: Floats, rows: Indices) -> Observations:
        """Generalised least squares for the effects of those who made the runs in ``rows``."""
        own = Offsets(self._slot[rows], self._instance_of, *self._variances)
        who, scores = np.unique(who[rows], return_inverse=True)[1], scores[rows]
        n = int(who.max()) + 1
        # The scores ride along as one more column.
        design = sparse.hstack([_membership(who).T, scores[:, None]], format="csr")
        by_slot = _membership(own._slot, len(own._counts)) @ design
        by_instance = _membership(own._instance_of) @ (by_slot * own._kept[:, None])
        products = design.T @ design
        products -= by_slot.T @ (by_slot * (own._variances[1] * own._kept)[:, None])
        products -= by_instance.T @ (by_instance * (1 / own._precision)[:, None])
        products = products.toarray()
        noise = inverse(products[:n, :n])
        effects = noise @ products[:n, n]
        residual = max(0.0, float(products[n, n] - effects @ products[:n, n]))
        return Observations(effects, noise + _LEVEL_VARIANCE, residual, len(who) - n)


def seeds_are_known(instance_of: Indices) -> bool:
    return bool(len(instance_of) - instance_of.max() - 1 >= _MIN_REPEATS)


def two_way_fit(costs: Costs, scores: Floats) -> tuple[Floats, Floats]:
    """Each slot's mean without its candidates' effects, and each run's error.

    Few candidates link one race to the next, so slots alone would take the search's progress for
    their own. The fit therefore starts from the instances, which come round again.
    """
    who, n_own = costs.who, np.bincount(costs.who)
    effects = np.zeros(len(n_own))
    for groups in costs.instance_of[costs.slot], costs.slot:
        sizes = np.bincount(groups)
        for _ in range(_SWEEPS):
            means = np.bincount(groups, scores - effects[who]) / sizes
            effects = np.bincount(who, scores - means[groups]) / (n_own + _RIDGE)
    return means, scores - effects[who] - means[costs.slot]


def fit_offsets(costs: Costs, scores: Floats) -> Offsets:
    """The variances by moments."""
    who, slot, instance_of = costs.who, costs.slot, costs.instance_of
    n_own, n_slot = np.bincount(who), np.bincount(slot)
    means, errors = two_way_fit(costs, scores)
    noise = max(errors @ errors / max(1, len(who) - len(n_own) - len(n_slot)), 1e-12)
    repeats = np.bincount(instance_of)
    levels = np.bincount(instance_of, means) / repeats
    between, within = levels.var() / noise, _USUAL_SLOT_VARIANCE
    if seeds_are_known(instance_of):
        squares = ((means - levels[instance_of]) ** 2).sum() / noise
        expected = ((1 - 1 / repeats[instance_of]) / n_slot).sum()
        within = (squares - expected) / (len(means) - len(repeats))
    variances = np.clip([between, within], _LEAST_VARIANCE, _MOST_VARIANCE)
    return Offsets(slot, instance_of, *variances)


def _membership(groups: Indices, n_groups: int | None = None) -> sparse.csr_array:
    """Groups x members."""
    shape = (n_groups or int(groups.max()) + 1, len(groups))
    return sparse.csr_array((np.ones(len(groups)), (groups, np.arange(len(groups)))), shape=shape)
