"""Changes to one term of a formula. Each returns the new sum in which that term stood.

A new part mostly starts with a coefficient of 0, so that its fit begins at the parent's error.
"""

from __future__ import annotations

import math
import random
from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from neatgp_objective._engine import kernels
from neatgp_objective._engine.jit import Floats
from neatgp_objective._search.blocks import WAVES, Blocks
from neatgp_objective._search.expression import (
    BRACKETS,
    Base,
    Factor,
    Sum,
    Term,
    alone,
    call,
    is_multiplied,
    outer_factors,
)
from neatgp_objective._search.fitting import Linearisation, Site
from neatgp_objective._search.fractions import Goal, as_fraction
from neatgp_objective._search.shapes import as_multiple_of_shape, as_power_of_shape
from neatgp_objective._search.waves import strongest_wave

# The coefficient and the power of the first term after the constant in a function's series.
_SERIES = {
    **dict.fromkeys((kernels.SIN, kernels.TAN, kernels.TANH, kernels.EXP), (1.0, 1.0)),
    kernels.COS: (-0.5, 2.0),
}


_NEARLY_ZERO = 1e-3  # an exponent that is not simple, and is therefore fitted


class Context(NamedTuple):
    parent: Linearisation
    blocks: Blocks
    price: float
    rng: random.Random
    mate: Sum = ()


def _add_term(site: Site, context: Context) -> Sum | None:
    """t -> t + c g + d"""
    block, _ = context.blocks.helpful(context.parent, site.slope, context.price)
    offset = [Term(0.0)] if all(term.factors for term in site.siblings) else []
    return (*site.siblings, block.scaled(0.0), *offset)


def _add_offset(site: Site, context: Context) -> Sum | None:
    """t -> t + d"""
    return (*site.siblings, Term(0.0)) if all(term.factors for term in site.siblings) else None


def _add_multiple(site: Site, context: Context) -> Sum | None:
    """t -> t + c t g, where g may be a part of the formula itself"""
    other = context.rng.choice(context.parent.sites).term
    if other.factors and context.rng.random() < 0.3:
        factors = ((context.rng.choice(other.factors)[0], 1.0),)
        return (*site.siblings, site.term.times(*factors).scaled(0.0))
    block, _ = context.blocks.helpful(context.parent, site.slope * site.values, context.price)
    return (*site.siblings, site.term.times(*block.factors).scaled(0.0))


def _multiply_by_correction(site: Site, context: Context) -> Sum | None:
    """t -> t (1 + c g)**e, or t exp(c g)"""
    block, _ = context.blocks.helpful(context.parent, site.slope * site.values, context.price)
    if kernels.EXP in context.blocks.unary and context.rng.random() < 0.25:
        return site.replaced_by(site.term.times((call(kernels.EXP, block.scaled(0.0)), 1.0)))
    exponent = context.rng.choice((1.0, -1.0, -1.0))
    correction = call(BRACKETS, Term(1.0), block.scaled(0.0))
    return site.replaced_by(site.term.times((correction, exponent)))


def _multiply_by_block(site: Site, context: Context) -> Sum | None:
    """t -> t g, or t / g"""
    rng = context.rng
    if rng.random() < 0.5:
        block, values = context.blocks.monomial(1)
        scale = float(np.abs(values).mean())
    else:
        block, scale = context.blocks.helpful(context.parent, site.slope * site.values, 0.0)
    sign = 1 if rng.random() < 0.75 else -1
    factors = ((base, sign * exponent) for base, exponent in block.factors)
    return site.replaced_by(site.term.times(*factors).scaled(scale**-sign))


def _multiply_by_power(site: Site, context: Context) -> Sum | None:
    """t -> t g**e"""
    base = context.blocks.helpful_factor(context.parent, site.slope * site.values, context.price)
    return None if base is None else site.replaced_by(site.term.times((base, _NEARLY_ZERO)))


def _is_passed_over(site: Site, context: Context) -> bool:
    """What an inner term should be is known only to first order, so those are seldom refitted."""
    return context.rng.random() > 0.4 ** len(site.path)


def _goal(site: Site, context: Context, outer: Iterable[Factor]) -> Goal:
    """The values of the term at which the formula would have no error."""
    values = site.values + context.parent.residuals / site.slope
    return Goal(context.blocks.fitter, values, site.slope, Term(1.0, tuple(outer)))


