"""From the engine's trees to sums of products, and back."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from neatgp_objective._engine.forest import Prefix
from neatgp_objective._engine.kernels import ADD, DIV, MUL, N_FUNCTIONS, POW, SQRT, SQUARE, SUB
from neatgp_objective._engine.tape import MOST_MULTIPLIED
from neatgp_objective._formula import fold
from neatgp_objective._primitives import FUNCTIONS
from neatgp_objective._search.expression import (
    BRACKETS,
    Base,
    Factor,
    Sum,
    Term,
    alone,
    call,
    is_multiplied,
)

Nodes = list[tuple[int, float]]
_LONGEST_CHAIN = 8  # of terms; a longer sum is split in two, since a tree's depth is limited


class Unwritable(ArithmeticError):
    """The formula needs a function that is not allowed."""


def from_tree(prefix: Prefix, inputs: Sequence[Base]) -> Sum:
    def apply(name: str, *arguments: Sum) -> Sum:
        a, b = arguments[0], arguments[-1]
        if name in ("add", "sub"):
            return a + tuple(term.scaled(1.0 if name == "add" else -1.0) for term in b)
        if exponents := {"mul": (1, 1), "div": (1, -1), "sqrt": (0.5,), "square": (2,)}.get(name):
            pairs = zip(arguments, exponents, strict=True)
            return (Term(1.0, tuple((call(BRACKETS, *x), float(e)) for x, e in pairs)),)
        return (Term(1.0, ((Base(FUNCTIONS[name].symbol, arguments), 1.0),)),)

    leaves: list[Sum] = [(alone(base),) for base in inputs]
    return fold(prefix, leaves, lambda value: (Term(value),), apply)


def in_written_order(formula: Sum) -> list[Term]:
    """Open with a coefficient of 1 if possible, or else without a minus. Others keep their order,
    with the constant last."""
    terms = sorted(formula, key=lambda term: not term.factors)
    first = max(range(len(terms)), key=lambda i: (terms[i][0] == 1, terms[i][0] > 0))
    return [terms.pop(first), *terms]


def split_root(factors: Sequence[Factor]) -> tuple[list[Factor], list[Factor]]:
    """Return the factors that stay as they are, and the squares of those that share one root."""
    rooted = [(b, 2 * e) for b, e in factors if e % 1 == 0.5 and abs(2 * e) <= MOST_MULTIPLIED]
    return [(b, e) for b, e in factors if (b, 2 * e) not in rooted], rooted


class TreeWriter(NamedTuple):
    """Writes a formula with the allowed functions, and with ``add`` and ``mul``."""

    functions: Collection[int]
    n_inputs: int
    origins: Mapping[int, float]  # by symbol: what is subtracted from an input

    def sum(self, formula: Sum) -> Nodes:
        if len(formula) > _LONGEST_CHAIN:
            half = len(formula) // 2
            return [(ADD, 0.0), *self.sum(formula[:half]), *self.sum(formula[half:])]
        first, *others = in_written_order(formula)
        nodes = self._term(*first)
        for coefficient, factors in others:
            if coefficient < 0 and SUB in self.functions:
                nodes = [(SUB, 0.0), *nodes, *self._term(-coefficient, factors)]
            else:
                nodes = [(ADD, 0.0), *nodes, *self._term(coefficient, factors)]
        return nodes

    def _constant(self, value: float) -> Nodes:
        return [(N_FUNCTIONS + self.n_inputs, float(value))]

    def _function(self, symbol: int) -> tuple[int, float]:
        if symbol not in self.functions:
            raise Unwritable
        return symbol, 0.0

    def _term(self, coefficient: float, factors: Sequence[Factor]) -> Nodes:
        above = [] if coefficient == 1 else [self._constant(coefficient)]
        below: list[Nodes] = []
        if SQRT in self.functions:
            factors, rooted = split_root(factors)
            if rooted:
                sign = -1 if all(e < 0 for _, e in rooted) else 1
                root = [(SQRT, 0.0), *self._term(1.0, [(b, sign * e) for b, e in rooted])]
                (above if sign > 0 else below).append(root)
        for base, exponent in factors:
            nodes = self._base(base)
            if not is_multiplied(exponent):
                above.append([self._function(POW), *nodes, *self._constant(exponent)])
            else:
                (above if exponent > 0 else below).append(self._power(nodes, int(abs(exponent))))
        nodes = _product(above or [self._constant(1.0)])
        return [self._function(DIV), *nodes, *_product(below)] if below else nodes

    def _power(self, nodes: Nodes, exponent: int) -> Nodes:
        if exponent == 1:
            return nodes
        if exponent % 2 == 0 and SQUARE in self.functions:
            return [(SQUARE, 0.0), *self._power(nodes, exponent // 2)]
        return _product([nodes, self._power(nodes, exponent - 1)])

    def _base(self, base: Base) -> Nodes:
        if base.symbol in self.origins:
            return [(ADD, 0.0), (base.symbol, 0.0), *self._constant(-self.origins[base.symbol])]
        if not base.arguments:
            return [(base.symbol, 0.0)]
        nodes = [node for argument in base.arguments for node in self.sum(argument)]
        return nodes if base.symbol == BRACKETS else [self._function(base.symbol), *nodes]


def _product(parts: Sequence[Nodes]) -> Nodes:
    return [(MUL, 0.0)] * (len(parts) - 1) + [node for part in parts for node in part]
