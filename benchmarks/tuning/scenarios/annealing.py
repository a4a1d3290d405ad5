"""Annealing and its relatives on travelling-salesman instances of unlike size and scale."""

import math
from typing import Any

import numpy as np
from numba import njit

from benchmarks.tuning.scenarios._random import below, seeded, uniform
from benchmarks.tuning.space import Scenario, choice, integer, real

MOVES = 3000
METROPOLIS, THRESHOLD, LATE = range(3)

PARAMETERS = (
    choice("start", "random", "nearest"),
    choice("accept", "metropolis", "threshold", "late"),
    real("heat", 0.01, 30, log=True).when("accept", "metropolis", "threshold"),
    real("cooling", 0.001, 1, log=True).when("accept", "metropolis", "threshold"),
    choice("schedule", "geometric", "linear", "harmonic").when("accept", "metropolis", "threshold"),
    integer("cycles", 1, 10).when("accept", "metropolis", "threshold"),
    integer("memory", 1, 1000, log=True).when("accept", "late"),
    integer("neighbours", 2, 29, log=True),
    real("p_swap", 0, 1),
    choice("scan", "random", "sweep"),
)


def make_instance(rng: np.random.Generator) -> Any:
    n = rng.integers(30, 61)
    cities = rng.random((n, 2))
    if rng.random() < 0.5:
        cities = cities[rng.integers(5, size=n)] + rng.normal(0, 0.07, (n, 2))
    distance = np.linalg.norm(cities[:, None] - cities, axis=2) * 10 ** rng.uniform(0, 1)
    return distance, np.argsort(distance)[:, 1:].copy()


@njit(cache=True)
def first_tour(p: Any, near: Any, rng: Any) -> Any:
    n = len(near)
    tour = np.argsort(np.array([uniform(rng) for _ in range(n)]))
    if p.start == 1:
        seen = np.zeros(n, np.bool_)
        for i in range(1, n):
            seen[tour[i - 1]] = True
            for city in near[tour[i - 1]]:
                if not seen[city]:
                    tour[i] = city
                    break
    return tour


@njit(cache=True)
def temperature(p: Any, move: int) -> float:
    progress = (move * p.cycles / MOVES) % 1
    if p.schedule == 0:
        return p.heat * p.cooling**progress
    if p.schedule == 1:
        return p.heat * (1 + (p.cooling - 1) * progress)
    return p.heat / (1 + (1 / p.cooling - 1) * progress)


@njit(cache=True)
def solve(p: Any, instance: Any, seed: int, bound: float) -> float:
    d, near = instance
    n, rng = len(d), seeded(seed)
    tour = first_tour(p, near, rng)
    place = np.argsort(tour)
    after, before = np.roll(np.arange(n), -1), np.roll(np.arange(n), 1)
    best = length = sum([d[tour[i], tour[after[i]]] for i in range(n)])
    unit = sum([d[i, near[i, 0]] for i in range(n)]) / n
    past = np.full(max(p.memory, 1), length)
    heat, i = 0.0, 0
    for move in range(MOVES):
        if move % 20 == 0 and p.accept != LATE:
            heat = unit * temperature(p, move)
        i = after[i] if p.scan else below(rng, n)
        j = place[near[tour[i], below(rng, p.neighbours)]]
        a, b, c, e = tour[i], tour[after[i]], tour[j], tour[after[j]]
        if b == c:
            continue
        swap = uniform(rng) < p.p_swap and after[after[i]] != j and e != a
        change = d[a, c] + d[b, e] - d[a, b] - d[c, e]
        if swap:
            f, g = tour[after[after[i]]], tour[before[j]]
            change += d[c, f] + d[g, b] - d[b, f] - d[g, c]
        if p.accept == LATE:
            allowed = past[move % p.memory] - length
            past[move % p.memory] = length
        else:
            allowed = heat if p.accept == THRESHOLD else -heat * math.log(1 - uniform(rng))
        if change > max(allowed, 0):
            continue
        low, high = (after[i], j) if swap else (min(i, j) + 1, max(i, j))
        for k in range(1 if swap else (high - low + 1) // 2):
            tour[low + k], tour[high - k] = tour[high - k], tour[low + k]
            place[tour[low + k]], place[tour[high - k]] = low + k, high - k
        length += change
        best = min(best, length)
    return best


SCENARIO = Scenario(PARAMETERS, solve, make_instance)
