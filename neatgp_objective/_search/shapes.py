"""Curves in one monomial, such as a saturation or a peak, and a scan of their two constants.

Any smooth curve improves a fit a little, so a search for the one that helps most finds
approximations. Here the kind of curve is drawn first, and gets its best constants and monomial.
"""

from __future__ import annotations

import itertools
import math
import random
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from neatgp_objective._engine.jit import Floats, Ints
from neatgp_objective._engine.kernels import ADD, COS, EXP, LOG, TANH
from neatgp_objective._search.blocks import Block, Blocks, pattern_of
from neatgp_objective._search.expression import BRACKETS, Base, Sum, Term, alone, call
from neatgp_objective._search.fractions import Goal

_N_MONOMIALS, _N_DRAWS, _MOST_ROWS = 4, 32, 128


class Shape(NamedTuple):
    """A function of ``v = c u`` and of a second constant ``d``, for a monomial ``u``."""

    function: int
    values: Callable[[Floats, Floats], Floats]
    base: Callable[[Term, float], Base]
    # What `d` is: nothing, a value that `v` takes, or a number that brings exp(v) to 1 there.
    second: str = ""


def _one_plus(term: Term) -> Base:
    return call(BRACKETS, Term(1.0), term)


def _square(v: Term, d: float) -> Term:
    c, factors = v
    return alone(call(BRACKETS, Term(1.0, factors), Term(-d / c)), 2.0).scaled(c * c)


_SHAPES = (
    Shape(ADD, lambda v, d: 1 + v, lambda v, d: _one_plus(v)),
    Shape(ADD, lambda v, d: 1 + (v - d) ** 2, lambda v, d: _one_plus(_square(v, d)), "level"),
    Shape(EXP, lambda v, d: np.exp(v), lambda v, d: call(EXP, v)),
    Shape(EXP, lambda v, d: 1 - np.exp(v), lambda v, d: _one_plus(alone(call(EXP, v)).scaled(-1))),
    Shape(
        EXP,
        lambda v, d: 1 + d * np.exp(v),
        lambda v, d: _one_plus(alone(call(EXP, v)).scaled(d)),
        "factor",
    ),
    Shape(
        EXP,
        lambda v, d: np.exp(-((v - d) ** 2)),
        lambda v, d: call(EXP, _square(v, d).scaled(-1)),
        "level",
    ),
    Shape(
        EXP, lambda v, d: np.exp(-np.exp(v)), lambda v, d: call(EXP, alone(call(EXP, v)).scaled(-1))
    ),
    Shape(LOG, lambda v, d: np.log1p(v), lambda v, d: call(LOG, Term(1.0), v)),
    Shape(TANH, lambda v, d: np.tanh(v), lambda v, d: call(TANH, v)),
    Shape(TANH, lambda v, d: np.tanh(v - d), lambda v, d: call(TANH, Term(-d), v), "level"),
    Shape(COS, lambda v, d: np.cos(v - d), lambda v, d: call(COS, Term(-d), v), "level"),
    Shape(COS, lambda v, d: np.cos(v), lambda v, d: call(COS, v)),
)


class _Scan(NamedTuple):
    values: Floats  # a row for each candidate
    base: Callable[[int], Base]


def as_power_of_shape(
    goal: Goal, inputs: Sequence[Base], blocks: Blocks, rng: random.Random
) -> Term | None:
    """Fit ``c * outer * inputs**a * g**e`` for a shape ``g``, by a line through the logarithms."""
    fitter, wanted, root_weights, kept = goal
    y = wanted / fitter.output((kept,))
    sign = math.copysign(1.0, np.median(y))
    rows = np.flatnonzero((sign * y > 0) & np.isfinite(y * root_weights))
    if len(rows) < 0.8 * len(y):
        return None
    rows = _some(rows, rng)
    root_weights, target = np.abs(root_weights * wanted)[rows], np.log(sign * y[rows])
    logs = np.array([np.ones(len(rows)), *(np.log(blocks.positive[x][rows]) for x in inputs)])
    hint = _bend_of(logs, target, root_weights, inputs)
    scan = _scan(blocks, rows, hint, rng)
    candidates = np.log(np.abs(scan.values)) * root_weights
    if (found := _best_addition(logs * root_weights, candidates, target * root_weights)) is None:
        return None
    k, (scale, *exponents) = found
    # An exponent that is not whole ignores the sign of its base, as the logarithm did.
    factors = zip([*inputs, scan.base(k)], exponents, strict=True)
    return kept.times(*factors).scaled(sign * math.exp(scale))


