"""`GridSearchCV`'s interface over `optuna_race.optimize`."""

import contextlib
import copy
import logging
import threading
import time
from collections.abc import Iterator
from numbers import Integral
from typing import Any, ClassVar, Self

import joblib
import numpy as np
import optuna
from sklearn.base import clone, is_classifier
from sklearn.model_selection import check_cv
from sklearn.model_selection._search import BaseSearchCV
from sklearn.utils import Tags, check_random_state, get_tags, indexable
from sklearn.utils._param_validation import Interval
from sklearn.utils.parallel import Parallel, delayed
from sklearn.utils.validation import _check_method_params

from optuna_race._analysis.results import elites, runs
from optuna_race._core.log import logger
from optuna_race._frontends.objective import RaceObjective
from optuna_race._frontends.optimize import optimize
from optuna_race._frontends.pruners import TTestPruner
from optuna_race._frontends.sampler import RaceSampler
from optuna_race._study.problem import problem_of
from optuna_race._study.stored import candidate_of
from optuna_race.sklearn._finalists import GuidedToTheEnd
from optuna_race.sklearn._fits import Fit, Fitter, metrics_of, raced_metric
from optuna_race.sklearn._results import Candidate, checked_numbers, results_of
from optuna_race.sklearn._space import EstimatorSpace

_USUAL_FITS_PER_SPLIT = 30


