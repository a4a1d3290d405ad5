"""The outer loop: plan a round of runs, judge what they find on all rows, and go on while it helps.

A round's plans depend only on the rounds before it, and its results are taken in order. So the
model is the same on any number of processes.
"""

from __future__ import annotations

import math
import random
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from neatgp_objective._checks import Options
from neatgp_objective._engine.kernels import ABS, COS, EXP, LOG, N_FUNCTIONS, SIN, TAN, TANH
from neatgp_objective._primitives import FUNCTIONS
from neatgp_objective._search.evolution import Harvest, Plan, run
from neatgp_objective._search.expression import columns_of
from neatgp_objective._search.fitting import Fitter
from neatgp_objective._search.noise import ROBUST, SQUARED, Fronts
from neatgp_objective._search.scoring import Limits, node_price
from neatgp_objective._search.table import Rows, by_relevance, origins_of, sample

_MOST_ROWS = 10_000  # on which the fronts are fitted and judged
_FRESH_ROWS, _RESUMED_ROWS = 128, 600
_PRICE = 0.04  # of a node in log(error), around which each run draws its own
_DEFAULT_SIZE = 50
_OVERSIZE = 10  # runs may pass max_size by so many nodes, which shows whether it is too small
_FEW_COLUMNS, _MOST_COLUMNS = 6, 12
_SHORT = 8  # nodes
_RUNS_ONCE_EXACT = 2
# Of the runs that may use these functions. Most of them can imitate one another.
_SHARES = {(EXP,): 0.85, (SIN, COS): 0.65, (LOG,): 0.6, (TANH,): 0.45, (TAN,): 0.6, (ABS,): 0.5}


class Budget(NamedTuple):
    n_restarts: int
    n_refinements: int
    deadline: float  # on time.time()


