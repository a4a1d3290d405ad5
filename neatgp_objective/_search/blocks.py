"""Small expressions to add to a formula, and the choice of one that helps."""

from __future__ import annotations

import math
import random
from collections.abc import Collection, Iterator, Sequence

import numpy as np

from neatgp_objective._engine import kernels
from neatgp_objective._engine.jit import Floats
from neatgp_objective._primitives import FUNCTIONS, NAME_OF_SYMBOL
from neatgp_objective._search.expression import (
    BRACKETS,
    Base,
    Factor,
    Sum,
    Term,
    alone,
    call,
    column,
    terms_of,
)
from neatgp_objective._search.fitting import Fitter, Linearisation

UNARY = (kernels.SIN, kernels.COS, kernels.EXP, kernels.LOG, kernels.TAN, kernels.TANH, kernels.ABS)
BINARY = (kernels.MIN, kernels.MAX)
WAVES = (kernels.SIN, kernels.COS)
_N_RANDOM, _N_COMPARED = 300, 160
_MOST_PARTS, _LARGEST_PART = 30, 14  # of known formulas; larger ones are mostly approximations

Block = tuple[Term, Floats]  # with its values


class Blocks:
    """A stock of terms in some of the inputs, partly drawn from the ``known`` formulas."""

    def __init__(
        self,
        fitter: Fitter,
        functions: Collection[int],
        columns: Sequence[int],
        known: Sequence[Sum],
        rng: random.Random,
    ) -> None:
        self.fitter, self.functions, self._rng = fitter, functions, rng
        self.inputs = [column(k) for k in columns]
        self.unary = [function for function in UNARY if function in functions]
        self.binary = [function for function in BINARY if function in functions]
        self._x = {column(k): fitter.X[:, k].copy() for k in columns}
        self.positive = {base: x for base, x in self._x.items() if x.min() > 0 < np.ptp(x)}
        # A quotient by an input that changes sign has a pole, and so is seldom wanted.
        self._p_divide = {
            base: (kernels.DIV in functions) * (0.4 if x.min() * x.max() > 0 else 0.05)
            for base, x in self._x.items()
        }
        terms = [siblings[i] for formula in known for _, siblings, i in terms_of(formula)]
        products = ([f for f in term.factors if f[0] in self._x] for term in terms)
        self._known_monomials = [pattern_of(powers) for powers in products if len(powers) > 1]

        parts = list(dict.fromkeys(b for term in terms for b, _ in term.factors if b.arguments))
        parts = [base for base in parts if _rough_size(alone(base)) <= _LARGEST_PART]
        parts = rng.sample(parts, min(len(parts), _MOST_PARTS))
        others = [(alone(base), fitter.output((alone(base),))) for base in parts]
        others += dict(self._random_block() for _ in range(_N_RANDOM)).items()
        rng.shuffle(others)
        plain = list(self._plain_blocks())
        self._terms = _Stock(plain, others, rng)
        self._factors = _Stock(_logarithms(plain), _logarithms(others), rng)

    def _plain_blocks(self) -> Iterator[Block]:
        """Each input, its square about its mean, and its decay. These are always compared."""
        for base, x in self._x.items():
            yield alone(base), x
            mean, spread = float(x.mean()), float(x.std())
            yield alone(call(BRACKETS, Term(-mean), alone(base)), 2.0), (x - mean) ** 2
            if kernels.EXP in self.unary and spread > 0:
                yield _applied(kernels.EXP, [alone(base)], x, -0.5 / spread)

    def monomial(self, most_factors: int) -> Block:
        """Draw a product of small powers of a few inputs."""
        rng, inputs = self._rng, self.inputs
        if most_factors > 1 and self._known_monomials and rng.random() < 0.4:
            sign = rng.choice((1, -1)) if kernels.DIV in self.functions else 1
            factors = [(b, sign * e) for b, e in rng.choice(self._known_monomials).factors]
        else:
            factors = []
            for base in sorted(rng.sample(inputs, rng.randint(1, min(most_factors, len(inputs))))):
                exponent = 1.0 if rng.random() < 0.8 else rng.choice((2.0, 2.0, 2.0, 3.0, 4.0))
                sign = -1 if rng.random() < self._p_divide[base] else 1
                factors.append((base, sign * exponent))
        values = self._x[factors[0][0]] ** factors[0][1]
        for base, exponent in factors[1:]:
            values = values * self._x[base] ** exponent
        return Term(1.0, tuple(factors)), values

    def scale_for(self, function: int, values: Floats) -> float:
        """Draw a coefficient for a function's argument, such that the function visibly bends."""
        waves = function in WAVES
        spread = float(values.std() if waves else np.abs(values).sum() / len(values))
        if not 0 < spread < math.inf or (0.05 < spread < 20 and self._rng.random() < 0.3):
            scale = 1.0
        else:
            scale = math.exp(self._rng.uniform(-1.2, 2.3 if waves else 1.5)) / spread
        return -scale if function == kernels.EXP and self._rng.random() < 0.7 else scale

    def _random_block(self) -> Block:
        rng = self._rng
        term, values = self.monomial(4 if rng.random() < 0.3 else 2)
        kind = rng.random()
        if kind < 0.2:
            return term, values
        if kind < 0.5:
            return self._saturation(term, values)
        argument = [term]
        if rng.random() < 0.4:
            (term, values), (other, other_values) = self.monomial(1), self.monomial(1)
            if other == term or rng.random() < 0.3:
                other, other_values = Term(1.0), np.ones(len(values))
                factor = -float(rng.choice(values))
            else:
                factor = rng.choice((-1.0, -1.0, 1.0))
            argument, values = [term, other.scaled(factor)], values + factor * other_values
            if rng.random() < 0.5:
                square = alone(call(BRACKETS, *argument), 2.0), values**2
                return square if rng.random() < 0.3 else self._peak(*square)
        if not self.unary + self.binary:
            return self._peak(alone(call(BRACKETS, *argument), 2.0), values**2)
        function = rng.choice(self.unary + self.binary)
        if function in BINARY:
            level = float(rng.choice(values))
            other, other_values = self.monomial(1)
            if rng.random() < 0.5:
                other, other_values = Term(level), np.full(len(values), level)
            compute = FUNCTIONS[NAME_OF_SYMBOL[function]].numpy
            return alone(Base(function, (tuple(argument), (other,)))), compute(values, other_values)
        if function == kernels.ABS and values.min() >= 0:
            level = float(rng.choice(values))
            argument, values = [*argument, Term(-level)], values - level
        scale = 1.0 if function in (kernels.LOG, kernels.ABS) else self.scale_for(function, values)
        return _applied(function, argument, values, scale)

    def _peak(self, square: Term, values: Floats) -> Block:
        """exp(-c u**2), or 1 / (1 + c u**2)"""
        scale = self.scale_for(kernels.DIV, values) * self._rng.choice((1, 3, 10))
        if kernels.EXP in self.unary and self._rng.random() < 0.5:
            return _applied(kernels.EXP, [square], values, -scale)
        exponent = -1.0 if kernels.DIV in self.functions else 1.0
        base = call(BRACKETS, Term(1.0), square.scaled(scale))
        return alone(base, exponent), (1 + scale * values) ** exponent

    def _saturation(self, term: Term, values: Floats) -> Block:
        """(1 + c u)**e, log(1 + c u), or (1 + d exp(c u))**e"""
        rng = self._rng
        if kernels.EXP in self.unary and rng.random() < 0.5:
            term, values = _applied(
                kernels.EXP, [term], values, self.scale_for(kernels.EXP, values)
            )
            scale = -1.0 if rng.random() < 0.5 else 1 / float(rng.choice(values) or 1.0)
        else:
            scale = self.scale_for(kernels.DIV, values)
        argument, values = [Term(1.0), term.scaled(scale)], 1 + scale * values
        if kernels.LOG in self.unary and rng.random() < 0.3:
            return _applied(kernels.LOG, argument, values, 1.0)
        exponent = -1.0 if kernels.DIV in self.functions else 1.0
        return alone(call(BRACKETS, *argument), exponent), values**exponent

    def helpful(self, at: Linearisation, slope: Floats, price: float) -> tuple[Term, float]:
        """Return a block ``g`` such that adding ``slope * g`` to the output lowers the error most.

        Also return the block's root mean square.
        """
        return self._terms.best(at, slope, price) or (Term(1.0), 1.0)

    def helpful_factor(self, at: Linearisation, slope: Floats, price: float) -> Base | None:
        """Likewise for ``slope * log(g)``, which is the effect of a new factor ``g**e``."""
        found = self._factors.best(at, slope, price)
        return found[0].factors[0][0] if found else None