def _refit_as_power(site: Site, context: Context) -> Sum | None:
    """t u -> t x**a g**e, for a new shape g"""
    if _is_passed_over(site, context):
        return None
    rng, blocks = context.rng, context.blocks
    inputs = [
        base for base in blocks.positive if rng.random() < (0.9 if len(blocks.inputs) > 1 else 0.5)
    ]
    others = [f for f in site.term.factors if f[0] not in blocks.positive]
    kept = [f for f in others if rng.random() < (0.3 if f[0].arguments else 0.8)]
    term = as_power_of_shape(_goal(site, context, kept), inputs, blocks, rng)
    return None if term is None else site.replaced_by(term)


def _refit_as_multiple(site: Site, context: Context) -> Sum | None:
    """t u -> t (a + b g), for a new shape g"""
    if _is_passed_over(site, context):
        return None
    rng, blocks, share = context.rng, context.blocks, context.rng.random()
    kept = [
        (base, exponent if base.arguments else float(round(exponent)))
        for base, exponent in site.term.factors
        if rng.random() < share * (0.6 if base.arguments else 1.5)
    ]
    others = site.replaced_by()
    if rng.random() < 0.4:  # an approximation may be spread over several terms
        others = tuple(t for t in others if not any(base.arguments for base, _ in t.factors))
    target = site.slope * blocks.fitter.output(site.siblings) + context.parent.residuals
    return as_multiple_of_shape(target, site.slope, Term(1.0, tuple(kept)), others, blocks, rng)


def _refit_as_fraction(site: Site, context: Context) -> Sum | None:
    """t u -> t f(p / q), with the polynomials p and q that best give what the term should be"""
    rng, blocks = context.rng, context.blocks
    if _is_passed_over(site, context) or (len(site.siblings) > 1 and rng.random() < 0.8):
        return None
    outer = rng.choice(
        (
            (),
            outer_factors((site.term,)),
            tuple((b, float(round(e))) for b, e in site.term.factors if rng.random() < 0.5),
        )
    )
    parts = [base for other in context.parent.sites for base, _ in other.term.factors]
    inputs = [base for base in dict.fromkeys(parts) if not base.arguments]
    if not inputs or rng.random() < 0.5:
        inputs = blocks.inputs
    kept = [base for base, exponent in outer if exponent and rng.random() < 0.85]
    inputs = [base for base in inputs if base not in kept]
    variables = rng.sample(inputs, min(len(inputs), rng.choice((2, 4, 6))))
    functions = [base for base in parts if base.arguments and base.symbol != BRACKETS]
    kind = rng.random()
    if kind < 0.4:  # a function or a monomial stands in for the inputs in it
        new = call(BRACKETS, blocks.monomial(4)[0])
        new = rng.choice(functions) if functions and kind < 0.25 else new
        inside = {base for term in new.arguments[0] for base, _ in term.factors}
        variables = [*(v for v in variables if v not in inside or rng.random() < 0.2), new]
    elif kind < 0.6 and variables and blocks.unary:
        variables[0] = call(rng.choice(blocks.unary), alone(variables[0]))
    term = as_fraction(_goal(site, context, outer), variables, blocks.functions, rng)
    return None if term is None else site.replaced_by(term)


def _shift_base(site: Site, context: Context) -> Sum | None:
    """b**e -> (b + c g)**e"""
    if not site.term.factors:
        return None
    k = context.rng.randrange(len(site.term.factors))
    base, exponent = site.term.factors[k]
    block = Term(1.0)
    if context.rng.random() < 0.5:
        slope = np.nan_to_num(site.slope * site.values / site.base_values[k], posinf=0, neginf=0)
        block, _ = context.blocks.helpful(context.parent, slope, context.price)
    shifted = call(BRACKETS, Term(1.0, ((base, 1.0),)), block.scaled(0.0))
    return site.replaced_by(site.term.without(k).times((shifted, exponent)))


