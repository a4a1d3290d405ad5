"""The user's aggregate of one objective or constraint, computed over simulated costs.

It is the aggregate of the usual costs, plus what each kind of bad run adds at its chance.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import interpolate, special

from optuna_race._core.runs.aggregates import aggregate_of
from optuna_race._core.runs.evidence import Evidence
from optuna_race._core.runs.values import price_of
from optuna_race._core.statistics.ranks import Floats, Indices, Mask
from optuna_race._model.chance import GRADUAL, SHARP, Chance
from optuna_race._model.features import Features
from optuna_race._model.process import Kernel, Prior
from optuna_race._model.sample import Sample
from optuna_race._model.usual import PRIOR, Usual

_N_COSTS = 400
_N_EFFECTS, _BY_HARDNESS = 19, np.array([-2, -0.7, -0.2, 0, 0.2, 0.7, 2])
_SHARES = np.array([0, 1 / 16, 1 / 4, 1 / 2, 1])
# The log odds, before any run, that failures depend on the configuration.
_SUSPICION = 1.0
# Learning which parameters matter finds a pattern in chance too: so much for each run that ends
# unlike most on its instance, up to a limit.
_FLATTERY, _MOST_FLATTERY = 0.35, 6.0
# Who fails at most this many times as often as the most reliable do is not to blame.
# Those are this share of the candidates, or this many if that is fewer.
_TOLERATED, _RELIABLE, _FEW = 2.0, 0.1, 2


class Risk(NamedTuple):
    chance: Chance
    losses: Floats
    """What it adds to the value if it strikes each of ``_SHARES`` of the runs."""
    weight: float = 1.0
    """On the chance."""
    free: float = 0.0
    """The chance that is not held against anyone."""
    recurs: Floats = np.ones(1)
    """By candidate: 0 if one that has worked is known to go on working."""


class Criterion:
    """``kernel(part, prior)`` has the stored settings of a part, which ``n_steps`` improve."""

    def __init__(
        self,
        evidence: Evidence,
        sample: Sample,
        column: int,
        kernel: Callable[[str, Prior], Kernel],
        n_steps: int,
    ) -> None:
        terms, is_cost = evidence.terms, column < evidence.n_objectives
        self.aggregate = terms.aggregates[column] if is_cost else aggregate_of("mean")
        self._sign, self.sample = evidence.signs[column] if is_cost else 1.0, sample
        self.usual = usual = Usual(
            sample, column, self.aggregate.name, kernel("usual", PRIOR), n_steps
        )
        self.kernels = {"usual": usual.posterior.kernel}
        self.risks: list[Risk] = []
        self.blamed = np.zeros(len(usual.fitted), bool)
        """The candidates whose failures are their own fault."""
        self._cutoff = terms.cutoff if terms.cutoff and column == 0 else np.inf
        self.worst = usual.range[1] if self._cutoff == np.inf else terms.penalty * self._cutoff
        self.leading = float(np.quantile(usual.fitted[sample.who, 0], 0.2))
        timeouts = sample.gave_up & ~sample.capped & (column == 0)
        self._population(with_disasters=bool(timeouts.any()))
        grid = np.linspace(usual.fitted[:, 0].min() - 2, usual.fitted[:, 0].max() + 1, _N_EFFECTS)
        table = np.zeros((_N_EFFECTS, len(_BY_HARDNESS), 2))
        table[..., 0] = usual.compress(self._usual_values(grid))

        def chance(kind: str, prior: Prior, bad: Mask, exposed: Mask, known: Floats) -> Chance:
            found = Chance(sample, bad, exposed, known, kernel(kind, prior), n_steps)
            self.kernels[kind] = found.posterior.kernel
            return found

        nothing, by_rank = np.zeros(len(sample.who)), self.aggregate.name == "rank"
        if timeouts.any() and not by_rank:
            # Who is usually close to the cutoff reaches it more often, which needs no explaining.
            known = self._nearness(usual.levels[sample.instance_of[sample.slot]], usual.expected)
            found = chance("timeouts", GRADUAL, timeouts, usual.measured & ~sample.capped, known)
            own = self._nearness(
                usual.levels, grid[:, None, None] + np.outer(_BY_HARDNESS, usual.hardness)
            )
            chances = special.expit(found.levels + own).mean(axis=2)
            found.levels = found.levels + self._nearness(usual.levels, self.leading)
            table[..., 1] = found.effects_for(chances)
            self.risks.append(Risk(found, self._losses(np.array([self.worst]))))
        elif usual.disasters.any() and not by_rank:
            found = chance("disasters", GRADUAL, usual.disasters, usual.measured, nothing)
            self.risks.append(Risk(found, self._losses(sample.costs[usual.disasters, column])))
        self._n_gradual = len(self.risks)
        failures = {"failures": ~usual.measured & ~sample.rejected, "rejections": sample.rejected}
        for kind, bad in failures.items() if is_cost and not by_rank else ():
            if bad.any():
                found = chance(kind, SHARP, bad, np.ones(len(bad), bool), nothing)
                self._add_failures(found, bad, price_of(evidence)[column], kind)
        self._table = interpolate.RegularGridInterpolator(
            (grid, _BY_HARDNESS), table, bounds_error=False, fill_value=None
        )

    def values(
        self, count: int, rng: np.random.Generator, doubt: float
    ) -> Callable[[Features | None, Indices | None], Floats]:
        """So many functions that the runs allow. Their arguments are those of ``Functions.at``."""
        effects = self.usual.posterior.functions(count, rng, doubt)
        odds = [risk.chance.posterior.functions(count, rng, doubt) for risk in self.risks]
        centre = self.usual.centred(np.zeros(1), effects.known)

        def at(features: Features | None, which: Indices | None) -> Floats:
            own = effects.at(features, which)
            own = own + (centre if which is None else centre.T[which, :, None])
            tabled = self._table((own[:, 0], own[:, 1] if own.shape[1] > 1 else 0 * own[:, 0]))
            found = self.usual.expand(tabled[..., 0])
            for index, (risk, functions) in enumerate(zip(self.risks, odds, strict=True)):
                shift = tabled[..., 1] if index < self._n_gradual else 0
                share = risk.chance.on_average(functions.at(features, which)[:, 0] + shift)
                share = risk.weight * share - risk.free
                share *= risk.recurs[:, None] if features is None else 1
                found += np.interp(share, _SHARES, risk.losses)
            return found

        return at

    def scores(self, values: Floats) -> Floats:
        """On a scale that all objectives share."""
        if self.aggregate.name == "rank":
            return np.asarray(special.ndtri((values / (len(self.blamed) + 1)).clip(1e-9, 1 - 1e-9)))
        return self.usual.compress(values) / self.usual.resolution

    def support(self, columns: list[int]) -> float:
        """How much likelier the runs are with these parameters than without, as a logarithm."""
        parts = [self.usual.posterior, *(risk.chance.posterior for risk in self.risks)]
        return max(part.without(columns).surprise() - part.surprise() for part in parts)

    def stakes(self) -> Floats:
        """By instance, its share in how far a leading candidate's value can move."""
        usual = self.usual
        costs = usual.costs(usual.levels[:, None], self.leading + np.array([-0.5, 0.5]))
        stakes = np.diff(costs)[:, 0].clip(max=self._cutoff)
        for risk in self.risks:
            rate = special.expit(risk.chance.levels + np.median(risk.chance.posterior.fitted))
            stakes += rate * (1 - rate / 2) * risk.losses[-1]
        stakes = (stakes / (stakes.max() or 1) + 1e-9) ** 0.7
        return np.asarray(stakes / stakes.sum())

    def costs(self, effects: Floats | float) -> Floats:
        """Of usual runs on all the instances met, one instance after the other."""
        usual = self.usual
        costs = usual.costs(self._levels, effects + self._errors).clip(max=self._cutoff)
        # A function of the user's may be made for no other costs than there are.
        return costs if self.aggregate.name == "mean" else costs.clip(*usual.range)

    def value(self, costs: Floats) -> float:
        with np.errstate(all="ignore"):
            value = self._sign * float(self.aggregate.function(self._sign * costs))
        return value if np.isfinite(value) else float(costs.mean())

    def _population(self, with_disasters: bool) -> None:
        usual = self.usual
        size = len(usual.levels) * -(-_N_COSTS // len(usual.levels))
        instances = np.resize(np.argsort(usual.levels), size)
        # By the golden ratio, each instance meets the whole range of errors.
        self._errors = np.quantile(
            usual.errors(with_disasters), (np.arange(size) * 0.618034 + 0.5) % 1
        )
        seeds = np.random.default_rng(0).permutation(np.resize(usual.seeds, size))
        self._levels, self._hardness = usual.levels[instances] + seeds, usual.hardness[instances]

    def _usual_values(self, grid: Floats) -> Floats:
        """By a candidate's two effects."""
        if self.aggregate.name == "rank":
            noise, effects = np.sqrt(2 * self.usual.posterior.kernel.noise), self.usual.fitted[:, 0]
            return np.asarray(
                0.5 + special.ndtr((grid[:, None, None] - effects) / noise).sum(axis=2)
            )
        costs = self.costs(grid[:, None, None] + np.outer(_BY_HARDNESS, self._hardness))
        if self.aggregate.name == "mean":
            return np.asarray(costs.mean(axis=2))
        return np.apply_along_axis(self.value, 2, costs)

    def _nearness(self, levels: Floats, effects: Floats | float) -> Floats:
        """Of usual costs to the cutoff, as log odds of reaching it."""
        usual = self.usual
        gap = usual.compress(usual.costs(levels, effects)) - usual.compress(np.array(self._cutoff))
        return np.asarray((1.7 * gap / max(usual.resolution, 0.4)).clip(-12, 3))

    def _losses(self, bad: Floats) -> Floats:
        good = self.costs(self.leading)
        bad = np.resize(bad, len(good))
        mixed = [np.concatenate([bad, *[good] * round(1 / share - 1)]) for share in _SHARES[1:]]
        values = np.array([self.value(costs) for costs in [good, *mixed]])
        return np.asarray(np.maximum.accumulate(values - values[0]))

    def _add_failures(self, chance: Chance, bad: Mask, price: float, kind: str) -> None:
        who, n, losses = self.sample.who, len(self.blamed), self._losses(np.array([price]))
        instance = self.sample.instance_of[self.sample.slot]
        n_odd = np.minimum(np.bincount(instance, bad), np.bincount(instance, ~bad)).sum()
        flattery = min(_FLATTERY * n_odd, _MOST_FLATTERY)
        if kind == "failures" and chance.support + _SUSPICION < flattery:
            return
        # One rejection takes a candidate out, so each instance is another chance of that.
        weight = len(chance.levels) if kind == "rejections" else 1
        rates = weight * chance.on_average(chance.posterior.fitted[0])
        # A search that settles where runs fail must not make failing the standard.
        reliable = np.quantile(rates, min(_RELIABLE, _FEW / len(rates)))
        free = _TOLERATED * min(float(reliable), chance.rate)
        n_bad, n_good = np.bincount(who, bad, n), np.bincount(who, ~bad, n)
        recurs = np.maximum(n_good == 0, (n_bad * n_good).any())
        self.risks.append(Risk(chance, losses, weight, free, recurs.astype(float)))
        self.blamed |= (n_bad > 0) & ((rates > free) | (kind == "rejections"))
