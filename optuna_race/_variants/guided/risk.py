"""The chance that a run is a disaster, and what that makes of a configuration's score.

Disasters are Poisson counts whose log rate is a Gaussian process, fitted by Laplace's method. Each
slot has its own factor on the rate, since disasters come in heaps on hard instances.
"""

import numpy as np
from scipy import sparse

from optuna_race._core.statistics.ranks import Floats
from optuna_race._variants.guided.evidence import Sample
from optuna_race._variants.guided.knobs import K
from optuna_race._variants.guided.layout import Features, Layout
from optuna_race._variants.guided.process import Observations, Process, inverse, learn, prior
from optuna_race._variants.guided.stakes import Stakes

_NEWTON_STEPS = 8
_LEARNING_STEPS = 8
# Disasters that add less than this to the average score are ignored.
_MIN_EFFECT = 0.1


class Risk:
    def __init__(
        self,
        layout: Layout,
        sample: Sample,
        stakes: Stakes,
        scores: Floats,
        settings: Floats | None,
        learning: bool,
    ) -> None:
        self._loss, self._sample = stakes.loss, sample
        self._scale = stakes.doubling if K["S"] == 0 else K["S"]
        self._leading = float(np.quantile(scores, 0.2))
        # A capped run ended before it could turn into one.
        self._exposed = (~sample.capped).astype(float)
        self._counts = np.bincount(sample.who, stakes.disasters)
        self._by_slot = np.bincount(sample.slots, stakes.disasters)
        self._base = float(np.log(self._counts.sum() / self._exposed.sum()))
        centre = prior(len(layout.names))
        centre[-4:-1] += np.log(K["ramp"])
        centre[-1] = 0
        self.settings = centre if settings is None else settings
        self._process = self._fit(layout, np.zeros(len(self._counts)))
        if learning and K["rlearn"]:
            observed = self._linearised(self._process.fitted)
            found = learn(
                layout, observed, self.settings, _LEARNING_STEPS, centre, fixed_noise=True
            )
            self.settings = found.round(3)
            self._process = self._fit(layout, self._process.fitted)
        self.fitted = self._score(scores, self._process.fitted)
        self.cautious = self._score(
            scores, self._process.fitted + K["kappa"] * self._process.variance(layout.known) / 2
        )

    @staticmethod
    def matters(stakes: Stakes) -> bool:
        return bool(stakes.loss * stakes.disasters.mean() > _MIN_EFFECT)

    def mean(self, scores: Floats, features: Features, cautious: bool) -> Floats:
        """The mean rate is higher where it is less certain, so to be cautious is to expect that."""
        log_rate = self._process.mean(features)
        if cautious:
            log_rate = log_rate + K["kappa"] * self._process.variance(features) / 2
        return self._score(scores, log_rate)

    def samples(self, scores: Floats, features: Features, rng: np.random.Generator) -> Floats:
        return self._score(scores, self._process.samples(features, scores.shape[1], rng))

    def _score(self, scores: Floats, log_rate: Floats) -> Floats:
        """Scores are about the logarithm of the usual cost, to which disasters add their own."""
        scale, rate = self._scale, np.minimum(self._base + log_rate, 0)
        usual = (scores - self._leading) / scale
        extra = rate + np.log(self._loss / scale) + K["add"] * usual
        return np.asarray(self._leading + scale * np.logaddexp(usual, extra))

    def _fit(self, layout: Layout, log_rate: Floats) -> Process:
        process = Process(layout, self._linearised(log_rate), self.settings)
        for _ in range(_NEWTON_STEPS):
            step = process.fitted - log_rate
            if np.abs(step).max() < 0.1:
                break
            # Newton's method overshoots upwards on an exponential.
            log_rate = log_rate + step * min(1, 1.5 / max(step.max(), 1e-9))
            process = process.refitted(self._linearised(log_rate))
        return process

    def _linearised(self, log_rate: Floats) -> Observations:
        who, slots, shape = self._sample.who, self._sample.slots, K["shape"]
        rates = self._exposed * np.exp(np.minimum(self._base + log_rate, 0))[who]
        # The slots' factors have a gamma prior, and are integrated out.
        totals = np.bincount(slots, rates) + shape
        factors = (self._by_slot + shape) / totals
        expected = np.bincount(who, rates * factors[slots]) + 1e-6
        gradient = self._counts - expected
        if not K["full"]:
            return Observations(log_rate + gradient / expected, np.diag(1 / expected), 0.0, 0)
        shared = sparse.csr_array((rates * np.sqrt(factors / totals)[slots], (slots, who)))
        noise = inverse(np.diag(expected) - (shared.T @ shared).toarray())
        return Observations(log_rate + noise @ gradient, noise, 0.0, 0)
