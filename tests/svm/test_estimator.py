import logging
import os
import shutil
import subprocess
import sys
from itertools import count
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import optuna
import pandas as pd
import pytest
from sklearn.datasets import load_iris, make_classification
from sklearn.exceptions import ConvergenceWarning
from sklearn.impute import SimpleImputer
from sklearn.metrics import balanced_accuracy_score, f1_score, get_scorer, roc_auc_score
from sklearn.model_selection import (
    StratifiedKFold,
    cross_val_predict,
    cross_val_score,
    train_test_split,
)
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC
from sklearn.utils.estimator_checks import parametrize_with_checks

from hblemo_sampler.svm import BilevelSVC, datasets


@parametrize_with_checks([BilevelSVC(n_trials=5, cv=2), BilevelSVC(kernel="rbf", n_trials=5, cv=2)])
def test_it_passes_scikit_learns_checks(estimator, check):
    check(estimator)


@pytest.fixture(scope="module")
def imbalanced():
    rng = np.random.default_rng(0)
    y = (rng.random(3300) < 0.15).astype(int)
    X = rng.normal(size=(3300, 2)) + 0.8 * y[:, None]
    model = BilevelSVC(n_trials=40, random_state=0).fit(X[:800], y[:800])
    return model, X, y


def test_one_fit_holds_both_an_accurate_and_an_even_handed_classifier(imbalanced):
    model, X, y = imbalanced
    # By the normal distribution, the best possible are 0.860 and 0.714.
    assert model.score(X[800:], y[800:]) > 0.83
    even = model.select("balanced_accuracy")
    assert balanced_accuracy_score(y[800:], even.predict(X[800:])) > 0.68


def test_with_a_rare_class_the_front_reaches_the_class_weighted_classifier():
    rng = np.random.default_rng(0)
    y = (np.arange(20_000) % 25 == 0).astype(int)
    X = rng.normal(size=(20_000, 2)) + 1.2 * y[:, None]
    model = BilevelSVC(formulation=1, n_trials=25, cv=3, random_state=0).fit(X[:1500], y[:1500])
    # By the normal distribution the best possible is 0.80, and the best F1 comes with about 0.70.
    even = model.select("balanced_accuracy")
    assert balanced_accuracy_score(y[1500:], even.predict(X[1500:])) > 0.76


def test_select_gives_what_a_fit_with_that_scoring_would(imbalanced):
    model, X, y = imbalanced
    other = BilevelSVC(n_trials=40, scoring="recall", random_state=0).fit(X[:800], y[:800])
    assert other.best_params_ == model.select("recall").params_ != model.best_params_


def test_the_front_is_the_studys(imbalanced):
    model, _, _ = imbalanced
    assert len(model.study_.trials) == 40
    front = {tuple(trial.values) for trial in model.study_.best_trials}
    assert {each.values_ for each in model.front_} == front
    for each in model.front_:
        assert each.params_ == model.study_.trials[each.trial_number_].params
    with pytest.raises(TypeError, match="cannot be fitted again"):
        model.front_[0].fit([[0]], [0])


@pytest.mark.parametrize(
    ("scoring", "metric"),
    [
        ("accuracy", lambda y, decisions: np.mean(y == (decisions > 0))),
        ("roc_auc", roc_auc_score),
        (get_scorer("f1"), lambda y, decisions: f1_score(y, decisions > 0)),
    ],
)
def test_the_pick_has_the_best_cross_validated_score_on_the_front(scoring, metric):
    X, y = make_classification(100, 4, weights=[0.7], flip_y=0.2, random_state=0)
    cv = StratifiedKFold(3)
    model = BilevelSVC(formulation=1, n_trials=15, scoring=scoring, cv=cv, random_state=0).fit(X, y)

    def score_range(params):
        """Solvers stop at a gap, so a row within 0.01 of the boundary may fall on either side."""
        svc = SVC(kernel="linear", C=params["C"], class_weight={1: params["weight_1"]}, tol=1e-6)
        pipeline = make_pipeline(StandardScaler(), svc)
        decisions = cross_val_predict(pipeline, X, y, cv=cv, method="decision_function")
        return [
            np.mean([metric(y[rows], shifted[rows]) for _, rows in cv.split(X, y)])
            for shifted in (decisions - 0.01 * (2 * y - 1), decisions + 0.01 * (2 * y - 1))
        ]

    low, high = score_range(model.best_params_)
    assert low - 1e-12 <= model.best_score_ <= high + 1e-12
    assert model.best_score_ >= max(score_range(each.params_)[0] for each in model.front_) - 1e-12


def test_it_takes_a_data_frame_with_three_named_classes():
    iris = load_iris(as_frame=True)
    y = pd.Series(iris.target_names[iris.target], dtype="category")
    X, X_test, y, y_test = train_test_split(iris.data, y, stratify=y, random_state=0)
    model = BilevelSVC(kernel="gaussian", n_trials=20, random_state=0).fit(X, y)
    assert model.classes_.tolist() == ["setosa", "versicolor", "virginica"]
    assert model.score(X_test, y_test) > 0.9
    assert model.front_[-1].decision_function(X_test).shape == (len(X_test), 3)
    with pytest.raises(ValueError, match="feature names"):
        model.front_[-1].predict(X_test.iloc[:, ::-1])


