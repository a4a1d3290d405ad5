"""Best-first local search: change a good formula a little, and fit its constants."""

from __future__ import annotations

import contextlib
import itertools
import math
import random
import time
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from neatgp_objective._engine.kernels import DIV, POW
from neatgp_objective._engine.rounding import Effort
from neatgp_objective._search.algebra import simplified
from neatgp_objective._search.blocks import Blocks
from neatgp_objective._search.expression import Base, Sum, Term, column, replaced, terms_of
from neatgp_objective._search.fitting import Fitter, Freedom, Linearisation
from neatgp_objective._search.moves import MOVES, SHRINKING_MOVES, Context, Move
from neatgp_objective._search.scoring import Limits, Scored, exact_error

_MOST_NEW_INPUTS, _MOST_NEW_EXPONENTS = 10, 24
_MOST_LINEARISATIONS = 32
_SHORTENINGS_PER_NODE = 5


class Strategy(NamedTuple):
    """The search's inner settings. ``benchmarks/neatgp_race_defaults.py`` races them."""

    n_rows: int = 76  # of a restart from nothing
    price: float = 0.053  # of a node in log(error), around which each restart draws its own
    fatigue: float = 0.15  # what a formula's score worsens by with each child
    p_exponents: float = 0.54  # the chance that a child's exponents are fitted
    p_relative: float = 0.52  # the chance that a restart minimises relative errors
    p_resume: float = 0.12  # the chance that a restart begins with the best formulas so far
    size_bias: float = 1.6  # above 1, more parents are small
    p_real: float = 0.78  # the chance that a restart keeps exponents that are not simple
    p_rescaled: float = 0.42  # the chance that a restart fits the square, inverse or log of y
    p_function: float = 0.64  # the mean share of exp, sin and their like that a restart may use
    p_divided: float = 0.11  # the chance that it first divides y by the factors found so far
    n_steps: int = 20  # of Levenberg-Marquardt
    tolerance: float = 0.01


class Refinement:
    """A pool of formulas for one sample of the rows, and one price of a node."""

    def __init__(
        self, fitter: Fitter, limits: Limits, strategy: Strategy, price: float, rng: random.Random
    ) -> None:
        self._fitter, self._limits, self._strategy = fitter, limits, strategy
        self._price, self._rng = price, rng
        self._floor = exact_error(fitter.y, fitter.weights)
        self._positive = [column(k) for k, x in enumerate(fitter.X.T) if x.min() > 0 < x.std()]
        self._priorities: list[float] = []
        self._real_exponents = POW in limits.functions and rng.random() < strategy.p_real
        self._linearisations: dict[int, Linearisation] = {}
        self._seen: set[tuple[float, int]] = set()
        self.pool: list[Scored] = []
        self.n_fits = 0
        self._is_exact = False

    def add(self, formula: Sum, *, exponents: bool) -> None:
        self._try(formula, self._freedom(formula, ()) if exponents else Freedom(True), math.inf)

    def grow(self, blocks: Blocks, n_children: int, deadline: float) -> None:
        """Try all kinds of change, until a formula is exact."""
        for _ in range(n_children):
            if not self.pool or self._is_exact or time.monotonic() > deadline:
                return
            self._breed(self._small_parent(), MOVES, blocks)

    def shrink(self, most_children: int, deadline: float) -> None:
        """Look for shorter forms of the first formula."""
        if not self.pool:
            return
        blocks = Blocks(self._fitter, self._limits.functions, [], self._rng)
        for _ in range(min(most_children, _SHORTENINGS_PER_NODE * self.pool[0].size)):
            if time.monotonic() > deadline:
                return
            self._breed(self._best_of(range(len(self.pool))), SHRINKING_MOVES, blocks)

    def _best_of(self, indices: Iterable[int]) -> int:
        return min(indices, key=self._priorities.__getitem__)

    def _small_parent(self) -> int:
        """The best formula below a random size.

        Large formulas can approximate anything ever better, and would otherwise get all children.
        """
        best = self._best_of(range(len(self.pool)))
        size = 4 + 1.2 * self.pool[best].size * self._rng.random() ** self._strategy.size_bias
        return self._best_of([i for i, s in enumerate(self.pool) if s.size <= size] or [best])

    def _breed(self, index: int, moves: Sequence[Move], blocks: Blocks) -> None:
        parent, rng = self.pool[index], self._rng
        self._priorities[index] += self._strategy.fatigue
        if index not in self._linearisations:
            if len(self._linearisations) == _MOST_LINEARISATIONS:
                del self._linearisations[next(iter(self._linearisations))]
            self._linearisations[index] = self._fitter.linearise(parent.formula, Freedom(True))
        context = Context(self._linearisations[index], blocks, self._price, rng)
        sites = context.parent.sites + context.parent.whole_sums
        with contextlib.suppress(ArithmeticError):
            drawn = rng.choices(moves, [move.weight for move in moves], k=3)
            for move, site in itertools.product(drawn, rng.sample(sites, len(sites))):
                if (changed := move.apply(site, context)) is None:
                    continue
                child, freedom = replaced(parent.formula, site.path, changed), Freedom(True)
                if rng.random() < self._strategy.p_exponents:
                    freedom = self._freedom(child, {id(site.term) for site in sites})
                self._try(child, freedom, math.exp(parent.loss - self._price * (move.growth - 1)))
                return

    def _freedom(self, formula: Sum, old_terms: Collection[int]) -> Freedom:
        """Free all exponents, and let the new terms and a few others gain any positive input."""
        rng, inputs = self._rng, self._positive
        if len(inputs) > _MOST_NEW_INPUTS:
            inputs = rng.sample(inputs, _MOST_NEW_INPUTS)
        if DIV not in self._limits.functions and POW not in self._limits.functions:
            return Freedom(True, True)
        terms = [id(siblings[i]) for _, siblings, i in terms_of(formula)]
        terms.sort(key=lambda term: (term in old_terms) + rng.random())
        chosen = set(terms[: _MOST_NEW_EXPONENTS // max(1, len(inputs))])

        def new_inputs(term: Term) -> Sequence[Base]:
            return inputs if id(term) in chosen else ()

        return Freedom(True, True, new_inputs)

    def _try(self, formula: Sum, freedom: Freedom, worst_error: float) -> None:
        """Fit, round and simplify a formula, and add it to the pool if it is new."""
        strategy = self._strategy
        effort = Effort(
            strategy.n_steps,
            strategy.tolerance,
            worst_error,
            self._price,
            self._floor,
            self._real_exponents,
        )
        self.n_fits += 1
        fitted = self._fitter.fit_if_promising(formula, freedom, effort)
        if fitted is None:
            return
        with contextlib.suppress(ArithmeticError):
            formula = simplified(fitted, self._limits)
            scored = self._limits.scored(formula, self._fitter.error(formula), self._floor)
            if (
                scored is not None
                and (key := (round(scored.loss, 2), scored.size)) not in self._seen
            ):
                self._seen.add(key)
                self._priorities.append(scored.score(self._price))
                self.pool.append(scored)
                self._is_exact |= scored.error <= self._floor
