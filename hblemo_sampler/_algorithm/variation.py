"""The paper's crossover and mutation, on points of the unit box."""

from __future__ import annotations

import numpy as np

from hblemo_sampler._algorithm.box import Array, Box

CROSSOVER_RATE = 0.9
CROSSOVER_INDEX = 15
MUTATION_RATE = 0.1
MUTATION_INDEX = 20


def crossover(first: Array, second: Array, rng: np.random.Generator) -> Array:
    """Simulated binary crossover: one child for each pair of rows."""
    u, coin = rng.random((2, *first.shape))
    spread = np.where(u <= 0.5, 2 * u, 0.5 / (1 - u)) ** (1 / (CROSSOVER_INDEX + 1))
    # Half of the variables are crossed, and half of those land beside the second parent.
    spread = np.where(coin < 0.25, -spread, spread)
    crossed = (coin < 0.5) & (rng.random((len(first), 1)) < CROSSOVER_RATE)
    return np.where(crossed, (first + second + spread * (first - second)) / 2, first)


def mutation_rate(n_variables: int) -> float:
    """The paper's rate, raised where it would leave a short vector nearly always unchanged."""
    return max(MUTATION_RATE, 1 / max(n_variables, 2))


def mutate(points: Array, rng: np.random.Generator) -> Array:
    """Polynomial mutation."""
    u, coin = rng.random((2, *points.shape))
    step = 1 - (2 * np.minimum(u, 1 - u)) ** (1 / (MUTATION_INDEX + 1))
    mutated = coin < mutation_rate(points.shape[1])
    return np.asarray(points + mutated * np.copysign(step, u - 0.5))


def breed(first: Array, second: Array, rng: np.random.Generator) -> Array:
    return mutate(crossover(first, second, rng), rng).clip(0.0, 1.0)


def mix_choices(
    box: Box, children: Array, first: Array, second: Array, rng: np.random.Generator
) -> Array:
    """Redo the unordered axes, on which arithmetic means nothing, and snap to the grid."""
    if box.unordered.any():
        side, coin, fresh = rng.random((3, *children.shape))
        inherited = np.where(side < 0.75, first, second)
        choices = np.where(coin < mutation_rate(box.size) / 2, fresh, inherited)
        children = np.where(box.unordered, choices, children)
    return box.snap(children)


def latin_hypercube(n_points: int, n_variables: int, rng: np.random.Generator) -> Array:
    cells = rng.random((n_points, n_variables)).argsort(axis=0)
    return np.asarray((cells + rng.random(cells.shape)) / n_points)
