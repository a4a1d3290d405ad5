"""A formula as a sum of terms, each a coefficient times powers of bases.

Subtraction, division, roots and squares are thus all constants that can be fitted. A base is an
input, a function of sums, or a sum in brackets. An exponent that is not a small whole number
applies to the absolute value of its base.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from neatgp_objective._engine.kernels import ADD, N_FUNCTIONS
from neatgp_objective._engine.rounding import LARGEST_SIMPLE
from neatgp_objective._engine.tape import MOST_MULTIPLIED

BRACKETS = ADD


class Base(NamedTuple):
    symbol: int  # as in the engine's trees
    arguments: tuple[Sum, ...] = ()


Factor = tuple[Base, float]  # with its exponent


class Term(NamedTuple):
    coefficient: float
    factors: tuple[Factor, ...] = ()

    def times(self, *factors: Factor) -> Term:
        return Term(self.coefficient, self.factors + factors)

    def scaled(self, by: float) -> Term:
        return Term(self.coefficient * by, self.factors)

    def without(self, k: int) -> Term:
        return Term(self.coefficient, self.factors[:k] + self.factors[k + 1 :])


Sum = tuple[Term, ...]
# The way down to an inner sum: a term, a factor and an argument for each level.
Path = tuple[tuple[int, int, int], ...]


def column(index: int) -> Base:
    return Base(N_FUNCTIONS + index)


def call(function: int, *terms: Term) -> Base:
    return Base(function, (terms,))


def alone(base: Base, exponent: float = 1.0) -> Term:
    return Term(1.0, ((base, exponent),))


def is_simple(number: float) -> bool:
    return abs(number) <= LARGEST_SIMPLE and (2.0 * number).is_integer()


def is_multiplied(exponent: float) -> bool:
    """Whether a power is a repeated product, which keeps the sign of its base."""
    return exponent % 1 == 0 and abs(exponent) <= MOST_MULTIPLIED


def terms_of(formula: Sum, path: Path = ()) -> Iterator[tuple[Path, Sum, int]]:
    """Yield each term as the path to its sum, that sum and its index there. Inner ones go first."""
    for i, term in enumerate(formula):
        for k, (base, _) in enumerate(term.factors):
            for a, argument in enumerate(base.arguments):
                yield from terms_of(argument, (*path, (i, k, a)))
        yield path, formula, i


def columns_of(formula: Sum) -> list[int]:
    """The inputs that a formula uses."""
    bases = (base for _, terms, i in terms_of(formula) for base, _ in terms[i].factors)
    return sorted({base.symbol - N_FUNCTIONS for base in bases if not base.arguments})


def outer_factors(formula: Sum) -> tuple[Factor, ...]:
    """The simple powers of inputs that multiply the whole formula and occur nowhere else in it."""
    uses = Counter(base for _, terms, i in terms_of(formula) for base, _ in terms[i].factors)
    return tuple(
        (base, exponent)
        for base, exponent in formula[-1].factors
        if not base.arguments and is_simple(exponent) and uses[base] == len(formula)
        if all((base, exponent) in term.factors for term in formula)
    )


def rounded(formula: Sum, digits: int) -> Sum:
    """Round every constant to so many significant digits."""

    def number(value: float) -> float:
        return float(f"{value:.{digits}g}")

    def factor(base: Base, exponent: float) -> Factor:
        arguments = tuple(rounded(argument, digits) for argument in base.arguments)
        return Base(base.symbol, arguments), number(exponent)

    return tuple(Term(number(c), tuple(factor(*f) for f in factors)) for c, factors in formula)


def replaced(formula: Sum, path: Path, new: Sum) -> Sum:
    """Put ``new`` in place of the sum at ``path``."""
    if not path:
        return new
    i, k, a = path[0]
    factors = list(formula[i].factors)
    (symbol, arguments), exponent = factors[k]
    arguments = (*arguments[:a], replaced(arguments[a], path[1:], new), *arguments[a + 1 :])
    factors[k] = Base(symbol, arguments), exponent
    return (*formula[:i], Term(formula[i].coefficient, tuple(factors)), *formula[i + 1 :])