class RaceSearchCV(BaseSearchCV):  # type: ignore[misc]
    """Race an estimator's settings over cross-validation splits: poor ones see only a few.

    Use it like ``GridSearchCV``, whose other arguments, attributes and methods it shares. A grid
    that ``max_fits`` covers is searched in full. Otherwise the finalists finish every split, so
    ``best_score_`` is a whole cross-validation score. In ``cv_results_`` the others have no mean
    and rank below them; ``n_fits`` counts their splits. ``study_`` is the race,
    for :func:`optuna_race.runs` and the figures.

    Example:
        >>> from optuna.distributions import IntDistribution
        >>> from sklearn.datasets import load_iris
        >>> from sklearn.neighbors import KNeighborsClassifier
        >>> space = {"n_neighbors": IntDistribution(1, 100, log=True)}
        >>> search = RaceSearchCV(KNeighborsClassifier(), space, max_fits=40, random_state=0)
        >>> bool(search.fit(*load_iris(return_X_y=True)).best_score_ > 0.95)
        True

    Args:
        estimator: Any estimator or pipeline.
        param_distributions: For each parameter, one of Optuna's distributions or a list of
            choices. A list of such dicts gives alternatives, such as several kinds of model.
        max_fits: The most fits, apart from the refit. By default 30 for each split.
        scoring: Of several metrics, the race goes by the one that ``refit`` names, or the first.
        refit: A callable chooses among the rows of ``cv_results_`` that ran every split.
        n_jobs: Worker processes. The result does not depend on their number.
        error_score: The score of a fit that fails, whose setting then leaves its race.
        random_state: Fixes the settings tried and the order of the splits.
        baseline: Score the estimator's own setting on every split, even if it lies outside
            ``param_distributions``. It wins if nothing beats it.
        verbose: Log a line for each race.
    """

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        **BaseSearchCV._parameter_constraints,
        "param_distributions": [dict, list],
        "max_fits": [Interval(Integral, 1, None, closed="left"), None],
        "random_state": ["random_state"],
        "baseline": ["boolean"],
    }

    def __init__(
        self,
        estimator: Any,
        param_distributions: Any,
        *,
        max_fits: int | None = None,
        cv: Any = None,
        scoring: Any = None,
        refit: Any = True,
        n_jobs: int | None = None,
        error_score: float | str = np.nan,
        random_state: int | np.random.RandomState | None = None,
        baseline: bool = True,
        return_train_score: bool = False,
        verbose: int = 0,
    ) -> None:
        super().__init__(
            estimator,
            scoring=scoring,
            n_jobs=n_jobs,
            refit=refit,
            cv=cv,
            verbose=verbose,
            error_score=error_score,
            return_train_score=return_train_score,
        )
        self.param_distributions = param_distributions
        self.max_fits = max_fits
        self.random_state = random_state
        self.baseline = baseline

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags = copy.copy(get_tags(self.estimator).target_tags)
        return tags

    def set_callbacks(self, *callbacks: Any) -> Self:
        """Refused: scikit-learn's callbacks need to know all the fits beforehand."""
        raise NotImplementedError("RaceSearchCV takes no callbacks. Use `verbose=1` to follow it.")

    def fit(self, X: Any, y: Any = None, **params: Any) -> Self:
        """Search, and refit the best setting. ``params`` are ``groups`` and fit parameters."""
        self._validate_params()
        if y is None and get_tags(self).target_tags.required:
            name = type(self.estimator).__name__
            raise ValueError(f"{name} requires y to be passed, but the target y is None.")
        settings, (scorers, _) = EstimatorSpace(self.param_distributions), self._get_scorers()
        X, y = indexable(X, y)
        routed = self._get_routed_params_for_fit(_check_method_params(X, params=params))
        cv = check_cv(self.cv, y, classifier=is_classifier(self.estimator))
        splits = list(cv.split(X, y, **routed.splitter.split))
        options = {
            "scorer": scorers,
            "fit_params": routed.estimator.fit,
            "score_params": routed.scorer.score,
            "return_train_score": self.return_train_score,
            "error_score": self.error_score,
        }
        fitter = Fitter(clone(self.estimator), X, y, self.refit, options)
        with contextlib.nullcontext() if self.verbose else _silence():
            study, candidates = self._race(settings, fitter, splits)
        self._choose(candidates, len(splits))
        self.study_ = study
        self.scorer_ = getattr(scorers, "_scorers", scorers)
        if self.refit:
            self._refit(X, y, routed.estimator.fit)
        return self

    def _race(
        self, settings: EstimatorSpace, fitter: Fitter, splits: list[Any]
    ) -> tuple[optuna.Study, list[Candidate]]:
        budget, candidates = self._budget(len(splits)), []
        own = settings.own(fitter.estimator)
        baseline = settings.as_trial(own) if self.baseline else None
        if self.baseline and baseline is None:
            # A value such as `gamma="scale"` has no place in the study.
            fits = Parallel(n_jobs=self.n_jobs)(delayed(fitter.fit)(own, s) for s in splits)
            candidates.append(Candidate(own, dict(enumerate(fits))))
            budget -= len(splits)
        names = [f"split {index}" for index in range(len(splits))]
        objective = RaceObjective(settings, fitter, splits, deterministic=True, names=names)
        seed = check_random_state(self.random_state).randint(2**31 - 1)
        grid = settings.grid(most=budget // len(splits))
        variant = GuidedToTheEnd(has_baseline=baseline is not None, n_settings=len(grid))
        study = optuna.create_study(
            direction="maximize", sampler=RaceSampler(variant, seed=seed), pruner=TTestPruner()
        )
        for params in grid:
            if params != baseline:
                study.enqueue_trial(params)
        optimize(study, objective, max_runs=budget, n_jobs=self._n_workers(), baseline=baseline)
        raced: dict[int, dict[int, Fit]] = {}
        for run in runs(study):
            raced.setdefault(run.candidate, {})[run.instance] = Fit.of(run)
        trials, space = study.get_trials(deepcopy=False), problem_of(objective).space
        places = {frozenset(params.items()): place for place, params in enumerate(grid)}
        winner = candidate_of(elites(study)[0])
        for number in sorted(raced, key=lambda n: (trials[n].params != baseline, n)):
            given = trials[number].params
            params, place = space.config(given, f"trial {number}"), frozenset(given.items())
            candidates.append(
                Candidate(params, raced[number], places.get(place, number), number == winner)
            )
        return study, candidates

    def _n_workers(self) -> int:
        """A cluster's backend reports the cores of other machines, and our workers are local."""
        most = self.n_jobs if self.n_jobs and self.n_jobs > 0 else joblib.cpu_count()
        return int(min(joblib.effective_n_jobs(self.n_jobs), most))

    def _budget(self, n_splits: int) -> int:
        if n_splits == 0:
            raise ValueError("`cv` gave no splits. If it is a generator, pass a list instead.")
        budget = int(self.max_fits or _USUAL_FITS_PER_SPLIT * n_splits)
        if budget < 2 * n_splits:
            raise ValueError(
                f"`max_fits`={budget} does not cover two settings on {n_splits} splits. Raise it "
                f"to at least {2 * n_splits}, or use fewer splits."
            )
        return budget

    def _choose(self, candidates: list[Candidate], n_splits: int) -> None:
        numbers = checked_numbers(candidates, self.error_score)
        self.n_splits_, self.multimetric_ = n_splits, bool(numbers["multimetric"])
        if self.multimetric_:
            self._check_refit_for_multimetric(metrics_of(numbers))
        metric = raced_metric(numbers, self.refit)
        names = [name for name in numbers if name.startswith(("test_", "train_"))]
        rows = sorted(candidates, key=lambda candidate: len(candidate.fits) < n_splits)
        self.cv_results_ = results = results_of(rows, names, n_splits, self.error_score)
        if self.multimetric_ and not self.refit:
            return
        if callable(self.refit):
            # It gets what a grid search over the finalists would give it.
            whole = [
                i for i, c in enumerate(rows) if len(c.fits) == n_splits and c.place is not None
            ]
            whole.sort(key=lambda index: rows[index].place or 0)
            finals = results_of([rows[i] for i in whole], names, n_splits, self.error_score)
            self.best_index_ = whole[self._select_best_index(self.refit, metric, finals)]
        else:
            self.best_index_ = next(index for index, row in enumerate(rows) if row.wins)
            ranks = results[f"rank_test_{metric}"]
            # A baseline outside the search is unknown to the study, and stays unless it is beaten.
            if rows[0].place is None and ranks[0] <= ranks[self.best_index_]:
                self.best_index_ = 0
            self.best_score_ = results[f"mean_test_{metric}"][self.best_index_]
        self.best_params_ = results["params"][self.best_index_]

    def _refit(self, X: Any, y: Any, params: dict[str, Any]) -> None:
        best = clone(self.estimator).set_params(**clone(self.best_params_, safe=False))
        start = time.perf_counter()
        best.fit(*([X] if y is None else [X, y]), **params)
        self.best_estimator_, self.refit_time_ = best, time.perf_counter() - start
        if hasattr(best, "feature_names_in_"):
            self.feature_names_in_ = best.feature_names_in_


@contextlib.contextmanager
def _silence() -> Iterator[None]:
    """Only this thread's records: Optuna's verbosity belongs to the whole program."""
    thread = threading.get_ident()
    loggers = logger, logging.getLogger(optuna.storages.InMemoryStorage.__module__)

    def is_foreign(record: logging.LogRecord) -> bool:
        return record.thread != thread

    for each in loggers:
        each.addFilter(is_foreign)
    try:
        yield
    finally:
        for each in loggers:
            each.removeFilter(is_foreign)
