"""What the regressor finds: laws under noise of each kind, and in wide tables."""

import numpy as np
import pytest
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LinearRegression

from neatgp_objective import NeatGPRegressor

SEED = 0
QUICK = {"n_restarts": 4, "n_generations": 30}


@pytest.fixture
def rng():
    return np.random.default_rng(SEED)


def fit(X, y, sample_weight=None, **options):
    return NeatGPRegressor(random_state=SEED, **options).fit(X, y, sample_weight)


def relative_error(model, X, y):
    return np.quantile(np.abs(model.predict(X) / y - 1), 0.9)


@pytest.mark.parametrize(
    "law",
    [
        lambda a, b: (a + 2.3 * b) / (0.7 + a * b),
        lambda a, b: a / (1 + 7 * np.exp(-1.9 * b)),
        lambda a, b: a * np.exp(-0.6 * b) * np.sin(5.3 * b),
    ],
    ids=["fraction", "saturation", "damped wave"],
)
def test_the_evolution_recovers_a_law_that_the_shortcuts_miss(law, rng):
    X = rng.uniform(0.1, 3, (200, 2))
    evolved, seeded = fit(X, law(*X.T)), fit(X, law(*X.T), n_generations=0, n_restarts=2)
    np.testing.assert_allclose(evolved.predict(2 * X), law(*(2 * X).T), atol=1e-6)
    assert not np.allclose(seeded.predict(2 * X), law(*(2 * X).T), atol=1e-6)


@pytest.mark.parametrize(("how", "noise"), [("auto", 0.25), ("relative", 0.05), ("weights", 0.05)])
def test_a_power_law_over_many_decades_is_found_under_relative_noise(how, noise, rng):
    X = 10 ** rng.uniform(-2, 2, (400, 3))
    y = -0.4 * X[:, 0] ** 2 * X[:, 1] / X[:, 2]
    noisy = y[:150] * rng.normal(1, noise, 150)
    weights, loss = (noisy**-2, "auto") if how == "weights" else (None, how)
    model = fit(X[:150], noisy, weights, loss=loss, **QUICK)
    assert relative_error(model, X[150:], y[150:]) < noise
    assert model.loss_ == ("squared" if how == "weights" else "relative")


@pytest.mark.parametrize(
    ("loss", "n_outliers", "outlier"), [("auto", 1, 1e6), ("auto", 20, -999), ("robust", 20, 40)]
)
def test_outliers_are_left_out(loss, n_outliers, outlier, rng):
    X = rng.uniform(1, 4, (200, 2))
    y = 1.7 * X[:, 0] ** 2 / X[:, 1] + 3
    noisy = y + rng.normal(0, 0.1, 200)
    noisy[:n_outliers] = outlier
    model = fit(X, noisy, loss=loss, **QUICK)
    assert model.loss_ == "robust" and model.score(X, y) > 0.999


def test_faulty_values_are_left_out_of_a_noisy_table(rng):
    X = rng.normal(size=(300, 3))
    y = X @ [1.3, -0.7, 0.0]
    noisy = y + rng.normal(size=300)
    noisy[:15] = -9999
    assert fit(X, noisy, **QUICK).score(X, y) > 0.9


def test_a_narrow_peak_is_not_taken_for_outliers(rng):
    x = rng.uniform(0, 10, 300)
    y = 0.8 * x + 6 * np.exp(-(((x - 6) / 0.3) ** 2))
    noisy = y + rng.normal(0, 0.05, 300)
    assert fit(x[:, None], noisy, n_restarts=1, n_generations=0).loss_ != "robust"
    assert fit(x[:, None], noisy, n_restarts=12).score(x[:, None], y) > 0.99


def test_rare_events_are_not_taken_for_outliers(rng):
    X = rng.normal(size=(400, 3))
    y = (X[:, 0] + X[:, 1] + rng.normal(size=400) > 2).astype(float)
    model = fit(X, y, **QUICK)
    assert model.score(X, y) > LinearRegression().fit(X, y).score(X, y) - 0.03


def test_a_law_may_divide_by_a_small_input_or_a_small_difference(rng):
    a, gap = rng.uniform([1, 0.1], [5, 3], (300, 2)).T
    for X in (np.column_stack([a, gap]), np.column_stack([a, a + gap])):
        y = a / gap
        model = fit(X, y + rng.normal(0, 0.1 * y.std(), 300), n_restarts=6)
        assert model.score(X, y) > 0.998


def test_a_square_and_a_product_are_found_among_fifty_columns(rng):
    X = rng.uniform(-1, 1, (1500, 50))
    y = 2 * X[:, 7] + 2 * X[:, 31] ** 2 + 2 * X[:, 12] * X[:, 44]
    model = fit(X[:1000], y[:1000] + rng.normal(0, 0.3, 1000), n_restarts=8, n_generations=30)
    assert model.score(X[1000:], y[1000:]) > 0.99


def test_a_wide_linear_model_is_fitted_unless_max_size_forbids_it_and_says_so(rng):
    X = rng.normal(size=(300, 40))
    y = X @ rng.uniform(1, 2, 40)
    model = fit(X, y, n_restarts=1, n_generations=8)
    np.testing.assert_allclose(model.predict(X), y, atol=1e-8)
    with pytest.warns(ConvergenceWarning, match="max_size=50.* 159 nodes"):
        assert fit(X, y, max_size=50, n_restarts=1, n_generations=8).size_ <= 50