def _apply_function(site: Site, context: Context) -> Sum | None:
    """t u -> t f(c u), or t (f(c u) + d)**e, for some of the factors u"""
    rng, blocks, (coefficient, factors) = context.rng, context.blocks, site.term
    if not blocks.unary + blocks.binary:
        return None
    share = rng.choice((0.0, 0.5, 0.5, 1.0))
    taken = [k for k in range(len(factors)) if rng.random() < share]
    sign = 1 if rng.random() < 0.7 else -1
    if taken:
        inner = Term(1.0, tuple((factors[k][0], sign * factors[k][1]) for k in taken))
        values = np.prod([_power(site.base_values[k], sign * factors[k][1]) for k in taken], axis=0)
    else:
        inner, values = blocks.monomial(4)
    function = rng.choice(blocks.unary + blocks.binary)
    if function in blocks.binary:
        base, scale = Base(function, ((inner,), (Term(float(rng.choice(values))),))), 1.0
    else:
        scale = blocks.scale_for(function, values)
        offset = [Term(1.0)] if function == kernels.LOG and rng.random() < 0.5 else []
        base = call(function, *offset, inner.scaled(scale))
    if rng.random() < 0.25:
        base = call(BRACKETS, Term(rng.choice((-1.0, 1.0))), alone(base))
    rest = tuple(factor for k, factor in enumerate(factors) if k not in taken)
    term = Term(coefficient * scale**-sign if taken else coefficient, (*rest, (base, float(sign))))
    return site.replaced_by(term)


def _power(values: Floats, exponent: float) -> Floats:
    result: Floats = (values if is_multiplied(exponent) else np.abs(values)) ** exponent
    return result


def _add_wave(site: Site, context: Context) -> Sum | None:
    """t -> t + c cos(k g + d), or t + c t cos(k g + d)"""
    waves = [function for function in context.blocks.unary if function in WAVES]
    if not waves or _is_passed_over(site, context):
        return None
    multiple = context.rng.random() < 0.5
    slope = site.slope * site.values if multiple else site.slope
    angle = strongest_wave(context.parent.residuals * slope, waves[0], context.blocks, context.rng)
    carrier = site.term if multiple else Term(1.0)
    return (*site.siblings, carrier.times((call(waves[0], *angle), 1.0)).scaled(0.0))


def _change_factor(site: Site, context: Context) -> Sum | None:
    """Give one factor another function, another frequency or another exponent."""
    if not site.term.factors:
        return None
    rng = context.rng
    k = rng.randrange(len(site.term.factors))
    base, exponent = site.term.factors[k]
    term = site.term.without(k)
    if len(base.arguments) == 1 and rng.random() < 0.7:
        function = rng.choice([BRACKETS, base.symbol, *context.blocks.unary])
        scale = math.exp(rng.gauss(0, 0.7)) if function == base.symbol else 1.0
        base = call(function, *(inner.scaled(scale) for inner in base.arguments[0]))
    else:
        change = rng.choice((-1.0, 1.0, 1.0, exponent, -exponent / 2, -2 * exponent))
        term = term.scaled(float(np.abs(site.base_values[k]).mean()) ** -change)
        exponent += change
    return site.replaced_by(term.times((base, exponent)))


def _truncate_series(site: Site, context: Context) -> Sum | None:
    """sin(u) -> u, exp(u) -> 1 + u and so on, where the function hardly bends"""
    for k, ((symbol, arguments), exponent) in enumerate(site.term.factors):
        at_zero = symbol in (kernels.EXP, kernels.COS)
        if symbol in _SERIES and np.abs(site.base_values[k] - at_zero).max() < 0.5:
            coefficient, power = _SERIES[symbol]
            first = Term(coefficient, ((Base(BRACKETS, arguments), power),))
            series = call(BRACKETS, *[Term(1.0)] * at_zero, first)
            return site.replaced_by(site.term.without(k).times((series, exponent)))
    return None


def _drop_term(site: Site, context: Context) -> Sum | None:
    return site.replaced_by() or None


def _drop_factor(site: Site, context: Context) -> Sum | None:
    if not site.term.factors:
        return None
    k = context.rng.randrange(len(site.term.factors))
    typical = float(_power(site.base_values[k], site.term.factors[k][1]).mean())
    return site.replaced_by(site.term.without(k).scaled(typical))


