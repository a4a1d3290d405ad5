"""The parts of the regressor's search, each against an independent computation."""

import contextlib
import math
import random

import numpy as np
import pytest
from deap import gp
from scipy import optimize
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import cross_val_predict

from neatgp_objective._engine.kernels import ADD, N_FUNCTIONS
from neatgp_objective._engine.rounding import Effort
from neatgp_objective._evolve import tree_output
from neatgp_objective._search.algebra import simplified
from neatgp_objective._search.expression import Term, column, replaced, rounded
from neatgp_objective._search.fitting import Fitter, Freedom
from neatgp_objective._search.fractions import Goal, fitted_fraction
from neatgp_objective._search.ranges import has_pole, range_of
from neatgp_objective._search.scoring import Limits
from neatgp_objective._search.shortcuts import linear_models
from neatgp_objective._search.table import sample
from neatgp_objective._search.text import TextWriter
from neatgp_objective._search.trees import from_tree
from tests.neatgp_objective.trees import PSET, prefix_of

BOX = [(0.5, 2.0), (0.5, 2.0)]
LIMITS = Limits(range(N_FUNCTIONS), 100, BOX, {})
INPUTS = [column(0), column(1)]
X = np.random.default_rng(0).uniform(0.5, 2, (200, 2))
ONES = np.ones(len(X))


def formula_of(text):
    return from_tree(prefix_of(gp.PrimitiveTree.from_string(text, PSET)), INPUTS)


def text_of(formula):
    return TextWriter(["a", "b"], BOX, True, {}).sum(rounded(simplified(formula, LIMITS), 6))


def tame_formulas(n):
    """Random formulas without a pole or large values, with the engine's outputs for them."""
    random.seed(0)
    found = []
    while len(found) < n:
        prefix = prefix_of(gp.genHalfAndHalf(PSET, 1, 3))
        formula, output = from_tree(prefix, INPUTS), tree_output(prefix, X)
        if not has_pole(formula, BOX) and np.abs(output).max() < 100:
            found.append((formula, output))
    return found


def test_the_tape_computes_what_the_engine_does_and_stays_within_the_predicted_range():
    fitter = Fitter(X, ONES, ONES)
    for formula, output in tame_formulas(300):
        np.testing.assert_allclose(fitter.output(formula), output, rtol=1e-7, atol=1e-7)
        low, high = range_of(formula, BOX)
        assert low - 1e-7 <= output.min() and output.max() <= high + 1e-7


def test_a_simplified_formula_is_written_as_a_tree_with_its_value():
    fitter, n_unchanged = Fitter(X, ONES, ONES), 0
    for formula, output in tame_formulas(300):
        with contextlib.suppress(ArithmeticError):
            simple = simplified(formula, LIMITS)
            written = tree_output(LIMITS.tree(simple), X)
            np.testing.assert_allclose(written, fitter.output(simple), rtol=1e-7, atol=1e-7)
            n_unchanged += np.allclose(written, output, atol=1e-7)
    assert n_unchanged > 280  # the others take the root of a square of something negative


def test_slopes_match_finite_differences():
    fitter = Fitter(X, ONES, ONES)
    for formula, _ in tame_formulas(150):
        for site in fitter.linearise(formula, Freedom(True)).sites:
            up, down = (
                fitter.output(replaced(formula, site.path, (*site.siblings, Term(step))))
                for step in (1e-6, -1e-6)
            )
            close = np.isclose(site.slope * math.sqrt(len(X)), (up - down) / 2e-6, 1e-3, 1e-4)
            # Exactly on a kink, as in min(x, x), there is no slope.
            assert close.mean() > 0.9 or np.abs(up + down - 2 * fitter.output(formula)).max() > 1e-7


def test_the_fit_reaches_scipys_weighted_least_squares():
    rng = np.random.default_rng(0)

    def model(X, c, power, rate, offset):
        return c * X[:, 0] ** power * np.exp(rate * X[:, 1]) + offset

    y, weights = model(X, 3.2, 1.4, -0.8, 5) + rng.normal(0, 0.1, len(X)), rng.uniform(1, 9, len(X))
    best = optimize.curve_fit(model, X, y, [1, 1.1, -0.1, 1], sigma=weights**-0.5)[0]
    start = simplified(formula_of("add(mul(pow(x0, 1.1), exp(mul(-0.1, x1))), 1.0)"), LIMITS)
    fitter = Fitter(X, y, weights)
    fitted, error = fitter.fit(start, Freedom(True), Effort(100, 1e-12, 0.0, 0.0, 0.0, True))
    np.testing.assert_allclose(fitter.output(fitted), model(X, *best), rtol=1e-4)
    assert error == pytest.approx(np.average((model(X, *best) - y) ** 2, weights=weights))