class _Stock:
    def __init__(self, plain: list[Block], others: list[Block], rng: random.Random) -> None:
        blocks, self._rng = plain + others, rng
        values = np.array([values for _, values in blocks], ndmin=2)
        scales = np.sqrt(np.sum(values**2, axis=1) / max(1, values.shape[1]))
        usable = np.flatnonzero((scales > 0) & (scales < math.inf))
        self._terms = [blocks[k][0] for k in usable]
        self._scales = scales[usable]
        self._values = values[usable] / self._scales[:, None]
        self._sizes = np.array([_rough_size(term) for term in self._terms])
        self._n_plain = int(np.count_nonzero(usable < len(plain)))

    def best(self, at: Linearisation, slope: Floats, price: float) -> tuple[Term, float] | None:
        """Compare what the blocks explain beyond the formula's constants and ``slope`` itself."""
        if not self._terms:
            return None
        start = self._rng.randrange(self._n_plain, max(self._n_plain + 1, len(self._terms) - 99))
        rows = np.r_[: self._n_plain, start : min(start + _N_COMPARED, len(self._terms))]
        basis = at.reachable
        rest = slope - (basis @ slope) @ basis
        if rest @ rest > 1e-10 * (slope @ slope):
            basis = np.vstack([basis, rest / math.sqrt(rest @ rest)])
        residuals = at.residuals - (basis @ at.residuals) @ basis
        changes = self._values[rows] * slope
        lengths = np.einsum("ij,ij->i", changes, changes)
        within = changes @ basis.T
        new_part = lengths - np.einsum("ij,ij->i", within, within)
        explained = (changes @ residuals) ** 2 / (
            (new_part + 1e-9 * lengths) * (residuals @ residuals)
        )
        cost = np.log(np.maximum(1 - explained, 1e-9)) + 0.3 * price * self._sizes[rows]
        rank = min(int(self._rng.expovariate(0.5)), len(rows) - 1)
        chosen = rows[np.argsort(cost)[rank]]
        return self._terms[chosen], float(self._scales[chosen])


