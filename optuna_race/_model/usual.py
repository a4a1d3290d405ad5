"""What a run usually costs, by its configuration and its instance.

Costs become scores on a scale that is logarithmic away from 0, and whose bad end is drawn in as far
as bad runs scatter more than good ones. A run that gave up is known only to cost more than its
bound. One that is far worse than expected is a disaster, and is priced apart.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import special, stats

from optuna_race._core.statistics.ranks import Floats
from optuna_race._model.process import Kernel, Posterior, Prior
from optuna_race._model.regression import Regression, rough_levels
from optuna_race._model.sample import Sample

PRIOR = Prior((0.45, 0.5, 0.03, 0.07, 0.3), (1, 1, 1.5, 0.5, 2))
_PASSES = 4
# The scale bends at this quantile of the scores, sharply or gently.
_KNEE, _BENDS = 0.7, (1, 5)
# A run counts as no further from the usual than so many deviations of the noise, or else of all
# scores. A disaster lies so many times as far.
_FENCE, _LEAST_FENCE, _DISASTER = 2.5, 1.2, 1.5
# Sums of costs must not overflow.
_LARGEST = 1e300


class Usual:
    """Effects are in units of ``spread``, and are 0 for the average run."""

    def __init__(
        self, sample: Sample, column: int, aggregate: str, kernel: Kernel, n_steps: int
    ) -> None:
        costs = sample.costs[:, column].clip(-_LARGEST, _LARGEST)
        self._sample, self._gave_up = sample, sample.gave_up & (column == 0)
        if aggregate == "rank":
            costs, self._gave_up = _normal_scores(sample, costs), np.zeros(len(costs), bool)
        self.measured = ~np.isnan(costs)
        finished = np.bincount(sample.slot, self.measured & ~self._gave_up) > 0
        self._lost = ~finished & (np.bincount(sample.slot, self._gave_up) > 0)
        finished = finished[sample.slot]
        # A bound says less than a cost, and next to nothing where nobody finished.
        weights = np.where(self._gave_up, np.where(finished, 0.6, 0.02), 1) * self.measured
        costs = np.where(self.measured, costs, np.nanmedian(costs))
        self.range = costs.min(), costs.max()
        self._unit = _unit(sample, costs, weights, aggregate)
        self._scores, self._weights = self.compress(costs), weights
        self._levels = rough_levels(sample, self._scores, weights)[0]
        self.spread, floor = 1.0, max(1e-9 * np.abs(self._scores).max(), 1e-12)
        self.resolution = max(_deviation(self._aligned(_BENDS[0]), weights), floor)
        """A deviation of the scores that hopeless candidates do not inflate."""
        self._bend = min(_BENDS, key=self._misfit)
        self.spread = max(_deviation(self._aligned(self._bend), weights), floor)
        self._centre = float(self._levels.mean())

        self._variances = _level_variances(
            sample, self._levels / self.spread, weights, kernel.noise
        )
        self._variances[0] += 5 if aggregate == "rank" else 0
        # An instance's hardness must not be one run's bad luck, so it comes from a fit without it.
        loadings = np.ones((len(costs), 1))
        self._fit(kernel, loadings)
        levels = self.levels - self.levels.mean()
        self.hardness = (levels / (levels.std() + self.resolution)).clip(-3, 3)
        if aggregate != "rank" and len(levels) > 1:
            loadings = np.column_stack([loadings, self.hardness[sample.instance_of][sample.slot]])
            self._fit(kernel, loadings)
        if n_steps:
            self._fit(self.posterior.learnt(n_steps), loadings)

    def compress(self, costs: Floats) -> Floats:
        return np.asarray(np.arcsinh(costs / self._unit))

    def expand(self, scores: Floats) -> Floats:
        top = self.compress(np.abs(self.range).max()) + 5
        return np.asarray(np.sinh(scores.clip(-top, top)) * self._unit)

    def costs(self, levels: Floats, effects: Floats | float) -> Floats:
        """Undoes the scale."""
        return self.expand(levels + self.spread * self._unbent(effects))

    def _unbent(self, aligned: Floats | float) -> Floats:
        excess = np.clip(aligned - self._knee, 0, self._reach)
        return np.asarray(aligned - excess + self._softness * np.expm1(excess / self._softness))

    def errors(self, with_disasters: bool) -> Floats:
        """Of the better candidates' runs."""
        effects, good = self.fitted[self._sample.who, 0], self.measured & ~self.disasters
        better = self.measured & (effects <= np.median(effects[good]))
        errors = self._errors - self._errors[better & good].mean()
        errors = np.where(self.disasters, self.aligned - self.expected, errors)
        return np.asarray(errors[better & (good | with_disasters)])

    def centred(self, effects: Floats, known: Floats) -> Floats:
        """The levels have taken over what the candidates' effects have in common."""
        return np.asarray(effects - np.tensordot(self._shares, known, 1))

    def _aligned(self, bend: float) -> Floats:
        """The scores without their levels, and with the bad end drawn in."""
        raw = (self._scores - self._levels[self._sample.slot]) / self.spread
        best, self._knee = np.quantile(raw[self.measured], [0.03, _KNEE])
        self._softness = bend * max(self._knee - best, 0.3 * raw[self.measured].std(), 1e-12)
        excess = np.maximum(raw - self._knee, 0)
        softened = self._softness * np.log1p(excess / self._softness)
        self._reach = softened[self.measured].max()
        return np.asarray(raw - excess + softened)

    def _misfit(self, bend: float) -> float:
        """How unlikely the runs are on this scale, by Box and Cox's rule."""
        aligned, weights = self._aligned(bend), self._weights
        errors = rough_levels(self._sample, aligned, weights)[1]
        stretch = np.average(np.maximum(aligned - self._knee, 0) / self._softness, weights=weights)
        return float(np.log(_deviation(errors, weights) + 1e-12) + stretch)

    def _fit(self, kernel: Kernel, loadings: Floats) -> None:
        sample, n, noise = self._sample, len(kernel.matrix), np.sqrt(kernel.noise)
        variances = self._variances / kernel.noise
        regression = Regression(sample, n, self._weights, loadings, variances.tolist())
        self._shares = np.bincount(sample.who, self._weights, n) / self._weights.sum()
        expected = None
        for _ in range(_PASSES):
            aligned = self.aligned = self._aligned(self._bend)
            if expected is not None:
                aligned = self._tamed(aligned, expected, noise)
            scores = aligned + (self._levels - self._centre)[sample.slot] / self.spread
            if expected is None:
                self.posterior = Posterior(kernel, regression.observations(scores))
            else:
                self.posterior.observe(regression.observations(scores))
            self.fitted = self.centred(self.posterior.fitted.T, self.posterior.fitted.T)
            expected = regression.by_run(self.fitted.T)
            self._levels = self._centre + self.spread * regression.levels(scores - expected)[0]
        assert expected is not None
        errors = scores - expected - (self._levels - self._centre)[sample.slot] / self.spread
        self.expected = expected
        # A slot on which nobody finished had no say in the fit, and lies beyond its bound.
        bounds = np.bincount(sample.slot, self._scores - self.spread * (expected - noise))
        by_slot = np.where(self._lost, bounds / np.bincount(sample.slot), self._levels)
        self.levels = np.bincount(sample.instance_of, by_slot) / np.bincount(sample.instance_of)
        self.seeds = by_slot - self.levels[sample.instance_of]
        # A fit lies closer to its own runs than to new ones.
        self._errors = errors * min(2, noise / max(_deviation(errors, self._weights), 1e-12))

    def _tamed(self, aligned: Floats, expected: Floats, noise: float) -> Floats:
        """With the likely scores of the runs that gave up, and the outliers drawn in."""
        sample, fence = self._sample, max(_FENCE * noise, _LEAST_FENCE)
        beyond = ((aligned - expected) / noise).clip(-6, 6)
        tail = np.exp(-(beyond**2) / 2) / np.sqrt(2 * np.pi) / special.ndtr(-beyond)
        filled = np.where(self._gave_up, np.maximum(aligned, expected + noise * tail), aligned)
        # What all of a candidate's runs agree on is no outlier.
        who, misses = sample.who[self.measured], (aligned - expected)[self.measured]
        least, most = np.full((2, len(self._shares)), [[np.inf], [-np.inf]])
        np.minimum.at(least, who, misses)
        np.maximum.at(most, who, misses)
        several = np.bincount(who, minlength=len(least)) > 1
        centre = expected + np.where(several, np.clip(0, least, most), 0)[sample.who]
        self.disasters = self.measured & ~sample.capped & ~self._lost[sample.slot]
        # The bend would hide how far out a good candidate's run lies, so only its slope counts.
        slope = np.exp(np.clip(centre - self._knee, 0, self._reach) / self._softness)
        self.disasters &= self._unbent(aligned) - self._unbent(centre) > _DISASTER * fence * slope
        return np.asarray(filled.clip(centre - fence, centre + fence))


