"""Making a child: change a formula, fit its constants, round them and simplify."""

from __future__ import annotations

import contextlib
import dataclasses
import itertools
import math
import random
import time
from collections.abc import Collection, Sequence

import numpy as np

from neatgp_objective._engine.jit import Floats
from neatgp_objective._engine.kernels import DIV, POW
from neatgp_objective._engine.rounding import Effort
from neatgp_objective._search.algebra import simplified
from neatgp_objective._search.blocks import Blocks
from neatgp_objective._search.expression import Base, Sum, Term, column, replaced, terms_of
from neatgp_objective._search.fitting import Fitter, Freedom, Linearisation
from neatgp_objective._search.moves import SHRINKING_MOVES, Context, Move
from neatgp_objective._search.scoring import Limits, Scored, exact_error

_MOST_NEW_INPUTS, _MOST_NEW_EXPONENTS = 10, 24
_N_STEPS, _TOLERANCE = 20, 0.01  # of Levenberg-Marquardt
_P_REAL = 0.8  # the chance that a run keeps exponents that are not simple
_P_EXPONENTS = 0.6  # the chance that a child's exponents are fitted
# A child that has not grown may be worse than its parent, if it is near the best smaller formula.
_SLACK = math.log(2)
_LARGEST_TRACKED = 80  # complexity


@dataclasses.dataclass(eq=False)
class Member:
    scored: Scored
    tree: Floats  # a row of symbol and constant for each node
    n_children: int = 0
    linearisation: Linearisation | None = None


class Refinement:
    """All the formulas of a run, which has one sample of the rows and one price of a node."""

    def __init__(
        self,
        fitter: Fitter,
        limits: Limits,
        columns: Sequence[int],
        price: float,
        rng: random.Random,
    ) -> None:
        self._fitter, self._limits, self.price, self._rng = fitter, limits, price, rng
        self._floor = exact_error(fitter.y, fitter.weights)
        self._positive = [column(k) for k in columns if (x := fitter.X[:, k]).min() > 0 < x.std()]
        self._real_exponents = POW in limits.functions and rng.random() < _P_REAL
        self._seen: set[tuple[float, int]] = set()
        self._seen_errors: set[float] = set()
        self._least_losses = np.full(_LARGEST_TRACKED + 1, math.inf)
        self.pool: list[Member] = []
        self.n_fits = 0
        self.is_exact = False

    def least_loss(self, complexity: float) -> float:
        """Of all the formulas so far that are no more complex."""
        return float(self._least_losses[max(2, min(math.ceil(complexity), _LARGEST_TRACKED))])

    def add(self, formula: Sum, *, exponents: bool = False) -> Member | None:
        freedom = self._freedom(formula, ()) if exponents else Freedom(True)
        return self._try(formula, freedom, math.inf, False)

    def child(
        self, parent: Member, moves: Sequence[Move], blocks: Blocks, mate: Sum = ()
    ) -> Member | None:
        """Return None if no move applies, or if the child is known or too poor."""
        rng, scored = self._rng, parent.scored
        parent.n_children += 1
        if parent.linearisation is None:
            parent.linearisation = self._fitter.linearise(scored.formula, Freedom(True, True))
        context = Context(parent.linearisation, blocks, self.price, rng, mate)
        sites = context.parent.sites + context.parent.whole_sums
        with contextlib.suppress(ArithmeticError):
            drawn = rng.choices(moves, [move.weight for move in moves], k=3)
            for move, site in itertools.product(drawn, rng.sample(sites, len(sites))):
                if (changed := move.apply(site, context)) is None:
                    continue
                child, freedom = replaced(scored.formula, site.path, changed), Freedom(True)
                if rng.random() < _P_EXPONENTS:
                    freedom = self._freedom(child, {id(site.term) for site in sites})
                worst = scored.loss - self.price * (move.growth - 1)
                if move.growth <= 0:
                    worst = max(worst, self.least_loss(scored.complexity - 4) + _SLACK)
                return self._try(child, freedom, math.exp(worst), move.growth > 0)
        return None

    def shorten(self, blocks: Blocks, most_children: int, deadline: float) -> None:
        """Look for shorter forms of the best formula."""

        def priority(member: Member) -> float:
            return member.scored.score(self.price) + self.price * member.n_children

        for member in self.pool:
            member.n_children = 0
        size = min(self.pool, key=priority).scored.size
        for _ in range(min(most_children, size * (5 if self.is_exact else 1))):
            if time.monotonic() > deadline:
                return
            self.child(min(self.pool, key=priority), SHRINKING_MOVES, blocks)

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

    def _try(
        self, formula: Sum, freedom: Freedom, worst_error: float, has_grown: bool
    ) -> Member | None:
        """Fit, round and simplify a formula, and add it to the pool if it is new."""

        def is_new(error: float) -> bool:
            # A larger formula with a known error has most likely been rounded back to a known one.
            return not has_grown or round(math.log(error + self._floor), 3) not in self._seen_errors

        effort = Effort(
            _N_STEPS, _TOLERANCE, worst_error, self.price, self._floor, self._real_exponents
        )
        self.n_fits += 1
        fitted = self._fitter.fit_if_promising(formula, freedom, effort, is_new)
        if fitted is None:
            return None
        try:
            formula = simplified(fitted, self._limits)
            scored = self._limits.scored(formula, self._fitter.measure(formula), self._floor)
        except ArithmeticError:
            return None
        if scored is None or (key := (round(scored.loss, 2), scored.size)) in self._seen:
            return None
        self._seen.add(key)
        self._seen_errors.add(round(math.log(scored.error + self._floor), 3))
        larger = self._least_losses[min(math.ceil(scored.complexity), _LARGEST_TRACKED) :]
        np.minimum(larger, scored.loss, out=larger)
        self.is_exact |= scored.error <= self._floor
        self.pool.append(Member(scored, np.array(self._limits.tree(formula))))
        return self.pool[-1]
