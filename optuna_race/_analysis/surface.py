"""A smooth model of one objective over the parameters, from the runs of all candidates.

It is the Gaussian process of `guided`, fitted to costs on a scale that is logarithmic away from 0,
so that it serves every variant and its answers lead back to the user's units.
"""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
from scipy import special, stats

from optuna_race._analysis.offsets import Offsets, fit_offsets, two_way_fit
from optuna_race._analysis.record import Costs, Indices, StudyRecord
from optuna_race._core.runs.table import Axis
from optuna_race._core.statistics.ranks import Floats
from optuna_race._variants.guided.layout import Layout
from optuna_race._variants.guided.process import Process, learn, prior

_LEARNING_STEPS = 30
# The process costs the cube of its candidates. Neighbours share slots, so they come in stretches.
_WINDOW, _STRETCH = 480, 16
# Ranks are relative to the company, so each slot's offset is nearly free.
_RANK_VARIANCES = 0.01, 5.0
# Sums of costs must not overflow.
_LARGEST = 1e300
_WIDEST_RATIO = 1e100


class Surface:
    """``scores`` are by run, and a candidate's *effect* is its score on an average slot."""

    def __init__(self, record: StudyRecord, objective: int, wanted: Sequence[int]) -> None:
        self.costs = costs = record.costs
        self.aggregate = record.aggregates[objective].name
        self.sign = record.table.signs[objective]
        self.values = costs.values[:, objective].clip(-_LARGEST, _LARGEST)
        self._unit = _unit(costs, self.values, self.aggregate)
        self._limit = float(self.compress(np.abs(self.values)).max()) + 3
        self._knee = self._softness = self._reach = np.inf
        if self.aggregate == "rank":
            self.offsets = Offsets(costs.slot, costs.instance_of, *_RANK_VARIANCES)
            scores = _normal_scores(costs.slot, self.values)
        else:
            scores = self._soften(self.compress(self.values))
            self.offsets = fit_offsets(costs, scores)
        self.spread = max(float(self._aligned(scores).std()), 1e-12)
        self.scores: Floats = scores

        table = record.table
        # A study without parameters has one candidate, and the model needs a column.
        axes = table.axes or {"": Axis(0, True)}
        modelled = _window(costs.candidates, wanted)
        self.layout = Layout(axes, [table.points[costs.candidates[i]] for i in modelled])
        self.rows = np.array(
            [[table.points[c].get(n, np.nan) for n in self.layout.names] for c in costs.candidates]
        )
        self._modelled = modelled
        runs = np.flatnonzero(np.isin(costs.who, modelled))
        observed = self.offsets.observations(
            costs.who, (scores - scores.mean()) / self.spread, runs
        )
        found = learn(self.layout, observed, prior(len(axes)), _LEARNING_STEPS)
        self._hyperparameters = found
        self.process = Process(self.layout, observed, found)
        self.noise = self.spread * float(np.exp(found[-1] / 2))
        self._observed, self._roughness = observed, float(np.exp(found[-2]))

    def effects(self, count: int, rng: np.random.Generator) -> Floats:
        """Candidates x ``count``: each column is one set of effects that the runs allow."""
        effects = np.empty((len(self.rows), count))
        others = np.setdiff1d(np.arange(len(self.rows)), self._modelled)
        for start in range(0, len(others), _WINDOW):
            rows = others[start : start + _WINDOW]
            effects[rows] = self.process.samples(self.layout.features(self.rows[rows]), count, rng)
        effects[others] += np.sqrt(self._roughness) * rng.standard_normal((len(others), count))
        smooth = self.process.samples(self.layout.known, count, rng)
        # What the smooth part leaves of each candidate's runs is partly the candidate's own.
        observed, eye = self._observed, np.eye(len(smooth))
        precision = np.linalg.inv(observed.noise) * (self.spread / self.noise) ** 2
        covariance = np.linalg.inv(precision + eye / self._roughness)
        own = covariance @ (precision @ (observed.effects[:, None] - smooth))
        own += np.linalg.cholesky(covariance) @ rng.standard_normal(smooth.shape)
        effects[self._modelled] = smooth + own
        return self.spread * effects

    def support(self, column: int) -> float:
        """How much likelier the runs are with this parameter than without, as a logarithm."""
        without = self._hyperparameters.copy()
        # Its children go too, since their being active would stand in for it.
        without[[column, *self.layout.children(column)]] = -np.inf
        return Process(self.layout, self._observed, without).surprise()[0] - self._surprise

    @cached_property
    def _surprise(self) -> float:
        return self.process.surprise()[0]

    def compress(self, values: Floats) -> Floats:
        return np.asarray(np.arcsinh(values / self._unit))

    def expand(self, scores: Floats) -> Floats:
        return np.asarray(np.sinh(scores.clip(-self._limit, self._limit)) * self._unit)

    def slope(self, values: Floats) -> Floats:
        """What a step in score is worth at these costs."""
        return np.asarray(np.hypot(values, self._unit))

    def harden(self, effects: Floats) -> Floats:
        """Undoes ``_soften``, for effects that are centred on the runs."""
        if np.isinf(self._knee):
            return effects
        excess = (effects - self._knee).clip(0, self._reach)
        return np.asarray(effects - excess + self._softness * np.expm1(excess / self._softness))

    def _soften(self, scores: Floats) -> Floats:
        """Draw in the bad tail, or hopeless candidates would drown what tells good ones apart."""
        aligned = self._aligned(scores)
        best, knee = np.quantile(aligned, [0.03, 0.7])
        if knee - best < 1e-9:
            return scores
        excess = np.maximum(aligned - knee, 0)
        softened = (knee - best) * np.log1p(excess / (knee - best))
        self._softness, self._reach = knee - best, softened.max()
        self._knee = knee - (aligned - excess + softened).mean()
        return np.asarray(scores - excess + softened)

    def _aligned(self, scores: Floats) -> Floats:
        """Without what their slots add."""
        costs = self.costs
        return np.asarray(scores - two_way_fit(costs, scores)[0][costs.slot])


