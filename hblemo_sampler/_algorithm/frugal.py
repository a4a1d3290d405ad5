"""H-BLEMO rearranged to spare the leader: a reply is certified before it is evaluated."""

from __future__ import annotations

from collections import deque
from functools import partial

import numpy as np

from hblemo_sampler._algorithm.box import Array, Box
from hblemo_sampler._algorithm.engine import (
    LOWER_TOLERANCE,
    MIN_SUBPOPULATION,
    Engine,
    Options,
    Task,
)
from hblemo_sampler._algorithm.follower import Evaluate, Follower, Subpopulation, evolve
from hblemo_sampler._algorithm.members import Members, Reply
from hblemo_sampler._algorithm.offspring import Child, ReplyModel, breed_children
from hblemo_sampler._algorithm.ranking import best_first, dominates
from hblemo_sampler._algorithm.variation import latin_hypercube

MAX_POPULATION = 40
MAX_GENERATION = 16
#: Replies taken from a subpopulation that had a full run.
N_REPLIES = 3
#: The share of children whose follower gets a full run however near they are to known replies.
REFINED_SHARE = 0.02
#: Without local search the follower's NSGA-II is all that stands behind a reply.
UNAIDED_TOLERANCE = 0.005
#: With it, NSGA-II need only find the basin.
MAX_AIDED_GENERATIONS = 50
N_ANCHORS = 64


