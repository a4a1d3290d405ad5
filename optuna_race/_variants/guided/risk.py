"""The chance that a run is a disaster, and what that makes of a configuration's score.

Disasters are Poisson counts whose log rate is a Gaussian process, fitted by Laplace's method. Each
slot has its own factor on the rate, since disasters come in heaps on hard instances.
"""

import numpy as np
from scipy import sparse

from optuna_race._core.statistics.ranks import Floats
from optuna_race._variants.guided.evidence import Sample
from optuna_race._variants.guided.layout import Features, Layout
from optuna_race._variants.guided.process import (
    SCALES,
    Observations,
    Process,
    inverse,
    prior,
)
from optuna_race._variants.guided.stakes import Stakes

_NEWTON_STEPS = 8
# Disasters that add less than this to the average score are ignored.
_MIN_EFFECT = 0.1
# Rates differ by orders of magnitude. There are too few disasters to learn the kernel from.
_AMPLITUDE = 12.0
_SLOT_SHAPE = 1.0
_MIN_TREND, _MAX_TREND = -1.0, 2.5
_TIMEOUTS_FOR_A_TREND = 0.25
_UNEVEN = 1.5


class Risk:
    """``scores`` are the candidates' without disasters, and ``fitted`` with them."""

    def __init__(self, layout: Layout, sample: Sample, stakes: Stakes, scores: Floats) -> None:
        self._loss, self._scale, self._sample = stakes.loss, stakes.doubling, sample
        self._leading = float(np.quantile(scores, 0.2))
        self._exposed = stakes.telling.astype(float)
        self._counts = np.bincount(sample.who, stakes.disasters)
        self._by_slot = np.bincount(sample.slots, stakes.disasters)
        self._slope = float(sample.timed_out[stakes.disasters].mean() > _TIMEOUTS_FOR_A_TREND)
        trend = self._trend(scores)
        self._base = float(np.log(self._counts.sum() / (self._exposed @ np.exp(trend[sample.who]))))
        self._offsets = self._base + trend
        self._process = self._fit(layout)
        self.fitted = self._score(scores, self._process.fitted)
        unsure = self._process.variance(layout.known) / 2
        self.cautious = self._score(scores, self._process.fitted + unsure)

    @staticmethod
    def matters(stakes: Stakes) -> bool:
        return bool(stakes.loss * stakes.disasters.mean() > _MIN_EFFECT)

    def mean(self, scores: Floats, features: Features, cautious: bool) -> Floats:
        """The mean rate is higher where it is less certain, so to be cautious is to expect that."""
        log_rate = self._process.mean(features)
        if cautious:
            log_rate = log_rate + self._process.variance(features) / 2
        return self._score(scores, log_rate)

    def samples(
        self, scores: Floats, features: Features, rng: np.random.Generator, searching: bool
    ) -> Floats:
        log_rates = self._process.samples(features, scores.shape[1], rng)
        if searching:
            # The doubt about a rate would drown the scores, so every other draw goes without it.
            log_rates[:, ::2] = self._process.mean(features)[:, None]
        return self._score(scores, log_rates)

    def instance_weights(self, usual: dict[int, float]) -> dict[int, float]:
        """With what disasters add, if those come mostly from a few instances; else empty."""
        sample, rates = self._sample, dict[int, list[float]]()
        of_slots = self._by_slot / np.bincount(sample.slots)
        # The first slots met so many hopeless candidates that all of them look hard.
        for slot in range(len(sample.instances) // 4, len(sample.instances)):
            rates.setdefault(int(sample.instances[slot]), []).append(of_slots[slot])
        weights = {
            instance: usual.get(instance, 1) * self._scale + float(np.mean(own)) * self._loss
            for instance, own in rates.items()
        }
        values = list(weights.values())
        return weights if np.std(values) > _UNEVEN * np.mean(values) else {}

    def _trend(self, scores: Floats) -> Floats:
        """Configurations that are usually slow also time out more, which needs no explaining."""
        return np.asarray(self._slope * (scores - self._leading).clip(_MIN_TREND, _MAX_TREND))

    def _score(self, scores: Floats, log_rate: Floats) -> Floats:
        """Scores are about the logarithm of the usual cost, to which disasters add their own."""
        scale, rate = self._scale, np.minimum(self._base + self._trend(scores) + log_rate, 0)
        usual = (scores - self._leading) / scale
        extra = rate + np.log(self._loss / scale)
        return np.asarray(self._leading + scale * np.logaddexp(usual, extra))

    def _fit(self, layout: Layout) -> Process:
        settings, log_rate = prior(len(layout.names)), np.zeros(len(self._counts))
        settings[-len(SCALES) : -1] += np.log(_AMPLITUDE)
        settings[-1] = 0  # The observations carry their own noise.
        process = Process(layout, self._linearised(log_rate), settings)
        for _ in range(_NEWTON_STEPS):
            step = process.fitted - log_rate
            if np.abs(step).max() < 0.1:
                break
            # Newton's method overshoots upwards on an exponential.
            log_rate = log_rate + step * min(1, 1.5 / max(step.max(), 1e-9))
            process = process.refitted(self._linearised(log_rate))
        return process

    def _linearised(self, log_rate: Floats) -> Observations:
        who, slots, shape = self._sample.who, self._sample.slots, _SLOT_SHAPE
        rates = self._exposed * np.exp(np.minimum(self._offsets + log_rate, 0))[who]
        # The slots' factors have a gamma prior, and are integrated out.
        totals = np.bincount(slots, rates) + shape
        factors = (self._by_slot + shape) / totals
        expected = np.bincount(who, rates * factors[slots]) + 1e-6
        gradient = self._counts - expected
        shared = sparse.csr_array((rates * np.sqrt(factors / totals)[slots], (slots, who)))
        noise = inverse(np.diag(expected) - (shared.T @ shared).toarray())
        return Observations(log_rate + noise @ gradient, noise, 0.0, 0)
