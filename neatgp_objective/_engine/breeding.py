"""One generation of neat-GP, for any primitive set and any non-negative cost."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from neatgp_objective._engine.forest import (
    CHILD,
    MAX_DEPTH,
    NONE,
    SIZE,
    Forest,
    new_forest,
    transplant,
)
from neatgp_objective._engine.jit import Floats, Ints, compiled, inlined, interpreted
from neatgp_objective._engine.rng import Rng, below, uniform
from neatgp_objective._engine.species import Species, new_species, speciate
from neatgp_objective._engine.variation import (
    FULL_DEPTH,
    mutate,
    neat_crossover,
    subtree_crossover,
)

WORST_COST = 1e300
_COST_CAP = 1e100  # keeps the mean cost finite


class Settings(NamedTuple):
    p_crossover: float
    beta: float
    h: float
    p_worst: float
    p_top_parent: float
    neat_crossover: bool


class Population(NamedTuple):
    roots: Ints
    costs: Floats
    species: Species
    order: Ints  # places in the population, best first, as `rank` last found them
    parents: Ints  # by place of a child: its two parents' places, the second NONE for a mutation
    ints: Ints  # scratch, two rows
    floats: Floats  # scratch, two rows


def new_population(size: int) -> Population:
    return Population(
        roots=np.zeros(size, np.int64),
        costs=np.zeros(size),
        species=new_species(size),
        order=np.arange(size, dtype=np.int64),
        parents=np.empty((size, 2), np.int64),
        ints=np.empty((2, size), np.int64),
        floats=np.empty((2, size)),
    )


@inlined
def n_worst(p_worst: float, n: int) -> int:
    """How many of ``n`` trees count as the worst. Halves round up, unlike in ``round``."""
    return math.floor(p_worst * n + 0.5)


@compiled
def _sort(order: Ints, first_key: Floats, second_key: Floats, spare: Ints) -> None:
    """Stable merge sort. numpy's would allocate, and takes seconds to compile."""
    n, width = len(order), 1
    while width < n:
        for start in range(0, n, 2 * width):
            middle, end = min(start + width, n), min(start + 2 * width, n)
            i, j = start, middle
            for k in range(start, end):
                a, b = order[min(i, n - 1)], order[min(j, n - 1)]
                tied = first_key[b] == first_key[a]
                before = (first_key[b] < first_key[a]) | (tied & (second_key[b] < second_key[a]))
                take_b = (i == middle) | ((j < end) & before)
                spare[k] = b if take_b else a
                j += take_b
                i += 1 - take_b
        for k in range(n):
            order[k] = spare[k]
        width *= 2


@compiled
def rank(forest: Forest, population: Population, p_worst: float) -> None:
    """Order the trees by (among the worst of their species, shared cost, cost, size)."""
    order, costs, species = population.order, population.costs, population.species
    n_better, spare = population.ints[0], population.ints[1]
    sizes = population.floats[0]
    for i in range(len(order)):
        order[i], n_better[i] = i, 0
        sizes[i] = forest.nodes[population.roots[i], SIZE]
    _sort(order, costs, sizes, spare)

    marked, shared = population.floats[0], population.floats[1]
    for k in range(len(order)):
        i = order[k]
        label = species.of_tree[i]
        n = species.size[label]
        marked[i] = n_better[label] >= max(1, n - n_worst(p_worst, n))
        shared[i] = costs[i] if n_better[label] == 0 else costs[i] * n
        n_better[label] += 1
    _sort(order, marked, shared, spare)


@inlined
def _keep_survivors(population: Population, n_survivors: int) -> None:
    """Move the survivors to the front, in rank order."""
    roots, labels, costs = population.ints[0], population.ints[1], population.floats[0]
    for k in range(n_survivors):
        i = population.order[k]
        roots[k], costs[k] = population.roots[i], population.costs[i]
        labels[k] = population.species.of_tree[i]
    for k in range(n_survivors):
        population.roots[k], population.costs[k] = roots[k], costs[k]
        population.species.of_tree[k] = labels[k]


