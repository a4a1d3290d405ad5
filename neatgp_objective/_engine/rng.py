"""SplitMix64. numba's bridge to numpy's generators needs reference counts and is slower."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from neatgp_objective._engine.jit import inlined

Rng = NDArray[np.uint64]


def new_rng(seed: int | None) -> Rng:
    return np.random.SeedSequence(seed).generate_state(1, np.uint64).astype(np.uint64)


@inlined
def _next_bits(rng: Rng) -> np.uint64:
    rng[0] += np.uint64(0x9E3779B97F4A7C15)
    z: np.uint64 = rng[0]
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return z ^ (z >> np.uint64(31))


@inlined
def uniform(rng: Rng) -> float:
    """Draw from [0, 1)."""
    return np.int64(_next_bits(rng) >> np.uint64(11)) * 2.0**-53


@inlined
def below(rng: Rng, n: int) -> int:
    """Draw from 0 .. n - 1, for n below 2**31."""
    return (np.int64(_next_bits(rng) >> np.uint64(32)) * n) >> 32  # type: ignore[return-value]
