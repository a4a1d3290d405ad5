"""The frugal variant's follower without local search: its NSGA-II is all there is."""

from __future__ import annotations

from collections import deque

import numpy as np

from hblemo_sampler._algorithm.box import Array
from hblemo_sampler._algorithm.follower import Follower, Subpopulation, evolve
from hblemo_sampler._algorithm.frugal.offspring import Child, ReplyModel
from hblemo_sampler._algorithm.members import Reply

TOLERANCE = 0.005
N_REMEMBERED = 64


class UnaidedSearch:
    def __init__(self, follower: Follower, population_size: int, max_generations: int) -> None:
        self._follower = follower
        self._size, self._max_generations = population_size, max_generations
        # What the latest runs found, by `y`. The leader's taste has had no say in these.
        self._runs: deque[tuple[Array, Array]] = deque(maxlen=N_REMEMBERED)

    def from_scratch(self, y: Array, rng: np.random.Generator) -> list[Reply]:
        return self._run(y, rng.random((self._size, self._follower.n_variables)), rng)

    def for_child(self, child: Child, model: ReplyModel, rng: np.random.Generator) -> list[Reply]:
        """Start from the child's reply and its parent's, the nearest run's, and random ones."""
        x = rng.random((self._size, self._follower.n_variables))
        if self._runs:
            newest_first = np.array([y for y, _ in reversed(self._runs)])
            y, known = self._runs[-1 - int(model.box.distances(newest_first, child.y).argmin())]
            known = rng.permutation(known)[: self._size - 1 - self._size // 4]
            x[1 : 1 + len(known)] = model.carry(known, y, child.y)
        x[0], x[-1] = child.inherited, child.x
        return self._run(child.y, x, rng)

    def _run(self, y: Array, x: Array, rng: np.random.Generator) -> list[Reply]:
        """The last front in random order, or the least infeasible member."""
        evaluate = self._follower.at(y)
        start = Subpopulation.of(x, evaluate)
        members = evolve(start, evaluate, self._max_generations, TOLERANCE, rng)[0]
        self._runs.append((y, members.x))
        front = rng.permutation(np.flatnonzero(members.is_nondominated()))
        x = self._follower.box.snap(members.x)
        return [
            Reply(y, x[row], members.f[row], float(members.violation[row]), len(front) > 0)
            for row in (front if len(front) else [0])
        ]
