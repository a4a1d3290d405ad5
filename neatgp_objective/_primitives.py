"""The functions of symbolic regression, as the engine and as DEAP know them."""

from __future__ import annotations

import random
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from deap import gp

from neatgp_objective._engine import kernels
from neatgp_objective._engine.forest import Prefix, Symbols


def protected_divide(a: Any, b: Any) -> Any:
    return np.divide(a, np.where(b == 0, 1.0, b))


def protected_log(a: Any) -> Any:
    return np.log(np.where(a == 0, 1.0, np.abs(a)))


def protected_sqrt(a: Any) -> Any:
    return np.sqrt(np.abs(a))


def protected_power(a: Any, b: Any) -> Any:
    return np.power(np.where((a == 0) & (b < 0), 1.0, np.abs(a)), b)


def random_constant() -> float:
    return random.uniform(-1.0, 1.0)


class Function(NamedTuple):
    symbol: int
    arity: int
    numpy: Callable[..., Any]


FUNCTIONS = {
    "add": Function(kernels.ADD, 2, np.add),
    "sub": Function(kernels.SUB, 2, np.subtract),
    "mul": Function(kernels.MUL, 2, np.multiply),
    "div": Function(kernels.DIV, 2, protected_divide),
    "sin": Function(kernels.SIN, 1, np.sin),
    "cos": Function(kernels.COS, 1, np.cos),
    "log": Function(kernels.LOG, 1, protected_log),
    "sqrt": Function(kernels.SQRT, 1, protected_sqrt),
    "tan": Function(kernels.TAN, 1, np.tan),
    "tanh": Function(kernels.TANH, 1, np.tanh),
    "exp": Function(kernels.EXP, 1, np.exp),
    "square": Function(kernels.SQUARE, 1, np.square),
    "abs": Function(kernels.ABS, 1, np.abs),
    "min": Function(kernels.MIN, 2, np.minimum),
    "max": Function(kernels.MAX, 2, np.maximum),
    "pow": Function(kernels.POW, 2, protected_power),
}
NAME_OF_SYMBOL = {function.symbol: name for name, function in FUNCTIONS.items()}
PAPER_FUNCTIONS = ("add", "sub", "mul", "div", "sin", "cos", "log", "sqrt", "tan", "tanh")
REGRESSOR_FUNCTIONS = (
    *("add", "sub", "mul", "div", "square", "sqrt", "pow"),
    *("exp", "log", "sin", "cos", "tanh", "abs"),
)


def regression_symbols(functions: Sequence[str], n_inputs: int) -> Symbols:
    """Number the symbols: every known function, then the inputs, then the constant."""
    arities = np.zeros(kernels.N_FUNCTIONS + n_inputs + 1, np.int64)
    for function in FUNCTIONS.values():
        arities[function.symbol] = function.arity
    drawn = np.array([FUNCTIONS[name].symbol for name in functions], np.int64)
    return Symbols(arities, drawn, kernels.N_FUNCTIONS, len(arities) - 1)


def primitive_set(functions: Sequence[str], n_inputs: int) -> gp.PrimitiveSet:
    pset = gp.PrimitiveSet("neatgp", n_inputs, prefix="x")
    for name in dict.fromkeys(functions):
        pset.addPrimitive(FUNCTIONS[name].numpy, FUNCTIONS[name].arity, name=name)
    pset.addEphemeralConstant("constant", random_constant)
    return pset


def deap_tree(prefix: Prefix, pset: gp.PrimitiveSet) -> gp.PrimitiveTree:
    tree = gp.PrimitiveTree([])
    for symbol, constant in prefix:
        column = symbol - kernels.N_FUNCTIONS
        if column < 0:
            tree.append(pset.mapping[NAME_OF_SYMBOL[symbol]])
        elif column < len(pset.arguments):
            tree.append(pset.mapping[pset.arguments[column]])
        else:
            ephemeral = pset.mapping["constant"]
            leaf = ephemeral.__new__(ephemeral)  # calling it would draw from the global `random`
            leaf.value = constant
            tree.append(leaf)
    return tree