def _factorise(site: Site, context: Context) -> Sum | None:
    """a b + a c -> a (b + c). Simplification finds what else the terms have in common."""
    group = list(site.siblings)
    if site.term.factors and context.rng.random() < 0.7:
        common = context.rng.choice(site.term.factors)[0]
        group = [term for term in group if any(base == common for base, _ in term.factors)]
    elif context.rng.random() < 0.5:
        size = abs(site.term.coefficient)
        group = [term for term in group if math.isclose(abs(term.coefficient), size, rel_tol=0.1)]
    if len(group) < 2:
        return None
    rest = (term for term in site.siblings if term not in group)
    return (*rest, Term(1.0, ((call(BRACKETS, *group), 1.0),)))


def _expand(site: Site, context: Context) -> Sum | None:
    """a (b + c) -> a b + a c"""
    brackets = [k for k, (b, e) in enumerate(site.term.factors) if b.symbol == BRACKETS and e >= 1]
    if not brackets:
        return None
    k = context.rng.choice(brackets)
    base, exponent = site.term.factors[k]
    rest = site.term.without(k).times(*[(base, exponent - 1)] * (exponent > 1))
    return site.replaced_by(*(rest.times(*f).scaled(c) for c, f in base.arguments[0]))


def _complete_square(site: Site, context: Context) -> Sum | None:
    """a u**2 + b u v + ... -> a (u + b v / (2 a))**2 - b**2 v**2 / (4 a) + ..."""
    a, square = site.term
    others = [term for term in site.siblings if term is not site.term]
    if not square or any(e % 2 for _, e in square) or not others:
        return None
    other = context.rng.choice(others)
    u = Term(1.0, tuple((base, e / 2) for base, e in square))
    powers = dict(other.factors)
    if any(base not in powers for base, _ in u.factors):
        return None
    for base, e in u.factors:
        powers[base] -= e
    v = Term(other.coefficient / (2 * a), tuple((b, e) for b, e in powers.items() if e))
    excess = Term(-a * v.coefficient**2, tuple((base, 2 * e) for base, e in v.factors))
    rest = (term for term in others if term is not other)
    return (*rest, Term(a, ((call(BRACKETS, u, v), 2.0),)), excess)


def _add_mates_term(site: Site, context: Context) -> Sum | None:
    """t -> t + c m, for a term m of the mate"""
    known = [_bases(term) for term in site.siblings]
    new = [term for term in context.mate if _bases(term) not in known]
    return (*site.siblings, context.rng.choice(new).scaled(0.0)) if new and not site.path else None


def _take_mates_factor(site: Site, context: Context) -> Sum | None:
    """t u -> t m, or t u m, for a factor m of the mate"""
    rng, term = context.rng, site.term
    new = [f for t in context.mate for f in t.factors if f[0].arguments and f not in term.factors]
    if not new or site.path:
        return None
    if term.factors and rng.random() < 0.7:
        term = term.without(rng.randrange(len(term.factors)))
    term = term.times(rng.choice(new))
    values = context.blocks.fitter.output((term,)) * site.slope
    scale = values @ (site.values * site.slope) / (values @ values)
    return site.replaced_by(term.scaled(float(scale)))


def _bases(term: Term) -> list[int]:
    return [base.symbol for base, _ in term.factors]


class Move(NamedTuple):
    apply: Callable[[Site, Context], Sum | None]
    weight: float
    growth: int  # in nodes, about


MOVES = (
    Move(_add_term, 3, 4),
    Move(_add_offset, 0.5, 2),
    Move(_add_multiple, 2, 4),
    Move(_multiply_by_correction, 2, 4),
    Move(_multiply_by_block, 1.5, 1),
    Move(_multiply_by_power, 1.5, 4),
    Move(_refit_as_power, 4, 0),
    Move(_refit_as_multiple, 3, 0),
    Move(_refit_as_fraction, 2, 0),
    Move(_shift_base, 2, 3),
    Move(_apply_function, 2, 1),
    Move(_add_wave, 1.5, 7),
    Move(_change_factor, 2, 0),
    Move(_truncate_series, 1, -1),
    Move(_drop_term, 1.5, -5),
    Move(_drop_factor, 1.5, -4),
    Move(_factorise, 1.5, -2),
    Move(_expand, 0.7, -2),
    Move(_complete_square, 1, -2),
)
SHRINKING_MOVES = tuple(move for move in MOVES if move.growth < 0 or move.apply is _change_factor)
CROSSOVERS = (Move(_add_mates_term, 1, 6), Move(_take_mates_factor, 2, 2))
