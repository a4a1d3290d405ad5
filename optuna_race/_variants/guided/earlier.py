"""What earlier studies say, as a prior mean whose weights the new runs decide.

Each direction of each earlier study gets a model of its own. The new scores are regressed on those
models' predictions, and the rest of the model explains what is left.
"""

import weakref
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from scipy import optimize

from optuna_race._core.earlier import EarlierStudy
from optuna_race._core.runs.table import RunTable
from optuna_race._core.statistics.ranks import Floats
from optuna_race._core.variant import Evidence
from optuna_race._variants.guided.layout import Features, Layout
from optuna_race._variants.guided.process import SCALES, Process, prior

if TYPE_CHECKING:
    from optuna_race._variants.guided.model import Model

# Before any new run, the weights are expected to add up to this.
_TOTAL_WEIGHT, _SPREAD = 0.5, 0.5
# Noise keeps the weight of a study that agrees in everything near this.
_FULL_WEIGHT = 0.8
_LEAST_LEFT = 0.2

_models: "weakref.WeakKeyDictionary[RunTable, Model]" = weakref.WeakKeyDictionary()


class Predictions:
    """Those of all the earlier studies, for rows of today's layout."""

    def __init__(
        self, evidence: Evidence, layout: Layout, fit: Callable[[Evidence], "Model"]
    ) -> None:
        for study in evidence.earlier:
            if study.table not in _models:
                _models[study.table] = fit(_evidence_of(study))
        self._studies, self._names = evidence.earlier, layout.names
        self._known = self(layout.rows)

    def __call__(self, rows: Floats) -> Floats:
        columns = []
        for study in self._studies:
            model = _models[study.table]
            features = model.layout.features(study.translate(self._names, rows))
            columns += [objective.mean(features) for objective in model.objectives]
        return np.column_stack(columns)

    def weighed(self, process: Process, effects: Floats) -> "PriorMean":
        """By generalised least squares under ``process``. No weight is negative."""
        count = self._known.shape[1]
        # Scores are relative to the company, so only differences between predictions count.
        centre = self._known.mean(axis=0)
        both = process.whitened(np.column_stack([self._known - centre, effects]))
        belief = np.column_stack([np.eye(count), np.full(count, _TOTAL_WEIGHT / count)]) / _SPREAD
        system = np.vstack([both, belief])
        weights = optimize.nnls(system[:, :-1], system[:, -1])[0].round(6)
        return PriorMean(self, centre, weights, (self._known - centre) @ weights)


class PriorMean(NamedTuple):
    predictions: Predictions
    centre: Floats
    weights: Floats
    fitted: Floats

    def prior_of_the_rest(self, n_parameters: int) -> Floats:
        """The more the earlier studies explain, the less is expected to be left."""
        left = max(_LEAST_LEFT, 1 - float(self.weights.sum()) / _FULL_WEIGHT)
        shrink = [0.0 if name == "noise" else 2 * np.log(left) for name in SCALES]
        return np.asarray(prior(n_parameters) + np.append(np.zeros(n_parameters), shrink))

    def mean(self, features: Features) -> Floats:
        assert features.rows is not None
        return np.asarray((self.predictions(features.rows) - self.centre) @ self.weights)

    def samples(self, features: Features, count: int, rng: np.random.Generator) -> Floats:
        """The doubt lies in the rest of the model."""
        return np.repeat(self.mean(features)[:, None], count, axis=1)


def _evidence_of(study: EarlierStudy) -> Evidence:
    table = study.table
    evidence = Evidence(table.signs, study.aggregates)
    for candidate, point in table.points.items():
        evidence.add_candidate(candidate, point, table.axes)
    for run in table:
        evidence.add(run)
    return evidence
