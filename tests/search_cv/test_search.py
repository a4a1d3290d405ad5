import logging
import pickle
import warnings

import joblib
import numpy as np
import pandas as pd
import pytest
import sklearn
from optuna.distributions import FloatDistribution, IntDistribution
from scipy import stats
from sklearn.base import BaseEstimator
from sklearn.datasets import load_diabetes, load_iris
from sklearn.decomposition import PCA
from sklearn.exceptions import FitFailedWarning
from sklearn.linear_model import Ridge
from sklearn.metrics import get_scorer
from sklearn.model_selection import GridSearchCV, GroupKFold, KFold, cross_val_score
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier
from sklearn.utils.estimator_checks import check_estimator

import optuna_race
from optuna_race.sklearn import RaceSearchCV

IRIS, DIABETES = load_iris(return_X_y=True), load_diabetes(return_X_y=True)
ALPHA = {"alpha": FloatDistribution(1e-4, 1e2, log=True)}
X_RANGE = {"x": FloatDistribution(0, 1)}
ROWS = np.arange(40.0)[:, None]


class Hill(BaseEstimator):
    """Best at x=0.3, on splits that differ far more than settings do."""

    n_fits = 0

    def __init__(self, x=0.9, fails_above=np.inf):
        self.x = x
        self.fails_above = fails_above

    def fit(self, X, y=None):
        Hill.n_fits += 1
        if self.x > self.fails_above:
            raise ArithmeticError("x is too large")
        self.fitted_ = True
        return self

    def score(self, X, y=None):
        return X[0, 0] - (self.x - 0.3) ** 2 + 0.01 * np.sin(1000 * self.x * X[0, 0])


def search(estimator, space, **options):
    return RaceSearchCV(estimator, space, **{"max_fits": 40, "random_state": 0} | options)


@pytest.mark.parametrize("own", [0.9, 7.0, None], ids=["inside", "outside", "no baseline"])
@pytest.mark.parametrize(
    "space", [X_RANGE, {"x": [0.1, 0.3, 0.5, 0.7, 0.9]}], ids=["range", "grid"]
)
@pytest.mark.parametrize(
    ("n_splits", "max_fits"),
    [(1, 2), (2, 4), (2, 31), (5, 10), (5, 13), (5, 90), (20, 40), (20, 97)],
)
def test_finalists_finish_every_split_within_any_budget(own, space, n_splits, max_fits):
    cv = list(KFold(20).split(ROWS))[:n_splits]
    Hill.n_fits = 0
    found = search(Hill(own or 0.9), space, cv=cv, max_fits=max_fits, baseline=own is not None)
    results = found.fit(ROWS).cv_results_
    assert Hill.n_fits - 1 == results["n_fits"].sum() <= max_fits
    assert found.best_score_ == cross_val_score(found.best_estimator_, ROWS, cv=cv).mean()
    assert found.best_score_ == np.nanmax(results["mean_test_score"])
    assert found.best_index_ == results["rank_test_score"].argmin()
    whole = results["n_fits"] == n_splits
    assert (np.isnan(results["mean_test_score"]) == ~whole).all()
    assert (results["rank_test_score"][~whole] > whole.sum()).all()
    if own is not None:
        assert results["params"][0] == {"x": own}
        assert whole[0]
    assert found.study_.best_params == found.best_params_
    assert found.study_.best_value == pytest.approx(found.best_score_)


def test_it_finds_the_top_and_spends_little_on_most_settings():
    found = search(Hill(), X_RANGE, cv=10, max_fits=150).fit(ROWS)
    assert found.best_params_["x"] == pytest.approx(0.3, abs=0.1)
    assert len(found.cv_results_["params"]) > 2 * 150 / 10
    assert len(optuna_race.runs(found.study_)) == found.cv_results_["n_fits"].sum()


