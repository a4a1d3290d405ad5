"""The scikit-learn face: one search, a front of classifiers, and a rule that picks one."""

from __future__ import annotations

import math
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from numbers import Integral, Real
from typing import Any, Self

import numpy as np
from joblib import cpu_count
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.metrics import get_scorer
from sklearn.utils.validation import check_is_fitted, check_random_state, validate_data

from hblemo_sampler import archive
from hblemo_sampler.svm._classifier import SVMClassifier
from hblemo_sampler.svm._exact import Effort
from hblemo_sampler.svm._kernels import Floats
from hblemo_sampler.svm._objective import SVMObjective, check_count
from hblemo_sampler.svm._smo import MAX_ITER
from hblemo_sampler.svm._tuning import Tuning

Scoring = str | Callable[..., float]
#: A class is rare if another is this many times its size. F1 then peaks far from equal recalls, so
#: that with a plain hinge loss the front would lack the class-weighted classifiers.
RARE = 4
# By default, more rows get fewer trials: each costs more, and its losses are less noisy.
_ROWS_IN_ALL, _FEWEST_TRIALS, _MOST_TRIALS = 60_000, 30, 100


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
            By default 100 up to 600 rows, falling to 30 from 2,000 rows on.
        scoring: The name of a scikit-learn scorer, or a callable ``(classifier, X, y)``.
        class_weight: ``"search"`` tunes the weights; if a class is rare, all classes then count
            the same in the hinge loss. ``None``, ``"balanced"`` and a dict fix them.
        cv: A number of stratified folds, ``"holdout"`` or a splitter, as for ``SVMObjective``.
        max_iter: The most steps in one solve. A setting that needs more warns and is left out.
        n_jobs: The threads that share the folds; -1 for all cores. The result is the same.
        max_time: The seconds that ``fit`` may take. One trial and the training of
            ``best_estimator_`` are finished regardless.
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
        n_trials: int | None = None,
        scoring: Scoring = "accuracy",
        class_weight: str | dict[Any, float] | None = "search",
        cv: Any = 5,
        max_iter: int = MAX_ITER,
        n_jobs: int | None = None,
        max_time: float | None = None,
        random_state: int | np.random.RandomState | None = None,
    ) -> None:
        self.formulation = formulation
        self.kernel = kernel
        self.n_trials = n_trials
        self.scoring = scoring
        self.class_weight = class_weight
        self.cv = cv
        self.max_iter = max_iter
        self.n_jobs = n_jobs
        self.max_time = max_time
        self.random_state = random_state

    def __setstate__(self, state: dict[str, Any]) -> None:
        # A model that was pickled before 0.3 lacks these.
        super().__setstate__({"n_jobs": None, "max_time": None} | state)

    def fit(self, X: Any, y: Any) -> Self:
        """Search on folds of the data, then train each member of the front on all of it."""
        deadline, n_threads = _deadline(self.max_time), _n_threads(self.n_jobs)
        if self.n_trials is not None:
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
        n_trials = self.n_trials or min(max(_ROWS_IN_ALL // len(X), _FEWEST_TRIALS), _MOST_TRIALS)
        with ThreadPoolExecutor(n_threads) as pool:
            tuning = Tuning(objective, Effort(pool.map if n_threads > 1 else map, deadline))
            self.study_ = tuning.search(n_trials, seed, from_balanced=seeks_rare_class)
            self.n_iter_ = sum(t.values is not None for t in self.study_.get_trials(deepcopy=False))
            trials = sorted(archive(self.study_), key=lambda trial: trial.values)
            if not trials:
                raise RuntimeError(
                    f"No setting converged in {self.max_iter:,} steps. Raise max_iter."
                )
            cases = [tuning.cases(trial) for trial in trials]
            pick, self.best_score_ = _best(cases, scorer)
            trained = tuning.classifiers(trials, pick)
        self.front_ = [each for each in trained if each is not None]
        self._cases = [own for own, each in zip(cases, trained, strict=True) if each is not None]
        self.best_estimator_ = self.front_[sum(each is not None for each in trained[:pick])]
        if hasattr(self, "feature_names_in_"):
            for classifier in self.front_:
                classifier.feature_names_in_ = self.feature_names_in_
        self.classes_ = self.front_[0].classes_
        self.best_params_ = self.best_estimator_.params_
        return self

    def select(self, scoring: Scoring) -> SVMClassifier:
        """The member of ``front_`` that a fit with this ``scoring`` would have picked."""
        check_is_fitted(self, "front_")
        return self.front_[_best(self._cases, _scorer(scoring))[0]]

    def decision_function(self, X: Any) -> Floats:
        """For two classes, one value a row, positive for ``classes_[1]``; else one a class."""
        check_is_fitted(self, "best_estimator_")
        return self.best_estimator_.decision_function(X)

    def predict(self, X: Any) -> NDArray[Any]:
        """The label of each row."""
        check_is_fitted(self, "best_estimator_")
        return self.best_estimator_.predict(X)


def _best(cases: list[list[Any]], scorer: Callable[..., float]) -> tuple[int, float]:
    """The place and the score of the classifier that does best over its folds."""
    scores = np.array([np.mean([scorer(*case) for case in own]) for own in cases])
    if np.isnan(scores).all():
        raise ValueError(f"{scorer!r} gave NaN for every classifier. Use another scoring.")
    best = int(np.nanargmax(scores.round(12)))  # a tie must not hang on the order of a sum
    return best, float(scores[best])


def _deadline(max_time: float | None) -> float:
    if max_time is None:
        return math.inf
    if not (isinstance(max_time, Real) and float(max_time) > 0):
        raise ValueError(
            f"max_time must be a positive number of seconds or None, not {max_time!r}."
        )
    return time.monotonic() + float(max_time)


def _n_threads(n_jobs: int | None) -> int:
    if n_jobs is not None and (not isinstance(n_jobs, Integral) or n_jobs == 0):
        raise ValueError(
            f"n_jobs must be a number of threads, -1 for all cores, or None, not {n_jobs!r}."
        )
    # joblib's own count would be that of its backend, which may be a whole cluster.
    return max(cpu_count() + 1 + n_jobs, 1) if n_jobs and n_jobs < 0 else int(n_jobs or 1)


def _scorer(scoring: Scoring) -> Callable[..., float]:
    if not (isinstance(scoring, str) or callable(scoring)):
        raise ValueError(f"scoring must be a scorer's name or a callable, not {scoring!r}.")
    scorer: Callable[..., float] = get_scorer(scoring)
    return scorer
