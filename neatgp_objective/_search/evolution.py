"""One run of the regressor's search. It depends only on its plan, so any process can make it.

Plain neat-GP goes first, because it tries thousands of trees in a moment. Its champions and the
shortcuts then found a smaller population, in which every child's constants are fitted. Species,
survival and the choice of parents are the engine's in both.
"""

from __future__ import annotations

import functools
import math
import random
import time
from contextlib import AbstractContextManager
from typing import NamedTuple

import numpy as np
from threadpoolctl import ThreadpoolController

from neatgp_objective._checks import Options
from neatgp_objective._engine import loop
from neatgp_objective._engine.breeding import (
    new_population,
    next_generation,
    with_room,
)
from neatgp_objective._engine.forest import NONE, SIZE, Forest, new_forest, plant_all, read_prefix
from neatgp_objective._engine.jit import Entry
from neatgp_objective._engine.rng import new_rng
from neatgp_objective._engine.species import speciate
from neatgp_objective._evolve import run_engine
from neatgp_objective._primitives import regression_symbols
from neatgp_objective._search.blocks import Blocks
from neatgp_objective._search.expression import (
    BRACKETS,
    Sum,
    Term,
    alone,
    call,
    column,
    outer_factors,
)
from neatgp_objective._search.fitting import Fitter
from neatgp_objective._search.moves import CROSSOVERS, MOVES
from neatgp_objective._search.refinement import Member, Refinement
from neatgp_objective._search.scoring import Limits, Scored, undominated
from neatgp_objective._search.shortcuts import polynomials, power_law
from neatgp_objective._search.table import Rows
from neatgp_objective._search.trees import from_tree

# A fitted child costs as much as hundreds of plain ones, so there are fewer by these factors.
_FEWER_TREES, _FEWER_GENERATIONS = 3, 8
_N_CHAMPIONS = 6
# Most fitted children come from mutations that look at their parent's errors, since those pay best.
_P_CROSSOVER, _P_BLIND = 0.15, 0.04
_PARENT_SIZE = 20  # a run with larger parents than this has fewer children

_speciate = Entry(speciate)
_next_generation = Entry(next_generation)
_thread_pools = functools.cache(ThreadpoolController)


class Plan(NamedTuple):
    rows: Rows
    columns: list[int]  # the inputs that changes may bring in
    seeds: list[Sum]
    hints: list[Sum]  # formulas to take parts from
    options: Options
    limits: Limits
    price: float
    usual_size: float  # larger formulas seldom become parents
    n_refinements: int
    deadline: float  # on time.time(), which other machines share
    seed: int


class Harvest(NamedTuple):
    formulas: list[Scored]
    mean_size: float  # this and the next: of the last population
    n_species: int
    n_evaluations: int


def one_thread() -> AbstractContextManager[object]:
    """The matrices are so small that more threads would only spin, and they round differently."""
    limiter: AbstractContextManager[object] = _thread_pools().limit(limits=1, user_api="blas")
    return limiter


def run(plan: Plan) -> Harvest:
    with np.errstate(all="ignore"), one_thread():
        return _Run(plan).harvest()


