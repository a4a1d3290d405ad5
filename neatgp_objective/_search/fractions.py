"""Sparse polynomials and their quotients, by linear algebra.

``y = p / q`` is ``y q - p = 0``, which is linear in the coefficients of both. The same finds the
root, the exponential or the logarithm of a quotient, once that function is undone on ``y``.
"""

from __future__ import annotations

import functools
import itertools
import math
import random
from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from neatgp_objective._engine.jit import Floats, Ints
from neatgp_objective._engine.kernels import ADD, DIV, EXP, LOG, SQRT
from neatgp_objective._search.expression import BRACKETS, Base, Term, alone, call
from neatgp_objective._search.fitting import Fitter

# What may stand around a polynomial: nothing, `1 / p`, `sqrt(p)`, `exp(p)` or `log(p)`.
AROUND = (ADD, DIV, SQRT, EXP, LOG)
_MOST_MONOMIALS, _MOST_DEGREE, _MOST_KEPT = 56, 6, 14
_RIDGE = 1e-11
_EXACT = 1e-19  # the share of the target's square that rounding and the ridge leave unexplained


class Goal(NamedTuple):
    """The values that ``outer`` times a new factor should have on the fitter's rows."""

    fitter: Fitter
    values: Floats
    root_weights: Floats
    outer: Term


def as_fraction(
    goal: Goal, variables: Sequence[Base], functions: Collection[int], rng: random.Random
) -> Term | None:
    """Fit ``outer * f(p / q)``, with a random ``f`` and random degrees."""
    around = rng.choice(
        [f for f in (ADD, ADD, ADD, SQRT, SQRT, EXP, EXP, LOG) if f in {ADD, *functions}]
    )
    top = highest_degree(len(variables), len(goal.values))
    p_degree, q_degree = (min(top, rng.choice((1, 2, 2, 3, 4, 4))) for _ in range(2))
    if DIV not in functions or (around != ADD and rng.random() < 0.3):
        q_degree = 0
    degrees, price = (p_degree, q_degree), rng.choice((0.1, 0.5, 1.5))
    return fitted_fraction(goal, variables, around, degrees, price)


def highest_degree(n_variables: int, n_rows: int) -> int:
    most = min(_MOST_MONOMIALS, n_rows // 3)
    return sum(math.comb(n_variables + d, d) <= most for d in range(1, _MOST_DEGREE + 1))


def fitted_fraction(
    goal: Goal,
    variables: Sequence[Base],
    around: int,
    degrees: tuple[int, int],
    price: float,
) -> Term | None:
    """Keep the monomials of ``p`` and ``q`` that each lower log(error) by ``price``."""
    if not variables or not any(degrees):
        return None
    fitter, wanted, root_weights, outer = goal
    divisor = fitter.output((outer,))
    y, root_weights = wanted / divisor, np.abs(root_weights * divisor)
    unit = 1.0 if around in (ADD, LOG) else float(np.median(y))
    y, slopes = _undone(around, y / unit)
    root_weights = root_weights / slopes
    usable = np.isfinite(y * root_weights) & (root_weights > 0)
    if np.count_nonzero(usable) < 0.8 * np.count_nonzero(fitter.weights):
        return None
    x = np.array([fitter.output((alone(base),))[usable] for base in variables])
    y, root_weights = y[usable], root_weights[usable]

    above, below = (_exponents(len(variables), degree) for degree in degrees)
    powers = x[:, None] ** np.arange(max(degrees) + 1)[:, None]
    p, q = (np.prod(powers[np.arange(len(x)), e], axis=1) for e in (above, below))
    design = np.vstack([p, -y * q]) * (root_weights / np.linalg.norm(y * root_weights))
    # One more equation rules out p = q = 0: q has a mean of 1.
    design = np.column_stack([design, np.r_[np.zeros(len(p)), q.mean(axis=1)]])
    exponents = np.vstack([above, below])
    coefficients = _sparse_solution(design, exponents.sum(axis=1), price)
    if coefficients is None:
        return None
    terms = [
        Term(c, tuple((base, float(e)) for base, e in zip(variables, row, strict=True) if e))
        for c, row in zip(coefficients.tolist(), exponents.tolist(), strict=True)
    ]
    top, bottom = (
        [t for t in part if t.coefficient] for part in (terms[: len(p)], terms[len(p) :])
    )
    if not top or not bottom:
        return None
    # The first coefficient in brackets is never fitted, so it should be one that matters.
    shares = dict(zip(terms, np.abs(coefficients) * np.abs(design).sum(axis=1), strict=True))
    top, bottom = (sorted(part, key=shares.__getitem__, reverse=True) for part in (top, bottom))
    exponent = {SQRT: 0.5, DIV: -1.0}.get(around, 1.0)
    factors = (call(BRACKETS, *top), exponent), (call(BRACKETS, *bottom), -exponent)
    if around in (EXP, LOG):
        return outer.times((call(around, Term(1.0, factors)), 1.0)).scaled(unit)
    return outer.times(*factors).scaled(unit)


def _undone(around: int, y: Floats) -> tuple[Floats, Floats]:
    """Return the inverse function of ``y`` and its absolute slope, or NaN where there is none."""
    if around == ADD:
        return y, np.ones(len(y))
    if around == LOG:
        return np.exp(y), np.exp(y)
    y = np.where(y > 0, y, np.nan)
    if around == EXP:
        return np.log(y), 1 / y
    return (y**2, y) if around == SQRT else (1 / y, 1 / y**2)


@functools.cache
def _exponents(n_variables: int, degree: int) -> Ints:
    """A row for each monomial up to a degree."""
    products = itertools.combinations_with_replacement(range(n_variables + 1), degree)
    return np.array([[product.count(k + 1) for k in range(n_variables)] for product in products])


def _sparse_solution(design: Floats, degrees: Ints, price: float) -> Floats | None:
    """Backward elimination for ``coefficients @ design = (0, ..., 0, 1)``.

    Forward selection would go astray, because monomials are so alike.
    """
    lengths = np.linalg.norm(design, axis=1)
    if not (np.isfinite(lengths) & (lengths > 0)).all():
        return None
    n = len(design)
    system = np.zeros((design.shape[1] + n, n + 1))
    system[:-n, :n], system[-n:, :n] = design.T / lengths, _RIDGE * np.eye(n)
    system[-n - 1, n] = 1.0
    triangle = np.asarray(np.linalg.qr(system, mode="r"))
    roots = np.linalg.inv(triangle[:n, :n])  # of the inverse normal matrix
    solution, error = roots @ triangle[:n, n], triangle[n, n] ** 2 + _EXACT
    dropped = np.zeros(n)
    best, least = None, math.inf
    for n_left in range(n, 1, -1):
        if n_left <= _MOST_KEPT and (score := math.log(error) + price * n_left) < least:
            best, least = np.where(dropped, 0.0, solution / lengths), score
        variances = np.einsum("ij,ij->i", roots, roots) + 1e-300
        rises = solution**2 / variances
        # Of monomials that can go for free, the highest goes, so that p and q share no factor.
        k = int((np.maximum(rises, _EXACT / 4.0**degrees) + dropped).argmin())
        error, dropped[k] = error + rises[k], math.inf
        shares = roots @ roots[k] / variances[k]
        solution = solution - shares * solution[k]
        roots = roots - shares[:, None] * roots[k]
    return best