def test_it_works_in_a_cross_validated_pipeline():
    X, y = datasets.make_noisy(120)
    X[::17, 0] = np.nan
    pipeline = make_pipeline(SimpleImputer(), BilevelSVC(n_trials=10, random_state=0))
    assert cross_val_score(pipeline, X, y == 1, cv=3).mean() > 0.8


def test_units_and_constant_features_do_not_matter():
    X, y = datasets.make_noisy(80)
    other = np.column_stack([X * [2.0**20, 2.0**-20], np.ones(80)])
    model = BilevelSVC(n_trials=8, random_state=0)
    expected = model.fit(X, y).decision_function(X)
    np.testing.assert_allclose(model.fit(other, y).decision_function(other), expected, atol=0.01)


@pytest.mark.parametrize("kernel", ["linear", "gaussian"])
def test_threads_give_the_same_model(kernel):
    X, y = load_iris(return_X_y=True)
    one, many = (BilevelSVC(kernel=kernel, n_trials=8, n_jobs=n, random_state=0) for n in (1, 3))
    np.testing.assert_array_equal(*(each.fit(X, y).decision_function(X) for each in (one, many)))
    assert [t.values for t in one.study_.trials] == [t.values for t in many.study_.trials]


@pytest.mark.parametrize("n_jobs", [None, 2])
@pytest.mark.parametrize("max_time", [1, 400])
def test_max_time_ends_the_search_and_leaves_a_model(max_time, n_jobs, monkeypatch):
    ticks = count()
    for module in "_estimator", "_tuning", "_smo":
        clock = SimpleNamespace(monotonic=lambda: next(ticks))
        monkeypatch.setattr(f"hblemo_sampler.svm.{module}.time", clock)
    X, y = datasets.make_noisy()
    model = BilevelSVC(n_trials=10**6, max_time=max_time, n_jobs=n_jobs, random_state=0).fit(X, y)
    assert max_time / 2 < next(ticks) < max_time + 40
    assert model.n_iter_ == 1 if max_time == 1 else model.n_iter_ > 5
    assert model.best_estimator_ is model.select("accuracy")
    assert model.score(X, y) > 0.85


def test_it_compiles_where_no_cache_folder_can_be_made(tmp_path):
    """Files stand where the folders would go, which stops root too."""
    source, copy = Path(datasets.__file__).parents[1], tmp_path / "hblemo_sampler"
    shutil.copytree(source, copy, ignore=shutil.ignore_patterns("__pycache__"))
    for blocked in copy / "svm" / "__pycache__", tmp_path / "home":
        blocked.touch()
    env = {k: v for k, v in os.environ.items() if k not in ("NUMBA_CACHE_DIR", "XDG_CACHE_HOME")}
    code = """
import numpy, hblemo_sampler.svm._kernels as kernels
assert kernels.submatrix.stats.cache_path is None
assert kernels.submatrix(numpy.eye(2), numpy.arange(1)) == 1
"""
    env["HOME"] = str(tmp_path / "home")
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, env=env, check=True)


def test_a_fit_logs_nothing_and_leaves_other_studies_their_logs(caplog):
    optuna.logging.set_verbosity(logging.INFO)
    logger = logging.getLogger("optuna")
    logger.addHandler(caplog.handler)
    try:
        BilevelSVC(n_trials=2).fit(*datasets.load_iris())
        assert not caplog.records
        optuna.create_study()
        assert caplog.records
    finally:
        logger.removeHandler(caplog.handler)


def test_a_fit_in_which_nothing_converges_fails():
    with pytest.warns(ConvergenceWarning), pytest.raises(RuntimeError, match="Raise max_iter"):
        BilevelSVC(n_trials=3, max_iter=1, random_state=0).fit(*datasets.make_noisy())


@pytest.mark.parametrize(
    ("X", "y", "message"),
    [
        (np.eye(4), ["a"] * 4, "only one class, 'a'"),
        (np.eye(4), ["a", "a", "a", "b"], "Class 'b' has only one row"),
        (np.diag([1, 2, 3, np.nan]), [0, 0, 1, 1], "NaN"),
        (1e200 * np.eye(4), [0, 0, 1, 1], "overflow"),
        (np.eye(4), [0, 0, 1, np.nan], "NaN"),
        (np.zeros((20_001, 1)), np.arange(20_001) % 2, "the limit is 20,000"),
        (np.zeros((93, 1)), np.arange(93) % 31, "the limit is 30"),
    ],
)
def test_data_that_cannot_be_searched_is_refused(X, y, message):
    with pytest.raises(ValueError, match=message):
        BilevelSVC().fit(X, y)


@pytest.mark.parametrize(
    "options",
    [
        {"n_trials": 0},
        {"n_jobs": 0},
        {"n_jobs": 1.5},
        {"max_time": 0},
        {"max_time": "1m"},
        {"scoring": "best"},
        {"scoring": ["f1"]},
    ],
)
def test_a_bad_option_is_named(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        BilevelSVC(**options).fit(*datasets.load_iris())
