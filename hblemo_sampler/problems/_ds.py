"""DS1 to DS5, at the sizes of the paper's experiments."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from optuna.distributions import FloatDistribution

from hblemo_sampler._algorithm.box import Array
from hblemo_sampler.problems._base import Benchmark, Range, on_lower_left_arc

K = 10


def _arcs(centres: Array, radii: Array, t: Array) -> Array:
    """The lower left quarters of circles."""
    quarter = np.column_stack([np.cos(t * np.pi / 2), np.sin(t * np.pi / 2)])
    return np.concatenate([c - r * quarter for c, r in zip(centres, radii, strict=True)])


class _Tracking(Benchmark):
    """The follower wants `x = y` in all but the first variables; `tau` is the leader's stake."""

    def __init__(self, upper: Sequence[Range], tau: float) -> None:
        super().__init__(upper, [(-K, K)] * K)
        self._tau = tau

    def _stake(self, y: Array, x: Array) -> float:
        return self._tau * float((x - y) @ (x - y))

    def _nearest_reply(self, y: Array, x: Array) -> Array:
        return np.append(np.clip(x[0], 0, y[0]), y[1:])


class DS1(_Tracking):
    def __init__(self, tau: float = 1.0) -> None:
        super().__init__([(1, 4), *[(-K, K)] * (K - 1)], tau)

    def _leader(self, y: Array, x: Array) -> tuple[Sequence[float], Sequence[float]]:
        shared = 1.1 + ((y[1:] - np.arange(1, K) / 2) ** 2).sum() + self._stake(y[1:], x[1:])
        angle = np.pi / 2 * x[0] / y[0]
        first = shared - np.cos(np.pi * y[0]) - 0.1 * np.cos(angle)
        return (first, shared - np.sin(np.pi * y[0]) - 0.1 * np.sin(angle)), ()

    def _follower(self, y: Array, x: Array) -> Sequence[Array]:
        d = x[1:] - y[1:, None]
        first = x[0] ** 2 + (d**2 + 10 * (1 - np.cos(np.pi / K * d))).sum(axis=0)
        return first, (x[0] - y[0]) ** 2 + (d**2 + 10 * np.abs(np.sin(np.pi / K * d))).sum(axis=0)

    def _optima(self, t: Array) -> Array:
        return _arcs(np.array([[1.1, 1.1]]), np.array([1.1]), t)


class DS2(_Tracking):
    def __init__(self, tau: float = 1.0) -> None:
        super().__init__([(0.001, K), *[(-K, K)] * (K - 1)], tau)

    @staticmethod
    def _centre(y1: float) -> tuple[float, float]:
        c, s = np.cos(0.2 * np.pi), np.sin(0.2 * np.pi)
        if y1 > 1:
            return y1 - 1 + c, 0.1 * (y1 - 1) - s
        bump = np.sqrt(abs(0.02 * np.sin(5 * np.pi * y1)))
        return c * y1 + s * bump, -s * y1 + c * bump

    def _leader(self, y: Array, x: Array) -> tuple[Sequence[float], Sequence[float]]:
        shared = (y[1:] ** 2 + 10 * (1 - np.cos(np.pi / K * y[1:]))).sum()
        shared += self._stake(y[1:], x[1:])
        v1, v2 = self._centre(y[0])
        angle = 2 * np.pi * x[0] / y[0]
        return (v1 + shared - 0.25 * np.cos(angle), v2 + shared - 0.25 * np.sin(angle)), ()

    def _follower(self, y: Array, x: Array) -> Sequence[Array]:
        squares = (x - y[:, None]) ** 2
        return x[0] ** 2 + squares[1:].sum(axis=0), np.arange(1.0, K + 1) @ squares

    def _optima(self, t: Array) -> Array:
        centres = [self._centre(y1) for y1 in (0.001, 0.2, 0.4, 0.6, 0.8, 1.0)]
        return _arcs(np.array(centres), np.full(6, 0.25), t)


class DS3(_Tracking):
    _is_follower_constrained = True

    def __init__(self, tau: float = 1.0) -> None:
        super().__init__([FloatDistribution(0, K, step=0.1), *[(0, K)] * (K - 1)], tau)

    @staticmethod
    def _radius(y1: Array) -> Array:
        return np.asarray(0.1 + 0.15 * np.abs(np.sin(2 * np.pi * (y1 - 0.1))))

    def _leader(self, y: Array, x: Array) -> tuple[Sequence[float], Sequence[float]]:
        shared = ((y[2:] - np.arange(3, K + 1) / 2) ** 2).sum() + self._stake(y[2:], x[2:])
        radius, angle = self._radius(y[0]), 4 * np.arctan2(y[1] - x[1], y[0] - x[0])
        values = y[0] + shared - radius * np.cos(angle), y[1] + shared - radius * np.sin(angle)
        return values, (1 - y[0] ** 2 - y[1],)

    def _follower(self, y: Array, x: Array) -> Sequence[Array]:
        rest = ((x[2:] - y[2:, None]) ** 2).sum(axis=0)
        return x[0] + rest, x[1] + rest

    def _constraints(self, y: Array, x: Array) -> Sequence[Array]:
        return ((x[0] - y[0]) ** 2 + (x[1] - y[1]) ** 2 - 0.2**2,)

    def _optima(self, t: Array) -> Array:
        # Later radii tie with that at 1.3, and rounding would let a stray point through.
        y1 = np.arange(14) / 10
        return _arcs(np.column_stack([y1, np.maximum(0, 1 - y1**2)]), self._radius(y1), t)

    def _nearest_reply(self, y: Array, x: Array) -> Array:
        return np.append(y[:2] + on_lower_left_arc(x[:2] - y[:2], 0.2), y[2:])


class DS4(Benchmark):
    """The follower ignores x2 to x5, so only the leader's selection can set them.

    The paper lets x1 be negative, which gives points that its own front lacks.
    """

    def __init__(self) -> None:
        super().__init__([(1, 2)], [(0, 1), *[(-9, 9)] * 8])

    def _leader(self, y: Array, x: Array) -> tuple[Sequence[float], Sequence[float]]:
        factor = y[0] * (1 + x[1:5] @ x[1:5])
        return (factor * (1 - x[0]), factor * x[0]), (self._shortfall(y[0], x[0]),)

    def _shortfall(self, y: float, x1: float) -> float:
        return 1 - (1 - x1) * y - x1 * y / 2

    def _follower(self, y: Array, x: Array) -> Sequence[Array]:
        factor = y[0] * (1 + (x[5:] ** 2).sum(axis=0))
        return factor * (1 - x[0]), factor * x[0]

    def _optima(self, t: Array) -> Array:
        return np.column_stack([t, 2 - 2 * t])

    def _nearest_reply(self, y: Array, x: Array) -> Array:
        return np.append(x[:5], np.zeros(4))


class DS5(DS4):
    """DS4 under a staircase constraint. As printed, the constraint excludes the paper's front."""

    def _shortfall(self, y: float, x1: float) -> float:
        return float(2 - y - (np.floor(5 * (1 - x1) * y + 1e-9) + 1) / 5)

    def _optima(self, t: Array) -> Array:
        # For y > 1 the segment's end ties with the start of the one before, which dominates it.
        pieces = [(y, 1.8 - y + 0.2 * (t if y == 1 else t[:-1])) for y in np.arange(5, 10) / 5]
        return np.concatenate([np.column_stack([first, y - first]) for y, first in pieces])
