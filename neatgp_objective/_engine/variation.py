"""Random trees, mutation and crossover."""

from __future__ import annotations

from neatgp_objective._engine.forest import (
    ARITY,
    CHILD,
    DEPTH,
    MAX_DEPTH,
    SIZE,
    SYMBOL,
    Forest,
    add_draft,
)
from neatgp_objective._engine.jit import compiled
from neatgp_objective._engine.rng import Rng, below, uniform

FULL_DEPTH = 3  # of the first population's trees, and at most of a mutation's new subtree


@compiled
def full_tree(forest: Forest, depth: int, rng: Rng) -> int:
    """Make a random tree with all its leaves on level ``depth``."""
    symbols, queue = forest.symbols, forest.work
    n_terminals = len(symbols.arities) - symbols.first_terminal
    start, end = 0, 1
    for level in range(1, depth + 1):
        next_end = end
        for i in range(start, end):
            if level < depth:
                queue[i, 0] = symbols.functions[below(rng, len(symbols.functions))]
            else:
                queue[i, 0] = symbols.first_terminal + below(rng, n_terminals)
            next_end += symbols.arities[queue[i, 0]]
        start, end = end, next_end

    # The queue is in breadth-first order. Going back, each symbol gives way to its node.
    first_child = end
    for i in range(end - 1, -1, -1):
        symbol, draft = queue[i, 0], forest.n_used[0]
        forest.nodes[draft, SYMBOL] = symbol
        if symbol >= symbols.first_ephemeral:
            forest.constants[draft] = 2.0 * uniform(rng) - 1.0
        first_child -= symbols.arities[symbol]
        for k in range(symbols.arities[symbol]):
            forest.nodes[draft, CHILD + k] = queue[first_child + k, 0]
        queue[i, 0] = add_draft(forest)
    root: int = queue[0, 0]
    return root


@compiled
def _descend(forest: Forest, root: int, position: int) -> tuple[int, int]:
    """Find the node at a prefix position, and count its ancestors.

    Each ancestor, and the column of the child that was taken, is left in ``forest.work``.
    """
    nodes, path = forest.nodes, forest.work
    node, n_ancestors = root, 0
    while position > 0:
        position -= 1
        column = CHILD
        while position >= nodes[nodes[node, column], SIZE]:
            position -= nodes[nodes[node, column], SIZE]
            column += 1
        path[n_ancestors, 0], path[n_ancestors, 1] = node, column
        n_ancestors += 1
        node = nodes[node, column]
    return node, n_ancestors


@compiled
def _replace(forest: Forest, root: int, position: int, subtree: int) -> int:
    """Put ``subtree`` at a prefix position, unless that makes the tree too deep."""
    nodes, path = forest.nodes, forest.work
    n_ancestors = _descend(forest, root, position)[1]
    if n_ancestors + nodes[subtree, DEPTH] > MAX_DEPTH:
        return root
    for i in range(n_ancestors - 1, -1, -1):
        draft = forest.n_used[0]
        for column in range(nodes.shape[1]):
            nodes[draft, column] = nodes[path[i, 0], column]
        nodes[draft, path[i, 1]] = subtree
        subtree = add_draft(forest)
    return subtree


@compiled
def mutate(forest: Forest, a: int, rng: Rng) -> int:
    subtree = full_tree(forest, 1 + below(rng, FULL_DEPTH), rng)
    return _replace(forest, a, below(rng, forest.nodes[a, SIZE]), subtree)


@compiled
def subtree_crossover(forest: Forest, a: int, b: int, rng: Rng) -> int:
    size_a, size_b = forest.nodes[a, SIZE], forest.nodes[b, SIZE]
    if size_a == 1 or size_b == 1:
        return a
    subtree = _descend(forest, b, 1 + below(rng, size_b - 1))[0]
    return _replace(forest, a, 1 + below(rng, size_a - 1), subtree)


@compiled
def neat_crossover(forest: Forest, a: int, b: int, rng: Rng) -> int:
    """Keep the parents' shared structure. A coin picks each of its symbols, and each branch below.

    Everything stays at its position, so the child is no deeper than the deeper parent.
    """
    nodes, pairs = forest.nodes, forest.work
    pairs[0, 0], pairs[0, 1] = a, b
    visited, end = 0, 1
    while visited < end:
        x, y = pairs[visited, 0], pairs[visited, 1]
        visited += 1
        if nodes[x, ARITY] == nodes[y, ARITY]:
            for k in range(nodes[x, ARITY]):
                pairs[end, 0], pairs[end, 1] = nodes[x, CHILD + k], nodes[y, CHILD + k]
                end += 1

    first_child = end
    for i in range(end - 1, -1, -1):
        arity = nodes[pairs[i, 0], ARITY]
        node = pairs[i, 0] if uniform(rng) < 0.5 else pairs[i, 1]
        if arity > 0 and arity == nodes[pairs[i, 1], ARITY]:
            draft = forest.n_used[0]
            nodes[draft, SYMBOL] = nodes[node, SYMBOL]
            first_child -= arity
            for k in range(arity):
                nodes[draft, CHILD + k] = pairs[first_child + k, 0]
            node = add_draft(forest)
        pairs[i, 0] = node
    root: int = pairs[0, 0]
    return root
