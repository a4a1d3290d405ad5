"""Trees, stored so that each distinct subtree exists once.

A tree is the number of its root node. Nodes never change and children come before their parents.
A child therefore shares all but one path with its parent, equal subtrees have equal numbers,
and whatever is known about a subtree can be kept in an array indexed by node.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from neatgp_objective._engine.jit import Entry, Floats, Ints, compiled
from neatgp_objective._engine.sketch import WORDS, Sketches, add_branch

# Columns of Forest.nodes. Child k is in column CHILD + k. Depth counts levels: a leaf has 1.
# The parent columns link the nodes that have the same newest child into a list.
SYMBOL, ARITY, SIZE, DEPTH, _LAST_PARENT, _EARLIER_PARENT, CHILD = range(7)
MAX_DEPTH = 18
NONE = -1


class Symbols(NamedTuple):
    """All that breeding knows of a primitive set. Functions come first, ephemerals last."""

    arities: Ints
    functions: Ints  # the function symbols that may be drawn
    first_terminal: int
    first_ephemeral: int  # each leaf with a symbol from here on has a constant of its own


class Forest(NamedTuple):
    symbols: Symbols
    nodes: Ints
    constants: Floats  # by node
    sketches: Sketches  # by node
    leaves: Ints  # by symbol
    n_used: Ints  # one element
    work: Ints  # scratch rows for walking a tree without recursion


def new_forest(symbols: Symbols, capacity: int) -> Forest:
    return Forest(
        symbols,
        nodes=np.empty((capacity, CHILD + symbols.arities.max()), np.int64),
        constants=np.empty(capacity),
        sketches=np.empty((capacity, WORDS), np.uint64),
        leaves=np.full(len(symbols.arities), NONE, np.int64),
        n_used=np.zeros(1, np.int64),
        work=np.empty((capacity, 4), np.int64),
    )


@compiled
def add_draft(forest: Forest) -> int:
    """Return the node that equals the draft, adding it if it is new.

    The draft is the first unused row, in which the caller has set the symbol and the children.
    """
    nodes = forest.nodes
    draft: int = forest.n_used[0]
    symbol = nodes[draft, SYMBOL]
    arity = forest.symbols.arities[symbol]
    newest_child, size, depth = NONE, 0, 0
    for k in range(arity):
        child = nodes[draft, CHILD + k]
        newest_child = max(newest_child, child)
        size += nodes[child, SIZE]
        depth = max(depth, nodes[child, DEPTH])

    if arity > 0:
        # An equal node would be listed under the same child. No hash is involved, so none can
        # collide, and the list is empty whenever that child is itself new.
        known: int = nodes[newest_child, _LAST_PARENT]
        while known != NONE:
            same = nodes[known, SYMBOL] == symbol
            for k in range(arity):
                same &= nodes[known, CHILD + k] == nodes[draft, CHILD + k]
            if same:
                return known
            known = nodes[known, _EARLIER_PARENT]
        nodes[draft, _EARLIER_PARENT] = nodes[newest_child, _LAST_PARENT]
        nodes[newest_child, _LAST_PARENT] = draft
    elif symbol < forest.symbols.first_ephemeral:
        leaf: int = forest.leaves[symbol]
        if leaf != NONE:
            return leaf
        forest.leaves[symbol] = draft

    nodes[draft, ARITY] = arity
    nodes[draft, SIZE] = size + 1
    nodes[draft, DEPTH] = depth + 1
    nodes[draft, _LAST_PARENT] = NONE
    for word in range(WORDS):
        forest.sketches[draft, word] = 0
    for k in range(arity):
        add_branch(forest.sketches, draft, nodes[draft, CHILD + k], arity, k)
    forest.n_used[0] += 1
    return draft


@Entry
def transplant(old: Forest, new: Forest, roots: Ints) -> None:
    """Copy the trees at ``roots`` into another forest, and renumber ``roots`` in place."""
    moved = old.work[:, 0]
    for node in range(old.n_used[0]):
        moved[node] = NONE
    for i in range(len(roots)):
        moved[roots[i]] = 0
    for node in range(old.n_used[0] - 1, -1, -1):
        if moved[node] != NONE:
            for k in range(old.nodes[node, ARITY]):
                moved[old.nodes[node, CHILD + k]] = 0

    for node in range(old.n_used[0]):
        if moved[node] != NONE:
            draft = new.n_used[0]
            new.nodes[draft, SYMBOL] = old.nodes[node, SYMBOL]
            new.constants[draft] = old.constants[node]
            for k in range(old.nodes[node, ARITY]):
                new.nodes[draft, CHILD + k] = moved[old.nodes[node, CHILD + k]]
            moved[node] = add_draft(new)
    for i in range(len(roots)):
        roots[i] = moved[roots[i]]


# A tree outside a forest: (symbol, constant) for each node, in prefix order.
Prefix = Sequence[tuple[int, float]]


@Entry
def _plant(forest: Forest, nodes: Floats) -> None:
    """Leave the trees' roots in the first column of ``forest.work``, last tree first."""
    stack, height = forest.work[:, 0], 0
    for i in range(len(nodes) - 1, -1, -1):
        draft, symbol = forest.n_used[0], int(nodes[i, 0])
        forest.nodes[draft, SYMBOL] = symbol
        forest.constants[draft] = nodes[i, 1]
        for k in range(forest.symbols.arities[symbol]):
            height -= 1
            forest.nodes[draft, CHILD + k] = stack[height]
        stack[height] = add_draft(forest)
        height += 1


def plant_all(forest: Forest, trees: Sequence[Prefix | Floats]) -> Ints:
    """Add trees to the forest and return their roots."""
    nodes = np.concatenate(trees, dtype=np.float64)
    if forest.n_used[0] + len(nodes) > len(forest.nodes):
        raise MemoryError("The forest has no room for these trees.")
    _plant(forest, nodes)
    return forest.work[: len(trees), 0][::-1].copy()


def plant(forest: Forest, prefix: Prefix) -> int:
    return int(plant_all(forest, [prefix])[0])


def read_prefix(forest: Forest, root: int) -> Iterator[tuple[int, float]]:
    """Undo :func:`plant`."""
    stack = [root]
    while stack:
        node = stack.pop()
        row = forest.nodes[node].tolist()
        ephemeral = row[SYMBOL] >= forest.symbols.first_ephemeral
        yield row[SYMBOL], float(forest.constants[node]) if ephemeral else 0.0
        stack.extend(reversed(row[CHILD : CHILD + row[ARITY]]))
