"""How accuracy, size and poles are weighed against each other."""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from neatgp_objective._engine.forest import MAX_DEPTH
from neatgp_objective._engine.jit import Floats
from neatgp_objective._engine.kernels import N_FUNCTIONS
from neatgp_objective._primitives import FUNCTIONS
from neatgp_objective._search.expression import Sum, is_simple
from neatgp_objective._search.ranges import Range, has_pole
from neatgp_objective._search.trees import Nodes, TreeWriter

# A formula with a pole near the data wins only with a tenth of the squared error of any other.
POLE_PENALTY = math.log(10)
# However many rows there are, a node must lower the squared error by this share.
_LEAST_PRICE = 0.003
_ARITIES = {function.symbol: function.arity for function in FUNCTIONS.values()}


class Scored(NamedTuple):
    formula: Sum
    size: int  # nodes of its tree
    n_fitted: int  # constants that are not simple numbers
    complexity: int  # what the formula is charged for
    error: float  # mean squared
    loss: float  # its logarithm, with the penalty for a pole

    def score(self, price: float) -> float:
        return self.loss + price * self.complexity


class Limits(NamedTuple):
    """What a formula may be."""

    functions: Collection[int]
    max_size: int
    ranges: Sequence[Range]  # of the inputs in the training rows
    box: Sequence[Range]  # where it should have no pole

    def tree(self, formula: Sum) -> Nodes:
        return TreeWriter(self.functions, len(self.box)).sum(formula)

    def scored(self, formula: Sum, error: float, floor: float) -> Scored | None:
        """Return None for a formula that is too large. May raise ``Unwritable``."""
        tree = self.tree(formula)
        if len(tree) > self.max_size or error == math.inf or _is_too_deep(tree):
            return None
        n_fitted = sum(s == N_FUNCTIONS + len(self.box) and not is_simple(c) for s, c in tree)
        loss = math.log(max(error, floor)) + POLE_PENALTY * has_pole(formula, self.box)
        complexity = len(tree) + max(n_fitted, 1) - _linear_discount(formula)
        return Scored(formula, len(tree), n_fitted, complexity, error, loss)


def _linear_discount(formula: Sum) -> int:
    """Linear terms are too few for a search to find one that fits by chance.

    So each but the first is charged as a single parameter, whatever its nodes.
    """
    n_linear = sum(
        len(factors) == 1 and factors[0][1] == 1 and not factors[0][0].arguments
        for coefficient, factors in formula
        if not is_simple(coefficient)
    )
    return 3 * max(0, n_linear - 1)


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


def effective_rows(weights: Floats) -> float:
    """Kish's effective sample size."""
    shares = weights / weights.sum()
    return float(1 / (shares @ shares))


def node_price(n_rows: float) -> float:
    """What a node must gain in log(error): half of what the BIC asks of a parameter."""
    return max(0.5 * math.log(max(n_rows, 8)) / n_rows, _LEAST_PRICE)


def surroundings(X: Floats) -> list[Range]:
    """Each input's range, widened at either end by the span of the twentieth of the rows there."""
    least, low, high, most = np.quantile(X, [0, 0.05, 0.95, 1], axis=0)
    return list(zip((2 * least - low).tolist(), (2 * most - high).tolist(), strict=True))