@pytest.mark.parametrize("own", [0.3, 0.31], ids=["inside", "outside"])
def test_the_estimators_own_setting_wins_if_nothing_beats_it(own):
    assert search(Hill(own), {"x": [0.3 if own == 0.3 else 0.6, 0.8]}).fit(ROWS).best_params_ == {
        "x": own
    }
    tied = search(Hill(own), X_RANGE, scoring=lambda model, X: 1.0).fit(ROWS)
    assert tied.best_params_ == {"x": own}


def test_scores_are_those_of_a_grid_search_with_groups_weights_and_several_metrics():
    rng = np.random.default_rng(0)
    params = {"groups": rng.integers(12, size=442), "sample_weight": rng.random(442)}
    grid = {"alpha": [0.01, 0.1, 1.0, 10.0]}
    options = {
        "cv": GroupKFold(6),
        "scoring": {"r2": "r2", "mae": "neg_mean_absolute_error"},
        "refit": "mae",
        "return_train_score": True,
    }
    ours = search(Ridge(), grid, **options).fit(*DIABETES, **params)
    theirs = GridSearchCV(Ridge(), grid, **options).fit(*DIABETES, **params)
    assert set(ours.cv_results_) == {*theirs.cv_results_, "n_fits"}
    table = pd.DataFrame(theirs.cv_results_).set_index("param_alpha")
    for _, row in pd.DataFrame(ours.cv_results_).iterrows():
        scores = row.filter(regex="^(split|mean|std).*_(r2|mae)$").dropna()
        assert len(scores) >= 4
        assert scores.to_dict() == pytest.approx(table.loc[row.param_alpha, scores.index].to_dict())
    assert (ours.best_params_, ours.best_score_) == (theirs.best_params_, theirs.best_score_)
    assert ours.score(*DIABETES) == theirs.score(*DIABETES)
    assert ours.study_.best_value == pytest.approx(ours.best_score_)


def test_metadata_is_routed_and_workers_change_nothing():
    weights = np.random.default_rng(0).random(442)
    with sklearn.config_context(enable_metadata_routing=True):
        model = Pipeline([("ridge", Ridge().set_fit_request(sample_weight="w"))])
        scorer = get_scorer("r2").set_score_request(sample_weight=False)
        alone, shared = (
            search(model, {"ridge__alpha": ALPHA["alpha"]}, scoring=scorer, n_jobs=n_jobs).fit(
                *DIABETES, w=weights
            )
            for n_jobs in (None, 2)
        )
        scores = cross_val_score(
            alone.best_estimator_, *DIABETES, scoring=scorer, params={"w": weights}
        )
    assert alone.best_score_ == pytest.approx(scores.mean())
    assert alone.cv_results_["params"] == shared.cv_results_["params"]
    assert alone.best_score_ == pytest.approx(shared.best_score_)


def test_a_pipeline_chooses_among_models_inside_cross_val_score():
    pipeline = Pipeline([("scale", StandardScaler()), ("model", SVC(C=1e-4, gamma=1e3))])
    space = [
        {"model": [SVC()], "model__C": FloatDistribution(0.1, 10, log=True)},
        {"model": [KNeighborsClassifier()], "model__n_neighbors": IntDistribution(1, 20)},
    ]
    assert cross_val_score(search(pipeline, space, cv=3, max_fits=24), *IRIS, cv=2).min() > 0.85
    found = pickle.loads(pickle.dumps(search(pipeline, space, cv=3).fit(*IRIS)))
    kinds = {type(params["model"]) for params in found.cv_results_["params"]}
    assert kinds == {SVC, KNeighborsClassifier}
    assert found.cv_results_["param_model__C"].mask.any()
    assert not hasattr(space[0]["model"][0], "support_")
    assert list(found.classes_) == [0, 1, 2]


