import inspect
import random

import numpy as np
import pandas as pd
import pytest
import sympy
from deap import gp
from sklearn.utils.estimator_checks import parametrize_with_checks

from neatgp_objective import NeatGPRegressor, evolve
from neatgp_objective._evolve import tree_output
from neatgp_objective._formula import as_sympy, as_text
from tests.neatgp_objective.trees import PSET, prefix_of, table


@parametrize_with_checks([NeatGPRegressor(), NeatGPRegressor(linear_scaling=True)])
def test_it_passes_scikit_learns_checks(estimator, check):
    check(estimator)


def test_it_is_evolve_with_the_same_parameters_and_defaults():
    parameters = inspect.signature(evolve).parameters
    defaults = {name: p.default for name, p in parameters.items() if p.kind is p.KEYWORD_ONLY}
    defaults["random_state"] = defaults.pop("seed")
    assert NeatGPRegressor().get_params() == defaults
    X, y = table(30)
    model = NeatGPRegressor(h=0.3, random_state=4).fit(X, y)
    np.testing.assert_array_equal(model.predict(X), evolve(X, y, h=0.3, seed=4).predict(X))


def test_formulas_use_a_dataframes_column_names():
    frame = pd.DataFrame(table(50)[0], columns=["gamma", "speed (m/s)"])
    model = NeatGPRegressor(random_state=0).fit(frame, frame["gamma"] - frame["speed (m/s)"])
    assert str(model) == model.formula_ == "gamma - `speed (m/s)`"
    assert model.to_sympy() == sympy.Symbol("gamma") - sympy.Symbol("speed (m/s)")
    with pytest.raises(ValueError, match="feature names should match"):
        model.predict(frame.iloc[:, ::-1])


@pytest.mark.parametrize("seed", range(6))
def test_the_sympy_expression_computes_what_predict_does(seed):
    X, y = table(40, seed)
    model = NeatGPRegressor(linear_scaling=seed % 2 == 1, random_state=seed).fit(X, y)
    for protected in (True, False):
        function = sympy.lambdify(["x0", "x1"], model.to_sympy(protected=protected))
        np.testing.assert_allclose(function(*X.T), model.predict(X), rtol=1e-7)


@pytest.mark.parametrize(
    "text",
    [
        "div(x0, x1)",
        "div(x0, x0)",
        "div(x1, sub(x0, x0))",
        "log(mul(x0, x1))",
        "add(x0, log(sub(0.5, 0.5)))",
        "sqrt(log(div(-0.5, log(x1))))",
    ],
)
def test_the_sympy_expression_is_protected_at_zero_too(text):
    X = np.array([[0.0, 0.0], [-2.0, 0.0], [0.0, 1.0], [-3.0, -1.0]])
    prefix = prefix_of(gp.PrimitiveTree.from_string(text, PSET))
    expression, expected = as_sympy(prefix, ["a", "b"], protected=True), tree_output(prefix, X)
    np.testing.assert_allclose(sympy.lambdify(["a", "b"], expression)(*X.T), expected)
    substituted = [float(expression.subs({"a": a, "b": b})) for a, b in X]
    np.testing.assert_allclose(substituted, expected)


def test_the_text_read_as_python_computes_the_tree():
    random.seed(1)
    pset = gp.PrimitiveSet("arithmetic", 2, prefix="x")
    for name in ("add", "sub", "mul", "div", "square", "sqrt", "tanh"):
        pset.addPrimitive(PSET.context[name], PSET.mapping[name].arity, name=name)
    pset.addTerminal(-0.75)
    X, n_compared = table(5)[0], 0
    for _ in range(300):
        prefix = prefix_of(gp.genGrow(pset, 2, 4))
        try:
            with np.errstate(all="raise"):
                names = {"a": X[:, 0], "b": X[:, 1], "sqrt": np.sqrt, "tanh": np.tanh}
                value = eval(as_text(prefix, ["a", "b"]), names)
        except (FloatingPointError, ZeroDivisionError):
            continue  # the text does not show the protection
        np.testing.assert_allclose(value, tree_output(prefix, X), rtol=1e-8, atol=1e-12)
        n_compared += 1
    assert n_compared > 250
