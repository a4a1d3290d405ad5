"""A 256-bit summary of a tree's shape, which rules out most species without a walk.

A position belongs to the shared structure of two trees if both reach it by the same route: the
same arities and child numbers from the root down. Each route is hashed to one of 16 lanes, and
sets the bit for its level there (bit 0 is the level below the root; the 18th level is left out).
So each bit in which two sketches differ is a node outside the shared structure, and a level at
which they have no bit in common is below it.
"""

from __future__ import annotations

import numba
import numpy as np
from numpy.typing import NDArray

from neatgp_objective._engine.jit import inlined, instruction

Sketches = NDArray[np.uint64]  # a row of four words, of four lanes each
WORDS = 4

_LOWEST_BITS = np.uint64(0x0001_0001_0001_0001)
_count_ones = instruction(numba.int64(numba.uint64), lambda builder, x: builder.ctpop(x))


@inlined
def add_branch(sketches: Sketches, parent: int, child: int, arity: int, k: int) -> None:
    """Add to a node's sketch the routes that lead through its child number ``k``."""
    branch = arity * (arity - 1) // 2 + k
    for word in range(WORDS):
        routes = (sketches[child, word] << np.uint64(1)) & ~_LOWEST_BITS
        routes |= np.uint64(word == 0)  # the route that ends at the child
        # Each kind of branch shuffles the lanes in its own way.
        turn = np.uint64(16 * ((branch * (word + 1) + (word >> 1)) & 3))
        routes = (routes << turn) | (routes >> ((np.uint64(64) - turn) & np.uint64(63)))
        sketches[parent, (word + branch + 1) & 3] |= routes


@inlined
def compare(sketches: Sketches, a: int, b: int) -> tuple[int, int]:
    """Return at least how many nodes are unshared, and at most how many levels below the root
    are shared."""
    n_unshared, common = 0, np.uint64(0)
    for word in range(WORDS):
        n_unshared += _count_ones(sketches[a, word] ^ sketches[b, word])
        common |= sketches[a, word] & sketches[b, word]
    common |= common >> np.uint64(32)
    common = (common | (common >> np.uint64(16))) & np.uint64(0xFFFF)
    common |= (common >> np.uint64(15)) << np.uint64(16)  # nothing is known of the 18th level
    return n_unshared, _count_ones(common & ~(common + np.uint64(1)))  # the trailing ones
