from __future__ import annotations

import math
from contextlib import nullcontext
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hblemo_sampler._algorithm.box import HUGE, Array
from hblemo_sampler._algorithm.follower import Evaluate
from hblemo_sampler._algorithm.members import Reply
from hblemo_sampler._evaluations import Evaluations
from hblemo_sampler._problem import BilevelProblem
from hblemo_sampler._space import Space
from hblemo_sampler._turn import Turn

SHORT_FLOATS = (np.float16, np.float32)
#: An equality this near to 0 is met. Discrete variables could do nothing about the rest.
EQUALITY_ROUNDING = 1e-12
#: The `y`, and the `x` for each, that are tried before a follower counts as undefined everywhere.
N_PROBES = 50, 20


class BudgetSpent(Exception):
    """The follower's next call would exceed `max_follower_evaluations`."""


class CheckedFollower:
    """The user's follower as the algorithm sees it: on the unit box, checked and counted."""

    def __init__(
        self, problem: BilevelProblem, *, is_differenced: bool = False, turn: Turn | None = None
    ) -> None:
        self._turn = turn
        self._problem = problem
        self._is_differenced = is_differenced
        self.upper, self.lower = Space(problem.upper), Space(problem.lower)
        self.box = self.lower.box
        self.n_variables = len(problem.lower)
        self.n_evaluations = 0
        self.max_evaluations = math.inf
        self.is_exact = problem.solver is not None or not problem.lower
        self.has_several_replies = False
        self._n_columns: dict[str, int] = {}
        self._evaluations = Evaluations()
        self._solved: dict[bytes, tuple[Array, list[dict[str, Any]]]] = {}
        self._enqueued: dict[bytes, dict[str, Any]] = {}
        self._was_defined = False
        self._undefined: str | None = None

    def at(self, y: Array) -> Evaluate:
        params = self._upper_params(y)
        return partial(self._evaluate, self._key(params), params)

    def solve(self, y: Array) -> Array:
        if self._problem.solver is None:
            return np.zeros((1, 0))
        params = self._upper_params(y)
        key = self._key(params)
        if self._turn is not None:
            self._turn.wait_until_done(key)
        if key not in self._solved:
            self._spend(1)
            with nullcontext() if self._turn is None else self._turn.aside(key):
                result = self._problem.solver(dict(params))
                # Copied at once, since a solver may reuse its result.
                table = np.array([] if result is None else result, dtype=object)
            replies = self._checked_replies(table, params)
            points = np.array([self.lower.point(reply) for reply in replies])
            self._solved[key] = points.reshape(-1, self.n_variables), replies
            self.has_several_replies |= len(replies) > 1
        return self._solved[key][0]

    def enqueued(self, params: dict[str, Any]) -> Array:
        """The point of given upper values, which the follower then sees with no rounding."""
        y = self.upper.box.snap(self.upper.point(params))
        decoded = self.upper.params(y)
        self._enqueued[y.tobytes()] = {
            name: params[name] if self.upper.is_same(name, params[name], value) else value
            for name, value in decoded.items()
        }
        return y

    def params(self, reply: Reply) -> dict[str, Any]:
        """What the leader gets. A solver's values do not pass through the unit box."""
        upper = self._upper_params(reply.y)
        if solved := self._solved.get(self._key(upper)):
            for row in np.flatnonzero((solved[0] == reply.x).all(axis=1))[:1]:
                return upper | solved[1][int(row)]
        return upper | self.lower.params(reply.x)

    def check_defined(self, rng: np.random.Generator) -> None:
        """Refuse a follower that has no finite value anywhere: that is a bug, not a constraint."""
        for _ in range(N_PROBES[0]):
            if self._was_defined or self._undefined is None:
                return
            y = self.upper.box.snap(rng.random(self.upper.box.size))
            if self.is_exact:
                self.solve(y)
            else:
                self.at(y)(rng.random((N_PROBES[1], self.n_variables)))
        if not self._was_defined:
            raise ValueError(
                f"{self._undefined}, and no point tried had finite values. NaN and infinity mark "
                "a point as infeasible, but the follower must be defined somewhere in its ranges."
            )

    def _upper_params(self, y: Array) -> dict[str, Any]:
        return self._enqueued.get(y.tobytes()) or self.upper.params(y, tidy=True)

    def _key(self, params: dict[str, Any]) -> bytes:
        return self.upper.values(params).tobytes()

    def _spend(self, count: int) -> None:
        if self.n_evaluations + count > self.max_evaluations:
            raise BudgetSpent
        self.n_evaluations += count

    def _evaluate(self, key: bytes, y: dict[str, Any], unit: Array) -> tuple[Array, Array]:
        values = self._evaluations.get(key, self.box.decode(unit), partial(self._compute, y))
        n_objectives = self._n_columns["follower"]
        return values[:, :n_objectives], values[:, n_objectives:]

    def _compute(self, y: dict[str, Any], x: Array) -> Array:
        """The objectives, the inequalities, and each equality with both signs."""
        self._spend(len(x))
        x = self.lower.as_numbers(x)
        columns = [self._call("follower", y, x)]
        if self._problem.follower_constraints is not None:
            columns.append(self._call("follower_constraints", y, x))
        if self._problem.follower_equalities is not None:
            misses = self._call("follower_equalities", y, x)
            # Rounding a miss to 0 would distort slopes, and the KKT test would pass wrongly.
            columns += [misses - EQUALITY_ROUNDING, -misses - EQUALITY_ROUNDING]
        values = np.concatenate(columns, axis=1)
        is_defined = (np.abs(values) < HUGE).all(axis=1)
        self._was_defined = self._was_defined or bool(is_defined.any())
        values[~is_defined] = HUGE
        return values

    def _call(self, name: str, y: dict[str, Any], x: Array) -> Array:
        # Copies both ways: a function may write into its arguments, or reuse its result.
        result = getattr(self._problem, name)(dict(y), x.copy())
        is_differenced = self._is_differenced and self.box.continuous.any()
        if is_differenced and getattr(result, "dtype", None) in SHORT_FLOATS:
            raise ValueError(
                f"`{name}` returned {result.dtype}, which is too coarse for local search's finite "
                "differences. Compute in float64, or pass local_search=False."
            )
        values = _as_array(name, result)
        shape = values.shape
        if values.ndim == 1:
            values = values[:, None]
        if values.ndim != 2 or len(values) != len(x) or (name == "follower" and not values.size):
            raise ValueError(
                f"`{name}` returned shape {shape} for an `x` of shape {x.shape}. It must return "
                "one row for each row of `x`, such as np.column_stack([first, second])."
            )
        if self._n_columns.setdefault(name, values.shape[1]) != values.shape[1]:
            raise ValueError(
                f"`{name}` returned shape {shape}, but {self._n_columns[name]} columns before. "
                "The number of columns must not change."
            )
        if not self._was_defined and not (np.abs(values[0]) < HUGE).all():
            self._undefined = (
                f"`{name}` returned NaN or infinity: {values[0].tolist()} at y={y}, "
                f"x={x[0].tolist()}"
            )
        return values

    def _checked_replies(self, table: NDArray[Any], y: dict[str, Any]) -> list[dict[str, Any]]:
        if table.size == 0:
            return []
        if table.ndim > 2 or np.atleast_2d(table).shape[1] != self.n_variables:
            raise ValueError(
                f"`solver` returned shape {table.shape} at y={y}. It must return one row for "
                f"each reply and one column for each of {list(self._problem.lower)}."
            )
        replies = []
        for row in np.atleast_2d(table).tolist():
            try:
                reply = self.lower.checked(row)
            except ValueError as error:
                raise ValueError(
                    f"`solver` returned {row} at y={y}, but {error}. Change `lower` to match, or "
                    "return None for a y with no reply."
                ) from None
            if reply is None:
                self._undefined = f"`solver` returned NaN or infinity: {row} at y={y}"
            else:
                replies.append(reply)
        self._was_defined = self._was_defined or bool(replies)
        return replies


def _as_array(name: str, result: ArrayLike) -> Array:
    if result is None:
        raise ValueError(f"`{name}` returned None. It must return an array.")
    try:
        return np.array(result, dtype=float, order="C")
    except (TypeError, ValueError) as error:
        raise ValueError(f"`{name}` must return an array of numbers: {error}") from error
