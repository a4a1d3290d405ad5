"""The six training problems (equations 5 to 10 of the thesis) and the leader's hold on them."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
from optuna.distributions import FloatDistribution
from sklearn.utils.class_weight import compute_class_weight

from hblemo_sampler.svm._data import Data, Fold, Pair
from hblemo_sampler.svm._kernels import Floats


class Terms(NamedTuple):
    """What the objectives are made of, for each of several hyperplanes."""

    norm: Floats  # squared
    slack: Floats  # summed over the training rows, by their class weights
    surplus: Floats
    C: float
    ratio: float  # C2 / C1


class Formulation(NamedTuple):
    costs: tuple[str, ...]  # those that change the follower's Pareto set
    total_margin: bool
    objectives: Callable[[Terms], list[Floats]]


FORMULATIONS = {
    1: Formulation(("C",), False, lambda t: [t.norm / 2 + t.C * t.slack]),
    2: Formulation((), False, lambda t: [t.norm, t.slack]),
    3: Formulation(
        ("C", "kappa"), True, lambda t: [t.norm / 2 + t.C * (t.slack - t.ratio * t.surplus)]
    ),
    4: Formulation(("kappa",), True, lambda t: [t.norm, t.slack - t.ratio * t.surplus]),
    5: Formulation((), True, lambda t: [t.norm, t.slack, -t.surplus]),
    6: Formulation(("C",), True, lambda t: [t.norm / 2 - t.C * t.surplus, t.slack]),
}


class Setting(NamedTuple):
    """One choice of the leader."""

    C: float
    kappa: float
    gamma: float | None
    class_weights: Floats

    def weigh(self, fold: Fold, pair: Pair) -> tuple[Floats, float]:
        """The weight of each of a pair's rows, and C2 / C1.

        Moving the intercept towards the heavier class gains C2 on each of its rows and loses C1 on
        each of the other's. ``kappa`` is that gain over that loss: below 1, the problem is bounded.
        """
        weights = self.class_weights[fold.codes[pair.rows]]
        totals = weights[pair.t > 0].sum(), weights[pair.t < 0].sum()
        return weights, self.kappa * float(min(totals) / max(totals))


class LeaderSpace:
    """The leader's variables, and the setting that their values stand for."""

    def __init__(self, data: Data, costs: tuple[str, ...], gaussian: bool, class_weight: Any):
        ranges = {"C": (0.1 if gaussian else 0.01, 100.0), "kappa": (1e-5, 0.5)}
        ranges = {name: ranges[name] for name in costs}
        if gaussian:
            # Squared distances between standardised rows grow with the number of features.
            ranges["gamma"] = (0.01 / data.X.shape[1], 10 / data.X.shape[1])
        self._weight_names: dict[int, str] = {}
        balanced: dict[str, float] = {}
        if isinstance(class_weight, str) and class_weight == "search":
            counts = np.bincount(data.codes)
            for code in np.delete(np.arange(len(counts)), counts.argmax()).tolist():
                name = self._weight_names[code] = f"weight_{data.classes[code]}"
                balanced[name] = float(counts.max() / counts[code])
                ranges[name] = (1 / 1.5, 1.5 * balanced[name])
            class_weight = None
        self._fixed_weights = _fixed_weights(data, class_weight)
        self.distributions = {
            name: FloatDistribution(low, high, log=True) for name, (low, high) in ranges.items()
        }
        usual = {"C": 1.0, "kappa": 1e-4, "gamma": 0.1 / data.X.shape[1]} | balanced
        #: A smooth classifier under which all classes weigh the same, if weights are searched.
        self.balanced = {name: usual[name] for name in ranges}

    def setting(self, params: Mapping[str, Any]) -> Setting:
        own = {name: float(params[name]) for name in self.distributions}
        weights = self._fixed_weights.copy()
        for code, name in self._weight_names.items():
            weights[code] = own[name]
        return Setting(own.get("C", 1.0), own.get("kappa", 0.0), own.get("gamma"), weights)


def _fixed_weights(data: Data, class_weight: Any) -> Floats:
    if not (isinstance(class_weight, dict) or class_weight in (None, "balanced")):
        raise ValueError(
            f"class_weight must be 'search', 'balanced', None or a dict, not {class_weight!r}."
        )
    labels = data.classes[data.codes]
    weights: Floats = compute_class_weight(class_weight, classes=data.classes, y=labels)
    if not np.all(np.isfinite(weights) & (weights > 0)):
        raise ValueError(f"Class weights must be positive and finite, not {class_weight!r}.")
    return weights