def _level_variances(sample: Sample, levels: Floats, weights: Floats, noise: float) -> Floats:
    """Of slots, instances and the study, by moments: how the levels vary beyond their noise."""
    sizes, instance_of = np.bincount(sample.slot, weights) + 1e-9, sample.instance_of
    share = noise / sizes.mean()
    total = max(_deviation(levels, sizes) ** 2 - share, levels.var() - noise, 0.02)
    means = np.bincount(instance_of, sizes * levels) / np.bincount(instance_of, sizes)
    squares = sizes @ (levels - means[instance_of]) ** 2 / sizes.mean()
    # Until instances come round again, a seed is taken to matter as much as they do.
    n_repeats = len(levels) - len(means)
    within = (max(squares - n_repeats * share, 0) + total / 2) / (n_repeats + 1) + 0.01
    return np.array([within, max(total - within, total / 4), total + 25])


def _deviation(values: Floats, weights: NDArray[Any]) -> float:
    return float(np.sqrt(np.cov(values, aweights=weights, ddof=0)))


def _unit(sample: Sample, costs: Floats, weights: Floats, aggregate: str) -> float:
    """The size below which the scale is linear.

    Instances may differ by a factor or by a sum, so it is chosen as Box and Cox choose a power.
    """
    sizes = np.abs(costs[costs != 0])
    if aggregate == "rank" or len(sizes) == 0:
        return 1e3
    units = np.quantile(sizes, [0.05, 0.5, 1]) * [0.5, 1, 5]
    if min((costs < 0).mean(), (costs > 0).mean()) > 0.05:
        # Among costs of either sign, 0 is no special place.
        units = units[-1:]
    if aggregate == "geometric":
        units = np.array([sizes.min() / 1000])

    def misfit(unit: float) -> float:
        errors = rough_levels(sample, np.arcsinh(costs / unit), weights)[1]
        stretch = np.average(np.log(np.hypot(costs, unit)), weights=weights)
        return float(np.log(_deviation(errors, weights) + 1e-12) + stretch)

    return float(min(np.maximum(units, sizes.max() / 1e100), key=misfit))


def _normal_scores(sample: Sample, costs: Floats) -> Floats:
    """Of the ranks within each slot, where those who failed or gave up come last."""
    slot, counts = sample.slot, np.bincount(sample.slot)
    order = stats.rankdata(np.where(np.isnan(costs) | sample.gave_up, np.inf, costs), "dense")
    ranks = stats.rankdata(slot * (len(slot) + 1) + order) - (np.cumsum(counts) - counts)[slot]
    return np.asarray(special.ndtri((ranks - 0.375) / (counts[slot] + 0.25)))
