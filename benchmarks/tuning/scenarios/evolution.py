"""Differential evolution on four families of shifted functions. The cost is log10 of the error."""

import math
from typing import Any

import numpy as np
from numba import njit

from benchmarks.tuning.scenarios._random import below, seeded, uniform
from benchmarks.tuning.space import Scenario, choice, integer, real

EVALUATIONS = 1000
ELLIPSOID, RIDGE, ROSENBROCK, RIPPLES = range(4)
RAND, BEST, TO_BEST, TO_TOP = range(4)

PARAMETERS = (
    integer("population", 5, 100, log=True),
    choice("base", "rand", "best", "to_best", "to_top"),
    real("top", 0.05, 0.8).when("base", "to_top"),
    real("pull", 0, 1).when("base", "to_best", "to_top"),
    real("weight", 0.05, 1.5),
    choice("dither", "none", "vector", "coordinate"),
    real("spread", 0, 1).when("dither", "vector", "coordinate"),
    choice("crossover", "binomial", "exponential"),
    real("rate", 0, 1),
    choice("repair", "clip", "midpoint", "redraw"),
    real("shrink", 0, 0.9),
)


def make_instance(rng: np.random.Generator) -> Any:
    return int(rng.integers(4)), rng.uniform(-4, 4, rng.integers(4, 9))


@njit(cache=True)
def error(family: int, optimum: Any, x: Any) -> float:
    total = running = last = 0.0
    for k in range(len(x)):
        z = x[k] - optimum[k]
        running += z
        if family == ELLIPSOID:
            total += (1 << 2 * k) * z * z
        elif family == RIDGE:
            total += running * running
        elif family == RIPPLES:
            total += z * z + 8 * abs(z - math.floor(z + 0.5))
        elif k:
            total += 100 * (z + 1 - (last + 1) ** 2) ** 2 + last * last
        last = z
    return total


@njit(cache=True)
def repaired(p: Any, value: float, parent: float, rng: Any) -> float:
    if abs(value) <= 5:
        return value
    edge = math.copysign(5.0, value)
    return (
        edge if p.repair == 0 else (edge + parent) / 2 if p.repair == 1 else 10 * uniform(rng) - 5
    )


@njit(cache=True)
def solve(p: Any, instance: Any, seed: int, bound: float) -> float:
    family, optimum = instance
    rng, dim = seeded(seed), len(optimum)
    x, errors = np.empty((p.population, dim)), np.empty(p.population)
    for i in range(p.population):
        for k in range(dim):
            x[i, k] = 10 * uniform(rng) - 5
        errors[i] = error(family, optimum, x[i])
    child, used, order = np.empty(dim), p.population, np.arange(p.population)
    while used < EVALUATIONS:
        for i in range(1, p.population):  # an insertion sort, as the order changes little
            while i and errors[order[i]] < errors[order[i - 1]]:
                order[i], order[i - 1] = order[i - 1], order[i]
                i -= 1
        size = max(4, round(p.population * (1 - p.shrink * used / EVALUATIONS)))
        for i in order[: min(size, EVALUATIONS - used)]:
            first = below(rng, size)
            a, b = order[first], order[(first + 1 + below(rng, size - 1)) % size]
            share = 1.0 if p.base == RAND else p.top if p.base == TO_TOP else 0.0
            guide = order[int(uniform(rng) * share * size)]
            pull = p.pull if p.base >= TO_BEST else 1.0
            weight, k, copying = p.weight, below(rng, dim), True
            for step in range(dim):
                if p.dither == 2 or (p.dither == 1 and step == 0):
                    weight = p.weight * (1 + p.spread * (2 * uniform(rng) - 1))
                if step and (copying or p.crossover == 0):
                    copying = uniform(rng) < p.rate
                child[k] = x[i, k]
                if copying:
                    move = pull * (x[guide, k] - x[i, k]) + weight * (x[a, k] - x[b, k])
                    child[k] = repaired(p, x[i, k] + move, x[i, k], rng)
                k = k + 1 if k + 1 < dim else 0
            used += 1
            found = error(family, optimum, child)
            if found <= errors[i]:
                errors[i] = found
                for k in range(dim):
                    x[i, k] = child[k]
    return math.log10(errors.min() + 1e-10)


SCENARIO = Scenario(PARAMETERS, solve, make_instance)
