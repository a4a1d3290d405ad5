from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Sequence
from typing import Literal

import numpy as np
from deap import gp
from numpy.typing import ArrayLike

from neatgp_objective import _checks
from neatgp_objective._engine import kernels, loop
from neatgp_objective._engine.evaluator import (
    best_slope,
    new_data,
    new_evaluator,
    write_output,
)
from neatgp_objective._engine.forest import SIZE, Prefix, new_forest, plant, read_prefix
from neatgp_objective._engine.jit import Floats, interpreted
from neatgp_objective._engine.rng import new_rng
from neatgp_objective._primitives import (
    PAPER_FUNCTIONS,
    deap_tree,
    primitive_set,
    regression_symbols,
)

# More stored outputs than this hold few subtrees that are used again, and fall out of the
# processor's caches.
_USEFUL_OUTPUTS_PER_TREE = 3


@dataclasses.dataclass(frozen=True)
class Evolution:
    """The outcome of :func:`evolve`.

    Attributes:
        train_rmse: The training error of the best tree; infinite if no tree had a finite one.
        mean_size: The mean number of nodes in the final population.
        n_species: The number of species in the final population.
        n_evaluations: The number of trees that were given an error.
    """

    train_rmse: float
    mean_size: float
    n_species: int
    n_evaluations: int
    _prefix: Prefix = dataclasses.field(repr=False)
    _functions: tuple[str, ...] = dataclasses.field(repr=False)
    _n_inputs: int = dataclasses.field(repr=False)
    _n_nodes_evaluated: int = dataclasses.field(repr=False)

    @functools.cached_property
    def pset(self) -> gp.PrimitiveSet:
        """The primitives of :attr:`best`. They take numpy arrays; inputs are ``x0``, ``x1``..."""
        return primitive_set(self._functions, self._n_inputs)

    @functools.cached_property
    def best(self) -> gp.PrimitiveTree:
        """The tree with the lowest training error, and the smallest of those."""
        return deap_tree(self._prefix, self.pset)

    def predict(self, X: ArrayLike) -> Floats:
        """Return the best tree's output for each row of ``X``."""
        return tree_output(self._prefix, _checks.checked_inputs(X, self._n_inputs))


def evolve(
    X: ArrayLike,
    y: ArrayLike,
    *,
    p_crossover: float = 0.7,
    beta: float = 0.5,
    h: float = 0.15,
    p_worst: float = 0.5,
    population_size: int = 100,
    n_generations: int = 100,
    seed: int | None = None,
    functions: Sequence[str] = PAPER_FUNCTIONS,
    crossover: Literal["subtree", "neat"] = "subtree",
    p_top_parent: float = 0.5,
    linear_scaling: bool = False,
    cache_mb: int = 192,
) -> Evolution:
    """Search for a formula that fits ``y``, by one run of neat-GP.

    Example:
        >>> from neatgp_objective import benchmarks
        >>> X, y, X_test, y_test = benchmarks.load("Koza-1")
        >>> result = evolve(X, y, seed=0)
        >>> predictions = result.predict(X_test)

    Args:
        X: The inputs, of shape (rows, inputs).
        y: The target, one number a row.
        p_crossover: The chance that a child comes from crossover rather than mutation.
        beta: The weight of size, against depth, in the dissimilarity of two trees.
        h: Trees less dissimilar than this belong to one species.
        p_worst: The fraction of the population that each generation replaces.
        population_size: The number of trees.
        n_generations: The number of generations after the first.
        seed: The same seed gives the same result on the same kind of processor.
        functions: Names from add, sub, mul, div, sin, cos, log, sqrt, tan, tanh, exp and square.
        crossover: ``"neat"`` mixes two parents position by position instead of moving a subtree.
        p_top_parent: The chance that a child's first parent is the best one left, not a random one.
        linear_scaling: Judge each tree by its best ``slope * tree + intercept``, and return that.
        cache_mb: The most memory for outputs of subtrees, in MiB. It never changes the result.
    """
    options = _checks.checked_options(
        p_crossover=p_crossover,
        beta=beta,
        h=h,
        p_worst=p_worst,
        population_size=population_size,
        n_generations=n_generations,
        functions=functions,
        crossover=crossover,
        p_top_parent=p_top_parent,
        linear_scaling=linear_scaling,
        cache_mb=cache_mb,
    )
    X, y = _checks.checked_data(X, y)
    useful_bytes = _USEFUL_OUTPUTS_PER_TREE * options.population_size * (y.nbytes + 64)
    outcome = loop.run(
        regression_symbols(options.functions, X.shape[1]),
        new_data(X, y, options.linear_scaling),
        options.settings,
        population_size=options.population_size,
        n_generations=options.n_generations,
        cache_bytes=min(options.cache_bytes, useful_bytes),
        rng=new_rng(_checks.checked_seed(seed)),
    )
    return summarise(outcome, X, y, options.functions, options.linear_scaling)


def summarise(
    outcome: loop.Outcome, X: Floats, y: Floats, functions: tuple[str, ...], linear_scaling: bool
) -> Evolution:
    forest, population, n_trees, n_nodes = outcome
    sizes = forest.nodes[population.roots, SIZE]
    best = np.lexsort((sizes, population.costs))[0]
    prefix: Prefix = tuple(read_prefix(forest, population.roots[best]))
    if linear_scaling:
        prefix, functions = _scaled(prefix, X, y), (*functions, "add", "mul")
    return Evolution(
        train_rmse=rmse(tree_output(prefix, X), y),
        mean_size=float(sizes.mean()),
        n_species=int(np.count_nonzero(population.species.size)),
        n_evaluations=n_trees,
        _prefix=prefix,
        _functions=functions,
        _n_inputs=X.shape[1],
        _n_nodes_evaluated=n_nodes,
    )


def tree_output(prefix: Prefix, X: Floats) -> Floats:
    forest = new_forest(regression_symbols((), X.shape[1]), len(prefix))
    root = plant(forest, prefix)
    out = np.zeros(len(X))
    write_output(forest, new_evaluator(forest, new_data(X, out), cache_bytes=0), root, out)
    return out


def rmse(output: Floats, y: Floats) -> float:
    """The root mean squared error, with infinity in place of NaN."""
    with np.errstate(over="ignore", invalid="ignore"):
        error = math.sqrt(np.mean((output - y) ** 2))
    return math.inf if math.isnan(error) else error


def _scaled(prefix: Prefix, X: Floats, y: Floats) -> Prefix:
    """Return the tree ``slope * tree + intercept`` that fits best."""
    output = tree_output(prefix, X)
    with np.errstate(all="ignore"):
        origin = output[0]
        d = output - origin
        slope = interpreted(best_slope)(len(y), origin, d.sum(), d @ d, d @ (y - y.mean()))
    constant = kernels.N_FUNCTIONS + X.shape[1]
    if slope == 0 or not math.isfinite(slope):
        return ((constant, float(y.mean())),)
    intercept = float(y.mean() - slope * output.mean())
    product = ((kernels.MUL, 0.0), (constant, float(slope)), *prefix)
    return ((kernels.ADD, 0.0), *product, (constant, intercept))