def as_multiple_of_shape(
    target: Floats, slope: Floats, kept: Term, others: Sum, blocks: Blocks, rng: random.Random
) -> Sum | None:
    """Fit ``kept * (a + b g)`` and the coefficients of the ``others``, so that ``slope`` times
    their sum gives the target."""
    rows, terms = _some(np.arange(len(target)), rng), (*others, kept)
    fixed = np.array([(blocks.fitter.output((term,)) * slope)[rows] for term in terms])
    scan = _scan(blocks, rows, None, rng)
    if (found := _best_addition(fixed, scan.values * fixed[-1], target[rows])) is None:
        return None
    terms += (kept.times((scan.base(found[0]), 1.0)),)
    return tuple(term.scaled(c) for term, c in zip(terms, found[1], strict=True))


def _some(rows: Ints, rng: random.Random) -> Ints:
    step = math.ceil(len(rows) / _MOST_ROWS)
    return rows[rng.randrange(step) :: step]


def _scan(blocks: Blocks, rows: Ints, hint: Term | None, rng: random.Random) -> _Scan:
    shape = rng.choice([s for s in _SHAPES if s.function in {ADD, *blocks.functions}])
    monomials: list[Block] = [blocks.monomial(rng.choice((1, 2, 3))) for _ in range(_N_MONOMIALS)]
    if hint is not None:
        inverse = Term(1.0, tuple((base, -e) for base, e in hint.factors))
        monomials[:2] = [(term, blocks.fitter.output((term,))) for term in (hint, inverse)]
    u = np.repeat([values[rows] for _, values in monomials], _N_DRAWS, axis=0)
    draws, n = np.random.default_rng(rng.getrandbits(63)), len(u)
    # Steps and peaks have a place of their own, and so are measured against the spread.
    units = u.std(axis=1) if shape.second else np.abs(u).mean(axis=1)
    c = draws.choice((-1, 1), n) * np.exp(draws.uniform(-1.5, 2.2, n)) / units
    c[::_N_DRAWS] = 1.0  # an input may be an angle, or an exponent, as it is
    v = c[:, None] * u
    d = v[np.arange(n), draws.integers(len(rows), size=n)]
    if shape.second == "factor":
        d = draws.choice((-1, 1), n) * np.exp(draws.normal(-d, 0.7))

    def base(k: int) -> Base:
        return shape.base(monomials[k // _N_DRAWS][0].scaled(float(c[k])), float(d[k]))

    return _Scan(shape.values(v, d[:, None]), base)


def _best_addition(
    fixed: Floats, candidates: Floats, target: Floats
) -> tuple[int, list[float]] | None:
    """The candidate that best fits the target beside the fixed rows, and all coefficients."""
    lengths = np.linalg.norm(fixed, axis=1)
    if not np.isfinite(lengths.sum() + target.sum()) or not lengths.all():
        return None
    axes, sizes, basis = np.linalg.svd(fixed / lengths[:, None], full_matrices=False)
    rank = np.count_nonzero(sizes > 1e-10)
    axes, sizes, basis = axes[:, :rank], sizes[:rank], basis[:rank]
    new = candidates - candidates @ basis.T @ basis
    squares = np.einsum("ij,ij->i", new, new) + 1e-12 * np.einsum(
        "ij,ij->i", candidates, candidates
    )
    products = new @ target
    gains = np.nan_to_num(products**2 / squares, posinf=0)
    k = int(gains.argmax())
    if not gains[k] > 0:
        return None
    last = products[k] / squares[k]
    others = axes @ (basis @ (target - last * candidates[k]) / sizes) / lengths
    return k, [*others.tolist(), float(last)]


def _bend_of(
    logs: Floats, target: Floats, root_weights: Floats, inputs: Sequence[Base]
) -> Term | None:
    """In logarithms, a power law times a function of one monomial bends only along that."""
    n = len(inputs)
    pairs = list(itertools.combinations_with_replacement(range(n), 2))
    if n < 2 or 3 * len(pairs) > len(target):
        return None
    x = logs[1:] - logs[1:].mean(axis=1, keepdims=True)
    design = np.vstack([[x[i] * x[j] for i, j in pairs], logs]) * root_weights
    if not np.isfinite(design).all():
        return None
    bends = np.zeros((n, n))
    bends[np.triu_indices(n)] = np.linalg.lstsq(design.T, target * root_weights)[0][: len(pairs)]
    sizes, axes = np.linalg.eigh(bends + bends.T)
    return pattern_of(list(zip(inputs, axes[:, np.abs(sizes).argmax()].tolist(), strict=True)))