class _Run:
    def __init__(self, plan: Plan) -> None:
        self._plan, self._rng = plan, random.Random(plan.seed)
        self._deadline = time.monotonic() + plan.deadline - time.time()
        self._fitter = Fitter(*plan.rows)
        self._refinement = Refinement(
            self._fitter, plan.limits, plan.columns, plan.price, self._rng
        )
        self._size = max(4, plan.options.population_size // _FEWER_TREES)
        self._population = new_population(self._size)
        p_worst = min(max(plan.options.settings.p_worst, 1 / self._size), 1 - 1 / self._size)
        self._settings = plan.options.settings._replace(p_worst=p_worst, p_crossover=_P_CROSSOVER)
        self._symbols = regression_symbols(plan.options.functions, plan.rows[0].shape[1])
        self._engine_rng = new_rng(plan.seed)
        self._allowance = self._rng.uniform(0.5, 1.0)

    def harvest(self) -> Harvest:
        plan, fitter, refinement = self._plan, self._fitter, self._refinement
        refinement.add((Term(float(fitter.y @ fitter.weights)),))
        refinement.add((Term(float(fitter.y @ fitter.weights)),), exponents=True)
        refinement.add(power_law(fitter, plan.columns), exponents=True)
        known = plan.hints + [member.scored.formula for member in refinement.pool]
        outer = self._rng.choice([(), *map(outer_factors, known[-6:])])
        for formula in (
            *plan.seeds,
            *polynomials(fitter, plan.columns, outer, plan.limits.functions),
        ):
            refinement.add(formula)
        X, y, weights = plan.rows
        seed = self._rng.getrandbits(63)
        options = plan.options._replace(n_generations=0) if refinement.is_exact else plan.options
        plain = run_engine(X[:, plan.columns], y, weights, options, seed, self._deadline)
        for tree in self._champions(plain):
            self._add_scaled(tree)
        if not refinement.pool:
            return Harvest([], 0.0, 0, plain.n_trees)

        known = plan.hints + [member.scored.formula for member in refinement.pool]
        blocks = Blocks(fitter, plan.limits.functions, plan.columns, known, self._rng)
        members = self._evolve(blocks)
        refinement.shorten(blocks, plan.n_refinements, self._deadline)
        return Harvest(
            undominated([member.scored for member in refinement.pool]),
            float(np.mean([member.scored.size for member in members])),
            int(np.count_nonzero(self._population.species.size)),
            plain.n_trees + refinement.n_fits,
        )

    def _champions(self, outcome: loop.Outcome) -> list[Sum]:
        """The best tree of each of the best species, by error and size together."""
        forest, population = outcome.forest, outcome.population
        sizes = forest.nodes[population.roots, SIZE]
        scores = 2 * np.log(population.costs + 1e-300) + self._plan.price * sizes
        order = np.argsort(scores, kind="stable")
        _, firsts = np.unique(population.species.of_tree[order], return_index=True)
        inputs = [column(k) for k in self._plan.columns]
        roots = population.roots[order[np.sort(firsts)[:_N_CHAMPIONS]]]
        return [from_tree(tuple(read_prefix(forest, root)), inputs) for root in roots]

    def _evolve(self, blocks: Blocks) -> list[Member]:
        """Return the last population. A child that comes to nothing is a copy of its parent."""
        population, refinement = self._population, self._refinement
        founders = sorted(refinement.pool, key=self._merit)
        members = [founders[i % len(founders)] for i in range(self._size)]
        forest = self._settle(members, 0)
        n_generations = math.ceil(self._plan.options.n_generations / _FEWER_GENERATIONS)
        work = n_generations * self._size * self._settings.p_worst * _PARENT_SIZE
        for _ in range(n_generations):
            n_survivors = _next_generation(forest, population, self._settings, self._engine_rng)
            parents = [members[i] for i in population.order[:n_survivors]]
            children = []
            for place in range(n_survivors, self._size):
                if refinement.is_exact or work < 0 or time.monotonic() > self._deadline:
                    return members
                a, b = population.parents[place]
                work -= parents[a].scored.size
                if self._rng.random() < _P_BLIND:
                    child = self._fitted(forest, population.roots[place])
                elif b == NONE or a == b:
                    child = refinement.child(parents[a], MOVES, blocks)
                else:
                    mate = parents[b].scored.formula
                    child = refinement.child(parents[a], CROSSOVERS, blocks, mate)
                children.append(child or parents[a])
            for member in set(members).difference(parents):
                member.linearisation = None  # frees its rows
            members = parents + children
            forest = self._settle(members, n_survivors)
        return members

    def _fitted(self, forest: Forest, root: int) -> Member | None:
        """The child that the engine bred, by moving or replacing a subtree at random."""
        if forest.nodes[root, SIZE] > self._plan.limits.max_size:
            return None
        inputs = [column(k) for k in range(self._fitter.X.shape[1])]
        return self._add_scaled(from_tree(tuple(read_prefix(forest, root)), inputs))

    def _add_scaled(self, tree: Sum) -> Member | None:
        return self._refinement.add((alone(call(BRACKETS, *tree)).scaled(0.0), Term(0.0)))

    def _settle(self, members: list[Member], first_new: int) -> Forest:
        """Give the engine the members' trees and costs, and find the new ones a species."""
        population, settings = self._population, self._settings
        forest = new_forest(self._symbols, 64 * self._size + sum(len(m.tree) for m in members))
        population.roots[:] = plant_all(forest, [member.tree for member in members])
        forest = with_room(forest, population.roots, settings.neat_crossover)
        roots, species = population.roots, population.species
        _speciate(forest, roots, species, first_new, settings.beta, settings.h, self._engine_rng)
        merits = np.array([self._merit(member) for member in members])
        costs = (1 + (merits - merits.min()) / (20 * self._plan.price)) ** 2
        copies = [members.index(member) < i for i, member in enumerate(members)]
        population.costs[:] = np.where(copies, costs.max() * self._size, costs)
        return forest

    def _merit(self, member: Member) -> float:
        """Lower is better. A formula is mostly measured against those that are no more complex.

        Large formulas can approximate anything ever better, and would otherwise crowd out the
        small ones that lead to a law. Each child tires its parent, which makes room for others.
        """
        scored, price = member.scored, self._plan.price
        least = min(self._refinement.least_loss(scored.complexity), scored.loss)
        excess = max(0.0, scored.size - self._plan.usual_size)
        return (
            scored.score(price)
            - self._allowance * least
            + price * (member.n_children + 10 * excess)
        )
