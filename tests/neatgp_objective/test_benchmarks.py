import numpy as np
import pytest

from neatgp_objective import benchmarks

# Each target at (0.5, 0.25), or for Korns at (1.5, 2.5, 0.5, 3, 4).
CHECKS = {
    "Koza-1": 0.9375,
    "Koza-2": 0.28125,
    "Koza-3": 0.140625,
    "Nguyen-1": 0.875,
    "Nguyen-2": 0.9375,
    "Nguyen-3": 0.96875,
    "Nguyen-4": 0.984375,
    "Nguyen-5": -0.7828825996,
    "Nguyen-6": 1.161064299,
    "Nguyen-7": 0.6286086594,
    "Nguyen-8": 0.7071067812,
    "Nguyen-9": 0.5418848564,
    "Nguyen-10": 0.9290427193,
    "Nguyen-11": 0.8408964153,
    "Nguyen-12": -0.28125,
    "Pagie-1": 0.06271458,
    "Korns-1": 74.47,
    "Korns-2": 6.738333333,
    "Korns-3": -4.542291667,
    "Korns-4": -2.23767468,
    "Korns-5": 5.952806989,
    "Korns-6": 1.459216833,
    "Korns-7": 119.7215723,
    "Korns-8": 132.3568121,
    "Korns-9": 0.2448595614,
    "Korns-10": 0.9106664265,
    "Korns-11": 15.05597031,
    "Korns-12": 1.010065018,
    "Korns-13": -185.0336261,
    "Korns-14": 10.75295615,
    "Korns-15": 15.8239711,
}
# Inputs, training rows, test rows, low, high.
SHAPES = {
    "Koza-2": (1, 20, 1000, -1, 1),
    "Nguyen-7": (1, 20, 1000, 0, 2),
    "Nguyen-8": (1, 20, 1000, 0, 4),
    "Nguyen-11": (2, 100, 1000, 0, 1),
    "Pagie-1": (2, 676, 1000, -5, 5),
    "Korns-1": (5, 10_000, 10_000, -50, 50),
}
POSITIVE = {
    "Korns-5": [4],
    "Korns-6": [0],
    "Korns-8": [0, 3, 4],
    "Korns-9": [0, 1],
    "Korns-15": [2],
}


def test_the_sets_are_the_papers():
    assert list(benchmarks.EASY) == list(CHECKS)[:15]
    assert list(benchmarks.HARD) == list(CHECKS)[15:]


@pytest.mark.parametrize("name", CHECKS)
def test_a_target_has_its_known_value_and_is_finite_on_its_data(name):
    X, y, X_test, y_test = benchmarks.load(name)
    target = benchmarks._PROBLEMS[name].target
    point = (1.5, 2.5, 0.5, 3, 4) if name.startswith("Korns") else (0.5, 0.25)[: X.shape[1]]
    assert target(*point) == pytest.approx(CHECKS[name], rel=1e-7)
    assert y[7] == pytest.approx(target(*X[7])) and y_test[7] == pytest.approx(target(*X_test[7]))
    assert np.isfinite(y).all() and np.isfinite(y_test).all()
    if name.startswith("Korns"):
        assert np.flatnonzero(X.min(axis=0) > 0).tolist() == POSITIVE.get(name, [])


@pytest.mark.parametrize("name", SHAPES)
def test_inputs_have_the_published_shape_and_range(name):
    n_inputs, n_train, n_test, low, high = SHAPES[name]
    X, _, X_test, _ = benchmarks.load(name)
    assert (X.shape, X_test.shape) == ((n_train, n_inputs), (n_test, n_inputs))
    assert (X_test.min(), X_test.max()) == pytest.approx((low, high), abs=(high - low) / 100)


def test_pagie_trains_on_its_grid():
    X = benchmarks.load("Pagie-1")[0]
    assert len(np.unique(X, axis=0)) == 676
    np.testing.assert_allclose(np.unique(X), -5 + 0.4 * np.arange(26))


def test_the_sample_follows_the_seed():
    first, again, other = (benchmarks.load("Koza-1", seed)[0] for seed in (1, 1, 2))
    assert (first == again).all() and (first != other).all()


def test_a_misspelt_name_gets_a_suggestion():
    with pytest.raises(ValueError, match="Did you mean 'Korns-12'"):
        benchmarks.load("korns12")
