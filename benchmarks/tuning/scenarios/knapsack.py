"""A genetic algorithm on 60-item knapsacks. The cost is the gap to the linear bound, in percent."""

import math
from typing import Any

import numpy as np
from numba import njit

from benchmarks.tuning.scenarios._random import below, seeded, uniform
from benchmarks.tuning.space import Scenario, choice, integer, real

ITEMS, EVALUATIONS = 60, 1000

PARAMETERS = (
    integer("population", 2, 200, log=True),
    real("density", 0.02, 0.9),
    choice("selection", "uniform", "tournament"),
    integer("tournament", 2, 10).when("selection", "tournament"),
    choice("crossover", "none", "one_point", "uniform"),
    real("p_crossover", 0, 1).when("crossover", "one_point", "uniform"),
    real("flips", 0.1, 15, log=True),
    real("p_exchange", 0, 1),
    choice("overweight", "death", "penalty", "drop"),
    real("fine", 0.1, 30, log=True).when("overweight", "penalty"),
    choice("replace", "random", "parent", "loser"),
    integer("rivals", 2, 16).when("replace", "loser"),
    choice("clones", "keep", "discard"),
)


def make_instance(rng: np.random.Generator) -> Any:
    weight = rng.uniform(1, 100, ITEMS)
    tie = rng.uniform(0, 0.8)
    profit = tie * weight + (1 - tie) * rng.uniform(1, 100, ITEMS)
    capacity = rng.uniform(0.15, 0.6) * weight.sum()
    order = np.argsort(weight / profit)
    limit = np.interp(capacity, np.cumsum(weight[order]), np.cumsum(profit[order]))
    return weight, profit, capacity, limit


@njit(cache=True)
def contest(fitness: Any, entrants: int, sign: int, rng: Any) -> int:
    winner = below(rng, len(fitness))
    for _ in range(entrants - 1):
        rival = below(rng, len(fitness))
        if sign * fitness[rival] > sign * fitness[winner]:
            winner = rival
    return winner


@njit(cache=True)
def mutated(p: Any, genes: int, rng: Any) -> int:
    if uniform(rng) < p.p_exchange:
        for wanted in range(2):
            for _ in range(8):
                k = below(rng, ITEMS)
                if genes >> k & 1 == wanted:
                    genes ^= 1 << k
                    break
        return genes
    at = 0.0
    while True:
        at -= math.log(1 - uniform(rng)) * ITEMS / p.flips
        if at >= ITEMS:
            return genes
        genes ^= 1 << int(at)


@njit(cache=True, fastmath=True)
def solve(p: Any, instance: Any, seed: int, bound: float) -> float:
    weight, profit, capacity, limit = instance
    rng, best = seeded(seed), 0.0
    pool, fitness = np.zeros(p.population, np.int64), np.full(p.population, -1e30)
    for step in range(EVALUATIONS):
        genes, target = 0, step
        if step < p.population:
            for k in range(ITEMS):
                genes |= (uniform(rng) < p.density) << k
        else:
            parent = contest(fitness, p.tournament, 1, rng)
            genes = pool[parent]
            if uniform(rng) < p.p_crossover:
                mask = (1 << below(rng, ITEMS)) - 1 if p.crossover == 1 else np.int64(rng[0] >> 2)
                genes = genes & mask | pool[contest(fitness, p.tournament, 1, rng)] & ~mask
            genes = mutated(p, genes, rng)
            target = parent if p.replace == 1 else contest(fitness, p.rivals, -1, rng)
        load = gain = 0.0
        for k in range(ITEMS):
            load += weight[k] * (genes >> k & 1)
            gain += profit[k] * (genes >> k & 1)
        while p.overweight == 2 and load > capacity:
            k = below(rng, ITEMS)
            if genes >> k & 1:
                genes, load, gain = genes ^ 1 << k, load - weight[k], gain - profit[k]
        if load <= capacity:
            best = max(best, gain)
        else:
            gain = gain - p.fine * (load - capacity) if p.overweight == 1 else -load
        if step >= p.population and p.clones == 1 and genes in pool:
            continue
        if p.replace == 0 or gain >= fitness[target]:
            pool[target], fitness[target] = genes, gain
    return 100 * (1 - best / limit)


SCENARIO = Scenario(PARAMETERS, solve, make_instance)
