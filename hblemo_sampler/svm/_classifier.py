"""A fitted SVM: its decision values, and the votes that turn them into labels."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, NoReturn

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.validation import validate_data

from hblemo_sampler.svm._data import Data, Fold, class_pairs
from hblemo_sampler.svm._kernels import Floats, Ints, gaussian_product


class Machine(NamedTuple):
    """One hyperplane for each pair of classes, in a fold's standardised features."""

    fold: Fold
    coef: Floats  # pairs x features if linear, else pairs x points
    intercept: Floats
    gamma: float | None = None
    points: Floats | None = None

    def decide(self, X: Floats) -> Floats:
        """Decision values, pairs x rows."""
        columns = np.ascontiguousarray(((X - self.fold.mean) / self.fold.scale).T)
        if self.gamma is None or self.points is None:
            return self.coef @ columns + self.intercept[:, None]
        product = gaussian_product(columns, self.gamma, self.points, self.coef)
        return product + self.intercept[:, None]


def class_scores(decisions: Floats, n_classes: int) -> Floats:
    """Rows x classes: the pairs that a class wins, plus under a third of a vote to break ties."""
    votes, margins = np.zeros((2, n_classes, decisions.shape[1]))
    for (negative, positive), decision in zip(class_pairs(n_classes), decisions, strict=True):
        votes[positive] += decision > 0
        votes[negative] += decision <= 0
        margins[positive] += decision
        margins[negative] -= decision
    scores: Floats = (votes + margins / (3 * (np.abs(margins) + 1))).T
    return scores


def predicted_codes(decisions: Floats, n_classes: int) -> Ints:
    codes: Ints = class_scores(decisions, n_classes).argmax(axis=1)
    return codes


class SVMClassifier(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """One fitted SVM, as given by ``SVMObjective.classifier`` and ``BilevelSVC.front_``.

    It takes rows in the units of the training data, and works with scikit-learn's scorers and
    displays. It cannot be fitted again.

    Attributes:
        classes_: The labels, sorted.
        params_: The parameters of its trial.
        values_: The leader's three objectives, if the trial has finished.
        trial_number_: The number of its trial.
    """

    classes_: NDArray[Any]
    params_: dict[str, float]
    values_: tuple[float, ...] | None = None
    trial_number_: int | None = None
    _machines: Sequence[Machine]

    def fit(self, X: Any, y: Any) -> NoReturn:
        raise TypeError(
            "An SVMClassifier is the result of a search and cannot be fitted again. Fit a "
            "BilevelSVC, or wrap this in sklearn.frozen.FrozenEstimator."
        )

    def decision_function(self, X: Any) -> Floats:
        """For two classes, one value a row, positive for ``classes_[1]``; else one a class."""
        decisions = self._decide(X)
        if len(decisions) > 1:
            return class_scores(decisions, len(self.classes_))
        return decisions.ravel()

    def predict(self, X: Any) -> NDArray[Any]:
        """The label of each row."""
        return self.classes_[predicted_codes(self._decide(X), len(self.classes_))]

    def _decide(self, X: Any) -> Floats:
        X = validate_data(self, X, dtype=np.float64, reset=False)
        mean: Floats = np.mean([machine.decide(X) for machine in self._machines], axis=0)
        return mean

    def __repr__(self, N_CHAR_MAX: int = 700) -> str:
        params = ", ".join(f"{name}={value:.3g}" for name, value in self.params_.items())
        return f"SVMClassifier({params})"


def make_classifier(
    data: Data, machines: Sequence[Machine], params: Mapping[str, float]
) -> SVMClassifier:
    """The classifier that averages the decision values of ``machines``."""
    classifier = SVMClassifier()
    classifier._machines = machines
    classifier.classes_ = data.classes
    classifier.params_ = dict(params)
    classifier.n_features_in_ = data.X.shape[1]
    if data.feature_names is not None:
        classifier.feature_names_in_ = data.feature_names
    return classifier
