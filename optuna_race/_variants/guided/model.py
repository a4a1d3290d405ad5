"""The model of the user's aggregate, in units of the scores. Lower is better.

It has up to three parts. The first says how a configuration ranks on a usual slot. The second
corrects that where the instances that make up the aggregate want something else. The third adds
what its rare disasters cost. Without evidence for them, the last two vanish.
"""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from functools import cache, partial
from typing import Any

import numpy as np
from threadpoolctl import ThreadpoolController

from optuna_race._core.statistics.ranks import Floats
from optuna_race._core.variant import Evidence
from optuna_race._variants.guided.earlier import Predictions, PriorMean
from optuna_race._variants.guided.evidence import Regression, Sample, run_scores, sample_of, window
from optuna_race._variants.guided.layout import Features, Layout
from optuna_race._variants.guided.process import SCALES, Process, learn, prior
from optuna_race._variants.guided.risk import Risk
from optuna_race._variants.guided.stakes import stakes_of
from optuna_race._variants.guided.weighted import weighted_corrections

_FIRST_STEPS, _LATER_STEPS = 25, 8
_MIN_SLOTS = 4
_UNEVEN_WEIGHTS = 2.0
_DRAWS_FOR_A_CHANCE = 1000
# These aggregates go by the order of the costs, so the size of an outlier does not matter.
_BY_ORDER = ("rank", "median")

Parts = list[tuple[Process | PriorMean, float]]
"""With the factors by which they add up."""


class Objective:
    """One direction of the study.

    ``fitted`` has the candidates' likeliest scores, and ``cautious`` those to expect, which are
    worse where a risk is little known. ``weights`` are set if some instances deserve more runs.
    """

    def __init__(
        self,
        parts: Parts,
        weights: dict[int, float] | None = None,
        suspicions: Callable[[], Parts] = list,
    ) -> None:
        """``suspicions`` are parts that the runs have neither shown nor ruled out."""
        self._parts, self._suspicions = parts, suspicions
        self.weights = weights or {}
        self.fitted: Floats = np.sum([factor * p.fitted for p, factor in parts], axis=0)
        self.cautious = self.fitted
        self.risk: Risk | None = None

    @property
    def rare_runs_decide(self) -> bool:
        return bool(self.risk or self.weights)

    def add_risk(self, risk: Risk) -> None:
        self.risk, self.fitted, self.cautious = risk, risk.fitted, risk.cautious
        self.weights = risk.instance_weights(self.weights) or self.weights

    def mean(self, features: Features, cautious: bool = False) -> Floats:
        scores = np.sum([factor * p.mean(features) for p, factor in self._parts], axis=0)
        return self.risk.mean(scores, features, cautious) if self.risk else np.asarray(scores)

    def samples(self, features: Features, count: int, rng: np.random.Generator) -> Floats:
        """Points x ``count``: each column is one function that the runs so far allow."""
        return self._samples(self._parts, features, count, rng, searching=True)

    def chance_of_better(self, pair: Features, rng: np.random.Generator) -> float:
        """That the first is better than the second, with every doubt that the search leaves out."""
        parts = [*self._parts, *self._suspicions()]
        first, second = self._samples(parts, pair, _DRAWS_FOR_A_CHANCE, rng, searching=False)
        return float((first < second).mean())

    def _samples(
        self, parts: Parts, features: Features, n: int, rng: np.random.Generator, searching: bool
    ) -> Floats:
        scores = np.asarray(
            np.sum([factor * p.samples(features, n, rng) for p, factor in parts], 0)
        )
        return self.risk.samples(scores, features, rng, searching) if self.risk else scores


