"""Random streams that depend on what they are for, never on who asks or when."""

import enum

import numpy as np


class Purpose(enum.IntEnum):
    SLOTS = 0
    PLAN = 1
    MODEL = 2
    RACE_DRAWS = 3
    TRIAL_DRAWS = 4
    SURVEY = 5
    HELD_OUT = 6


def generator(seed: int, purpose: Purpose, number: int = 0) -> np.random.Generator:
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(purpose, number)))


def fresh_seed() -> int:
    # Small enough to pass through any JSON reader unchanged.
    return int(np.random.default_rng().integers(2**53))
