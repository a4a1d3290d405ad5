"""The three losses that judge a classifier: hinge, F1 and negative F1."""

from __future__ import annotations

import numpy as np

from hblemo_sampler.svm._classifier import predicted_codes
from hblemo_sampler.svm._data import pairs_of
from hblemo_sampler.svm._kernels import Floats, Ints


def losses(
    decisions: Floats, codes: Ints, n_classes: int, *, surrogate: bool, balanced: bool = False
) -> Floats:
    """Judge decision values of shape (pairs, classifiers, rows); gives (classifiers, 3).

    With two classes the later one is the positive. With more, each takes its turn as the positive
    against the rest, and the results are averaged. If ``balanced``, every class weighs the same in
    the hinge loss.
    """
    pairs = pairs_of(codes, n_classes)
    margins = [values[:, pair.rows] * pair.t for values, pair in zip(decisions, pairs, strict=True)]
    rows = np.concatenate([pair.rows for pair in pairs])
    weights = 1 / np.bincount(codes)[codes[rows]] if balanced else None
    hinge = np.average(np.maximum(0, 1 - np.hstack(margins)), axis=1, weights=weights)

    predicted = predicted_codes(decisions.reshape(len(pairs), -1), n_classes)
    positives = np.arange(1 if n_classes == 2 else 0, n_classes)[:, None, None]
    said, truth = predicted.reshape(decisions.shape[1:]) == positives, codes == positives
    # Counts, not shares: equal losses must be equal to the last bit, or one would dominate.
    errors = (said != truth).sum(axis=2)
    hits = np.array([(said & truth).sum(axis=2), (~said & ~truth).sum(axis=2)])
    if surrogate:
        f1_losses = (errors - 2 * hits) / len(codes)  # eq. 13
    else:
        f1_losses = 1 - 2 * hits / np.maximum(2 * hits + errors, 1)  # eq. 12; F1 is 0 with no hits
    return np.column_stack([hinge, *f1_losses.mean(axis=1)])