@compiled
def fill_pool(costs: Floats, n_survivors: int, pool: Ints, quotas: Floats) -> None:
    """Make every survivor a parent, with a quota of children that grows as its cost falls."""
    mean = 0.0
    for i in range(n_survivors):
        mean += min(costs[i], _COST_CAP) / n_survivors
    most = max(1.0, len(costs) / 10)
    for i in range(n_survivors):
        pool[i] = i
        ratio = mean / costs[i] if costs[i] > 0 else most
        quotas[i] = max(1.0, min(np.floor(ratio + 0.5), most))


@compiled
def _charge(parent: int, amount: float, pool: Ints, n_pool: int, quotas: Floats) -> int:
    """Lower a parent's quota, drop it from the pool if that is spent, return the pool's size."""
    quotas[parent] -= amount
    if quotas[parent] > 0:
        return n_pool
    n_left = 0
    for k in range(n_pool):
        pool[n_left] = pool[k]
        n_left += pool[k] != parent
    return n_left


@inlined
def _mate_of_top(pool: Ints, n_pool: int, labels: Ints) -> int:
    for k in range(1, n_pool):
        mate: int = pool[k]
        if labels[mate] == labels[pool[0]]:
            return mate
    return NONE


@compiled
def next_generation(forest: Forest, population: Population, settings: Settings, rng: Rng) -> int:
    """Replace the worst trees by children, and return the number of survivors.

    Survivor ``k`` was at place ``population.order[k]``. The children follow the survivors, and
    the caller sets their costs. The forest must come from :func:`with_room`.
    """
    roots, size = population.roots, len(population.roots)
    n_survivors = size - n_worst(settings.p_worst, size)
    rank(forest, population, settings.p_worst)
    _keep_survivors(population, n_survivors)

    pool, quotas, n_pool = population.ints[0], population.floats[0], 0
    for child in range(n_survivors, size):
        if n_pool == 0:
            fill_pool(population.costs, n_survivors, pool, quotas)
            n_pool = n_survivors
        from_top = uniform(rng) < settings.p_top_parent
        a = pool[0] if from_top else pool[below(rng, n_pool)]
        crossed = uniform(rng) < settings.p_crossover
        if crossed:
            b = _mate_of_top(pool, n_pool, population.species.of_tree) if from_top else NONE
            if b == NONE:
                b = pool[below(rng, n_pool)]
            if settings.neat_crossover:
                roots[child] = neat_crossover(forest, roots[a], roots[b], rng)
            else:
                roots[child] = subtree_crossover(forest, roots[a], roots[b], rng)
        else:
            b = a
            roots[child] = mutate(forest, roots[a], rng)
        population.parents[child, 0], population.parents[child, 1] = a, b if crossed else NONE
        # A mutated parent pays both halves.
        n_pool = _charge(a, 0.5, pool, n_pool, quotas)
        n_pool = _charge(b, 0.5, pool, n_pool, quotas)

    speciate(forest, roots, population.species, n_survivors, settings.beta, settings.h, rng)
    return n_survivors


@compiled
def room_needed(forest: Forest, roots: Ints, neat: bool) -> int:
    """Bound the nodes that one generation can add, and the scratch rows that it can use."""
    new_subtree = FULL_DEPTH * (forest.nodes.shape[1] - CHILD) ** (FULL_DEPTH - 1)
    largest = 0
    for i in range(len(roots)):
        largest = max(largest, forest.nodes[roots[i], SIZE])
    # NEAT crossover may renew a whole tree, and the other operators renew one path.
    per_child = max(largest if neat else 0, MAX_DEPTH) + new_subtree
    room: int = len(roots) * per_child + 2 * largest
    return room


def with_room(forest: Forest, roots: Ints, neat: bool = False) -> Forest:
    """Return a forest with room for a generation: this one, or a copy without the dead nodes."""
    room = int(interpreted(room_needed)(forest, roots, neat))
    if forest.n_used[0] + room <= len(forest.nodes):
        return forest
    n_alive = min(forest.n_used[0], forest.nodes[roots, SIZE].sum())
    larger = new_forest(forest.symbols, int(max(2 * (n_alive + room), len(forest.nodes))))
    transplant(forest, larger, roots)
    return larger
