"""A xorshift generator for compiled solvers: seeding NumPy's would take as long as a run."""

import math

import numpy as np
from numba import njit
from numpy.typing import NDArray

State = NDArray[np.uint64]


@njit(cache=True, inline="always")
def uniform(state: State) -> float:
    x = state[0]
    x ^= x >> np.uint64(12)
    x ^= x << np.uint64(25)
    x ^= x >> np.uint64(27)
    state[0] = x
    return np.int64((x * np.uint64(0x2545F4914F6CDD1D)) >> np.uint64(11)) * 2.0**-53


@njit(cache=True)
def seeded(seed: int) -> State:
    state = np.full(1, np.uint64(2 * seed + 1) * np.uint64(0x9E3779B97F4A7C15))
    for _ in range(4):
        uniform(state)
    return state


@njit(cache=True, inline="always")
def below(state: State, n: int) -> int:
    return int(uniform(state) * n)


@njit(cache=True)
def normal(state: State) -> float:
    return math.sqrt(-2 * math.log(1 - uniform(state))) * math.cos(2 * math.pi * uniform(state))
