"""The best formula of each size, judged on all the training rows, and the choice among them."""

from __future__ import annotations

import contextlib
import math
import operator
from collections.abc import Iterable, Sequence

import numpy as np

from neatgp_objective._engine.jit import Floats
from neatgp_objective._engine.kernels import POW
from neatgp_objective._engine.rounding import Effort
from neatgp_objective._search.algebra import simplified
from neatgp_objective._search.expression import Sum, Term
from neatgp_objective._search.fitting import Fitter, Freedom
from neatgp_objective._search.ranges import has_pole
from neatgp_objective._search.scoring import (
    POLE_PENALTY,
    Limits,
    Scored,
    effective_rows,
    exact_error,
    node_price,
)

_CLOSE = math.log(4)  # a formula with more than four times the squared error is plainly worse
_N_PROBES = 512
_WILD = 3  # an output this many times the target's range beyond it counts as a pole


def undominated(formulas: Sequence[Scored]) -> list[Scored]:
    """Those with a lower loss than any that is no larger, or than any that is no more complex."""
    kept: dict[int, Scored] = {}
    for measure in ("size", "complexity"):
        least = math.inf
        for scored in sorted(formulas, key=operator.attrgetter(measure, "loss", "complexity")):
            if scored.loss < least - 1e-9:
                least, kept[id(scored)] = scored.loss, scored
    return list(kept.values())


class Front:
    def __init__(self, fitter: Fitter, limits: Limits, rng: np.random.Generator) -> None:
        self._fitter, self._limits = fitter, limits
        self._floor = exact_error(fitter.y, fitter.weights)
        self._probes = Fitter(_rows_near(fitter.X, limits, rng), *np.ones((2, _N_PROBES)))
        self.price = node_price(effective_rows(fitter.weights))
        self.members: list[Scored] = []
        self.admit((Term(float(fitter.y @ fitter.weights)),))

    def is_exact(self) -> bool:
        return self.best().error <= self._floor

    def best(self) -> Scored:
        return min(self.members, key=self.score)

    def score(self, scored: Scored) -> float:
        """Lower is better. As in the corrected AIC, nodes cost more when few rows are to spare."""
        n = len(self._fitter.y)
        spare = n - scored.n_fitted - 1
        if scored.size == 1:
            return scored.score(self.price)
        return scored.score(self.price * n / spare) if spare > 0 else math.inf

    def offer(self, formulas: Iterable[Sum]) -> None:
        """Fit and round each formula on all the rows, and admit it."""
        effort = Effort(40, 1e-4, math.inf, self.price, self._floor, POW in self._limits.functions)
        for formula in formulas:
            with contextlib.suppress(ArithmeticError):
                fitted, _ = self._fitter.fit(formula, Freedom(coefficients=True), effort)
                self.admit(simplified(fitted, self._limits))

    def admit(self, formula: Sum) -> None:
        """Keep a formula as it is, if no simpler one is as good."""
        scored = self._limits.scored(formula, self._fitter.error(formula), self._floor)
        if scored is None or self.score(scored) == math.inf:
            return
        if self.members and not has_pole(formula, self._limits.box) and self._is_wild(formula):
            scored = scored._replace(loss=scored.loss + POLE_PENALTY)
        self.members = undominated([*self.members, scored])

    def choose(self) -> Scored:
        """The best formula, or a simpler one from which it differs mostly on very noisy rows."""
        fitter, best = self._fitter, self.best()
        output = fitter.output(best.formula)
        for simpler in sorted(self.members, key=lambda member: member.complexity):
            if simpler.complexity < best.complexity and simpler.loss < best.loss + _CLOSE:
                other = fitter.output(simpler.formula)
                changes = fitter.weights * (output - other) ** 2
                squares = ((output - fitter.y) ** 2 + (other - fitter.y) ** 2) / 2
                noise = changes @ squares / changes.sum()  # where the two differ
                worth = self.price * (best.complexity - simpler.complexity)
                if simpler.loss - best.loss < worth * noise / (fitter.weights @ squares):
                    return simpler
        return best

    def by_size(self, chosen: Scored) -> list[Scored]:
        """Ever larger and more accurate formulas, through ``chosen``.

        Those that beat it, or each other, only by a pole or by overfitting are left out.
        """
        front = [chosen]
        for member in sorted(self.members, key=self.score):
            if all((member.size - s.size) * (member.error - s.error) < 0 for s in front):
                front.append(member)
        return sorted(front, key=lambda member: member.size)

    def _is_wild(self, formula: Sum) -> bool:
        low, high = self._fitter.y.min(), self._fitter.y.max()
        margin = _WILD * (high - low) + math.sqrt(self._floor)
        output = self._probes.output(formula)
        return not (low - margin <= output.min() and output.max() <= high + margin)


def _rows_near(X: Floats, limits: Limits, rng: np.random.Generator) -> Floats:
    """Training rows, each moved up to a fifth of the way towards another, or away from it."""
    rows, others = X[rng.integers(len(X), size=(2, _N_PROBES))]
    moved = rows + rng.uniform(-0.2, 0.2, rows.shape) * (others - rows)
    return np.asarray(np.clip(moved, *np.transpose(limits.box)))