class Model:
    """``settings`` are the stored hyperparameters. With ``learning`` they are learnt further."""

    def __init__(
        self, evidence: Evidence, settings: Any, wanted: Sequence[int] = (), learning: bool = False
    ) -> None:
        self.candidates = window(evidence, wanted)
        self.objectives: list[Objective] = []
        self._n_steps = 0 if not learning else _FIRST_STEPS if settings is None else _LATER_STEPS
        self._learnt: list[dict[str, Any]] = []
        with one_thread():
            self.layout = Layout(evidence.axes, [evidence.points[c] for c in self.candidates])
            self._earlier = None
            if evidence.earlier:
                fit = partial(Model, settings=None, learning=True)
                self._earlier = Predictions(evidence, self.layout, fit)
            sample = sample_of(evidence, self.candidates)
            regression = Regression(sample)
            for index in range(evidence.n_objectives):
                own = settings["objectives"][index] if settings else {}
                self.objectives.append(self._objective(evidence, sample, regression, index, own))
        self.fitted = np.column_stack([objective.cautious for objective in self.objectives])
        self.settings = settings
        if learning:
            self.settings = {"candidates": len(evidence.latest_race), "objectives": self._learnt}

    def _objective(
        self, evidence: Evidence, sample: Sample, regression: Regression, index: int, old: Any
    ) -> Objective:
        aggregate, layout = evidence.aggregates[index], self.layout
        scores = run_scores(sample, index, by_size=aggregate.name not in _BY_ORDER)
        observed, settings = regression.observations(scores), _unpack(old, layout)
        earlier = None
        if self._earlier is not None:
            earlier = self._earlier.weighed(Process(layout, observed, settings), observed.effects)
            scores = scores - earlier.fitted[sample.who]
            observed = regression.observations(scores)
        if self._n_steps:
            centre = earlier.prior_of_the_rest(len(layout.names)) if earlier else None
            settings = learn(layout, observed, settings, self._n_steps, centre).round(3)
        self._learnt.append(_pack(settings, layout))
        usual, stakes = Process(layout, observed, settings), None
        parts: Parts = [(usual, 1.0), *([(earlier, 1.0)] if earlier else [])]
        if aggregate.name != "rank" and len(sample.instances) >= _MIN_SLOTS:
            stakes = stakes_of(sample, index, aggregate, evidence.signs[index])
        if stakes is None:
            return Objective(parts)
        correct = partial(weighted_corrections, sample, scores, usual, stakes.weights)
        corrections = correct()
        # A few heavy instances must be met often, or their disagreement would never show.
        uneven = corrections or np.var(list(stakes.weights.values())) > _UNEVEN_WEIGHTS
        objective = Objective(
            [*parts, *corrections],
            stakes.weights if uneven else None,
            lambda: [*correct(suspected=True)] if uneven and not corrections else [],
        )
        if Risk.matters(stakes):
            objective.add_risk(Risk(layout, sample, stakes, objective.fitted))
        return objective


def model_of(evidence: Evidence, settings: Any, wanted: Sequence[int] = ()) -> Model:
    """Ending one race and drawing the next need the same model, so the last one is kept."""
    key, kept = (evidence.n_runs, len(evidence.axes), evidence.baseline, settings), evidence.memo
    if kept is None or kept[0] != key:
        kept = evidence.memo = key, Model(evidence, settings)
    model: Model = kept[1]
    missing = evidence.latest_race.keys() & set(wanted) - set(model.candidates)
    return Model(evidence, settings, wanted) if missing else model


def _pack(settings: Floats, layout: Layout) -> dict[str, Any]:
    values = settings.tolist()
    relevance = dict(zip(layout.names, values[: -len(SCALES)], strict=True))
    return {"relevance": relevance, **dict(zip(SCALES, values[-len(SCALES) :], strict=True))}


def _unpack(stored: Any, layout: Layout) -> Floats:
    """Parameters that have turned up since they were stored start at the prior."""
    usual = prior(len(layout.names))
    if not stored:
        return usual
    relevance = [stored["relevance"].get(name, usual[0]) for name in layout.names]
    return np.array([*relevance, *(stored[name] for name in SCALES)])


@cache
def _thread_pools() -> Any:
    return ThreadpoolController()


def one_thread() -> AbstractContextManager[Any]:
    """The cores belong to the workers, and sums must not depend on the number of threads."""
    limit: AbstractContextManager[Any] = _thread_pools().limit(limits=1, user_api="blas")
    return limit