def test_a_precomputed_kernel_and_an_estimator_without_targets_work():
    X, y = IRIS
    assert search(SVC(kernel="precomputed"), {"C": [0.1, 1.0]}).fit(X @ X.T, y).best_score_ > 0.9
    found = search(PCA(1), {"n_components": np.arange(1, 4)}).fit(X)
    assert found.transform(X).shape == (150, found.best_params_["n_components"])


def test_choices_that_python_calls_equal_stay_apart():
    tree = DecisionTreeClassifier(max_features=1, random_state=0)
    results = search(tree, {"max_features": [1.0, 1]}).fit(*IRIS).cv_results_
    assert [repr(params["max_features"]) for params in results["params"]] == ["1", "1.0"]
    results = search(tree, {"max_features": FloatDistribution(0.5, 1)}).fit(*IRIS).cv_results_
    assert repr(results["params"][0]["max_features"]) == "1"


GRIDS = [
    {"n_neighbors": [25, 1, 3, 5, 9, 15], "weights": ["uniform", "distance"]},
    [{"n_neighbors": [30, 11], "p": [1, 2]}, {"n_neighbors": [4, 12, 13], "p": [3]}],
]


@pytest.mark.parametrize("grid", GRIDS)
@pytest.mark.parametrize(
    "refit",
    [True, lambda results: 2, lambda results: results["rank_test_score"].argsort(kind="stable")[3]],
    ids=["best", "by place", "by rank"],
)
def test_with_fits_to_spare_it_chooses_as_a_grid_search_does(grid, refit):
    theirs = GridSearchCV(KNeighborsClassifier(25), grid, refit=refit, cv=3).fit(*IRIS)
    ours = search(KNeighborsClassifier(25), grid, refit=refit, cv=3, max_fits=36).fit(*IRIS)
    assert ours.best_params_ == theirs.best_params_
    assert ours.cv_results_["params"][ours.best_index_] == ours.best_params_


def test_a_range_of_whole_numbers_that_the_fits_cover_is_a_grid():
    found = search(KNeighborsClassifier(), {"n_neighbors": IntDistribution(1, 8)}).fit(*IRIS)
    assert found.cv_results_["n_fits"].tolist() == [5] * 8


@pytest.mark.parametrize("max_fits", [15, 14])
def test_a_setting_with_one_nan_score_is_reported_and_loses(max_fits):
    def scoring(model, X):
        return np.nan if (model.x, X[0, 0]) == (0.9, 8) else 100 * model.x**4

    with pytest.warns(UserWarning, match="1 of the test scores are non-finite"):
        found = search(Hill(), {"x": [0.9, 0.3, 0.6]}, scoring=scoring, max_fits=max_fits).fit(ROWS)
    assert found.best_params_ == found.study_.best_params == {"x": 0.6}


@pytest.mark.parametrize(("n_jobs", "most"), [(None, 3), (-1, 3), (2, 2)])
def test_a_clusters_cores_do_not_become_local_processes(monkeypatch, n_jobs, most):
    class Cluster(joblib.parallel.ThreadingBackend):
        default_n_jobs = -1

        def effective_n_jobs(self, n_jobs):
            return 4096

    def optimize(*arguments, n_jobs, **options):
        assert n_jobs == most
        optuna_race.optimize(*arguments, **options)

    monkeypatch.setattr("optuna_race.sklearn._search.optimize", optimize)
    monkeypatch.setattr(joblib, "cpu_count", lambda: 3)
    with joblib.parallel_backend(Cluster()):
        search(Hill(), X_RANGE, n_jobs=n_jobs).fit(ROWS)


def test_a_callable_refit_sees_only_whole_scores():
    found = search(Hill(), X_RANGE, refit=lambda results: results["mean_test_score"].argmin())
    results = found.fit(ROWS).cv_results_
    assert results["mean_test_score"][found.best_index_] == np.nanmin(results["mean_test_score"])
    assert found.best_estimator_.x == results["params"][found.best_index_]["x"]


