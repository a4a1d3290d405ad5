"""A sum of products as a person would write it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from neatgp_objective._engine.kernels import LOG, N_FUNCTIONS, POW, SQRT
from neatgp_objective._formula import number_as_text, quoted
from neatgp_objective._primitives import NAME_OF_SYMBOL
from neatgp_objective._search.expression import (
    BRACKETS,
    Base,
    Factor,
    Sum,
    Term,
    alone,
    is_multiplied,
)
from neatgp_objective._search.ranges import Range, is_never_negative
from neatgp_objective._search.scoring import Limits
from neatgp_objective._search.trees import in_written_order, split_root

_BEYOND = 1e6  # times the largest training value of an input


def text_of(formula: Sum, names: Sequence[str], limits: Limits) -> str:
    """The text holds far beyond the training rows, as long as each input keeps its sign."""
    box = []
    for k, (low, high) in enumerate(limits.ranges):
        far, signed = _BEYOND * max(-low, high), N_FUNCTIONS + k not in limits.origins
        low = low / _BEYOND if signed and low >= 0 else -far
        box.append((low, high / _BEYOND if signed and high <= 0 else far))
    return TextWriter(names, box, SQRT in limits.functions, limits.origins).sum(formula)


class TextWriter(NamedTuple):
    """Roots, powers and logarithms show their ``abs`` only where it can matter within ``box``."""

    names: Sequence[str]
    box: Sequence[Range]
    with_sqrt: bool
    origins: Mapping[int, float]  # as in the tree

    def sum(self, formula: Sum) -> str:
        text = "".join(
            f" {'-' if coefficient < 0 else '+'} {self._term(abs(coefficient), factors)}"
            for coefficient, factors in in_written_order(formula)
        )
        return text[3:] if text[1] == "+" else f"-{text[3:]}"

    def _term(self, coefficient: float, factors: Sequence[Factor]) -> str:
        number = number_as_text(coefficient)
        above = [] if number == "1" else [number]
        below: list[str] = []
        factors, rooted = split_root(factors) if self.with_sqrt else (factors, [])
        for base, exponent in sorted(factors, key=lambda factor: bool(factor[0].arguments)):
            power = "" if abs(exponent) == 1 else f"**{number_as_text(abs(exponent))}"
            text = self._base(base)
            keeps_sign = exponent % 2 == 0 or is_multiplied(exponent)
            if not keeps_sign and not is_never_negative((alone(base),), self.box):
                text = f"abs{text}" if base.symbol == BRACKETS else f"abs({text})"
            (above if exponent > 0 else below).append(text + power)
        if rooted:
            sign = -1 if all(e < 0 for _, e in rooted) else 1
            inner: Sum = (Term(1.0, tuple((b, sign * e) for b, e in rooted)),)
            if len(rooted) == 1 and rooted[0][0].symbol == BRACKETS and abs(rooted[0][1]) == 1:
                inner = rooted[0][0].arguments[0]
            (above if sign > 0 else below).append(f"sqrt({self._absolute(inner)})")
        text = " * ".join(above or ["1"])
        if len(below) > 1:
            return f"{text} / ({' * '.join(below)})"
        return " / ".join([text, *below])

    def _absolute(self, formula: Sum) -> str:
        text = self.sum(formula)
        return text if is_never_negative(formula, self.box) else f"abs({text})"

    def _base(self, base: Base) -> str:
        symbol, arguments = base
        if not arguments:
            name, origin = quoted(self.names[symbol - N_FUNCTIONS]), self.origins.get(symbol, 0.0)
            sign = "-" if origin > 0 else "+"
            return f"({name} {sign} {number_as_text(abs(origin))})" if origin else name
        texts = [self.sum(argument) for argument in arguments]
        if symbol in (LOG, POW):
            texts[0] = self._absolute(arguments[0])
        return f"{'' if symbol == BRACKETS else NAME_OF_SYMBOL[symbol]}({', '.join(texts)})"
