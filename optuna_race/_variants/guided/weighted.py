"""Scores on the instances that make up the aggregate, where those disagree with the others."""

import numpy as np

from optuna_race._core.statistics.ranks import Floats
from optuna_race._variants.guided.evidence import Regression, Sample
from optuna_race._variants.guided.process import Observations, Process

# Instances whose weights vary less than this count as alike.
_MIN_WEIGHT_VARIANCE = 0.15
_AMPLITUDES = (0.03, 0.15, 0.7)
# The gain in log likelihood at which instances are taken to disagree.
_MIN_EVIDENCE = 3.0


def weighted_corrections(
    sample: Sample,
    scores: Floats,
    usual: Process,
    by_instance: dict[int, float],
    suspected: bool = False,
) -> list[tuple[Process, float]]:
    """Processes to add to ``usual``, with their factors; none if the instances agree.

    With ``suspected`` they are taken to disagree as much as the runs allow.
    """
    amplitudes = _AMPLITUDES[-1:] if suspected else _AMPLITUDES
    weights = np.array(list(by_instance.values()))
    if weights.var() < _MIN_WEIGHT_VARIANCE:
        return []
    # By its square root, or a single huge instance would be all that differs.
    middle = float(np.median(weights))
    roots = np.sqrt([by_instance.get(instance, middle) for instance in sample.instances.tolist()])
    centre, scale = roots[sample.slots].mean(), roots[sample.slots].std() + 1e-9

    # First, how the scores vary with an instance's weight. All the runs have a say in that.
    left = scores - usual.fitted[sample.who]
    observed = Regression(sample, (roots - centre) / scale).observations(left)
    slope, gain = _likeliest(usual, observed, amplitudes)
    if gain < _MIN_EVIDENCE and not suspected:
        return []
    factor = float((np.average(np.sqrt(weights), weights=weights) - centre) / scale)

    # Both fits lean towards the many light instances, so the heavy ones get the last word.
    left = left - factor * slope.fitted[sample.who]
    roots = (roots / np.sqrt(np.average(weights, weights=weights))).clip(0.03, 1)
    observed = Regression(sample, roots).observations(left * roots[sample.slots])
    return [(slope, factor), (_likeliest(usual, observed, amplitudes)[0], 1.0)]


def _likeliest(
    usual: Process, observed: Observations, amplitudes: tuple[float, ...]
) -> tuple[Process, float]:
    """The best fit with the kernel of ``usual``, and its gain in log likelihood over none."""
    best = max((usual.refitted(observed, a) for a in amplitudes), key=Process.log_likelihood)
    return best, best.log_likelihood() - usual.refitted(observed, 0).log_likelihood()
