"""A whole run of neat-GP for symbolic regression."""

from __future__ import annotations

import math
import time
from typing import NamedTuple

import numpy as np

from neatgp_objective._engine.breeding import (
    WORST_COST,
    Population,
    Settings,
    new_population,
    next_generation,
    room_needed,
    with_room,
)
from neatgp_objective._engine.evaluator import Data, Evaluator, new_evaluator, training_error
from neatgp_objective._engine.forest import SIZE, Forest, Symbols, new_forest
from neatgp_objective._engine.jit import Entry, Ints
from neatgp_objective._engine.rng import Rng
from neatgp_objective._engine.species import speciate
from neatgp_objective._engine.variation import FULL_DEPTH, full_tree

_FIRST_CAPACITY = 2**16  # nodes: enough for most runs at the default size
# Compiled code is deaf to Ctrl-C, so it returns after about this many rows times trees.
_WORK_PER_CALL = 2**22

# The elements of `progress`.
_GENERATION, _NEXT_TREE, _N_TREES, _N_NODES = range(4)


class Outcome(NamedTuple):
    forest: Forest
    population: Population
    n_trees: int  # evaluated, and their nodes in all
    n_nodes: int


@Entry
def _advance(
    forest: Forest,
    population: Population,
    evaluator: Evaluator,
    settings: Settings,
    rng: Rng,
    progress: Ints,
    n_generations: int,
    n_trees: int,
) -> None:
    """Evaluate up to ``n_trees`` more trees. Stop early at the end, or if the forest is full."""
    roots = population.roots
    if progress[_N_TREES] == 0:
        for i in range(len(roots)):
            roots[i] = full_tree(forest, FULL_DEPTH, rng)
        speciate(
            forest, roots, population.species, progress[_NEXT_TREE], settings.beta, settings.h, rng
        )
    for _ in range(n_trees):
        if progress[_NEXT_TREE] == len(roots):
            room = len(forest.nodes) - forest.n_used[0]
            full = room < room_needed(forest, roots, settings.neat_crossover)
            if full or progress[_GENERATION] == n_generations:
                return
            progress[_NEXT_TREE] = next_generation(forest, population, settings, rng)
            progress[_GENERATION] += 1
        i = progress[_NEXT_TREE]
        population.costs[i] = training_error(forest, evaluator, roots[i])
        progress[_NEXT_TREE] += 1
        progress[_N_TREES] += 1
        progress[_N_NODES] += forest.nodes[roots[i], SIZE]


def run(
    symbols: Symbols,
    data: Data,
    settings: Settings,
    *,
    population_size: int,
    n_generations: int,
    cache_bytes: int,
    rng: Rng,
    deadline: float = math.inf,
) -> Outcome:
    """Evolve for ``n_generations``, or until ``time.monotonic()`` passes the deadline."""
    forest = new_forest(symbols, max(_FIRST_CAPACITY, population_size * 2**FULL_DEPTH))
    population = new_population(population_size)
    evaluator = new_evaluator(forest, data, cache_bytes)
    progress = np.zeros(4, np.int64)
    n_trees = max(1, _WORK_PER_CALL // (len(data.y) + 10 * population_size))
    while True:
        _advance(forest, population, evaluator, settings, rng, progress, n_generations, n_trees)
        evaluated = progress[_NEXT_TREE] == population_size
        if (evaluated and progress[_GENERATION] == n_generations) or time.monotonic() > deadline:
            population.costs[progress[_NEXT_TREE] :] = WORST_COST
            return Outcome(forest, population, int(progress[_N_TREES]), int(progress[_N_NODES]))
        if not evaluated:
            continue
        roomy = with_room(forest, population.roots, settings.neat_crossover)
        if roomy is not forest:
            del evaluator  # so that two caches never exist at once
            forest, evaluator = roomy, new_evaluator(roomy, data, cache_bytes)
