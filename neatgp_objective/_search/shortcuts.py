"""Linear models, polynomials and power laws: they take no search, and seed every population."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator, Sequence

import numpy as np

from neatgp_objective._engine.kernels import ADD
from neatgp_objective._search.expression import Factor, Sum, Term, column
from neatgp_objective._search.fitting import Fitter
from neatgp_objective._search.fractions import AROUND, Goal, fitted_fraction, highest_degree

_FEW_INPUTS = 12


def linear_models(fitter: Fitter) -> list[Sum]:
    """Forward selection: the least-squares model of the best input, of that and one more...

    Beyond a few inputs there are only the models at which the AIC and the BIC are lowest.
    """
    root_weights, n_rows = np.sqrt(fitter.weights), int(np.count_nonzero(fitter.weights))
    means, mean = fitter.weights @ fitter.X, fitter.weights @ fitter.y
    design, target = (fitter.X - means) * root_weights[:, None], (fitter.y - mean) * root_weights
    lengths = np.linalg.norm(design, axis=0)
    usable = np.flatnonzero((lengths > 1e-13 * np.abs(means)) & (lengths < np.inf))
    design = design[:, usable] / lengths[usable]
    # The triangle stands in for the rows, of which there may be many more than inputs.
    triangle = np.asarray(np.linalg.qr(np.column_stack([design, target]), mode="r"))
    design, target = triangle[:, :-1], triangle[:, -1]

    order, errors = [], []
    unexplained, residuals = design.copy(), target.copy()
    for _ in range(min(len(usable), n_rows - 3)):
        squares = np.sum(unexplained**2, axis=0)
        gains = (residuals @ unexplained) ** 2 / np.where(squares > 1e-12, squares, np.inf)
        if not gains.max() > 0:
            break
        k = int(gains.argmax())
        direction = unexplained[:, k] / math.sqrt(squares[k])
        unexplained -= np.outer(direction, direction @ unexplained)
        residuals -= direction * (direction @ residuals)
        order.append(k)
        errors.append(residuals @ residuals + 1e-24 * (target @ target))

    counts = np.arange(1, len(order) + 1)
    wanted = set(counts[:_FEW_INPUTS].tolist())
    for price in (2, math.log(n_rows)) if order else ():
        wanted.add(int(np.argmin(np.log(errors) + price * counts / (n_rows - counts - 2))) + 1)
    models: list[Sum] = []
    for count in sorted(wanted):
        chosen = sorted(order[:count])
        inputs = usable[chosen]
        slopes = np.linalg.lstsq(design[:, chosen], target)[0] / lengths[inputs]
        pairs = zip(inputs.tolist(), slopes.tolist(), strict=True)
        terms = (Term(slope, ((column(index), 1.0),)) for index, slope in pairs)
        models.append((Term(float(mean - slopes @ means[inputs])), *terms))
    return models


def polynomials(
    fitter: Fitter, columns: Sequence[int], outer: tuple[Factor, ...], functions: Collection[int]
) -> Iterator[Sum]:
    """The ``outer`` factors times a sparse polynomial in the other inputs, or times its inverse,
    root, exponential or logarithm."""
    inputs, n_rows = [column(k) for k in columns if column(k) not in dict(outer)], len(fitter.y)
    degrees, price = (highest_degree(len(inputs), n_rows), 0), 3 * math.log(n_rows) / n_rows
    goal = Goal(fitter, fitter.y, np.sqrt(fitter.weights), Term(1.0, outer))
    for around in AROUND:
        allowed = around == ADD or around in functions
        if allowed and (term := fitted_fraction(goal, inputs, around, degrees, price)):
            yield (term,)


def power_law(fitter: Fitter, columns: Sequence[int]) -> Sum:
    """A straight line through the logarithms, of the inputs and rows that have one."""
    sign = math.copysign(1.0, np.median(fitter.y))
    rows = (sign * fitter.y > 0) & (fitter.weights > 0)
    columns = [k for k in columns if fitter.X[:, k].min() > 0 < np.ptp(fitter.X[:, k])]
    if np.count_nonzero(rows) <= len(columns):
        return (Term(0.0),)
    y = sign * fitter.y[rows]
    root_weights = np.sqrt(fitter.weights[rows]) * y  # these keep small errors as they were
    root_weights /= root_weights.max() or 1.0
    design = np.column_stack([np.ones(len(y)), np.log(fitter.X[rows][:, columns])])
    scale, *exponents = np.linalg.lstsq(design * root_weights[:, None], np.log(y) * root_weights)[0]
    factors = tuple((column(k), float(e)) for k, e in zip(columns, exponents, strict=True))
    return (Term(sign * float(np.exp(scale)), factors),)
