"""Local search for a planted 4-colouring. The cost is the number of moves, as PAR10."""

import math
from typing import Any

import numpy as np
from numba import njit

from benchmarks.tuning.scenarios._random import below, seeded, uniform
from benchmarks.tuning.space import Scenario, choice, integer, real

COLOURS, CUTOFF = 4, 4000

PARAMETERS = (
    choice("method", "tabu", "heat"),
    integer("tenure", 1, 100, log=True).when("method", "tabu"),
    real("growth", 0, 3).when("method", "tabu"),
    real("heat", 0.02, 3, log=True).when("method", "heat"),
    integer("sample", 1, 8),
    real("p_walk", 0.0001, 0.5, log=True),
    real("p_stay", 0, 1),
)


def make_instance(rng: np.random.Generator) -> Any:
    n = int(rng.integers(28, 57))
    planted = np.arange(n) % COLOURS
    edges = np.triu(
        (rng.random((n, n)) < rng.uniform(9, 14) / (0.75 * n)) & (planted[:, None] != planted)
    )
    origin, neighbours = np.nonzero(edges | edges.T)
    return np.searchsorted(origin, np.arange(n + 1)), neighbours.copy()


@njit(cache=True)
def solve(p: Any, instance: Any, seed: int, bound: float) -> float:
    starts, neighbours = instance
    n, rng = len(starts) - 1, seeded(seed)
    colour = np.array([below(rng, COLOURS) for _ in range(n)])
    around, banned = np.zeros((n, COLOURS), np.int64), np.zeros((n, COLOURS))
    for v in range(n):
        for at in range(starts[v], starts[v + 1]):
            around[v, colour[neighbours[at]]] += 1
    clashing, moved, count = np.empty(n + 1, np.int64), True, 0
    for move in range(1, int(bound) + 1):
        if moved:
            count = 0
            for v in range(n):
                clashing[count] = v
                count += around[v, colour[v]] > 0
        if not count:
            return float(move)
        vertex, new, least = clashing[below(rng, count)], below(rng, COLOURS), np.inf
        moved = uniform(rng) < p.p_walk
        for _ in range(0 if moved else p.sample):
            v = clashing[below(rng, count)]
            tie = uniform(rng)
            for c in range(COLOURS):
                change = around[v, c] - around[v, colour[v]] + (tie + c / COLOURS) % 1 / 2
                if c != colour[v] and banned[v, c] < move and change < least:
                    vertex, new, least = v, c, change
        if not moved and least < np.inf:
            rise = math.floor(least)
            stay = p.p_stay if p.method == 0 else 1 - math.exp(-rise / p.heat)
            moved = rise <= 0 or uniform(rng) >= stay
        if moved:
            if p.method == 0:
                banned[vertex, colour[vertex]] = move + p.tenure * uniform(rng) + p.growth * count
            for at in range(starts[vertex], starts[vertex + 1]):
                around[neighbours[at], colour[vertex]] -= 1
                around[neighbours[at], new] += 1
            colour[vertex] = new
    return bound


SCENARIO = Scenario(PARAMETERS, solve, make_instance, test_repeats=10, cutoff=CUTOFF)
