"""Local search on satisfiable random 3-SAT. The cost is the number of flips, as PAR10."""

from typing import Any

import numpy as np
from numba import njit

from benchmarks.tuning.scenarios._random import below, seeded, uniform
from benchmarks.tuning.space import Scenario, choice, integer, real

CUTOFF = 5000
WALKSAT, PROBSAT, GREEDY = range(3)

PARAMETERS = (
    choice("rule", "walksat", "probsat", "greedy"),
    real("noise", 0, 1).when("rule", "walksat", "greedy"),
    real("age_weight", 0.001, 3, log=True).when("rule", "greedy"),
    choice("decay", "power", "exponential").when("rule", "probsat"),
    real("base", 1, 10, log=True).when("rule", "probsat"),
    integer("tabu", 0, 12),
    choice("clause", "random", "cyclic", "newest"),
    choice("start", "random", "majority"),
    choice("restarts", "no", "yes"),
    integer("interval", 10, 5000, log=True).when("restarts", "yes"),
)


def make_instance(rng: np.random.Generator) -> Any:
    """Draw formulas until a plain WalkSAT solves one, three times out of three."""
    probe = SCENARIO.settings(
        {"rule": "walksat", "noise": 0.5, "clause": "random", "start": "random"}
    )
    n = int(rng.integers(30, 71))
    while True:
        m = int(4.1 * n)
        literals = 2 * np.argsort(rng.random((m, n)))[:, :3] + rng.integers(2, size=(m, 3))
        order = np.argsort(literals.ravel(), kind="stable")
        starts = np.searchsorted(literals.ravel()[order], np.arange(2 * n + 1))
        instance = literals, starts, order // 3
        if all(solve(probe, instance, seed, 2000.0) < 2000 for seed in (-1, -2, -3)):
            return instance


@njit(cache=True)
def restart(p: Any, instance: Any, rng: Any) -> Any:
    literals, starts, _ = instance
    value = np.empty(len(starts) // 2, np.int64)
    for v in range(len(value)):
        lean = starts[2 * v + 2] - 2 * starts[2 * v + 1] + starts[2 * v]
        value[v] = (lean if p.start == 1 else 0) + 4 * uniform(rng) - 2 > 0
    true = np.zeros(len(literals), np.int64)
    broken, place, count = np.empty_like(true), np.empty_like(true), 0
    for c in range(len(literals)):
        for k in range(3):
            true[c] += value[literals[c, k] >> 1] == literals[c, k] & 1
        if not true[c]:
            broken[count], place[c] = c, count
            count += 1
    return value, true, broken, place, count


@njit(cache=True)
def solve(p: Any, instance: Any, seed: int, bound: float) -> float:
    literals, starts, clauses = instance
    rng = seeded(seed)
    value, true, broken, place, count = restart(p, instance, rng)
    flipped = np.full(len(value), -100)
    odds = np.array([p.base**-b if p.decay else (1.0 + b) ** -p.base for b in range(16)])
    for flip in range(1, int(bound) + 1):
        if p.restarts == 1 and flip % p.interval == 0:
            value, true, broken, place, count = restart(p, instance, rng)
        if not count:
            return float(flip)
        c = broken[
            below(rng, count) if p.clause == 0 else flip % count if p.clause == 1 else count - 1
        ]
        walk = uniform(rng) < p.noise
        chosen, least, total = literals[c, below(rng, 3)], np.inf, 0.0
        for k in range(3):
            literal = literals[c, k]
            age = flip - flipped[literal >> 1]
            if age <= p.tabu:
                continue
            breaks = 0
            for at in range(starts[literal ^ 1], starts[(literal ^ 1) + 1]):
                breaks += true[clauses[at]] == 1
            if p.rule == PROBSAT:
                total += odds[min(breaks, 15)]
                if uniform(rng) * total < odds[min(breaks, 15)]:
                    chosen = literal
                continue
            score = breaks + 0.001 * uniform(rng)
            if p.rule == GREEDY:
                score -= p.age_weight * min(age, 50) / 10
            if score < least and (not walk or (p.rule == WALKSAT and not breaks)):
                chosen, least = literal, score
        flipped[chosen >> 1] = flip
        for at in range(starts[chosen], starts[chosen + 1]):
            c = clauses[at]
            true[c] += 1
            if true[c] == 1:
                count -= 1
                broken[place[c]], place[broken[count]] = broken[count], place[c]
        for at in range(starts[chosen ^ 1], starts[(chosen ^ 1) + 1]):
            c = clauses[at]
            true[c] -= 1
            if not true[c]:
                broken[count], place[c] = c, count
                count += 1
    return bound


SCENARIO = Scenario(PARAMETERS, solve, make_instance, test_repeats=10, cutoff=CUTOFF)
