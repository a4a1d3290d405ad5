"""The outer loop: run neat-GP, refine its best trees, and start again until the fit is exact."""

from __future__ import annotations

import contextlib
import math
import random
import time
from typing import NamedTuple

import numpy as np

from neatgp_objective._checks import Options
from neatgp_objective._engine import loop
from neatgp_objective._engine.forest import SIZE, read_prefix
from neatgp_objective._engine.jit import Floats
from neatgp_objective._evolve import run_engine
from neatgp_objective._primitives import FUNCTIONS
from neatgp_objective._search.algebra import simplified
from neatgp_objective._search.blocks import BINARY, UNARY, Blocks
from neatgp_objective._search.expression import (
    BRACKETS,
    Base,
    Factor,
    Sum,
    Term,
    call,
    column,
    terms_of,
)
from neatgp_objective._search.fitting import Fitter
from neatgp_objective._search.front import Front, undominated
from neatgp_objective._search.linear import linear_models, polynomial
from neatgp_objective._search.refinement import Refinement, Strategy
from neatgp_objective._search.scoring import Limits, Scored, effective_rows, node_price
from neatgp_objective._search.targets import outer_factors, views_of, with_relative_errors
from neatgp_objective._search.trees import from_tree

_MOST_ROWS = 10_000  # on which the front is fitted and judged
_RESUMED_ROWS = 4  # times as many as in a restart from nothing
_N_CHAMPIONS, _MOST_PARTS = 6, 40
_SHORT = 15  # nodes
_RESTARTS_ONCE_EXACT = 4


class Budget(NamedTuple):
    n_restarts: int
    n_refinements: int
    deadline: float  # on time.monotonic()


class Found(NamedTuple):
    front: list[Scored]
    best: Scored
    last_run: loop.Outcome
    n_evaluations: int


