"""Standard GP on the neat-GP engine, as the baseline for bloat.

It has the same functions, first population, operators and depth limit as neat-GP. Only selection
differs: tournaments of three, whole generations replaced but for the best tree, and no species.
"""

import numpy as np

from neatgp_objective import Evolution
from neatgp_objective._engine.breeding import Population, new_population, with_room
from neatgp_objective._engine.evaluator import Evaluator, new_data, new_evaluator, training_error
from neatgp_objective._engine.forest import SIZE, Forest, new_forest
from neatgp_objective._engine.jit import Entry, Floats, compiled
from neatgp_objective._engine.loop import Outcome
from neatgp_objective._engine.rng import Rng, below, new_rng, uniform
from neatgp_objective._engine.variation import FULL_DEPTH, full_tree, mutate, subtree_crossover
from neatgp_objective._evolve import summarise
from neatgp_objective._primitives import PAPER_FUNCTIONS, regression_symbols

POPULATION_SIZE = 100
N_GENERATIONS = 100
P_CROSSOVER = 0.7
CACHE_BYTES = 48 << 20


@compiled
def _tournament(population: Population, rng: Rng) -> int:
    winner = below(rng, POPULATION_SIZE)
    for _ in range(2):
        rival = below(rng, POPULATION_SIZE)
        if population.costs[rival] < population.costs[winner]:
            winner = rival
    return int(population.roots[winner])


@Entry
def _generation(
    forest: Forest, population: Population, evaluator: Evaluator, rng: Rng, first: bool
) -> None:
    children, best = population.ints[0], 0
    for i in range(POPULATION_SIZE):
        if population.costs[i] < population.costs[best]:
            best = i
        if first:
            children[i] = full_tree(forest, FULL_DEPTH, rng)
        elif uniform(rng) < P_CROSSOVER:
            a, b = _tournament(population, rng), _tournament(population, rng)
            children[i] = subtree_crossover(forest, a, b, rng)
        else:
            children[i] = mutate(forest, _tournament(population, rng), rng)
    if not first:
        children[0] = population.roots[best]
    for i in range(POPULATION_SIZE):
        population.roots[i] = children[i]
        population.costs[i] = training_error(forest, evaluator, children[i])


def standard_gp(X: Floats, y: Floats, seed: int) -> Evolution:
    forest = new_forest(regression_symbols(PAPER_FUNCTIONS, X.shape[1]), 2**17)
    data, population, rng = new_data(X, y), new_population(POPULATION_SIZE), new_rng(seed)
    evaluator = new_evaluator(forest, data, CACHE_BYTES)
    n_nodes = 0
    for generation in range(N_GENERATIONS + 1):
        _generation(forest, population, evaluator, rng, generation == 0)
        n_nodes += int(np.sum(forest.nodes[population.roots, SIZE]))
        if (roomy := with_room(forest, population.roots)) is not forest:
            forest, evaluator = roomy, new_evaluator(roomy, data, CACHE_BYTES)
    outcome = Outcome(forest, population, POPULATION_SIZE * (N_GENERATIONS + 1), n_nodes)
    return summarise(outcome, X, y, PAPER_FUNCTIONS, linear_scaling=False)
