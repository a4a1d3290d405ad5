"""Small expressions to add to a formula, and the choice of one that helps."""

from __future__ import annotations

import math
import random
from collections.abc import Collection, Sequence

import numpy as np

from neatgp_objective._engine import kernels
from neatgp_objective._engine.jit import Floats
from neatgp_objective._primitives import FUNCTIONS, NAME_OF_SYMBOL
from neatgp_objective._search.expression import BRACKETS, Base, Factor, Sum, Term, call, column
from neatgp_objective._search.fitting import Fitter, Linearisation

UNARY = (kernels.SIN, kernels.COS, kernels.EXP, kernels.LOG, kernels.TAN, kernels.TANH, kernels.ABS)
BINARY = (kernels.MIN, kernels.MAX)
WAVES = (kernels.SIN, kernels.COS)
_N_RANDOM, _N_COMPARED = 300, 160
_N_SCANNED, _N_BINS = 12, 128


class Blocks:
    """A stock of terms, with their values on the fitter's rows."""

    def __init__(
        self, fitter: Fitter, functions: Collection[int], found: Sequence[Base], rng: random.Random
    ) -> None:
        self._X, self._rng = fitter.X, rng
        self.unary = [function for function in UNARY if function in functions]
        self.binary = [function for function in BINARY if function in functions]
        # A quotient by an input that changes sign has a pole, and so is seldom wanted.
        one_signed = (fitter.X > 0).all(axis=0) | (fitter.X < 0).all(axis=0)
        self._p_divide = (kernels.DIV in functions) * np.where(one_signed, 0.4, 0.05)

        n_inputs = fitter.X.shape[1]
        stock = [(Term(1.0, ((column(k), 1.0),)), fitter.X[:, k]) for k in range(n_inputs)]
        others = [(t, fitter.output((t,))) for t in (Term(1.0, ((b, 1.0),)) for b in found)]
        others += dict(self._random_block() for _ in range(_N_RANDOM)).items()
        rng.shuffle(others)
        terms, columns = zip(*stock, *others, strict=True)
        values = np.array(columns)
        scales = np.sqrt(np.mean(values**2, axis=1))
        usable = np.flatnonzero((scales > 0) & (scales < math.inf))
        self._terms: list[Term] = [terms[k] for k in usable]
        self._scales = scales[usable]
        self._values = values[usable] / self._scales[:, None]
        self._sizes = np.array([_rough_size(term) for term in self._terms])
        self._n_inputs = int(np.count_nonzero(usable < n_inputs))

    def monomial(self, most_factors: int) -> tuple[Term, Floats]:
        """Draw a product of small powers of a few inputs."""
        rng, n_inputs = self._rng, self._X.shape[1]
        factors: list[Factor] = []
        values = np.ones(len(self._X))
        for k in sorted(rng.sample(range(n_inputs), rng.randint(1, min(most_factors, n_inputs)))):
            exponent = 1 if rng.random() < 0.8 else rng.choice((2, 2, 2, 3, 4))
            exponent *= -1 if rng.random() < self._p_divide[k] else 1
            factors.append((column(k), float(exponent)))
            values = values * self._X[:, k] ** exponent
        return Term(1.0, tuple(factors)), values

    def scale_for(self, function: int, values: Floats) -> float:
        """Draw a coefficient for a function's argument, such that the function visibly bends."""
        waves = function in WAVES
        spread = float(values.std() if waves else np.abs(values).mean())
        if not 0 < spread < math.inf or (0.05 < spread < 20 and self._rng.random() < 0.4):
            scale = 1.0
        else:
            scale = math.exp(self._rng.uniform(-1.2, 2.3 if waves else 0.7)) / spread
        return -scale if function == kernels.EXP and self._rng.random() < 0.6 else scale

    def _random_block(self) -> tuple[Term, Floats]:
        rng = self._rng
        term, values = self.monomial(4 if rng.random() < 0.3 else 2)
        if rng.random() < 0.4:
            return term, values
        argument = [term]
        if rng.random() < 0.3:
            (term, values), (other, other_values) = self.monomial(1), self.monomial(1)
            sign = rng.choice((-1.0, -1.0, 1.0))
            argument, values = [term, other.scaled(sign)], values + sign * other_values
            if rng.random() < 0.3:
                return Term(1.0, ((call(BRACKETS, *argument), 2.0),)), values**2
        if not self.unary + self.binary or rng.random() < 0.1:
            if not self._p_divide.any():
                return self.monomial(3)
            scale = self.scale_for(kernels.DIV, values)
            square = call(BRACKETS, *(term.scaled(scale) for term in argument)), 2.0
            bump = call(BRACKETS, Term(1.0), Term(1.0, (square,))), -1.0
            return Term(1.0, (bump,)), 1 / (1 + (scale * values) ** 2)
        function = rng.choice(self.unary + self.binary)
        compute = FUNCTIONS[NAME_OF_SYMBOL[function]].numpy
        if function in BINARY:
            level = float(rng.choice(values))
            other, other_values = self.monomial(1)
            if rng.random() < 0.5:
                other, other_values = Term(level), np.full(len(values), level)
            base = Base(function, (tuple(argument), (other,)))
            return Term(1.0, ((base, 1.0),)), compute(values, other_values)
        if function == kernels.ABS and values.min() >= 0:
            level = float(rng.choice(values))
            argument, values = [*argument, Term(-level)], values - level
        scale = 1.0 if function in (kernels.LOG, kernels.ABS) else self.scale_for(function, values)
        base = call(function, *(term.scaled(scale) for term in argument))
        return Term(1.0, ((base, 1.0),)), compute(scale * values)

    def helpful(self, at: Linearisation, slope: Floats, price: float) -> tuple[Term, float]:
        """Return a block ``g`` such that adding ``slope * g`` to the output lowers the error most,
        once the formula's constants and a multiple of ``slope`` itself have been fitted too.

        Also return the block's root mean square.
        """
        if not self._terms:
            return Term(1.0), 1.0
        start = self._rng.randrange(self._n_inputs, max(self._n_inputs + 1, len(self._terms) - 99))
        rows = np.r_[: self._n_inputs, start : min(start + _N_COMPARED, len(self._terms))]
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
        rank = min(int(self._rng.expovariate(1.0)), len(rows) - 1)
        chosen = rows[np.argsort(cost)[rank]]
        return self._terms[chosen], float(self._scales[chosen])

    def strongest_wave(self, signal: Floats, function: int) -> Sum:
        """Scan the periodograms of ``signal`` along a few monomials, and return the best angle.

        A fit finds a frequency only from close by.
        """
        terms, columns = zip(*(self.monomial(4) for _ in range(_N_SCANNED)), strict=True)
        values = np.nan_to_num(np.array(columns))
        lows, widths = values.min(axis=1), np.ptp(values, axis=1) / (_N_BINS - 1) + 1e-300
        bins = np.rint(np.nan_to_num((values - lows[:, None]) / widths[:, None])).astype(np.int64)
        binned = [np.bincount(row, signal, _N_BINS) for row in bins]
        # From one cycle over the whole range, to one in four bins, in steps of a quarter.
        spectra = np.fft.rfft(binned, 4 * _N_BINS)[:, 4:_N_BINS]
        k, peak = np.unravel_index(np.abs(spectra).argmax(), spectra.shape)
        frequency = float(math.tau * (peak + 4) / (4 * _N_BINS * widths[k]))
        phase = float(np.angle(spectra[k, peak]) - frequency * lows[k])
        return Term(phase + (function == kernels.SIN) * math.pi / 2), terms[k].scaled(frequency)


def _rough_size(term: Term) -> int:
    size = 2 * (abs(term.coefficient) != 1)
    for base, exponent in term.factors:
        size += 2 + (abs(exponent) != 1)
        size += sum(_rough_size(inner) for argument in base.arguments for inner in argument)
    return size
