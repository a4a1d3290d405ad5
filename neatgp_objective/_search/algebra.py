"""Simplification.

Powers are combined as if their bases were positive, so ``sqrt(x**2)`` becomes ``x``. The search
measures every formula after simplifying it, and so loses nothing but a candidate by that.
"""

from __future__ import annotations

import math

import numpy as np

from neatgp_objective._engine.kernels import ABS, COS, EXP, LOG, POW, SIN, TAN, TANH
from neatgp_objective._primitives import FUNCTIONS, NAME_OF_SYMBOL
from neatgp_objective._search.expression import (
    BRACKETS,
    Base,
    Factor,
    Sum,
    Term,
    call,
    is_multiplied,
)
from neatgp_objective._search.ranges import has_pole, is_never_negative
from neatgp_objective._search.scoring import Limits

_ODD, _EVEN = (SIN, TAN, TANH), (COS, ABS, LOG)


def simplified(formula: Sum, limits: Limits) -> Sum:
    """Fold constants, and merge like terms and like factors. May raise ``ArithmeticError``."""
    collected: dict[tuple[Factor, ...], float] = {}
    for term in formula:
        if term.coefficient != 0:
            for coefficient, factors in _opened(_simplified_term(term, limits)):
                collected[factors] = collected.get(factors, 0.0) + coefficient
    terms = tuple(Term(c, factors) for factors, c in sorted(collected.items()) if c != 0)
    return terms or (Term(0.0),)


def _opened(term: Term) -> Sum:
    """Multiply out ``c * (a + b)``, unless ``c`` stands in for several coefficients."""
    if len(term.factors) == 1 and term.factors[0][0].symbol == BRACKETS and term.factors[0][1] == 1:
        inner = term.factors[0][0].arguments[0]
        sizes = [abs(coefficient) for coefficient, factors in inner if factors]
        if abs(term.coefficient) == 1 or len(sizes) < 2 or set(sizes) != {1}:
            return tuple(t.scaled(term.coefficient) for t in inner)
    return (term,)


def _power(base: float, exponent: float) -> float:
    return float((base if is_multiplied(exponent) else abs(base)) ** exponent)


def _simplified_term(term: Term, limits: Limits) -> Term:
    coefficient = term.coefficient
    powers: dict[Base, float] = {}
    for base, exponent in term.factors:
        if exponent == 0:
            continue
        if not base.arguments:
            powers[base] = powers.get(base, 0.0) + exponent
            continue
        if base.symbol == ABS and abs(exponent) % 2 != 1:  # the power ignores the sign anyway
            base = Base(BRACKETS, base.arguments)
        inner = _simplified_base(base, limits)
        coefficient *= _power(inner.coefficient, exponent)
        for inner_base, inner_exponent in inner.factors:
            powers[inner_base] = powers.get(inner_base, 0.0) + inner_exponent * exponent

    exponentials = [base for base in powers if base.symbol == EXP]
    if len(exponentials) > 1 or any(powers[base] != 1 for base in exponentials):
        terms = [t.scaled(powers[base]) for base in exponentials for t in base.arguments[0]]
        others = [factor for factor in powers.items() if factor[0].symbol != EXP]
        return _simplified_term(Term(coefficient, (*others, (call(EXP, *terms), 1.0))), limits)
    for base in [base for base in powers if base.symbol == BRACKETS]:
        if exponent := powers.pop(base):
            inner_sum = base.arguments[0]
            coefficient = _balance_brackets(inner_sum, exponent, coefficient, powers, limits)
    if not math.isfinite(coefficient + sum(powers.values())):
        raise OverflowError
    factors = ((base, round(exponent, 13)) for base, exponent in powers.items())
    return Term(_tidy(coefficient), tuple(sorted(f for f in factors if f[1] != 0)))


