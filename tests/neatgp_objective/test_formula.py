import random

import numpy as np
import pytest
import sympy
from deap import gp

from neatgp_objective._evolve import tree_output
from neatgp_objective._formula import as_sympy, as_text
from tests.neatgp_objective.trees import PSET, prefix_of, table


@pytest.mark.parametrize(
    "text",
    [
        "div(x0, x1)",
        "div(x0, x0)",
        "div(x1, sub(x0, x0))",
        "log(mul(x0, x1))",
        "add(x0, log(sub(0.5, 0.5)))",
        "pow(x0, x1)",
        "pow(x1, x0)",
        "pow(x0, -1.5)",
        "min(abs(x0), max(x1, -0.5))",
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
    for name in ("add", "sub", "mul", "div", "square", "sqrt", "tanh", "log"):
        pset.addPrimitive(PSET.context[name], PSET.mapping[name].arity, name=name)
    pset.addTerminal(-0.75)
    X = np.vstack([table(5)[0], [0.0, 1.0]])
    for _ in range(300):
        prefix = prefix_of(gp.genGrow(pset, 2, 4))
        value = eval(as_text(prefix, ["a", "b"], X), vars(np) | {"a": X[:, 0], "b": X[:, 1]})
        np.testing.assert_allclose(value, tree_output(prefix, X), rtol=1e-8, atol=1e-12)
