"""The three losses that judge a classifier: hinge, F1 and negative F1."""

from __future__ import annotations

import numpy as np

from hblemo_sampler.svm._classifier import predicted_codes
from hblemo_sampler.svm._data import pairs_of
from hblemo_sampler.svm._kernels import Floats, Ints


def losses(decisions: Floats, codes: Ints, n_classes: int, *, surrogate: bool) -> Floats:
    """Judge decision values of shape (pairs, classifiers, rows); gives (classifiers, 3).

    With two classes the later one is the positive. With more, each takes its turn as the positive
    against the rest, and the results are averaged.
    """
    pairs = pairs_of(codes, n_classes)
    margins = [values[:, pair.rows] * pair.t for values, pair in zip(decisions, pairs, strict=True)]
    hinge = np.maximum(0, 1 - np.hstack(margins)).mean(axis=1)

    predicted = predicted_codes(decisions.reshape(len(pairs), -1), n_classes)
    positives = np.arange(1 if n_classes == 2 else 0, n_classes)[:, None, None]
    said, truth = predicted.reshape(decisions.shape[1:]) == positives, codes == positives
    errors = (said != truth).mean(axis=2)
    hits = np.array([(said & truth).mean(axis=2), (~said & ~truth).mean(axis=2)])
    f1_losses = errors - 2 * hits if surrogate else 1 - _f1(hits, errors)  # eq. 13 or eq. 12
    return np.column_stack([hinge, *f1_losses.mean(axis=1)])


def _f1(hits: Floats, errors: Floats) -> Floats:
    f1: Floats = np.divide(2 * hits, 2 * hits + errors, out=np.zeros_like(hits), where=hits > 0)
    return f1
