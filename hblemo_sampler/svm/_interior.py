"""The dual of a linear SVM by an interior-point method, as a start for SMO.

With few features the kernel has low rank, and SMO can need millions of steps. Newton steps do not
mind: some twenty of them, each a system in the features, end next to the optimum at any costs.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from hblemo_sampler.svm._kernels import Floats

_MAX_STEPS = 50
_GAP = 1e-9
#: How far a step goes towards the bound that limits it.
_DAMPING = 0.995
#: How the room to the lower and to the upper bound changes with a coefficient.
_SIGNS = np.array([[1.0], [-1.0]])


class _Iterate(NamedTuple):
    """Row 0 of `room` and `price` belongs to the lower bounds, and row 1 to the upper."""

    room: Floats
    price: Floats
    intercept: float

    def moved(self, step: _Iterate, damping: float) -> _Iterate:
        steepest = -min((step.room / self.room).min(), (step.price / self.price).min())
        length = damping / max(steepest, damping)
        room, price = self.room + length * step.room, self.price + length * step.price
        return _Iterate(room, price, self.intercept + length * step.intercept)

    def gap(self) -> float:
        return float(np.vdot(self.room, self.price)) / self.room.size


def worth_in_smo_steps(n_rows: int, n_features: int) -> int:
    """About as many steps of SMO as cost what `near_optimum` does."""
    return 150 + n_features**2 // 4 + 400_000 // n_rows


def near_optimum(X: Floats, t: Floats, lower: Floats, upper: Floats) -> Floats:
    """Coefficients by Mehrotra's method, with those that it drives to a bound put on it."""
    width = upper - lower
    extended = np.column_stack([X, np.ones(len(X))])
    point = _Iterate(np.tile(width / 2, (2, 1)), np.ones((2, len(X))), 0.0)
    for _ in range(_MAX_STEPS):
        if point.gap() < _GAP * width.mean():
            break
        try:
            point = _step(extended, t, lower + point.room[0], point)
        except np.linalg.LinAlgError:  # So near the end that rounding rules; SMO does the rest.
            break
    at_lower, at_upper = point.room < width * point.price
    return np.where(at_lower, lower, np.where(at_upper, upper, lower + point.room[0]))


def _step(extended: Floats, t: Floats, coef: Floats, point: _Iterate) -> _Iterate:
    room, price, intercept = point
    plane = coef @ extended
    excess, plane[-1] = plane[-1], intercept
    residual = t - extended @ plane
    softness = 1 / (price / room).sum(axis=0)
    system = extended.T @ (softness[:, None] * extended)
    system[np.diag_indices(len(system) - 1)] += 1.0

    def towards(products: Floats) -> _Iterate:
        """The Newton step to where `room * price` has these values."""
        wanted = products / room
        pull = residual + wanted[0] - wanted[1]
        target = (softness * pull) @ extended
        target[-1] += excess
        turn = np.linalg.solve(system, target)
        move = _SIGNS * (softness * (pull - extended @ turn))
        return _Iterate(move, wanted - price - price * move / room, turn[-1])

    trial = towards(np.zeros_like(room))
    centring = (point.moved(trial, 1.0).gap() / point.gap()) ** 3
    return point.moved(towards(centring * point.gap() - trial.room * trial.price), _DAMPING)
