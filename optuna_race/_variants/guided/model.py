"""The model of the user's aggregate, in units of the scores. Lower is better.

It has up to three parts. The first says how a configuration ranks on a usual slot. The second
corrects that where the instances that make up the aggregate want something else. The third adds
what its rare disasters cost. Without evidence for them, the last two vanish.
"""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np
from threadpoolctl import ThreadpoolController

from optuna_race._core.statistics.ranks import Floats
from optuna_race._core.variant import Evidence
from optuna_race._variants.guided.earlier import Predictions, PriorMean
from optuna_race._variants.guided.evidence import Regression, Sample, run_scores, sample_of, window
from optuna_race._variants.guided.knobs import K
from optuna_race._variants.guided.layout import Features, Layout
from optuna_race._variants.guided.process import SCALES, Process, learn, prior
from optuna_race._variants.guided.risk import Risk
from optuna_race._variants.guided.stakes import Stakes, stakes_of

_FIRST_STEPS, _LATER_STEPS = 25, 8
_MIN_SLOTS = 4
# Instances whose weights vary less than this count as alike.
_MIN_WEIGHT_VARIANCE = 0.15
_AMPLITUDES = (0.03, 0.15, 0.7)
# The gain in log likelihood at which instances are taken to disagree.
_MIN_EVIDENCE = 3.0
# These aggregates go by the order of the costs, so the size of an outlier does not matter.
_BY_ORDER = ("rank", "median")


class Disagreement(NamedTuple):
    process: Process
    factor: float
    """From the sample's usual slot to the one that the aggregate goes by."""


class Objective:
    """One direction of the study."""

    def __init__(
        self,
        usual: Process,
        disagreement: Disagreement | None = None,
        weights: dict[int, float] | None = None,
        earlier: PriorMean | None = None,
    ) -> None:
        self.usual = usual
        self.weights = weights if disagreement and weights else {}
        """By instance, if instances of unlike weight disagree."""
        self._parts: list[tuple[Process | PriorMean, float]] = [(usual, 1.0)]
        self._parts += [disagreement] if disagreement else []
        self._parts += [(earlier, 1.0)] if earlier else []
        self.fitted: Floats = np.sum([factor * p.fitted for p, factor in self._parts], axis=0)
        self.cautious = self.fitted
        self.risk: Risk | None = None

    def add_risk(self, risk: Risk) -> None:
        self.risk, self.fitted, self.cautious = risk, risk.fitted, risk.cautious

    def mean(self, features: Features, cautious: bool = False) -> Floats:
        scores = np.sum([factor * p.mean(features) for p, factor in self._parts], axis=0)
        return self.risk.mean(scores, features, cautious) if self.risk else np.asarray(scores)

    def samples(self, features: Features, count: int, rng: np.random.Generator) -> Floats:
        """Points x ``count``: each column is one function that the runs so far allow."""
        scores = np.sum([factor * p.samples(features, count, rng) for p, factor in self._parts], 0)
        return self.risk.samples(scores, features, rng) if self.risk else np.asarray(scores)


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
        if aggregate.name != "rank" and len(sample.instances) >= _MIN_SLOTS:
            stakes = stakes_of(sample, index, aggregate, evidence.signs[index])
        if stakes is None:
            return Objective(usual, earlier=earlier)
        objective = Objective(
            usual, _disagreement(sample, scores, usual, stakes), stakes.weights, earlier
        )
        if K["risk"] and Risk.matters(stakes):
            start = _unpack(old["risk"], layout) if "risk" in old else None
            risk = Risk(layout, sample, stakes, objective.fitted, start, self._n_steps > 0)
            objective.add_risk(risk)
            self._learnt[-1]["risk"] = _pack(risk.settings, layout)
            if K["hard"]:
                k = np.bincount(sample.slots, stakes.disasters) / np.bincount(sample.slots)
                w = {}
                for i, r in list(zip(sample.instances.tolist(), k, strict=True))[len(k) // 4 :]:
                    w.setdefault(i, []).append(r if r < 1 else 0)
                w = {
                    i: objective.weights.get(i, 1) * risk._scale + np.mean(r) * stakes.loss
                    for i, r in w.items()
                }
                if np.std(list(w.values())) > 1.5 * np.mean(list(w.values())):
                    objective.weights = w
        return objective


def model_of(evidence: Evidence, settings: Any, wanted: Sequence[int] = ()) -> Model:
    """Ending one race and drawing the next need the same model, so the last one is kept."""
    key, kept = (evidence.n_runs, len(evidence.axes), evidence.baseline, settings), evidence.memo
    if kept is None or kept[0] != key:
        kept = evidence.memo = key, Model(evidence, settings)
    model: Model = kept[1]
    missing = evidence.latest_race.keys() & set(wanted) - set(model.candidates)
    return Model(evidence, settings, wanted) if missing else model


def _disagreement(
    sample: Sample, scores: Floats, usual: Process, stakes: Stakes
) -> Disagreement | None:
    """How the scores that the first part leaves unexplained vary with an instance's weight."""
    weights = np.array(list(stakes.weights.values()))
    if weights.var() < _MIN_WEIGHT_VARIANCE or not K["interplay"]:
        return None
    # By its square root, or a single huge instance would be all that differs.
    roots = np.sqrt([stakes.weights.get(i, np.median(weights)) for i in sample.instances.tolist()])
    centre, scale = roots[sample.slots].mean(), roots[sample.slots].std() + 1e-9
    observed = Regression(sample, (roots - centre) / scale).observations(
        scores - usual.fitted[sample.who]
    )
    nothing, *tried = (usual.refitted(observed, amplitude) for amplitude in (0, *_AMPLITUDES))
    best = max(tried, key=Process.log_likelihood)
    if best.log_likelihood() < nothing.log_likelihood() + _MIN_EVIDENCE:
        return None
    return Disagreement(
        best, float((np.average(np.sqrt(weights), weights=weights) - centre) / scale)
    )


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
