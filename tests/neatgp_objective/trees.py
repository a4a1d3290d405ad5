"""Trees for the tests, and plain recursive versions of the rules to check the engine against."""

import numpy as np
from deap import gp

from neatgp_objective._engine.forest import new_forest, plant, read_prefix
from neatgp_objective._engine.kernels import N_FUNCTIONS
from neatgp_objective._primitives import FUNCTIONS, primitive_set, regression_symbols

PSET = primitive_set(tuple(FUNCTIONS), 2)


def regression_forest(capacity=2**16):
    return new_forest(regression_symbols(tuple(FUNCTIONS), 2), capacity)


def prefix_of(tree):
    def encode(node):
        if node.name in FUNCTIONS:
            return FUNCTIONS[node.name].symbol, 0.0
        if node.name in PSET.arguments:
            return N_FUNCTIONS + PSET.arguments.index(node.name), 0.0
        return N_FUNCTIONS + 2, float(node.value)

    return [encode(node) for node in tree]


def parse(forest, text):
    return plant(forest, prefix_of(gp.PrimitiveTree.from_string(text, PSET)))


def nested(forest, root):
    """A tree as (label, child, child...)."""
    nodes = read_prefix(forest, root)

    def take():
        label = next(nodes)
        return (label, *[take() for _ in range(forest.symbols.arities[label[0]])])

    return take()


def size(tree):
    return 1 + sum(map(size, tree[1:]))


def depth(tree):
    return 1 + max(map(depth, tree[1:]), default=0)


def subtrees(tree):
    return [tree, *(subtree for child in tree[1:] for subtree in subtrees(child))]


def shared(a, b):
    """The nodes and the levels of the shared structure."""
    below = [shared(x, y) for x, y in zip(a[1:], b[1:], strict=True)] if len(a) == len(b) else []
    return 1 + sum(n for n, _ in below), 1 + max((d for _, d in below), default=0)


def delta(a, b, beta):
    (n_shared, d_shared), n, d = shared(a, b), size(a) + size(b), depth(a) + depth(b)
    if n == 2:
        return 0.0
    return beta * (n - 2 * n_shared) / (n - 2) + (1 - beta) * (d - 2 * d_shared) / (d - 2)


def table(n_rows, seed=0):
    X = np.random.default_rng(seed).uniform(-2, 2, (n_rows, 2))
    return X, X[:, 0] ** 3 - np.cos(3 * X[:, 1])
