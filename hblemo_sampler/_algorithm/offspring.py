"""How the frugal variant breeds `y` and a guess at its reply together."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from hblemo_sampler._algorithm.box import Array, Box, Indices
from hblemo_sampler._algorithm.members import Members
from hblemo_sampler._algorithm.ranking import tournament
from hblemo_sampler._algorithm.variation import crossover, mix_choices

#: The shares of line moves, differential moves, crossovers and steps along one or two axes.
SHARES = (0.15, 0.35, 0.15, 0.35)
#: The steps are log-uniform between these shares of the variable's range.
MIN_STEP, MAX_STEP = 1e-3, 0.5
PAIRED_SHARE = 0.3


class ReplyModel(NamedTuple):
    """How replies follow `y`, to first order, and how freely each `x` varies besides."""

    box: Box
    slopes: Array
    freedom: Array

    @classmethod
    def fit(cls, box: Box, y: Array, x: Array) -> ReplyModel:
        features = box.embed(y)
        features = features - features.mean(axis=0)
        x = x - x.mean(axis=0)
        slopes = np.zeros((features.shape[1], x.shape[1]))
        if len(y) > features.shape[1] + 1:
            slopes = np.linalg.lstsq(features, x, rcond=1e-6)[0]
        return cls(box, slopes, (x - features @ slopes).std(axis=0))

    def trend(self, y: Array) -> Array:
        return self.box.embed(y) @ self.slopes

    def carry(self, x: Array, source: Array, target: Array) -> Array:
        """Predict what replies to `source` become at `target`."""
        return (x + self.trend(target) - self.trend(source)).clip(0.0, 1.0)


class Child(NamedTuple):
    y: Array
    x: Array
    #: The parent's reply, carried to `y`.
    inherited: Array


def breed_children(
    archive: Members, population: Members, model: ReplyModel, count: int, rng: np.random.Generator
) -> list[Child]:
    """Vary `y` and the part of `x` that `y` does not explain, so that `x` keeps up with `y`."""
    box, pool = model.box, archive.join(population)
    genes = np.concatenate([pool.y, pool.x - model.trend(pool.y)], axis=1)
    parents, mates = _select(archive.size, population.size, (2, count), rng)
    near, other_near = _neighbours(pool.values, parents, rng)
    base = genes[parents]

    line = base + rng.uniform(-0.7, 0.7, (count, 1)) * (genes[near] - base)
    others = archive.size + rng.integers(population.size, size=count)
    is_local = rng.random((count, 1)) < 0.5
    difference = np.where(is_local, genes[near] - genes[other_near], genes[mates] - genes[others])
    differential = base + rng.uniform(0.2, 1.0, (count, 1)) * difference
    crossed = crossover(base, genes[mates], rng)
    stepped = base + _axis_steps(model, count, rng)
    operator = rng.choice(len(SHARES), size=(count, 1), p=SHARES)
    children = np.choose(operator, [line, differential, crossed, stepped])

    y = mix_choices(box, children[:, : box.size], pool.y[parents], pool.y[mates], rng)
    x = (children[:, box.size :] + model.trend(y)).clip(0.0, 1.0)
    return list(map(Child, y, x, model.carry(pool.x[parents], pool.y[parents], y)))


def _select(
    n_archive: int, n_population: int, size: tuple[int, int], rng: np.random.Generator
) -> Indices:
    """Rows of the archive followed by the population, each sorted best first."""
    from_archive = rng.random(size) * (n_archive + n_population) < n_archive
    in_population = n_archive + tournament(n_population, size, rng)
    # The least crowded members border the gaps and the ends of the front.
    in_archive = (rng.random(size) ** 3 * n_archive).astype(np.intp)
    return np.where(from_archive, in_archive, in_population)


def _neighbours(values: Array, rows: Indices, rng: np.random.Generator) -> Indices:
    """Two members for each row that lie near it in the leader's objectives, at every scale."""
    low, high = np.quantile(values, [0.1, 0.9], axis=0)
    scaled = values / np.where(high > low, high - low, 1.0)
    distances = np.abs(scaled[rows, None] - scaled).sum(axis=2)
    distances[distances == 0] = np.inf
    places = (len(values) ** rng.random((len(rows), 2))).astype(np.intp) - 1
    return np.take_along_axis(distances.argsort(axis=1), places, axis=1).T


def _axis_steps(model: ReplyModel, count: int, rng: np.random.Generator) -> Array:
    # A step in an `x` that the follower dictates would only be undone by local search.
    freedom = np.sqrt(model.freedom / max(model.freedom.max(initial=0.0), 1e-300))
    weights = np.concatenate([np.ones(model.box.size), np.maximum(freedom, 0.01)])
    steps = np.zeros((count, len(weights)))
    if len(weights):
        axes, second = rng.choice(len(weights), size=(2, count), p=weights / weights.sum())
        smallest = np.concatenate([model.box.cell, np.zeros(len(freedom))]).clip(MIN_STEP)[axes]
        sizes = smallest * (np.maximum(MAX_STEP, smallest) / smallest) ** rng.random(count)
        # No single variable can follow a slanting boundary of the leader's feasible region.
        is_paired = rng.random(count) < PAIRED_SHARE
        steps[np.arange(count), second] = is_paired * sizes * rng.standard_normal(count)
        steps[np.arange(count), axes] = sizes * rng.choice([-1.0, 1.0], size=count)
    return steps
