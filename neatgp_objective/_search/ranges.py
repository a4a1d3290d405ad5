"""Interval arithmetic: what a formula can reach when each input stays within its own range."""

from __future__ import annotations

import math
from collections.abc import Sequence

from neatgp_objective._engine import kernels
from neatgp_objective._search.expression import BRACKETS, Base, Sum, is_multiplied

Range = tuple[float, float]


def has_pole(formula: Sum, box: Sequence[Range]) -> bool:
    """Whether a pole cannot be ruled out. A logarithm's counts too."""
    try:
        return not math.isfinite(sum(range_of(formula, box)))
    except (ArithmeticError, ValueError):
        return True


def is_never_negative(formula: Sum, box: Sequence[Range]) -> bool:
    return not has_pole(formula, box) and range_of(formula, box)[0] >= 0


def range_of(formula: Sum, box: Sequence[Range]) -> Range:
    """Raises ``ArithmeticError`` or ``ValueError`` at a pole."""
    low = high = 0.0
    for coefficient, factors in formula:
        term = coefficient, coefficient
        for base, exponent in factors:
            term = _times(term, _power(_range_of_base(base, box), exponent))
        low, high = low + term[0], high + term[1]
    return low, high


def _times(a: Range, b: Range) -> Range:
    corners = a[0] * b[0], a[0] * b[1], a[1] * b[0], a[1] * b[1]
    return min(corners), max(corners)


def _absolute(x: Range) -> Range:
    return max(x[0], -x[1], 0.0), max(-x[0], x[1])


def _power(x: Range, exponent: float) -> Range:
    if exponent == 1:
        return x
    if exponent < 0 and x[0] <= 0 <= x[1]:
        raise ZeroDivisionError
    low, high = x if is_multiplied(exponent) and exponent % 2 == 1 else _absolute(x)
    ends = low**exponent, high**exponent
    return min(ends), max(ends)


def _reaches(x: Range, angle: float, period: float) -> bool:
    return math.ceil((x[0] - angle) / period) <= math.floor((x[1] - angle) / period)


def _range_of_base(base: Base, box: Sequence[Range]) -> Range:
    if not base.arguments:
        return box[base.symbol - kernels.N_FUNCTIONS]
    low, high = x = range_of(base.arguments[0], box)
    match base.symbol:
        case symbol if symbol == BRACKETS:
            return x
        case kernels.SIN | kernels.COS:
            peak = math.pi / 2 if base.symbol == kernels.SIN else 0.0
            ends = math.cos(low - peak), math.cos(high - peak)
            return (
                -1.0 if _reaches(x, peak + math.pi, math.tau) else min(ends),
                1.0 if _reaches(x, peak, math.tau) else max(ends),
            )
        case kernels.TAN:
            if _reaches(x, math.pi / 2, math.pi):
                raise ZeroDivisionError
            return math.tan(low), math.tan(high)
        case kernels.TANH:
            return math.tanh(low), math.tanh(high)
        case kernels.EXP:
            return math.exp(low), math.exp(high)
        case kernels.ABS:
            return _absolute(x)
        case kernels.LOG:
            low, high = _absolute(x)
            return math.log(low), math.log(high)
    other = range_of(base.arguments[1], box)
    if base.symbol == kernels.POW:
        corners = [a**b for a in _absolute(x) for b in other]
        return min(corners), max(corners)
    pick = min if base.symbol == kernels.MIN else max
    return pick(low, other[0]), pick(high, other[1])