def test_without_refit_several_metrics_race_on_the_first():
    def scoring(model, X):
        return {"up": model.x, "down": -model.x}

    found = search(Hill(0.5), {"x": [0.1, 0.5, 0.8]}, scoring=scoring, refit=False).fit(ROWS)
    assert found.multimetric_
    assert found.study_.best_params == {"x": 0.8}
    assert not hasattr(found, "best_params_")
    with pytest.raises(ValueError, match="refit must be set to a scorer key"):
        found.set_params(refit="sideways").fit(ROWS)


@pytest.mark.parametrize("error_score", [np.nan, -5.0])
def test_failed_fits_get_the_error_score_however_many_they_are(error_score):
    found = search(Hill(fails_above=0.1), X_RANGE, max_fits=150, error_score=error_score)
    with pytest.warns(FitFailedWarning, match="failed with ArithmeticError: x is too large"):
        table = pd.DataFrame(found.fit(ROWS).cv_results_)
    assert found.best_params_["x"] <= 0.1
    assert np.isfinite(found.best_score_)
    failed = table[table.param_x > 0.1]
    given = (failed.filter(like="split") == -5).sum(axis=1)
    assert (given == (failed.n_fits if error_score == -5 else 0)).all()


def test_errors_surface_as_in_a_grid_search():
    Hill.n_fits = 0
    with pytest.raises(ArithmeticError, match="too large"):
        search(Hill(fails_above=0.5), X_RANGE, error_score="raise").fit(ROWS)
    assert Hill.n_fits == 1
    with pytest.raises(ValueError, match=r"(?s)All the \d+ fits failed.*x is too large"):
        search(Hill(fails_above=-1), X_RANGE).fit(ROWS)
    with pytest.raises(ValueError, match="Invalid parameter 'z'"):
        search(Hill(), {"z": [1, 2]}).fit(ROWS)


def test_a_split_without_a_score_leaves_the_choice_to_the_others():
    def scoring(model, X):
        return np.nan if X[0, 0] == 0 else model.score(X)

    with pytest.warns(UserWarning, match="non-finite"):
        found = search(Hill(), {"x": [0.9, 0.3, 0.6]}, scoring=scoring).fit(ROWS)
    assert found.best_params_ == {"x": 0.3}
    assert np.isnan(found.best_score_)


@pytest.mark.parametrize(
    ("space", "options", "message"),
    [
        ({"x": stats.uniform()}, {}, "one of Optuna's distributions"),
        ({"x": "abc"}, {}, "a list of choices"),
        ({"x": []}, {}, "no choices"),
        ({}, {}, "not be empty"),
        (X_RANGE, {"max_fits": 9}, "at least 10"),
        (X_RANGE, {"max_fits": 0}, "'max_fits' parameter"),
        (X_RANGE, {"cv": []}, "no splits"),
    ],
)
def test_bad_arguments_are_named(space, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        search(Hill(), space, **options).fit(ROWS)


@pytest.mark.parametrize("verbose", [0, 1])
def test_it_logs_only_if_asked(verbose, caplog):
    root = logging.getLogger("optuna")
    root.addHandler(caplog.handler)
    try:
        with caplog.at_level(logging.INFO, "optuna"):
            search(Hill(), X_RANGE, verbose=verbose).fit(ROWS)
    finally:
        root.removeHandler(caplog.handler)
    assert bool(caplog.records) == bool(verbose)


@pytest.mark.parametrize(
    ("estimator", "grid"),
    [(Ridge(), {"alpha": [0.1, 1.0]}), (KNeighborsClassifier(1), {"leaf_size": [20, 30]})],
    ids=["regressor", "classifier"],
)
def test_it_passes_scikit_learns_estimator_checks(estimator, grid):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        found = check_estimator(
            search(estimator, grid, cv=2, max_fits=4, error_score="raise"), on_fail=None
        )
    assert sum(check["status"] == "passed" for check in found) > 40
    assert [(c["check_name"], c["exception"]) for c in found if c["status"] == "failed"] == []
