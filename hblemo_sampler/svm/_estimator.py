"""The scikit-learn face: one search, a front of classifiers, and a rule that picks one."""

from __future__ import annotations

import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, Self

import numpy as np
import optuna
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.metrics import get_scorer
from sklearn.utils.validation import check_is_fitted, check_random_state, validate_data

from hblemo_sampler import HBLEMOSampler, archive
from hblemo_sampler.svm._classifier import SVMClassifier
from hblemo_sampler.svm._kernels import Floats
from hblemo_sampler.svm._objective import SVMObjective, check_count
from hblemo_sampler.svm._smo import MAX_ITER

Scoring = str | Callable[..., float]
#: A class is rare if another is this many times its size. F1 then peaks far from equal recalls, so
#: that with a plain hinge loss the front would lack the class-weighted classifiers.
RARE = 4


class BilevelSVC(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """A support vector classifier that tunes itself, and keeps the whole trade-off.

    ``fit`` searches the costs, the kernel width and the class weights for the classifiers that are
    non-dominated in validation hinge loss, F1 and negative F1. ``scoring`` picks the one that
    predicts; ``select`` picks another without a new search. Features are standardised inside.

    Example:
        >>> from hblemo_sampler.svm import BilevelSVC, datasets
        >>> X, y = datasets.make_noisy()
        >>> model = BilevelSVC(kernel="gaussian", random_state=0).fit(X, y)
        >>> most_accurate = model.predict(X[:5])
        >>> most_even = model.select("balanced_accuracy").predict(X[:5])

    Args:
        formulation: 1 or 2 for the soft margin, 3 to 6 for the total margin.
        kernel: ``"linear"``, or ``"gaussian"`` (also spelled ``"rbf"``).
        n_trials: The number of settings to try. Each costs one solve per fold and pair of classes.
        scoring: The name of a scikit-learn scorer, or a callable ``(classifier, X, y)``.
        class_weight: ``"search"`` tunes the weights; if a class is rare, all classes then count
            the same in the hinge loss. ``None``, ``"balanced"`` and a dict fix them.
        cv: A number of stratified folds, ``"holdout"`` or a splitter, as for ``SVMObjective``.
        max_iter: The most steps in one solve. A setting that needs more warns and is left out.
        random_state: Fixes the folds and the search.

    Attributes:
        study_: The Optuna study.
        front_: A fitted ``SVMClassifier`` for each trial on the front, by rising hinge loss.
        best_estimator_: The member of ``front_`` with the best mean validation score. Among equals
            it is the one with the lowest hinge loss.
        best_params_: Its parameters.
        best_score_: Its mean validation score. Being a maximum, this is optimistic.
        n_iter_: The number of trials run.
    """

    def __init__(
        self,
        *,
        formulation: int = 4,
        kernel: str = "linear",
        n_trials: int = 100,
        scoring: Scoring = "accuracy",
        class_weight: str | dict[Any, float] | None = "search",
        cv: Any = 5,
        max_iter: int = MAX_ITER,
        random_state: int | np.random.RandomState | None = None,
    ) -> None:
        self.formulation = formulation
        self.kernel = kernel
        self.n_trials = n_trials
        self.scoring = scoring
        self.class_weight = class_weight
        self.cv = cv
        self.max_iter = max_iter
        self.random_state = random_state

    def fit(self, X: Any, y: Any) -> Self:
        """Search on folds of the data, then train each member of the front on all of it."""
        check_count("n_trials", self.n_trials)
        scorer = _scorer(self.scoring)
        X, y = validate_data(self, X, y, dtype=np.float64)
        seed = int(check_random_state(self.random_state).randint(2**31 - 1))
        counts = np.unique(y, return_counts=True)[1]
        seeks_rare_class = self.class_weight == "search" and counts.max() > RARE * counts.min()
        objective = SVMObjective(
            X,
            y,
            formulation=self.formulation,
            kernel=self.kernel,
            seed=seed,
            class_weight=self.class_weight,
            cv=self.cv,
            balanced_hinge=seeks_rare_class,
            max_iter=self.max_iter,
        )
        self.study_ = _search(objective, self.n_trials, seed, seeks_rare_class)
        self.n_iter_ = len(self.study_.get_trials(deepcopy=False))
        trials = sorted(archive(self.study_), key=lambda trial: trial.values)
        if not trials:
            raise RuntimeError(f"No setting converged in {self.max_iter:,} steps. Raise max_iter.")

        self._cases = [objective._validation_cases(trial) for trial in trials]
        self.front_ = [objective.classifier(trial) for trial in trials]
        if hasattr(self, "feature_names_in_"):
            for classifier in self.front_:
                classifier.feature_names_in_ = self.feature_names_in_
        self.classes_ = self.front_[0].classes_
        self.best_estimator_, self.best_score_ = self._best(scorer)
        self.best_params_ = self.best_estimator_.params_
        return self

    def select(self, scoring: Scoring) -> SVMClassifier:
        """The member of ``front_`` that a fit with this ``scoring`` would have picked."""
        check_is_fitted(self, "front_")
        return self._best(_scorer(scoring))[0]

    def decision_function(self, X: Any) -> Floats:
        """For two classes, one value a row, positive for ``classes_[1]``; else one a class."""
        check_is_fitted(self, "best_estimator_")
        return self.best_estimator_.decision_function(X)

    def predict(self, X: Any) -> NDArray[Any]:
        """The label of each row."""
        check_is_fitted(self, "best_estimator_")
        return self.best_estimator_.predict(X)

    def _best(self, scorer: Callable[..., float]) -> tuple[SVMClassifier, float]:
        scores = np.array([np.mean([scorer(*case) for case in cases]) for cases in self._cases])
        if np.isnan(scores).all():
            raise ValueError(f"{scorer!r} gave NaN for every classifier. Use another scoring.")
        best = int(np.nanargmax(scores.round(12)))  # a tie must not hang on the order of a sum
        return self.front_[best], float(scores[best])


def _scorer(scoring: Scoring) -> Callable[..., float]:
    if not (isinstance(scoring, str) or callable(scoring)):
        raise ValueError(f"scoring must be a scorer's name or a callable, not {scoring!r}.")
    scorer: Callable[..., float] = get_scorer(scoring)
    return scorer


def _search(objective: SVMObjective, n_trials: int, seed: int, from_balanced: bool) -> optuna.Study:
    sampler = HBLEMOSampler(objective.problem, stop_on_convergence=False, seed=seed)
    with _without_progress_logs():
        study = optuna.create_study(directions=objective.directions, sampler=sampler)
        if from_balanced:
            # With a very rare class most settings never predict it, and so show no way to improve.
            study.enqueue_trial(objective._balanced)
        study.optimize(objective, n_trials=n_trials)
    return study


@contextmanager
def _without_progress_logs() -> Iterator[None]:
    """Hush this thread alone: Optuna's verbosity is global, and the caller may be a study too."""
    thread = threading.get_ident()

    def keep(record: logging.LogRecord) -> bool:
        return record.levelno > logging.INFO or record.thread != thread

    names = optuna.Study.__module__, optuna.storages.InMemoryStorage.__module__
    for name in names:
        logging.getLogger(name).addFilter(keep)
    try:
        yield
    finally:
        for name in names:
            logging.getLogger(name).removeFilter(keep)
