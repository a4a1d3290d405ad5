import random

import numpy as np
import pytest
from deap import gp

from neatgp_objective._engine.breeding import WORST_COST
from neatgp_objective._engine.evaluator import new_data, new_evaluator, training_error
from neatgp_objective._engine.forest import plant, read_prefix
from neatgp_objective._engine.jit import Entry
from neatgp_objective._evolve import rmse, tree_output
from tests.neatgp_objective.trees import PSET, parse, prefix_of, regression_forest, table

error_of = Entry(training_error)


def random_trees(n):
    random.seed(0)
    return [gp.PrimitiveTree(gp.genHalfAndHalf(PSET, 0, 4)) for _ in range(n)]


@pytest.mark.parametrize("layout", ["C", "F", "strided"])
def test_outputs_match_deaps_compile_on_random_trees(layout):
    X = table(300)[0]
    X[:3] = [[0, 0], [0, 1], [-1, 0]]
    X = np.repeat(X, 2, axis=1)[:, ::2] if layout == "strided" else np.asarray(X, order=layout)
    n_compared = 0
    for tree in random_trees(300):
        with np.errstate(all="ignore"):
            expected = np.broadcast_to(gp.compile(tree, PSET)(*X.T), len(X))
            # Rows on which rounding is amplified, as in tan(exp(exp(x))), have no right answer.
            nudged = gp.compile(tree, PSET)(*(X * (1 + 1e-12)).T)
        stable = np.isclose(nudged, expected, rtol=1e-7, atol=1e-9)
        n_compared += stable.mean()
        output = tree_output(prefix_of(tree), X)
        np.testing.assert_allclose(output[stable], expected[stable], rtol=1e-8, atol=1e-10)
    assert n_compared > 280


@pytest.mark.parametrize("n_outputs", [0, 1, 2, 7, 500])
def test_errors_are_right_whatever_the_cache_holds(n_outputs):
    X, y = table(600)
    forest, parts = regression_forest(), [prefix_of(tree) for tree in random_trees(12)]
    evaluator = new_evaluator(forest, new_data(X, y), n_outputs * y.nbytes)
    assert len(evaluator.owner) == n_outputs
    for _ in range(300):
        # Few parts, met again and again, also twice in one tree.
        a, b, c = random.choices(parts, k=3)
        prefix = [(random.randrange(4), 0.0), *a, (random.randrange(4), 0.0), *b, *c]
        expected = min(rmse(tree_output(prefix, X), y), WORST_COST)
        assert error_of(forest, evaluator, plant(forest, prefix)) == pytest.approx(expected, 1e-12)
    assert (evaluator.owner >= 0).sum() >= min(n_outputs, 7)


def test_only_equal_subtrees_share_a_node():
    forest = regression_forest()
    roots = {}
    for tree in random_trees(2000):
        prefix = prefix_of(tree)
        root = plant(forest, prefix)
        assert list(read_prefix(forest, root)) == prefix
        if all(constant == 0 for _, constant in prefix):
            assert roots.setdefault(str(tree), root) == root
    assert len(set(roots.values())) == len(roots) > 100


@pytest.mark.parametrize("linear_scaling", [False, True])
def test_an_output_that_is_not_finite_gets_the_worst_cost(linear_scaling):
    forest = regression_forest()
    evaluator = new_evaluator(forest, new_data(*table(50), linear_scaling), 0)
    huge = "exp(exp(exp(exp(square(x0)))))"
    for text in (huge, f"sub({huge}, {huge})"):
        assert error_of(forest, evaluator, parse(forest, text)) == WORST_COST


@pytest.mark.parametrize("text", ["sin(x0)", "add(1000.0, x1)", "0.3", "div(mul(x0, 0.1), x0)"])
def test_weights_act_like_copies_of_rows(text):
    X, y = table(600)
    counts = np.random.default_rng(0).integers(1, 4, len(y))
    for linear_scaling in (False, True):
        weighted = new_data(X, y, linear_scaling, counts.astype(float))
        copied = new_data(X.repeat(counts, axis=0), y.repeat(counts), linear_scaling)
        forest = regression_forest()
        root = parse(forest, text)
        a, b = (error_of(forest, new_evaluator(forest, d, 0), root) for d in (weighted, copied))
        assert a == pytest.approx(b, rel=1e-9)


@pytest.mark.parametrize("text", ["sin(x0)", "add(1000.0, x1)", "0.3", "div(mul(x0, 0.1), x0)"])
def test_linear_scaling_gives_the_least_squares_error(text):
    X, y = table(600)
    forest = regression_forest()
    root = parse(forest, text)
    design = np.column_stack([tree_output(list(read_prefix(forest, root)), X), np.ones(len(y))])
    expected = rmse(design @ np.linalg.lstsq(design, y, rcond=1e-12)[0], y)
    evaluator = new_evaluator(forest, new_data(X, y, linear_scaling=True), 0)
    assert error_of(forest, evaluator, root) == pytest.approx(expected, rel=1e-9)
