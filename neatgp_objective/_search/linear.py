"""Linear models and polynomials: they take no search to find, and are often hard to beat."""

from __future__ import annotations

import itertools
import math
from collections import Counter
from collections.abc import Sequence

import numpy as np

from neatgp_objective._search.expression import Base, Sum, Term, column
from neatgp_objective._search.fitting import Fitter

_MOST_TERMS, _MOST_DEGREE = 36, 6


def polynomial(inputs: Sequence[Base], n_rows: int) -> Sum:
    """All terms up to the highest degree that the rows can bear, with coefficients of 0."""
    most_terms = min(_MOST_TERMS, n_rows // 2)
    return tuple(
        Term(0.0, tuple((base, float(n)) for base, n in Counter(product).items()))
        for degree in range(_MOST_DEGREE + 1)
        if degree == 0 or math.comb(len(inputs) + degree, degree) <= most_terms
        for product in itertools.combinations_with_replacement(inputs, degree)
    )


def linear_models(fitter: Fitter, most_inputs: int) -> list[Sum]:
    """Forward selection: the least-squares model of the best input, of that and one more..."""
    root_weights = np.sqrt(fitter.weights)
    means, mean = fitter.weights @ fitter.X, fitter.weights @ fitter.y
    design, target = (fitter.X - means) * root_weights[:, None], (fitter.y - mean) * root_weights
    lengths = np.linalg.norm(design, axis=0)
    usable = np.flatnonzero((lengths > 1e-13 * np.abs(means)) & (lengths < np.inf))
    design = design[:, usable] / lengths[usable]

    models: list[Sum] = []
    chosen: list[int] = []
    unexplained = design.copy()
    for _ in range(min(most_inputs, len(usable), len(target) - 3)):
        squares = np.sum(unexplained**2, axis=0)
        gains = np.where(squares > 1e-12, (target @ unexplained) ** 2 / squares, 0)
        if not gains.max() > 0:
            break
        k = int(gains.argmax())
        unexplained -= np.outer(unexplained[:, k], unexplained[:, k] @ unexplained / squares[k])
        chosen = sorted([*chosen, k])
        inputs = usable[chosen]
        slopes = np.linalg.lstsq(design[:, chosen], target)[0] / lengths[inputs]
        pairs = zip(inputs.tolist(), slopes.tolist(), strict=True)
        terms = (Term(slope, ((column(index), 1.0),)) for index, slope in pairs)
        models.append((Term(float(mean - slopes @ means[inputs])), *terms))
    return models
