"""The baseline: NSGA-II over `y`, with a whole NSGA-II run of the follower for every `y`."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from benchmarks.hblemo_driver import Evaluation, lead
from hblemo_sampler._algorithm.follower import Subpopulation, evolve
from hblemo_sampler._algorithm.ranking import best_first, tournament
from hblemo_sampler._algorithm.variation import breed
from hblemo_sampler._follower import CheckedFollower
from hblemo_sampler.problems import Benchmark

N_UPPER = 20
N_LOWER = 100
LOWER_GENERATIONS = 40


def nested(objective: Benchmark, seed: int) -> Iterator[Evaluation]:
    """Endless evaluations. The leader sees the follower's last front, which counts as certified."""
    rng = np.random.default_rng(seed)
    follower = CheckedFollower(objective.problem)
    box = follower.upper.box
    # A row is the leader's values, its violation, and `y`.
    rows = np.zeros((0, 3 + box.size))
    offspring = rng.random((N_UPPER, box.size))
    while True:
        new = []
        for y in box.snap(offspring):
            evaluate = follower.at(y)
            members = Subpopulation.of(rng.random((N_LOWER, follower.n_variables)), evaluate)
            members, _ = evolve(members, evaluate, LOWER_GENERATIONS, 0.0, rng)
            for x in members.x[members.is_nondominated()]:
                params = follower.upper.params(y) | follower.lower.params(x)
                values, constraints = lead(objective, params)
                violation = sum(max(value, 0.0) for value in constraints.values())
                new.append([*values, violation, *y])
                yield Evaluation(params, values, violation, True, follower.n_evaluations)
        rows = np.vstack([rows, *new])
        rows = rows[best_first(rows[:, :2], rows[:, 2])]
        # A `y` stands where its best reply does.
        firsts = np.sort(np.unique(rows[:, 3:], axis=0, return_index=True)[1])[:N_UPPER]
        parents = rows[firsts, 3:]
        rows = rows[(rows[:, None, 3:] == parents).all(axis=2).any(axis=1)]
        first, second = parents[tournament(len(parents), (2, N_UPPER), rng)]
        offspring = breed(first, second, rng)