def pattern_of(powers: Sequence[Factor]) -> Term:
    """The simplest powers with about the same ratios.

    An approximation with ``a**0.27 / b**0.26`` in it hints at a law in ``a / b``.
    """
    largest = max(abs(exponent) for _, exponent in powers)
    unit = min(abs(exponent) for _, exponent in powers if abs(exponent) > largest / 3.5)
    return Term(1.0, tuple((b, float(round(e / unit))) for b, e in powers if round(e / unit)))


def _applied(function: int, argument: Sequence[Term], values: Floats, scale: float) -> Block:
    base = call(function, *(term.scaled(scale) for term in argument))
    return alone(base), FUNCTIONS[NAME_OF_SYMBOL[function]].numpy(scale * values)


def _logarithms(blocks: list[Block]) -> list[Block]:
    """Of the blocks that can take any exponent: single factors that keep their sign."""
    return [
        (term, np.log(np.abs(values)))
        for term, values in blocks
        if len(term.factors) == 1 and term.factors[0][0].arguments
        if values.min() * values.max() > 0
    ]


def _rough_size(term: Term) -> int:
    size = 2 * (abs(term.coefficient) != 1)
    for base, exponent in term.factors:
        size += 2 + (abs(exponent) != 1)
        size += sum(_rough_size(inner) for argument in base.arguments for inner in argument)
    return size
