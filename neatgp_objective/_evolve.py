from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
from deap import gp
from numpy.typing import ArrayLike

from neatgp_objective import _checks
from neatgp_objective._columns import Names, check_names, names_of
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
    NAME_OF_SYMBOL,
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
    _first_input: int = dataclasses.field(default=kernels.N_FUNCTIONS, repr=False)
    _names: Names | None = dataclasses.field(default=None, repr=False)

    def __setstate__(self, state: dict[str, Any]) -> None:
        # Inputs are numbered after the functions, of which version 0.1 had twelve.
        first = state.get("_first_input", 12)
        shift = kernels.N_FUNCTIONS - first
        prefix = tuple((symbol + shift * (symbol >= first), c) for symbol, c in state["_prefix"])
        self.__dict__.update(state, _prefix=prefix, _first_input=kernels.N_FUNCTIONS)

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
        check_names(X, self._names, self._n_inputs)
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
        functions: Names from add, sub, mul, div, sin, cos, log, sqrt, tan, tanh, exp, square,
            abs, min, max and pow.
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
    names = names_of(X)
    X, y = _checks.checked_data(X, y)
    outcome = run_engine(X, y, None, options, _checks.checked_seed(seed))
    return summarise(outcome, X, y, None, options, names)


def run_engine(
    X: Floats,
    y: Floats,
    weights: Floats | None,
    options: _checks.Options,
    seed: int | None,
    deadline: float = math.inf,
) -> loop.Outcome:
    useful_bytes = _USEFUL_OUTPUTS_PER_TREE * options.population_size * (y.nbytes + 64)
    return loop.run(
        regression_symbols(options.functions, X.shape[1]),
        new_data(X, y, options.linear_scaling, weights),
        options.settings,
        population_size=options.population_size,
        n_generations=options.n_generations,
        cache_bytes=min(options.cache_bytes, useful_bytes),
        rng=new_rng(seed),
        deadline=deadline,
    )


def summarise(
    outcome: loop.Outcome,
    X: Floats,
    y: Floats,
    weights: Floats | None,
    options: _checks.Options,
    names: Names | None,
) -> Evolution:
    """Describe a run by its best tree."""
    forest, population, n_trees, n_nodes = outcome
    sizes = forest.nodes[population.roots, SIZE]
    best = np.lexsort((sizes, population.costs))[0]
    prefix: Prefix = tuple(read_prefix(forest, population.roots[best]))
    if options.linear_scaling:
        prefix = _scaled(prefix, X, y, weights)
    return Evolution(
        train_rmse=rmse(tree_output(prefix, X), y, weights),
        mean_size=float(sizes.mean()),
        n_species=int(np.count_nonzero(population.species.size)),
        n_evaluations=n_trees,
        _prefix=prefix,
        _functions=functions_for(prefix, options),
        _n_inputs=X.shape[1],
        _n_nodes_evaluated=n_nodes,
        _names=names,
    )


def functions_for(prefix: Prefix, options: _checks.Options) -> tuple[str, ...]:
    """Those that were allowed, and those that the tree needs besides."""
    used = (NAME_OF_SYMBOL[symbol] for symbol, _ in prefix if symbol < kernels.N_FUNCTIONS)
    scaling = ("add", "mul") if options.linear_scaling else ()
    return tuple(dict.fromkeys((*options.functions, *scaling, *used)))


def tree_output(prefix: Prefix, X: Floats) -> Floats:
    forest = new_forest(regression_symbols((), X.shape[1]), len(prefix))
    root = plant(forest, prefix)
    out = np.zeros(len(X))
    write_output(forest, new_evaluator(forest, new_data(X, out), cache_bytes=0), root, out)
    return out


def rmse(output: Floats, y: Floats, weights: Floats | None = None) -> float:
    """The root mean squared error, with infinity in place of NaN."""
    with np.errstate(over="ignore", invalid="ignore"):
        error = math.sqrt(np.average((output - y) ** 2, weights=weights))
    return math.inf if math.isnan(error) else error


def _scaled(prefix: Prefix, X: Floats, y: Floats, weights: Floats | None) -> Prefix:
    """Return the tree ``slope * tree + intercept`` that fits best."""
    output = tree_output(prefix, X)
    mean = float(np.average(y, weights=weights))
    with np.errstate(all="ignore"):
        origin = output[0]
        d = output - origin
        wd = d if weights is None else d * weights / weights.mean()
        slope = interpreted(best_slope)(len(y), origin, wd.sum(), wd @ d, wd @ (y - mean))
    constant = kernels.N_FUNCTIONS + X.shape[1]
    if slope == 0 or not math.isfinite(slope):
        return ((constant, mean),)
    intercept = float(mean - slope * np.average(output, weights=weights))
    product = ((kernels.MUL, 0.0), (constant, float(slope)), *prefix)
    return ((kernels.ADD, 0.0), *product, (constant, intercept))
