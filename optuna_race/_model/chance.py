"""The chance of a bad run, by its configuration and its instance.

Its log odds are a Gaussian process plus the levels, fitted by Laplace's method.
"""

from functools import cached_property

import numpy as np
from scipy import special

from optuna_race._core.statistics.ranks import Floats, Mask
from optuna_race._model.process import Kernel, Posterior, Prior
from optuna_race._model.regression import Regression
from optuna_race._model.sample import Sample

# The observations carry their own noise. Timeouts and disasters grow likelier by degrees, while
# failures have a sharp cause or none at all.
GRADUAL = Prior((0.7, 0.3, 0.1, 1, 1), (1, 1, 1, 0, 0))
SHARP = Prior((3, 2, 0.3, 1, 1), (1, 1, 1, 0, 0), at_least=True)
_LEVEL_VARIANCES = 0.5, 2.0, 25.0
_NEWTON_STEPS, _LONGEST_STEP, _CLOSE = 10, 3.0, 0.4
_LOG_ODDS = np.linspace(-20, 20, 81)


class Chance:
    """``bad`` are runs, among the ``exposed`` that could have shown it.

    ``known`` is what is known to add to each run's log odds.
    """

    def __init__(
        self, sample: Sample, bad: Mask, exposed: Mask, known: Floats, kernel: Kernel, n_steps: int
    ) -> None:
        self._sample, self._bad, self._exposed, self._known = sample, bad, exposed, known
        self.rate = (bad.sum() + 0.5) / (exposed.sum() + 1)
        self._odds = np.full(len(bad), special.logit(self.rate))
        self._likelihood, self.levels = self._fit(kernel)
        if n_steps:
            self._likelihood, self.levels = self._fit(self.posterior.learnt(n_steps))

    @cached_property
    def support(self) -> float:
        """How much likelier the bad runs are than if they struck all alike, as a logarithm."""
        return self._likelihood - self.posterior.kernel.surprise - self._fit(None)[0]

    def on_average(self, effects: Floats) -> Floats:
        """Over the instances."""
        return np.asarray(np.exp(np.interp(effects, _LOG_ODDS, self._averages)))

    def effects_for(self, chances: Floats) -> Floats:
        """Undoes ``on_average``."""
        return np.asarray(np.interp(np.log(chances), self._averages, _LOG_ODDS))

    @cached_property
    def _averages(self) -> Floats:
        return np.asarray(np.log(special.expit(_LOG_ODDS[:, None] + self.levels).mean(axis=1)))

    def _fit(self, kernel: Kernel | None) -> tuple[float, Floats]:
        """The log marginal likelihood, and the instances' levels."""
        sample, odds = self._sample, self._odds
        alone = sample._replace(who=0 * sample.who) if kernel is None else sample
        n = 1 if kernel is None else len(kernel.matrix)
        for _ in range(_NEWTON_STEPS):
            chance = special.expit(odds)
            variance = np.maximum(chance * (1 - chance), 1e-4)
            weights = variance * self._exposed
            scores = odds - self._known + (self._bad - chance) / variance
            regression = Regression(alone, n, weights, np.ones((len(odds), 1)), _LEVEL_VARIANCES)
            effects, cost = np.zeros(len(odds)), regression.log_volume
            if kernel is not None:
                self.posterior = Posterior(kernel, regression.observations(scores))
                effects = regression.by_run(self.posterior.fitted)
                cost += self.posterior.penalty + self.posterior.log_determinant
                cost += regression.log_precision
            by_slot, by_instance = regression.levels(scores - effects)
            levels = by_slot[sample.slot]
            step = np.where(self._exposed, self._known + effects + levels - odds, 0)
            odds = odds + step.clip(-_LONGEST_STEP, _LONGEST_STEP)
            if np.abs(step).max() < _CLOSE:
                break
        self._odds = odds
        cost += float(weights * (scores - effects - levels) @ levels)
        fit = special.log_expit(np.where(self._bad, odds, -odds)) @ self._exposed
        return float(fit - cost / 2), by_instance
