from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from hblemo_sampler._algorithm.box import Array
from hblemo_sampler._algorithm.follower import Evaluate
from hblemo_sampler._problem import BilevelProblem
from hblemo_sampler._space import Space

N_REMEMBERED_SOLVES = 128
SHORT_FLOATS = (np.float16, np.float32)


class CheckedFollower:
    """The user's follower as the algorithm sees it: on the unit box, checked and counted."""

    def __init__(self, problem: BilevelProblem, *, is_differenced: bool = False) -> None:
        self._problem = problem
        self._is_differenced = is_differenced
        self.upper, self.lower = Space(problem.upper), Space(problem.lower)
        self.n_variables = len(problem.lower)
        self.n_evaluations = 0
        self.is_exact = problem.solver is not None or not problem.lower
        self._n_columns: dict[str, int] = {}
        self._solved: dict[bytes, Array] = {}

    def at(self, y: Array) -> Evaluate:
        return partial(self._evaluate, self.upper.params(y))

    def solve(self, y: Array) -> Array:
        if self._problem.solver is None:
            return np.zeros((1, 0))
        key = y.tobytes()
        if key not in self._solved:
            if len(self._solved) == N_REMEMBERED_SOLVES:
                del self._solved[next(iter(self._solved))]
            params = self.upper.params(y)
            self.n_evaluations += 1
            self._solved[key] = self._checked_replies(self._problem.solver(dict(params)), params)
        return self._solved[key]

    def _evaluate(self, y: dict[str, Any], unit: Array) -> tuple[Array, Array]:
        self.n_evaluations += len(unit)
        x = self.lower.box.decode(unit)
        f = self._call("follower", y, x)
        if self._problem.follower_constraints is None:
            return f, np.zeros((len(x), 0))
        return f, self._call("follower_constraints", y, x)

    def _call(self, name: str, y: dict[str, Any], x: Array) -> Array:
        # Copies both ways: a function may write into its arguments, or reuse its result.
        result = getattr(self._problem, name)(dict(y), x.copy())
        if self._is_differenced and getattr(result, "dtype", None) in SHORT_FLOATS:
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
        if not np.isfinite(values).all():
            row = np.isfinite(values).all(axis=1).argmin()
            raise ValueError(
                f"`{name}` returned NaN or infinity: {values[row].tolist()} at y={y}, "
                f"x={x[row].tolist()}. It must be finite everywhere within the bounds; narrow "
                "them, or return a finite value and rule the point out in `follower_constraints`."
            )
        return values

    def _checked_replies(self, result: ArrayLike, y: dict[str, Any]) -> Array:
        replies = _as_array("solver", result)
        if replies.size == 0:
            return np.zeros((0, self.n_variables))
        if replies.ndim > 2 or np.atleast_2d(replies).shape[1] != self.n_variables:
            raise ValueError(
                f"`solver` returned shape {replies.shape} at y={y}. It must return one row for "
                f"each reply and one column for each of {list(self._problem.lower)}."
            )
        replies, box = np.atleast_2d(replies), self.lower.box
        rounding = 1e-9 * (box.high - box.low)
        is_inside = ((replies >= box.low - rounding) & (replies <= box.high + rounding)).all(axis=1)
        if not is_inside.all():
            raise ValueError(
                f"`solver` returned {replies[is_inside.argmin()].tolist()} at y={y}, which is NaN "
                "or outside the bounds in `lower`. Widen them, or return no rows for this y."
            )
        return box.encode(replies.clip(box.low, box.high))


def _as_array(name: str, result: ArrayLike) -> Array:
    if result is None:
        raise ValueError(f"`{name}` returned None. It must return an array.")
    try:
        return np.array(result, dtype=float, order="C")
    except (TypeError, ValueError) as error:
        raise ValueError(f"`{name}` must return an array of numbers: {error}") from error
