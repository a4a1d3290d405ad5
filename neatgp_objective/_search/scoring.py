"""How accuracy, size and poles are weighed against each other."""

from __future__ import annotations

import math
import operator
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from neatgp_objective._engine.forest import MAX_DEPTH
from neatgp_objective._engine.jit import Floats
from neatgp_objective._engine.kernels import N_FUNCTIONS
from neatgp_objective._primitives import FUNCTIONS
from neatgp_objective._search.expression import Sum, Term, is_simple
from neatgp_objective._search.fitting import Measure
from neatgp_objective._search.ranges import Range
from neatgp_objective._search.trees import Nodes, TreeWriter

_POLE_FACTOR = 2.0  # on the error of a formula with a pole between the training rows
# However many rows there are, a node must lower the squared error by this share.
_LEAST_PRICE = 0.003
_LINEAR_TERM = 5  # the complexity of `+ c * x`
_ARITIES = {function.symbol: function.arity for function in FUNCTIONS.values()}


class Scored(NamedTuple):
    formula: Sum
    size: int  # nodes of its tree
    n_fitted: int  # constants that are not simple numbers
    complexity: float  # what the formula is charged for
    error: float  # mean squared
    loss: float  # its logarithm, with the penalty for a pole
    is_linear: bool

    def score(self, price: float) -> float:
        return self.loss + price * self.complexity


class Limits(NamedTuple):
    """What a formula may be."""

    functions: Collection[int]
    max_size: int
    ranges: Sequence[Range]  # of the inputs in the training rows
    origins: Mapping[int, float]  # by symbol: what has been subtracted from an input
    many_rows: bool = True  # for the number of inputs

    def tree(self, formula: Sum) -> Nodes:
        return TreeWriter(self.functions, len(self.ranges), self.origins).sum(formula)

    def scored(self, formula: Sum, measure: Measure, floor: float) -> Scored | None:
        """Return None for a formula that is too large. May raise ``Unwritable``."""
        tree, (error, has_pole) = self.tree(formula), measure
        if len(tree) > self.max_size or error == math.inf or _is_too_deep(tree):
            return None
        constant = N_FUNCTIONS + len(self.ranges)
        n_fitted = sum(symbol == constant and not is_simple(c) for symbol, c in tree)
        loss = math.log(max(error * _POLE_FACTOR**has_pole, floor))
        inputs = [term for term in formula if _is_multiple_of_input(term)]
        is_linear = self.many_rows and len(inputs) == sum(bool(f) for _, f in formula)
        # Many weak linear terms can add up, and there are too few for one to fit by chance. So
        # further ones cost ever less, above all in a model that has nothing else.
        n = self.many_rows * sum(not is_simple(term.coefficient) for term in inputs)
        charge = min(n, 1) * _LINEAR_TERM + (2 if is_linear else 5) * max(math.sqrt(n) - 1, 0)
        complexity = len(tree) + max(n_fitted, 1) - n * _LINEAR_TERM + charge
        return Scored(formula, len(tree), n_fitted, complexity, error, loss, is_linear)


def _is_multiple_of_input(term: Term) -> bool:
    return len(term.factors) == 1 and term.factors[0][1] == 1 and not term.factors[0][0].arguments


def undominated(formulas: Sequence[Scored]) -> list[Scored]:
    """Those with a lower loss than any that is no larger, or than any that is no more complex."""
    kept: dict[int, Scored] = {}
    for measure in ("size", "complexity"):
        least = math.inf
        for scored in sorted(formulas, key=operator.attrgetter(measure, "loss", "complexity")):
            if scored.loss < least - 1e-9:
                least, kept[id(scored)] = scored.loss, scored
    return list(kept.values())


def _is_too_deep(tree: Nodes) -> bool:
    if len(tree) <= MAX_DEPTH:
        return False
    depths: list[int] = []
    for symbol, _ in reversed(tree):
        depths.append(1 + max([depths.pop() for _ in range(_ARITIES.get(symbol, 0))], default=0))
    return depths[0] > MAX_DEPTH


def exact_error(y: Floats, weights: Floats) -> float:
    """The mean squared error below which a fit counts as exact."""
    mean = np.average(y, weights=weights)
    return float(1e-22 * np.average((y - mean) ** 2, weights=weights) + 1e-29 * mean**2 + 1e-300)


def effective_rows(residuals: Floats) -> float:
    """How many rows of evidence there are, given their weighted residuals.

    Few, if a few rows have most of the weight or of the error. All, if the weights even out the
    noise. The squares of normal residuals count as a third of their number in Kish's formula.
    """
    squares = residuals**2
    if not squares.any():
        return len(squares)
    shares = squares / squares.sum()
    return min(float(3 / (shares @ shares)), int(np.count_nonzero(residuals)))


def node_price(n_rows: float, least: float = _LEAST_PRICE) -> float:
    """What a node must gain in log(error): half of what the BIC asks of a parameter."""
    return max(0.5 * math.log(max(n_rows, 8)) / n_rows, least)