def test_constants_are_rounded_only_where_the_data_allow():
    y = 12.34 * X[:, 0] ** 2 / X[:, 1] + np.random.default_rng(0).normal(0, 1e-3, len(X))
    start = simplified(formula_of("add(mul(x0, x1), 1.0)"), LIMITS)
    effort = Effort(100, 1e-9, math.inf, 0.03, 0.0, True)
    (term,) = simplified(Fitter(X, y, ONES).fit(start, Freedom(True, True), effort)[0], LIMITS)
    assert [exponent for _, exponent in term.factors] == [2, -1]
    assert term.coefficient == pytest.approx(12.34, abs=1e-3)


@pytest.mark.parametrize(
    ("tree", "text"),
    [
        ("mul(4.0, mul(0.6, add(x0, mul(2.0, x1))))", "2.4 * a + 4.8 * b"),
        ("add(sub(x0, x0), div(mul(x1, x1), x1))", "b"),
        ("mul(exp(add(x0, 1.0)), exp(x1))", "2.71828 * exp(a + b)"),
        ("sin(sub(1.5707963267948966, x0))", "cos(a)"),
        ("tanh(mul(-2.0, x0))", "-tanh(2 * a)"),
        ("exp(mul(1.3, log(x0)))", "a**1.3"),
        ("div(x0, add(mul(x0, x0), mul(x0, x1)))", "1 / (a + b)"),
        ("abs(mul(-3.0, x0))", "3 * a"),
        ("sqrt(sub(x0, x1))", "sqrt(abs(a - b))"),
    ],
)
def test_simplification(tree, text):
    assert text_of(formula_of(tree)) == text


@pytest.mark.parametrize(
    ("tree", "expected"),
    [
        ("div(1.0, sub(x0, x1))", True),
        ("div(1.0, square(sub(x0, 1.0)))", True),
        ("div(1.0, add(1.0, cos(mul(2.0, x0))))", True),
        ("tan(x0)", True),
        ("log(sub(x0, 1.0))", True),
        ("pow(sub(x0, 1.0), sub(x1, 1.0))", True),
        ("exp(exp(exp(mul(x0, x1))))", True),
        ("div(1.0, add(0.1, square(sub(x0, x1))))", False),
        ("tan(mul(0.7, x0))", False),
        ("sqrt(sub(x0, 1.0))", False),
    ],
)
def test_poles_are_seen(tree, expected):
    assert has_pole(formula_of(tree), BOX) == expected


@pytest.mark.parametrize(
    ("tree", "expected"),
    [
        ("div(1.0, sub(x0, x1))", True),
        ("div(1.0, square(sub(x0, 1.0)))", True),
        ("div(1.0, abs(sub(x0, 1.0)))", True),
        ("log(sub(x0, 1.0))", True),
        ("tan(x0)", True),
        ("div(1.0, sub(x0, 0.499))", False),
        ("div(1.0, add(sub(square(x0), mul(2.0, x0)), 1.1))", False),
        ("tan(mul(0.7, x0))", False),
    ],
)
def test_only_a_pole_between_the_rows_counts_against_a_formula(tree, expected):
    assert Fitter(X, ONES, ONES).measure(simplified(formula_of(tree), LIMITS)).has_pole == expected


def test_leverages_give_scikit_learns_leave_one_out_errors():
    y = X @ [1.3, -0.7] + np.random.default_rng(0).normal(size=len(X))
    fitter = Fitter(X[:30], y[:30], ONES[:30])
    residuals, leverages = fitter.leverages(linear_models(fitter)[-1])
    left_out = y[:30] - cross_val_predict(LinearRegression(), X[:30], y[:30], cv=30)
    np.testing.assert_allclose(residuals * math.sqrt(30) / (1 - leverages), left_out)


def test_linear_algebra_finds_a_fraction_without_a_common_factor():
    a, b = X.T
    y = (a + 2.3 * b) / (0.7 + a * b)
    goal = Goal(Fitter(X, y, ONES), y, ONES, Term(1.0))
    term = fitted_fraction(goal, INPUTS, ADD, (4, 4), 0.5)
    assert [len(base.arguments[0]) for base, _ in term.factors] == [2, 2]
    np.testing.assert_allclose(goal.fitter.output((term,)), y, rtol=1e-6)


def test_a_sample_of_rows_stands_for_all_under_any_weights():
    rng = np.random.default_rng(0)
    rows = X, X[:, 0], X[:, 0] ** -8
    samples = [sample(rows, 40, rng) for _ in range(300)]
    assert np.mean([y @ w for _, y, w in samples]) == pytest.approx(rows[1] @ rows[2], rel=0.02)
    assert min(y.max() for _, y, _ in samples) > 1.5  # the lightest rows are there too


def test_an_exponent_a_hair_from_an_odd_number_applies_to_the_absolute_value():
    power = Term(1.0, ((column(0), math.nextafter(-1, 0)),))
    assert range_of((power,), [(-4.0, -2.0)]) == pytest.approx((0.25, 0.5))