class FrugalEngine(Engine):
    """Children inherit a predicted reply, which a subpopulation then tries to beat."""

    archive_limit = 500

    def __init__(self, upper: Box, follower: Follower, options: Options) -> None:
        super().__init__(upper, follower, options)
        self._full_size = options.subpopulation_size or min(max(4 * follower.n_variables, 20), 40)
        self._n_initial = 2 * upper.size + 6
        self._has_started = False
        self._n_told = 0
        self._n_closed = 0
        self._generations_needed: deque[int] = deque(maxlen=N_ANCHORS)
        # What the latest full runs found, by `y`. The leader's taste has had no say in these.
        self._anchors: deque[tuple[Array, Array]] = deque(maxlen=N_ANCHORS)
        self._recent = self.archive
        self._model = ReplyModel(
            upper,
            np.zeros((upper.embed(np.zeros(upper.size)).size, follower.n_variables)),
            np.ones(follower.n_variables),
        )

    def _is_worth_a_trial(self, reply: Reply) -> bool:
        return reply.certified

    def _merge(self, new: Members) -> None:
        self._n_told += new.size
        merged = self.population.join(new)
        violation = merged.total_violation()
        violation += ~merged.certified * (1 + violation[merged.certified].max(initial=0.0))
        size = min(max(self._n_told // 8, 8), self.options.population_size or MAX_POPULATION)
        self.population = merged.take(best_first(merged.values, violation)[:size])

        memory = 200 + 10 * self.upper.size
        self._recent = self._recent.join(new.take(new.certified)).take(slice(-memory, None))
        if self._recent.size > 1:
            self._model = ReplyModel.fit(self.upper, self._recent.y, self._recent.x)
        # The stopping rule keeps the paper's clock: a generation is N_u evaluations.
        if self._n_told // self.nominal_size > self._n_closed:
            self._n_closed = self._n_told // self.nominal_size
            self._close_generation(self.archive.values)

    def _plan(self, rng: np.random.Generator) -> list[Task]:
        has_started, self._has_started = self._has_started, True
        if self.population.size < 2 or (not has_started and self._n_told < self._n_initial):
            starts = self.upper.snap(latin_hypercube(self._n_initial, self.upper.size, rng))
            return [partial(self._answer, y) for y in starts]
        count = int(np.clip(self._n_told // 16, 4, MAX_GENERATION))
        children = breed_children(self.archive, self.population, self._model, count, rng)
        return [partial(self._answer_child, child) for child in children]

    def _answer(self, y: Array, rng: np.random.Generator) -> list[Reply]:
        if self.follower.is_exact:
            replies = self._exact_replies(y)
            return [replies[row] for row in rng.permutation(len(replies))[:N_REPLIES]]
        evaluate = self.follower.at(y)
        x = rng.random((self._full_size, self.follower.n_variables))
        members = self._full_run(y, Subpopulation.of(x, evaluate), evaluate, rng)
        return self._harvest(y, members, evaluate, N_REPLIES, rng)

    def _answer_child(self, child: Child, rng: np.random.Generator) -> list[Reply]:
        y = child.y
        if self.follower.is_exact:
            return [self._nearest_new(self._exact_replies(y), child.x)]
        evaluate = self.follower.at(y)
        novelty = self._novelty(y)
        is_full = not (self._anchors and self.options.local_search) or rng.random() < REFINED_SHARE
        size = self._full_size if is_full else round(self._full_size * novelty)  # Eq. 16
        members = Subpopulation.of(self._rivals(child, max(size, MIN_SUBPOPULATION), rng), evaluate)
        if is_full:
            members = self._full_run(y, members, evaluate, rng)
        elif limit := int(sum(self._generations_needed) / len(self._anchors) * novelty):  # Eq. 18
            members, _ = evolve(members, evaluate, limit, LOWER_TOLERANCE, rng)

        if self.options.local_search:
            reply = self._contest(y, child.x, members, evaluate)
        else:
            reply = self._nearest_new(self._harvest(y, members, evaluate, size, rng), child.x)
        return [reply, *(self._harvest(y, members, evaluate, 1, rng) if is_full else [])]

    def _novelty(self, y: Array) -> float:
        """The distance to the nearest `y` with a known reply, as a share of the box's diagonal."""
        distances = self.upper.distances(np.concatenate([self._recent.y, self.archive.y]), y)
        return min(1.0, float(distances.min(initial=np.inf)) / max(self.upper.size, 1) ** 0.5)

    def _rivals(self, child: Child, size: int, rng: np.random.Generator) -> Array:
        """A subpopulation's start: the inherited reply, the nearest anchor's, and random ones."""
        x = rng.random((size, self.follower.n_variables))
        x[0] = child.inherited
        if self._anchors:
            newest_first = np.array([y for y, _ in reversed(self._anchors)])
            y, known = self._anchors[-1 - int(self.upper.distances(newest_first, child.y).argmin())]
            known = rng.permutation(known)[: size - 1 - size // 4]
            x[1 : 1 + len(known)] = self._model.carry(known, y, child.y)
        if not self.options.local_search:
            x[-1] = child.x
        return x

    def _full_run(
        self, y: Array, members: Subpopulation, evaluate: Evaluate, rng: np.random.Generator
    ) -> Subpopulation:
        tolerance, limit = UNAIDED_TOLERANCE, self.options.max_follower_generations
        if self.options.local_search:
            tolerance, limit = LOWER_TOLERANCE, min(limit, MAX_AIDED_GENERATIONS)
        members, n_generations = evolve(members, evaluate, limit, tolerance, rng)
        self._generations_needed.append(n_generations)
        self._anchors.append((y, members.x))
        return members

    def _harvest(
        self,
        y: Array,
        members: Subpopulation,
        evaluate: Evaluate,
        count: int,
        rng: np.random.Generator,
    ) -> list[Reply]:
        """Replies from random places on a sorted subpopulation's front, or its least violation."""
        front = rng.permutation(np.flatnonzero(members.is_nondominated()))
        rows = front[:count] if len(front) else [0]
        if self.options.local_search:
            return [self._contest(y, members.x[row], members, evaluate) for row in rows]
        return [
            Reply(y, members.x[row], members.f[row], float(members.violation[row]), len(front) > 0)
            for row in rows
        ]

    def _contest(self, y: Array, x: Array, members: Subpopulation, evaluate: Evaluate) -> Reply:
        """Local search from `x`, and again from any member that shows its result to be local."""
        scale = members.scale()
        reply = self._certify(y, x, evaluate, scale)
        rivals = members.take(members.violation <= 0)
        while len(rivals.x):
            if reply.follower_violation <= 0:
                # The allowance keeps a rival that is the same point but for rounding out of it.
                rivals = rivals.take(dominates(rivals.f, reply.f - 1e-6 * scale))
                if not len(rivals.x):
                    break
            nearest = np.linalg.norm(rivals.x - x, axis=1).argmin()
            reply = self._certify(y, rivals.x[nearest], evaluate, scale)
            rivals = rivals.take(np.arange(len(rivals.x)) != nearest)
        return reply

    def _nearest_new(self, replies: list[Reply], x: Array) -> Reply:
        distances = np.linalg.norm(np.array([reply.x for reply in replies]) - x, axis=1)
        nearest_first = [replies[row] for row in distances.argsort()]
        return next((r for r in nearest_first if r.fingerprint() not in self._seen), replies[0])
