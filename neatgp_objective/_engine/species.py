"""The dissimilarity of two trees, and speciation."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from neatgp_objective._engine.forest import ARITY, CHILD, DEPTH, NONE, SIZE, Forest
from neatgp_objective._engine.jit import Ints, compiled, inlined
from neatgp_objective._engine.rng import Rng, below
from neatgp_objective._engine.sketch import compare


class Species(NamedTuple):
    of_tree: Ints  # by place in the population
    size: Ints  # this and the next two: by species
    start: Ints  # where its members are listed in `members`
    living: Ints
    members: Ints  # roots


def new_species(population_size: int) -> Species:
    # A list moves to fresh space whenever it doubles, so n members use less than 4 n places.
    lengths = (population_size,) * 4 + (4 * population_size,)
    return Species(*(np.zeros(length, np.int64) for length in lengths))


@compiled
def _shared_structure(forest: Forest, a: int, b: int) -> tuple[int, int]:
    """Count the nodes outside the trees' shared structure, and its levels below the root."""
    nodes, pairs = forest.nodes, forest.work
    pairs[0, 0], pairs[0, 1], pairs[0, 2] = a, b, 0
    visited, end, n_unshared, deepest = 0, 1, 0, 0
    while visited < end:
        x, y, level = pairs[visited, 0], pairs[visited, 1], pairs[visited, 2]
        visited += 1
        deepest = max(deepest, level)
        if x == y:
            deepest = max(deepest, level + nodes[x, DEPTH] - 1)
        elif nodes[x, ARITY] != nodes[y, ARITY]:
            n_unshared += nodes[x, SIZE] + nodes[y, SIZE] - 2
        else:
            for k in range(nodes[x, ARITY]):
                pairs[end, 0], pairs[end, 1] = nodes[x, CHILD + k], nodes[y, CHILD + k]
                pairs[end, 2] = level + 1
                end += 1
    return n_unshared, deepest


@inlined
def dissimilarity(forest: Forest, a: int, b: int, beta: float, enough: float) -> float:
    """Equation 1 of Trujillo et al. (2020), or a lower bound on it of at least ``enough``."""
    nodes = forest.nodes
    n_nodes = nodes[a, SIZE] + nodes[b, SIZE] - 2
    n_levels = nodes[a, DEPTH] + nodes[b, DEPTH] - 2
    if n_nodes == 0:
        return 0.0
    n_unshared, deepest = compare(forest.sketches, a, b)
    n_unshared = max(n_unshared, abs(nodes[a, SIZE] - nodes[b, SIZE]))
    deepest = min(deepest, nodes[a, DEPTH] - 1, nodes[b, DEPTH] - 1)
    delta = _weigh(beta, n_unshared, n_nodes, n_levels - 2 * deepest, n_levels)
    if delta < enough:
        n_unshared, deepest = _shared_structure(forest, a, b)
        delta = _weigh(beta, n_unshared, n_nodes, n_levels - 2 * deepest, n_levels)
    return delta


@inlined
def _weigh(beta: float, odd_nodes: int, n_nodes: int, odd_levels: int, n_levels: int) -> float:
    return beta * odd_nodes / n_nodes + (1.0 - beta) * odd_levels / n_levels


@inlined
def _enrol(species: Species, label: int, root: int, n_used: int) -> int:
    """List a tree as a member, and return how much of ``species.members`` is then in use."""
    size = species.size[label]
    if size & (size - 1) == 0:
        for i in range(size):
            species.members[n_used + i] = species.members[species.start[label] + i]
        species.start[label] = n_used
        n_used += max(1, 2 * size)
    species.members[species.start[label] + size] = root
    species.size[label] += 1
    return n_used


@compiled
def speciate(
    forest: Forest, roots: Ints, species: Species, first: int, beta: float, h: float, rng: Rng
) -> None:
    """Find a species for each tree from place ``first`` on. The trees before it keep theirs."""
    living = species.living
    n_living = n_used = unused_label = 0
    for label in range(len(roots)):
        species.size[label] = 0

    for i in range(len(roots)):
        label = species.of_tree[i] if i < first else NONE
        visited = 0
        while label == NONE and visited < n_living:
            # A Fisher-Yates shuffle that goes only as far as it is needed.
            j = visited + below(rng, n_living - visited)
            other = living[j]
            living[j], living[visited] = living[visited], other
            visited += 1
            member = species.members[species.start[other] + below(rng, species.size[other])]
            if dissimilarity(forest, roots[i], member, beta, h) < h:
                label = other
        if label == NONE:
            while species.size[unused_label] > 0:
                unused_label += 1
            label = unused_label
        if species.size[label] == 0:
            living[n_living] = label
            n_living += 1
        species.of_tree[i] = label
        n_used = _enrol(species, label, roots[i], n_used)