class Search:
    def __init__(
        self, rows: Rows, options: Options, loss: str, max_size: int | None, seed: int
    ) -> None:
        self._options = options
        self._rng, self._array_rng = random.Random(seed), np.random.default_rng(seed)
        origins = origins_of(rows[0])
        X = rows[0] - origins
        self._all = Fitter(*sample((X, *rows[1:]), _MOST_ROWS, self._array_rng, with_ends=True))
        limits = Limits(
            functions={FUNCTIONS[name].symbol for name in options.functions},
            max_size=max_size or sys.maxsize,
            ranges=list(zip(X.min(axis=0).tolist(), X.max(axis=0).tolist(), strict=True)),
            origins={
                N_FUNCTIONS + k: origin for k, origin in enumerate(origins.tolist()) if origin
            },
            many_rows=len(X) > 2 * X.shape[1],
        )
        self.fronts = Fronts(self._all, limits, loss)
        self.fronts.review()
        self._linear = self.fronts.leader.best()
        if max_size is None:
            self.fronts.limit_size(max(_DEFAULT_SIZE, self._linear.size + _DEFAULT_SIZE // 2))

    def runs(
        self, budget: Budget, make: Callable[[list[Plan]], Iterable[Harvest]]
    ) -> Iterator[Harvest]:
        """Yield after each run. ``make`` makes the runs of a round."""
        fronts, n_runs, last_gain = self.fronts, 0, 0
        # Longer searches have larger rounds, so that more processes can share them.
        round_size = min(max(4, budget.n_restarts // 8), 16)
        while True:
            places = range(n_runs, min(n_runs + round_size, budget.n_restarts))
            ranking = self._ranking()
            for harvest in make([self._plan(place, ranking, budget) for place in places]):
                n_runs += 1
                before, loss = fronts.leader.best(), fronts.loss
                fronts.offer(harvest.formulas)
                gain = fronts.leader.score(before) - fronts.leader.score(fronts.leader.best())
                if n_runs == places.stop:
                    fronts.review()
                if fronts.loss != loss or gain > 2 * fronts.leader.price:
                    last_gain = n_runs
                patience = max(2.0, budget.n_restarts / 3)
                if fronts.is_settled():  # a long formula may yet have a shorter form
                    patience = _RUNS_ONCE_EXACT * (fronts.leader.best().size > _SHORT)
                is_over = n_runs - last_gain >= patience or n_runs == budget.n_restarts
                is_over |= time.time() > budget.deadline
                if is_over and n_runs < places.stop:
                    fronts.review()
                yield harvest
                if is_over:
                    return

    def _ranking(self) -> list[int]:
        front = self.fronts.leader
        if front.fitter.X.shape[1] <= _FEW_COLUMNS:
            return list(range(front.fitter.X.shape[1]))
        return by_relevance(
            front.fitter, front.fitter.y - front.fitter.output(front.best().formula)
        )

    def _plan(self, place: int, ranking: list[int], budget: Budget) -> Plan:
        """Of four runs, one goes on from the front, on more rows and with more patience for size.

        The others start afresh, each with its own rows, functions and price, lest the same
        approximation lead them all astray.
        """
        rng, fronts, front = self._rng, self.fronts, self.fronts.leader
        options, limits = self._options, front.limits
        limits = limits._replace(max_size=limits.max_size + _OVERSIZE)
        members = [member.formula for member in front.members if member.size <= limits.max_size]
        columns = self._columns(ranking)
        weights, y = front.fitter.weights, self._all.y
        price = _PRICE * math.exp(rng.uniform(-1, 1))
        if place % 4 == 3 and not fronts.is_settled():
            n_rows, seeds = max(_RESUMED_ROWS, 4 * front.best().size), members
            usual_size = front.best().size * rng.choice((0.5, 1.0)) + 12
            price = front.price * (price / front.price) ** (rng.random() / 2)
        else:
            n_rows, seeds = (
                _FRESH_ROWS,
                [self._linear.formula] * (self._linear.size < _DEFAULT_SIZE),
            )
            usual_size = rng.uniform(9, 20) + 2 * len(columns)
            options, limits = self._with_fewer_functions(limits)
            if place % 4 == 2 and fronts.loss == ROBUST:  # the outliers may have a formula
                weights = self._all.weights
            elif place % 4 == 1 and fronts.loss == SQUARED:  # small targets show a law's shape
                weights = weights / (1 + np.abs(y) / (np.median(np.abs(y)) or math.inf)) ** 2
        rows = sample((self._all.X, y, weights), n_rows, self._array_rng)
        return Plan(
            rows=rows,
            columns=columns,
            seeds=seeds,
            hints=members,
            options=options,
            limits=limits,
            price=max(price, node_price(len(rows[1]))),
            usual_size=usual_size,
            n_refinements=budget.n_refinements,
            deadline=budget.deadline,
            seed=rng.getrandbits(63),
        )

    def _columns(self, ranking: list[int]) -> list[int]:
        """Of a wide table, the best formula's inputs and those that say most of its residuals."""
        if len(ranking) <= _FEW_COLUMNS:
            return ranking
        used = columns_of(self.fronts.leader.best().formula)
        n_new = max(self._rng.randint(2, 5), _FEW_COLUMNS - len(used))
        used = self._rng.sample(used, min(len(used), _MOST_COLUMNS - n_new))
        return sorted({*used, *ranking[:n_new]})

    def _with_fewer_functions(self, limits: Limits) -> tuple[Options, Limits]:
        rng, options = self._rng, self._options
        left_out = {f for group, share in _SHARES.items() if rng.random() > share for f in group}
        names = tuple(name for name in options.functions if FUNCTIONS[name].symbol not in left_out)
        if not names:
            return options, limits
        symbols = {FUNCTIONS[name].symbol for name in names}
        return options._replace(functions=names), limits._replace(functions=symbols)


def compile_search(options: Options) -> None:
    """Call the compiled code once, so that a time limit need not pay for its compilation."""
    rows = np.arange(4.0)[:, None], np.array([1.0, 3.0, 0.0, 2.0]), np.ones(4)
    options = options._replace(population_size=100, n_generations=1)
    next(Search(rows, options, SQUARED, 5, 0).runs(Budget(1, 0, math.inf), partial(map, run)))
