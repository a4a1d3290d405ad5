"""H-BLEMO as the paper has it."""

from __future__ import annotations

from functools import partial

import numpy as np
from scipy.spatial.distance import pdist

from hblemo_sampler._algorithm.box import Array, Box, Indices
from hblemo_sampler._algorithm.descent import Descent
from hblemo_sampler._algorithm.engine import (
    LOWER_TOLERANCE,
    MIN_SUBPOPULATION,
    Engine,
    Options,
    Task,
)
from hblemo_sampler._algorithm.follower import Follower, Subpopulation, evolve
from hblemo_sampler._algorithm.members import Members, Reply
from hblemo_sampler._algorithm.ranking import best_first, dominates, ranks, tournament
from hblemo_sampler._algorithm.variation import breed, mix_choices


def initial_sizes(n_upper: int, n_lower: int, population_size: int) -> tuple[int, int]:
    """Eq. 14 and 15: the number of subpopulations at the start, and their size."""
    if n_lower == 0:
        return population_size, 1
    if n_upper == 0:
        return 1, population_size
    count = np.sqrt(population_size * n_upper / n_lower)
    return round(count), max(round(population_size / count), MIN_SUBPOPULATION)


class PublishedEngine(Engine):
    """The leader evaluates whole subpopulations, and local search certifies their best members."""

    def __init__(self, upper: Box, follower: Follower, options: Options) -> None:
        super().__init__(upper, follower, options)
        self.archive_limit = 10 * self.nominal_size
        self._n_initial, self._full_size = initial_sizes(
            upper.size, follower.n_variables, self.nominal_size
        )
        if options.subpopulation_size is not None and follower.n_variables > 0:
            self._full_size = options.subpopulation_size
            self._n_initial = max(1, round(self.nominal_size / self._full_size))
        self._phase = 0
        self._generations_needed: list[int] = []
        self._diameter = 0.0
        # By `y`: the subpopulations that this engine has made in this generation, those that
        # await local search, and the `x` of those that gave the archive a member.
        self._offspring: set[bytes] = set()
        self._unpolished: set[bytes] = set()
        self._sources: dict[bytes, Array] = {}

    def _plan(self, rng: np.random.Generator) -> list[Task]:
        # The leader's values are needed between these phases, so each is a batch of its own.
        phases = [self._make_offspring, self._polish, self._survive_and_refine, self._polish]
        phase = phases[self._phase % len(phases)]
        self._phase += 1
        return phase(rng)

    def _is_worth_a_trial(self, reply: Reply) -> bool:
        # Refinement hands back members that the leader has already had with a certificate.
        return reply._replace(certified=True).fingerprint() not in self._seen

    def _merge(self, new: Members) -> None:
        merged = self.population.join(new)
        in_archive = {y.tobytes() for y in self.archive.y}
        self._sources = {key: x for key, x in self._sources.items() if key in in_archive}
        kept = []
        for key, rows in merged.subpopulations().items():
            size = merged.subpopulation_size[rows].max()
            if len(rows) > size:
                rows = self._best_rows(merged, rows)[:size]
            kept.append(rows)
            if key in in_archive:
                self._sources[key] = merged.x[rows]
        self.population = merged.take(np.concatenate(kept)).sorted()
        if self.archive.size > 1 and self.upper.size > 0:
            distinct = np.unique(self.archive.y, axis=0)
            self._diameter = float(pdist(self.upper.embed(distinct)).max(initial=0.0))

    def _best_rows(self, members: Members, rows: Indices) -> Indices:
        """One subpopulation in the follower's order, or in the leader's if all are exact."""
        if self.follower.is_exact:
            return rows[best_first(members.values[rows], members.total_violation()[rows])]
        return rows[best_first(members.f[rows], members.follower_violation[rows])]

    def _make_offspring(self, rng: np.random.Generator) -> list[Task]:
        """Step 1, until the offspring have N_u members."""
        self._offspring.clear()
        if self.population.size == 0:
            starts = self.upper.snap(rng.random((self._n_initial, self.upper.size)))
            self._offspring.update(y.tobytes() for y in starts)
            return [partial(self._run, y, self._random_x(rng)) for y in starts]
        self._survive()  # What other engines have told since step 6 may have swollen it.
        feasible = self.population.take(self.population.total_violation() <= 0)
        self._rule.record(feasible.values[ranks(feasible.values, feasible.violation) == 0])
        self.converged = self.converged or self._rule.is_met()
        tasks: list[Task] = []
        n_members = 0
        while n_members < self.nominal_size:
            parents = self.archive if rng.random() < self._archive_share() else self.population
            first, second = parents.y[tournament(parents.size, (2, 1), rng)]
            y = mix_choices(self.upper, breed(first, second, rng), first, second, rng)[0]
            x = self._initial_x(y, rng)
            self._offspring.add(y.tobytes())
            tasks.append(partial(self._run, y, x))
            n_members += len(x)
        return tasks

    def _random_x(self, rng: np.random.Generator) -> Array:
        return rng.random((self._full_size, self.follower.n_variables))

    def _novelty(self, y: Array) -> float:
        """The ratio of eq. 16 and 18: distance to the archive over the archive's diameter."""
        if self._diameter == 0:
            return 1.0
        return min(1.0, float(self.upper.distances(self.archive.y, y).min()) / self._diameter)

    def _initial_x(self, y: Array, rng: np.random.Generator) -> Array:
        size = min(
            max(round(self._full_size * self._novelty(y)), MIN_SUBPOPULATION), self._full_size
        )
        copied = self.population.x[:0]
        if size < self._full_size:
            nearest = self.archive.y[self.upper.distances(self.archive.y, y).argmin()]
            copied = rng.permutation(self._sources[nearest.tobytes()])[:size]
        # Drawing from both at once picks the archive with the paper's probability.
        pool = np.concatenate([self.archive.x, self.population.x])
        first, second = pool[rng.integers(len(pool), size=(2, size - len(copied)))]
        return np.concatenate([copied, breed(first, second, rng)])

    def _run(self, y: Array, x: Array, rng: np.random.Generator) -> list[Reply]:
        """Step 2: the follower's NSGA-II, from `x`."""
        if self.follower.is_exact:
            exact = self._exact_replies(y)
            chosen = rng.permutation(len(exact))[: len(x)]
            return [exact[row]._replace(subpopulation_size=len(x)) for row in chosen]
        is_initial = len(self._generations_needed) < self._n_initial
        limit = self.options.max_follower_generations
        if not is_initial:
            limit = max(1, int(np.mean(self._generations_needed) * self._novelty(y)))
        elite = self.archive.x[(self.archive.y == y).all(axis=1)]
        evaluate = self.follower.at(y)
        members, n_generations = evolve(
            Subpopulation.of(x, evaluate),
            evaluate,
            limit,
            LOWER_TOLERANCE,
            rng,
            mating_pool=elite if len(elite) else None,
        )
        if is_initial:
            self._generations_needed.append(n_generations)
        self._unpolished.add(y.tobytes())
        certified = members.is_nondominated() & (not self.options.local_search)
        return [
            Reply(y, self.follower.box.snap(member), f, float(violation), bool(mark), len(x))
            for member, f, violation, mark in zip(*members, certified, strict=True)
        ]

    def _answer(self, y: Array, rng: np.random.Generator) -> list[Reply]:
        replies = self._run(y, self._random_x(rng), rng)
        if replies[0].certified or self.follower.is_exact or not self.options.local_search:
            return replies
        evaluate = self.follower.at(y)
        members = Subpopulation.of(np.array([reply.x for reply in replies]), evaluate)
        return [self._certify(y, replies[0].x, members)]

    def _certify(self, y: Array, x: Array, members: Subpopulation) -> Reply:
        return Descent(self.follower.at(y), self.follower.box, members.scale()).run(x).reply(y)

    def _polish(self, rng: np.random.Generator) -> list[Task]:
        """Step 3: local search from the members that both levels rank first."""
        unpolished, self._unpolished = self._unpolished, set()
        population = self.population
        if not self.options.local_search or population.size == 0:
            return []
        leads = (
            ranks(population.values, population.total_violation()) == 0
        ) & ~population.certified
        tasks: list[Task] = []
        for key, rows in population.subpopulations().items():
            if key in unpolished and leads[rows].any():
                members = population.for_follower(rows)
                starts = rows[leads[rows] & (ranks(members.f, members.violation) == 0)]
                tasks += [
                    partial(self._search_from, population.y[row], population.x[row], members)
                    for row in starts
                    if self._is_promising(population.y[row], population.values[row], len(rows))
                ]
        return tasks

    def _is_promising(self, y: Array, values: Array, size: int) -> bool:
        if self.archive.size == 0 or not dominates(self.archive.values, values).any():
            return True
        return self._novelty(y) < size / self._full_size

    def _search_from(
        self, y: Array, x: Array, members: Subpopulation, rng: np.random.Generator
    ) -> list[Reply]:
        reply = self._certify(y, x, members)
        if not reply.certified:
            return []
        is_start = (self.population.y == y).all(axis=1) & (self.population.x == x).all(axis=1)
        self.population = self.population.take(~is_start)
        return [reply._replace(subpopulation_size=len(members.x))]

    def _survive(self) -> None:
        """Step 6: a member that the follower ranks first brings its whole subpopulation."""
        population = self.population
        # The population is sorted, so a row's number is its place in the leader's order.
        groups = sorted(population.subpopulations().values(), key=self._first_sponsor)
        n_before = np.cumsum([0] + [len(rows) for rows in groups[:-1]])
        kept = [rows for rows, n in zip(groups, n_before, strict=True) if n < self.nominal_size]
        self.population = population.take(np.concatenate(kept)).sorted()

    def _first_sponsor(self, rows: Indices) -> int:
        members = self.population.for_follower(rows)
        return int(rows[ranks(members.f, members.violation).argmin()])

    def _survive_and_refine(self, rng: np.random.Generator) -> list[Task]:
        """Steps 6 and 7: the survivors of earlier generations get another follower's run."""
        if self.population.size == 0:
            return []
        self._survive()
        return [
            partial(self._run, self.population.y[rows[0]], self.population.x[rows])
            for key, rows in self.population.subpopulations().items()
            if key not in self._offspring and not self.follower.is_exact
        ]