class Search:
    def __init__(
        self,
        data: tuple[Floats, Floats, Floats],
        options: Options,
        limits: Limits,
        strategy: Strategy,
        seed: int,
    ) -> None:
        self._options, self._limits, self._strategy = options, limits, strategy
        self._rng, self._array_rng = random.Random(seed), np.random.default_rng(seed)
        self._all = self._sample(*data, _MOST_ROWS)
        self._front = Front(self._all, limits, self._array_rng)
        self._n_evaluations = 0
        self._factors_tried: set[tuple[Factor, ...]] = set()
        self._linear = linear_models(self._all, (limits.max_size - 1) // 4)
        for formula in self._linear:
            self._front.admit(formula)
        self._front.offer(self._linear[-1:])

    def run(self, budget: Budget) -> Found:
        front, last_gain = self._front, 0
        for restart in range(budget.n_restarts):
            before = front.best()
            if (
                restart > 0
                and not front.is_exact()
                and self._rng.random() < self._strategy.p_resume
            ):
                outcome = self._resume(budget)
            else:
                outcome = self._start_afresh(budget)
            self._fit_polynomials(budget)
            if front.score(front.best()) < front.score(before) - front.price / 2:
                last_gain = restart
                if front.is_exact():
                    self._shorten(budget)
            patience = budget.n_restarts / 2
            if front.is_exact():  # a long one may yet have a shorter form
                patience = _RESTARTS_ONCE_EXACT * (front.best().size > _SHORT)
            if restart - last_gain >= patience or time.monotonic() > budget.deadline:
                break
        if not front.is_exact():
            self._shorten(budget)
        chosen = front.choose()
        return Found(front.by_size(chosen), chosen, outcome, self._n_evaluations)

    def _sample(self, X: Floats, y: Floats, weights: Floats, n_rows: int) -> Fitter:
        """Draw rows in proportion to their weights, or return all if there are few enough."""
        if len(y) <= n_rows:
            return Fitter(X, y, weights)
        # Systematic sampling repeats a row only if it has more than its share of the weight.
        order = self._array_rng.permutation(len(y))
        ends = np.cumsum(weights[order])
        marks = (np.arange(n_rows) + self._rng.random()) * (ends[-1] / n_rows)
        rows, counts = np.unique(order[np.searchsorted(ends[:-1], marks)], return_counts=True)
        return Fitter(X[rows], y[rows], counts.astype(np.float64))

    def _some_rows(self, times: int) -> Fitter:
        n_rows = times * self._strategy.n_rows
        return self._sample(self._all.X, self._all.y, self._all.weights, n_rows)

    def _draw_price(self) -> float:
        return self._strategy.price * math.exp(self._rng.uniform(-1, 1))

    def _start_afresh(self, budget: Budget) -> loop.Outcome:
        """Search a random view of the problem, with random functions."""
        rng, strategy = self._rng, self._strategy
        fitter = self._some_rows(1)
        if rng.random() < strategy.p_relative:
            fitter = with_relative_errors(fitter)
        factors = outer_factors(self._front.best().formula)
        view, *others = views_of(
            fitter, factors * (rng.random() < strategy.p_divided), self._limits
        )
        if others and rng.random() < strategy.p_rescaled:
            view = rng.choice(others)
        fitter = view.applied_to(fitter)

        starts = [(Term(0.0),), *self._linear[-1:]]
        options, limits = self._with_fewer_functions()
        outcome, best = self._restart(fitter, starts, options, limits, self._draw_price(), budget)
        self._front.offer(map(view.undone, best))
        return outcome

    def _resume(self, budget: Budget) -> loop.Outcome:
        """Go on from the best formulas so far, on more rows and with more patience for size."""
        front, fitter = self._front, self._some_rows(_RESUMED_ROWS)
        price = front.price * (self._draw_price() / front.price) ** self._rng.random()
        starts = [member.formula for member in front.members]
        outcome, best = self._restart(fitter, starts, self._options, self._limits, price, budget)
        front.offer(best)
        return outcome

    def _restart(
        self,
        fitter: Fitter,
        starts: list[Sum],
        options: Options,
        limits: Limits,
        price: float,
        budget: Budget,
    ) -> tuple[loop.Outcome, list[Sum]]:
        """Run neat-GP, and refine its best trees together with ``starts`` and a power law."""
        rng, data = self._rng, (fitter.X, fitter.y, fitter.weights)
        outcome = run_engine(*data, options, rng.getrandbits(63), budget.deadline)
        champions = self._champions(outcome)
        scaled = [(Term(0.0, ((call(BRACKETS, *tree), 1.0),)), Term(0.0)) for tree in champions]

        price = max(price, node_price(effective_rows(fitter.weights)))
        refinement = Refinement(fitter, limits, self._strategy, price, rng)
        refinement.add((Term(float(fitter.y @ fitter.weights)),), exponents=True)
        for formula in starts + scaled:
            refinement.add(formula, exponents=False)
        parts = self._parts_of(champions + [member.formula for member in self._front.members])
        blocks = Blocks(fitter, limits.functions, parts, rng)
        refinement.grow(blocks, budget.n_refinements, budget.deadline)
        self._n_evaluations += outcome.n_trees + refinement.n_fits
        return outcome, [scored.formula for scored in undominated(refinement.pool)]

    def _fit_polynomials(self, budget: Budget) -> None:
        """Fit one in each view, whenever the best formula has new outer factors."""
        factors = outer_factors(self._front.best().formula)
        if factors in self._factors_tried or self._front.is_exact():
            return
        self._factors_tried.add(factors)
        fitter = self._some_rows(_RESUMED_ROWS)
        inputs = [column(k) for k in range(fitter.X.shape[1]) if column(k) not in dict(factors)]
        for view in views_of(fitter, factors, self._limits):
            viewed = view.applied_to(fitter)
            roomy = self._limits._replace(max_size=2 * self._limits.max_size)
            refinement = Refinement(viewed, roomy, self._strategy, self._front.price, self._rng)
            refinement.add(polynomial(inputs, len(fitter.y)), exponents=False)
            errors = [self._all.error(view.undone(scored.formula)) for scored in refinement.pool]
            if errors and errors[0] < self._front.best().error / 2:
                refinement.shrink(budget.n_refinements, budget.deadline)
            self._front.offer(view.undone(s.formula) for s in undominated(refinement.pool))

    def _shorten(self, budget: Budget) -> None:
        front, fitter = self._front, self._some_rows(_RESUMED_ROWS)
        price = self._strategy.price if front.is_exact() else node_price(len(fitter.y))
        refinement = Refinement(fitter, self._limits, self._strategy, price, self._rng)
        refinement.add(front.best().formula, exponents=False)
        refinement.shrink(budget.n_refinements, budget.deadline)
        front.offer(scored.formula for scored in undominated(refinement.pool))

    def _with_fewer_functions(self) -> tuple[Options, Limits]:
        """Leave some functions out, lest the same approximation lead every restart astray."""
        rng, options = self._rng, self._options
        share = self._strategy.p_function + rng.uniform(-0.7, 0.7)
        left_out = {function for function in UNARY + BINARY if rng.random() > share}
        names = tuple(name for name in options.functions if FUNCTIONS[name].symbol not in left_out)
        if not names:
            return options, self._limits
        symbols = {FUNCTIONS[name].symbol for name in names}
        return options._replace(functions=names), self._limits._replace(functions=symbols)

    def _parts_of(self, formulas: list[Sum]) -> list[Base]:
        parts = dict.fromkeys(
            base
            for formula in formulas
            for _, siblings, i in terms_of(formula)
            for base, _ in siblings[i].factors
            if base.arguments
        )
        return self._rng.sample(list(parts), min(len(parts), _MOST_PARTS))

    def _champions(self, outcome: loop.Outcome) -> list[Sum]:
        """The best tree of each of the best species, by error and size together."""
        forest, population = outcome.forest, outcome.population
        sizes = forest.nodes[population.roots, SIZE]
        scores = 2 * np.log(population.costs + 1e-300) + self._strategy.price * sizes
        order = np.argsort(scores, kind="stable")
        _, firsts = np.unique(population.species.of_tree[order], return_index=True)
        champions = []
        for root in population.roots[order[np.sort(firsts)[:_N_CHAMPIONS]]]:
            formula = from_tree(tuple(read_prefix(forest, root)), self._all.X.shape[1])
            with contextlib.suppress(ArithmeticError):
                champions.append(simplified(formula, self._limits))
        return champions


def compile_search(options: Options) -> None:
    """Call the compiled code once, so that a time limit need not pay for its compilation."""
    X, y = np.ones((2, 1)), np.ones(2)
    run_engine(X, y, y, options._replace(n_generations=0), 0)
    Fitter(X, y, y).error((Term(1.0),))
