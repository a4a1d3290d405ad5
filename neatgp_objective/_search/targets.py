"""Other views of the target, in which a restart may find the formula more easily."""

from __future__ import annotations

from collections import Counter
from typing import NamedTuple

import numpy as np

from neatgp_objective._engine.jit import Floats
from neatgp_objective._engine.kernels import DIV, EXP, SQRT
from neatgp_objective._search.expression import (
    BRACKETS,
    Factor,
    Sum,
    Term,
    call,
    is_simple,
    terms_of,
)
from neatgp_objective._search.fitting import Fitter
from neatgp_objective._search.scoring import Limits


def with_relative_errors(fitter: Fitter) -> Fitter:
    """Weigh the rows so that the largest targets do not drown out the others."""
    typical = float(np.median(np.abs(fitter.y))) or np.inf
    return Fitter(fitter.X, fitter.y, fitter.weights / (1 + np.abs(fitter.y) / typical) ** 2)


def outer_factors(formula: Sum) -> tuple[Factor, ...]:
    """The simple powers of inputs that multiply the whole formula and occur nowhere else in it."""
    uses = Counter(base for _, terms, i in terms_of(formula) for base, _ in terms[i].factors)
    return tuple(
        (base, exponent)
        for base, exponent in formula[-1].factors
        if not base.arguments and is_simple(exponent) and uses[base] == len(formula)
        if all((base, exponent) in term.factors for term in formula)
    )


class View(NamedTuple):
    """A power of ``y / divisor``, with 0 for its logarithm."""

    divisor: Term
    power: float

    def applied_to(self, fitter: Fitter) -> Fitter:
        """The new weights keep small errors as they were."""
        divisor = fitter.output((self.divisor,))
        y = fitter.y / divisor
        weights = fitter.weights * (divisor / np.abs(divisor).max() * y ** (1 - self.power)) ** 2
        return Fitter(fitter.X, y**self.power if self.power else np.log(y), weights)

    def undone(self, formula: Sum) -> Sum:
        if self.power:
            return (self.divisor.times((call(BRACKETS, *formula), 1 / self.power)),)
        return (self.divisor.times((call(EXP, *formula), 1.0)),)


def views_of(fitter: Fitter, factors: tuple[Factor, ...], limits: Limits) -> list[View]:
    """The plain view first, and then those that the allowed functions can undo."""
    divisor = fitter.output((Term(1.0, factors),))
    if not _is_moderate(np.abs(divisor)):
        factors, divisor = (), np.ones(len(divisor))
    y = fitter.y / divisor
    unit = float(np.median(y))
    if not _is_moderate(y / unit):
        return [View(Term(1.0, factors), 1.0)]
    powers = {SQRT: 2.0, DIV: -1.0, EXP: 0.0}
    allowed = [power for undo, power in powers.items() if undo in limits.functions]
    return [View(Term(unit, factors), power) for power in (1.0, *allowed)]


def _is_moderate(values: Floats) -> bool:
    """Positive, and far enough from 0 and infinity for a few powers of them."""
    return bool(1e-30 < values.min() <= values.max() < 1e30)