def _simplified_base(base: Base, limits: Limits) -> Term:
    symbol = base.symbol
    arguments = tuple(simplified(argument, limits) for argument in base.arguments)
    inner = arguments[0]
    constant = [len(argument) == 1 and not argument[0].factors for argument in arguments]
    if symbol == BRACKETS:
        return inner[0] if len(inner) == 1 else Term(1.0, ((Base(symbol, arguments), 1.0),))
    if all(constant):
        with np.errstate(all="ignore"):
            function = FUNCTIONS[NAME_OF_SYMBOL[symbol]].numpy
            return Term(float(function(*(argument[0].coefficient for argument in arguments))))
    if symbol == POW and constant[1]:
        power = call(BRACKETS, *inner), arguments[1][0].coefficient
        return _simplified_term(Term(1.0, (power,)), limits)
    if symbol == POW and constant[0] and inner[0].coefficient and EXP in limits.functions:
        rate = math.log(abs(inner[0].coefficient))
        return _simplified_base(call(EXP, *(t.scaled(rate) for t in arguments[1])), limits)
    if len(arguments) == 2:
        return Term(1.0, ((Base(symbol, arguments), 1.0),))

    outer = 1.0
    if symbol in _ODD + _EVEN and inner[-1].coefficient < 0:
        outer, inner = -1.0 if symbol in _ODD else 1.0, tuple(t.scaled(-1.0) for t in inner)
    if symbol == ABS:
        for signed in (inner, tuple(t.scaled(-1.0) for t in inner)):
            if is_never_negative(signed, limits.ranges):
                return _simplified_base(call(BRACKETS, *signed), limits)
        outer = inner[-1].coefficient
        inner = tuple(Term(_tidy(c / outer), factors) for c, factors in inner)
    offset = 0.0 if inner[0].factors else inner[0].coefficient
    if symbol == EXP and offset:
        outer, inner = math.exp(offset), inner[1:]
    elif symbol in (SIN, COS) and offset:
        step = 1 if SIN in limits.functions and COS in limits.functions else 2
        quarters = step * round(offset / (step * math.pi / 2))
        offset -= quarters * math.pi / 2
        quarters += symbol == COS
        symbol, outer = (SIN, COS)[quarters % 2], outer * (1, -1)[quarters // 2 % 2]
        inner = (Term(offset), *inner[1:]) if abs(offset) > 1e-12 else inner[1:]
    return _undone_logarithms(outer, symbol, inner, limits)


def _undone_logarithms(outer: float, symbol: int, inner: Sum, limits: Limits) -> Term:
    """``outer * function(inner)``, with the rules of ``exp`` and ``log`` applied."""
    for i, (scale, factors) in enumerate(inner):
        if (
            symbol == EXP
            and len(factors) == 1
            and (factors[0][0].symbol, factors[0][1]) == (LOG, 1)
        ):
            power = call(BRACKETS, *factors[0][0].arguments[0]), scale
            rest = call(EXP, *inner[:i], *inner[i + 1 :]), 1.0
            return _simplified_term(Term(outer, (power, rest)), limits)
    if symbol == LOG and len(inner) == 1:
        scale, factors = inner[0]
        if len(factors) == 1 and factors[0][0].symbol == EXP:
            opened = call(BRACKETS, Term(math.log(scale)), *factors[0][0].arguments[0])
            return _simplified_base(opened, limits)
        exponent = max(e for _, e in factors)
        if all(abs(_tidy(e / exponent)) == 1 for _, e in factors):
            factors = tuple((base, _tidy(e / exponent)) for base, e in factors)
            outer, inner = outer * exponent, (Term(scale ** (1 / exponent), factors),)
    return Term(outer, ((call(symbol, *inner), 1.0),))


def _tidy(number: float) -> float:
    """Undo the rounding error of a quotient that should be 1 or -1."""
    return math.copysign(1.0, number) if abs(abs(number) - 1) < 1e-9 else number


def _nodes_of_power(exponent: float) -> float:
    size = abs(exponent)
    return 0 if size == 0 else 2 if size == 1 else 3 if size in (0.5, 2) else 5


def _balance_brackets(
    inner: Sum, exponent: float, coefficient: float, powers: dict[Base, float], limits: Limits
) -> float:
    """Add ``(inner)**exponent`` to a term's ``powers``, and return the term's new coefficient.

    Each base, and then a number, moves into or out of the brackets if that saves nodes.
    """
    rows = [dict(term.factors) for term in inner]
    for base in dict.fromkeys(base for row in rows for base in row):
        inside, outside = [row.get(base, 0.0) for row in rows], powers.get(base, 0.0)
        if base.symbol == BRACKETS or (outside == 0 and 2 * inside.count(0) > len(inside)):
            continue
        # The brackets should not divide by something that can be 0.
        division = 3 if has_pole((Term(1.0, ((base, -1.0),)),), limits.ranges) else 0.1
        shift = min(
            (0.0, *inside),
            key=lambda s: (
                sum(_nodes_of_power(e - s) + division * (e < s) for e in inside)
                + _nodes_of_power(outside + s * exponent)
            ),
        )
        if shift:
            powers[base] = outside + shift * exponent
            for row, old in zip(rows, inside, strict=True):
                row[base] = old - shift
    terms = sorted(
        (tuple(sorted(f for f in row.items() if f[1] != 0)), term.coefficient)
        for row, term in zip(rows, inner, strict=True)
    )

    def nodes(scale: float) -> float:
        inside = sum((2 if f else 1) * (abs(_tidy(c / scale)) != 1) for f, c in terms)
        return inside + 2 * (abs(_tidy(coefficient * scale**exponent)) != 1)

    scale = min((*(abs(c) for _, c in terms), 1.0), key=nodes)
    if all(c < 0 for _, c in terms):
        scale = -scale
    scaled = [part for factors, c in terms for part in _opened(Term(_tidy(c / scale), factors))]
    base = call(BRACKETS, *sorted(scaled, key=lambda term: term.factors))
    powers[base] = powers.get(base, 0.0) + exponent
    return coefficient * _power(scale, exponent)
