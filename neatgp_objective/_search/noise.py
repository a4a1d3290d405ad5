"""The three losses, and the choice among them.

Each loss is least squares under weights of its own, which follow from its best formula so far. So
each has a front, and the search fits nothing but weighted squares.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
from scipy.spatial import KDTree
from scipy.special import entr
from scipy.stats import rankdata

from neatgp_objective._engine.jit import Floats
from neatgp_objective._engine.rounding import Effort
from neatgp_objective._search.expression import Sum, columns_of
from neatgp_objective._search.fitting import Fitter, Freedom
from neatgp_objective._search.front import Front
from neatgp_objective._search.scoring import Limits, Scored, exact_error, node_price
from neatgp_objective._search.shortcuts import linear_models

SQUARED, RELATIVE, ROBUST = LOSSES = ("squared", "relative", "robust")

_TUKEY = 4.685 * 1.4826  # median residuals beyond which a row has no weight
_N_REWEIGHTINGS = 6
_UNROUNDED = Effort(30, 1e-4, 0.0, 0.0, 0.0, True)
# R^2 rewards squared errors, so another loss must be worth half of them and be no accident.
_LEAST_GAIN, _LEAST_EVIDENCE = math.log(2), 12.0
_MOST_OUTLIERS = 0.3
_GROSS = math.log(100)  # a gain that no skewed target gives, but only faulty values
_BEHIND_LINEAR = 0.01  # in R^2
_SERVED = 1e-6  # in 1 - R^2: the squared loss's formula is then good enough by another loss too


class Fronts:
    """A front for each loss in question. ``leader`` is that of ``loss``."""

    def __init__(self, rows: Fitter, limits: Limits, loss: str) -> None:
        self._rows, self._is_auto = rows, loss not in LOSSES
        self._floor = exact_error(rows.y, rows.weights)
        self.loss = SQUARED if self._is_auto else loss
        self._fronts = {SQUARED: _linear_front(rows, limits)}
        self._linear = min(self._fronts[SQUARED].members, key=self._fronts[SQUARED].score)
        for other in (RELATIVE, ROBUST):
            if self._is_auto or other == loss:
                start = rows.y if other == RELATIVE else np.full(len(rows.y), np.median(rows.y))
                self._fronts[other] = _linear_front(self._weighted(other, start), limits)

    @property
    def leader(self) -> Front:
        return self._fronts[self.loss]

    def is_settled(self) -> bool:
        """An exact fit ends the search, unless it leaves out rows that may yet be explained."""
        return self.leader.is_exact() and not (self._is_auto and self.loss == ROBUST)

    def limit_size(self, max_size: int) -> None:
        for front in self._fronts.values():
            front.limits = front.limits._replace(max_size=max_size)

    def offer(self, formulas: Sequence[Scored]) -> None:
        best = sorted(formulas, key=self.leader.score)[:1]
        for loss, front in self._fronts.items():
            front.offer(formulas if loss in (self.loss, SQUARED) else best)
        if self._is_auto and self._fronts[SQUARED].is_exact():
            self.loss = SQUARED

    def review(self) -> None:
        """Let the fronts share their best formulas, renew the weights, and choose the loss."""
        if self._is_auto and self._fronts[SQUARED].is_exact():
            self.loss = SQUARED
            return
        bests = [front.best() for front in self._fronts.values()]
        for loss, front in self._fronts.items():
            front.offer(best for best in bests if best is not front.best())
            if loss != SQUARED:
                self._reweight(loss)
        if self._is_auto:
            former = self.leader
            self.loss = min(filter(self._is_credible, self._fronts), key=self._score)
            if self.leader is not former and self.loss != SQUARED:
                self._fronts[self.loss] = _refilled(self.leader.fitter, self.leader, former)

    def _reweight(self, loss: str) -> None:
        """Iteratively reweighted least squares on the front's best formula."""
        front = self._fronts[loss]
        fitter, best = front.fitter, front.best()
        formula = best.formula
        for _ in range(_N_REWEIGHTINGS):
            before, fitter = fitter.weights, self._weighted(loss, fitter.output(formula))
            formula = fitter.fit(formula, Freedom(True), _UNROUNDED)[0]
            if np.abs(fitter.weights - before).sum() < 1e-3:
                break
        if loss == self.loss:
            self._fronts[loss] = _refilled(fitter, front)
        else:
            self._fronts[loss] = Front(fitter, front.limits)
        self._fronts[loss].admit(formula)
        self._fronts[loss].offer([best._replace(formula=formula)])

    def _weighted(self, loss: str, output: Floats) -> Fitter:
        rows = self._rows
        if loss == RELATIVE:  # a row that the output falls far short of must not drown the others
            sizes = np.maximum(np.abs(output), np.abs(rows.y) / 3)
            weights = rows.weights / self._scales(sizes) ** 2
        else:
            weights = rows.weights * self._biweights(output)
        return Fitter(rows.X, rows.y, weights) if 0 < weights.sum() < math.inf else rows

    def _scales(self, output: Floats) -> Floats:
        """What relative errors are relative to, in units of the largest.

        That is the output, since dividing by the noisy target would favour outputs that are too
        small. A target that reaches zero has no relative error there, so its scale has a floor.
        """
        y = self._rows.y
        sizes = np.abs(y[y != 0]) if y.any() else np.ones(1)
        floor = sizes.min() / 2 if (y > 0).all() or (y < 0).all() else np.quantile(sizes, 0.05)
        scales = np.maximum(np.abs(output), floor)
        return np.asarray(np.maximum(scales / scales.max(), 1e-100))

    def _biweights(self, output: Floats) -> Floats:
        """Tukey's. The user's weights may tell a row's importance or its precision, and an
        outlier must be one in both readings."""
        weights, sizes = self._rows.weights, np.abs(self._rows.y - output)
        least = math.sqrt(self._floor)
        typical = np.quantile(sizes, 0.5, weights=weights, method="inverted_cdf")
        standardised = sizes * np.sqrt(weights * len(weights))
        distances = np.minimum(
            sizes / max(typical, least), standardised / max(np.median(standardised), least)
        )
        return np.asarray(np.maximum(1 - (distances / _TUKEY) ** 2, 0) ** 2)

    def _deviance(self, loss: str, formula: Sum) -> float:
        """Twice the negative log-likelihood of a row, but for a constant: log(error) if normal."""
        rows = self._rows
        output = rows.output(formula)
        squares = rows.weights * len(output) * (rows.y - output) ** 2

        def log_mean(values: Floats) -> float:
            return math.log(max(values.mean(), self._floor)) if len(values) else 0.0

        if loss == RELATIVE:
            scales = self._scales(output)
            return log_mean(squares / scales**2 * np.exp(2 * np.log(scales).mean()))
        # Outliers have a variance of their own, and it costs their entropy to name them.
        out = self._biweights(output) == 0 if loss == ROBUST else np.zeros(len(output), bool)
        share = float(out.mean())
        mixture = (1 - share) * log_mean(squares[~out]) + share * log_mean(squares[out])
        return float(mixture + 2 * (entr(share) + entr(1 - share)))

    def _score(self, loss: str) -> float:
        """The front's own criterion, with the deviance in place of the logarithm of the error."""
        front = self._fronts[loss]
        best = front.best()
        inflation = 0.0 if front.is_exact() else best.loss - math.log(best.error)
        price = node_price(len(self._rows.y))
        return self._deviance(loss, best.formula) + inflation + price * best.complexity

    def _is_credible(self, loss: str) -> bool:
        """Whether the data clearly call for a loss, and its formula does not give up on rows."""
        if loss == SQUARED:
            return True
        rows, front = self._rows, self._fronts[loss]
        best = front.best()
        gain = self._deviance(SQUARED, best.formula) - self._deviance(loss, best.formula)
        if not gain > _LEAST_GAIN + _LEAST_EVIDENCE / len(rows.y):
            return False
        squared = self._fronts[SQUARED]
        is_served = front.fitter.measure(squared.best().formula).error < _SERVED * front.variance
        if is_served and not front.is_exact():
            return False
        # A few huge errors raise the squared front's price, and here they are expected.
        price = min(squared.price, 2 * node_price(len(rows.y)))
        error = rows.measure(best.formula).error * math.exp(min(price * best.complexity, 100))
        linear_error = math.exp(squared.score(self._linear))
        matches_linear = error < linear_error + _BEHIND_LINEAR * squared.variance
        if loss == RELATIVE:
            return matches_linear
        # Rows that least squares can explain are a feature, such as a narrow peak.
        output = rows.output(best.formula)
        out = self._biweights(output) == 0
        others = rows.y - rows.output(squared.best().formula)
        n_explained = np.count_nonzero((np.abs(others) < np.abs(rows.y - output) / 2)[out])
        # So are rows that lie together, even while no formula explains them.
        columns = columns_of(best.formula + squared.best().formula)
        n_together = _n_beside_their_like(rows.X[:, columns], np.sign(rows.y - output) * out)
        is_feature = n_explained > max(3, out.sum() / 2) or n_together > max(5, 0.7 * out.sum())
        # A linear model follows faulty values, so it is no yardstick where they stand out.
        stand_out = best.size > 1 and (best.error < front.variance / 10 or gain > _GROSS)
        return bool(
            out.mean() <= _MOST_OUTLIERS and not is_feature and (matches_linear or stand_out)
        )


def _n_beside_their_like(X: Floats, sides: Floats) -> int:
    """Count the outliers whose nearest row is an outlier on the same side. Other rows have 0."""
    outliers = np.flatnonzero(sides)
    if not X.size or not len(outliers):
        return 0
    ranks = rankdata(X, axis=0)
    pairs = KDTree(ranks).query(ranks[outliers], k=2)[1]
    others = np.where(pairs[:, 0] == outliers, pairs[:, 1], pairs[:, 0])
    return int(np.count_nonzero(sides[others] == sides[outliers]))


def _refilled(fitter: Fitter, *others: Front) -> Front:
    front = _linear_front(fitter, others[0].limits)
    front.offer(member for other in others for member in other.members)
    return front


def _linear_front(fitter: Fitter, limits: Limits) -> Front:
    front = Front(fitter, limits)
    for formula in linear_models(fitter):
        front.admit(formula)
    front.offer(filter(front.fits_exactly, front.members))  # drops an intercept of 1e-16
    return front