def _window(candidates: list[int], wanted: Sequence[int]) -> Indices:
    """The rows to model: the ``wanted``, and stretches from the first candidate to the last."""
    if len(candidates) <= _WINDOW:
        return np.arange(len(candidates))
    starts = np.linspace(0, len(candidates) - _STRETCH, _WINDOW // _STRETCH).astype(int)
    stretches = starts[:, None] + np.arange(_STRETCH)
    return np.union1d(stretches, np.flatnonzero(np.isin(candidates, wanted)))


def _unit(costs: Costs, values: Floats, aggregate: str) -> float:
    """The size below which the scale is linear.

    Instances may differ by a factor or by a sum, so it is chosen as Box and Cox choose a power.
    """
    sizes = np.abs(values[values != 0])
    if len(sizes) == 0:
        return 1.0
    units = np.quantile(sizes, [0.05, 0.5, 1]) * [1, 1, 5]
    if aggregate == "geometric":
        units = np.array([sizes.min() / 1000])

    def misfit(unit: float) -> float:
        errors = two_way_fit(costs, np.arcsinh(values / unit))[1]
        return float(np.log(errors.std() + 1e-12) + np.log(np.hypot(values, unit)).mean())

    return float(min(np.maximum(units, sizes.max() / _WIDEST_RATIO), key=misfit))


def _normal_scores(slot: Indices, values: Floats) -> Floats:
    """Of the ranks within each slot."""
    counts = np.bincount(slot)
    places = stats.rankdata(slot * (len(slot) + 1) + stats.rankdata(values, method="dense"))
    ranks = places - (np.cumsum(counts) - counts)[slot]
    return np.asarray(special.ndtri((ranks - 0.375) / (counts[slot] + 0.25)))
