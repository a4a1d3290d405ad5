"""The best formula of each size under one set of weights, and the choice among them."""

from __future__ import annotations

import contextlib
import math
import sys
from collections.abc import Iterable

import numpy as np

from neatgp_objective._engine.kernels import POW
from neatgp_objective._engine.rounding import Effort
from neatgp_objective._search.algebra import simplified
from neatgp_objective._search.expression import Sum, Term, rounded
from neatgp_objective._search.fitting import Fitter, Freedom
from neatgp_objective._search.scoring import (
    Limits,
    Scored,
    effective_rows,
    exact_error,
    node_price,
    undominated,
)

# A true law's leave-one-out error can be huge too, if one row is far larger than the rest.
_MOST_INFLATION = 10.0
_FEWEST_DIGITS = 6


class Front:
    """Its members' losses come from their leave-one-out errors. It also keeps formulas beyond
    ``max_size``, to tell whether that limit holds the model back."""

    def __init__(self, fitter: Fitter, limits: Limits) -> None:
        self.fitter, self.limits = fitter, limits
        self._floor = exact_error(fitter.y, fitter.weights)
        self._n_rows = int(np.count_nonzero(fitter.weights))
        self.price, self._least_loss = 0.0, math.inf
        self.members: list[Scored] = []
        self.admit((Term(float(fitter.y @ fitter.weights)),))
        self.variance = self.members[0].error

    def is_exact(self) -> bool:
        return self.fits_exactly(self.best())

    def fits_exactly(self, scored: Scored) -> bool:
        return scored.error <= self._floor

    def best(self) -> Scored:
        return min((m for m in self.members if m.size <= self.limits.max_size), key=self.score)

    def score(self, scored: Scored) -> float:
        """Lower is better. As in the corrected AIC, nodes cost more when few rows are to spare."""
        # No search lies behind a linear model, so a few odd rows cannot have made it look good.
        price = node_price(self._n_rows, 0.0) if scored.is_linear else self.price
        spare = self._n_rows - scored.n_fitted - 1
        if scored.size == 1:
            return scored.score(price)
        return scored.score(price * self._n_rows / spare) if spare > 0 else math.inf

    def too_large(self) -> Scored | None:
        """A formula beyond ``max_size`` that is exact, or explains a hundredth more of y."""
        best, larger = self.best(), min(self.members, key=self.score)
        exact = larger.error <= self._floor < best.error
        return larger if exact or best.error - larger.error > self.variance / 100 else None

    def offer(self, formulas: Iterable[Scored]) -> None:
        """Fit and round each formula on these rows, and admit it."""
        for scored in formulas:
            rivals = (m.loss for m in self.members if m.size <= scored.size - 4)
            worst, real = math.exp(min(rivals, default=math.inf)), POW in self.limits.functions
            effort = Effort(30, 1e-4, worst, self.price, self._floor, real)
            fitted, error = self.fitter.fit(scored.formula, Freedom(True), effort)
            if error < worst:
                with contextlib.suppress(ArithmeticError):
                    self.admit(simplified(fitted, self.limits))

    def admit(self, formula: Sum) -> None:
        """Keep a formula as it is, if no simpler one is as good."""
        unlimited = self.limits._replace(max_size=sys.maxsize)
        scored = unlimited.scored(formula, self.fitter.measure(formula), self._floor)
        if scored is None or self.score(scored) == math.inf:
            return
        residuals, leverages = self.fitter.leverages(formula)
        if scored.error > self._floor:
            # A constant that fits one row alone leaves it no residual, and cannot predict it.
            squares = residuals**2 + 1e-4 * scored.error / len(residuals)
            left_out = np.sum(squares / np.maximum(1 - leverages, 1e-9) ** 2)
            inflation = min(left_out / scored.error, _MOST_INFLATION)
            scored = scored._replace(loss=scored.loss + math.log(inflation))
        if scored.loss < self._least_loss and (scored.error > self._floor or not self.members):
            self._least_loss = scored.loss
            self.price = node_price(effective_rows(residuals))
        candidates = [*self.members, scored]
        self.members = undominated(candidates)
        linear = min((c for c in candidates if c.is_linear), key=self.score, default=None)
        if linear is not None and linear not in self.members:
            self.members.append(linear)

    def with_fewest_digits(self, scored: Scored) -> Sum:
        """Round the constants as far as leaves the error as it is, so that they can be printed."""
        for digits in range(_FEWEST_DIGITS, 17):
            formula = rounded(scored.formula, digits)
            if self.fitter.measure(formula).error <= 1.0001 * scored.error + self._floor:
                with contextlib.suppress(ArithmeticError):
                    if len(self.limits.tree(formula)) <= scored.size:
                        return formula
        return scored.formula
