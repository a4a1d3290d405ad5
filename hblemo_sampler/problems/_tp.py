"""TP1 to TP4, which Deb and Sinha took from earlier work."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from hblemo_sampler._algorithm.box import Array
from hblemo_sampler.problems._base import Benchmark, on_lower_left_arc


class TP1(Benchmark):
    _is_follower_constrained = True

    def __init__(self) -> None:
        super().__init__([(0, 1)], [(-1, 1)] * 2)

    def _leader(self, y: Array, x: Array) -> tuple[Sequence[float], Sequence[float]]:
        return (x[0] - y[0], x[1]), (-1 - x[0] - x[1],)

    def _follower(self, y: Array, x: Array) -> Sequence[Array]:
        return x[0], x[1]

    def _constraints(self, y: Array, x: Array) -> Sequence[Array]:
        return (x[0] ** 2 + x[1] ** 2 - y[0] ** 2,)

    def _optima(self, t: Array) -> Array:
        return np.column_stack([t - 1 - np.hypot(t - 1, t), -t])

    def _nearest_reply(self, y: Array, x: Array) -> Array:
        return on_lower_left_arc(x, y[0])


class TP2(Benchmark):
    def __init__(self) -> None:
        super().__init__([(-1, 2)], [(-1, 2)] * 14)

    def _leader(self, y: Array, x: Array) -> tuple[Sequence[float], Sequence[float]]:
        shared = (x[0] - 1) ** 2 + x[1:] @ x[1:]
        return (shared + y[0] ** 2, shared + (y[0] - 1) ** 2), ()

    def _follower(self, y: Array, x: Array) -> Sequence[Array]:
        rest = (x[1:] ** 2).sum(axis=0)
        return x[0] ** 2 + rest, (x[0] - y[0]) ** 2 + rest

    def _optima(self, t: Array) -> Array:
        y = (1 + t) / 2
        return np.column_stack([(y - 1) ** 2 + y**2, 2 * (y - 1) ** 2])

    def _nearest_reply(self, y: Array, x: Array) -> Array:
        return np.append(np.clip(x[0], min(0, y[0]), max(0, y[0])), np.zeros(len(x) - 1))


class TP3(Benchmark):
    """No formula is known for its solution, so the front and the replies are numerical."""

    _is_follower_constrained = True

    def __init__(self) -> None:
        super().__init__([(0, 10)], [(0, 10)] * 2)

    def _leader(self, y: Array, x: Array) -> tuple[Sequence[float], Sequence[float]]:
        first = x[0] + x[1] ** 2 + y[0] + np.sin(x[0] + y[0]) ** 2
        second = np.cos(x[1]) * (0.1 + y[0]) * np.exp(-x[0] / (0.1 + x[1]))
        return (first, second), ((x[0] - 0.5) ** 2 + (x[1] - 5) ** 2 + (y[0] - 5) ** 2 - 16,)

    def _follower(self, y: Array, x: Array) -> Sequence[Array]:
        far = (5 - y[0]) ** 2
        first = ((x[0] - 2) ** 2 + (x[1] - 1) ** 2) / 4 + (x[1] * y[0] + far) / 16
        second = (x[0] ** 2 + (x[1] - 6) ** 4 - 2 * x[0] * y[0] - far) / 80
        return first + np.sin(x[1] / 10), second

    def _constraints(self, y: Array, x: Array) -> Sequence[Array]:
        return x[0] ** 2 - x[1], 5 * x[0] ** 2 + x[1] - 10, x[1] + y[0] / 6 - 5

    def _optima(self, t: Array) -> Array:
        # The leader's constraint rules out any y beyond this range.
        y, weight = np.meshgrid(np.linspace(1, 9, 401), np.linspace(0, 1, 501))
        y = y.reshape(1, -1)
        values, (constraint,) = self._leader(y, self._weighted_reply(y, weight.ravel()))
        return np.asarray(np.column_stack(values)[constraint <= 0])

    def _nearest_reply(self, y: Array, x: Array) -> Array:
        replies = self._weighted_reply(y, np.linspace(0, 1, 2001)).T
        return np.asarray(replies[np.linalg.norm(replies - x, axis=1).argmin()])

    def _weighted_reply(self, y: Array, weight: Array) -> Array:
        """The follower is convex, so minima of weighted sums are its whole Pareto set."""
        free_x1 = (40 * weight + (1 - weight) * y[0]) / (19 * weight + 1)

        def reply(x2: Array) -> Array:
            return np.array([np.minimum(free_x1, np.sqrt(np.minimum(x2, 2 - x2 / 5))), x2])

        def cost(x2: Array) -> Array:
            first, second = self._follower(y, reply(x2))
            return weight * first + (1 - weight) * second

        low, high = np.zeros_like(weight), np.full_like(weight, 5) - y[0] / 6
        for _ in range(24):
            middle = (low + high) / 2
            is_falling = cost(middle + 1e-7) < cost(middle)
            low, high = np.where(is_falling, middle, low), np.where(is_falling, high, middle)
        return reply(low)


class TP4(Benchmark):
    """Linear, and both levels maximise. The paper gives no upper bounds; 150 holds the solution."""

    _direction = "maximize"
    _is_follower_constrained = True

    def __init__(self) -> None:
        super().__init__([(0, 150)] * 2, [(0, 150)] * 3)

    def _leader(self, y: Array, x: Array) -> tuple[Sequence[float], Sequence[float]]:
        z = np.concatenate([y, x])
        values = z @ [1, 9, 10, 1, 3], z @ [9, 2, 2, 7, 4]
        return values, (z @ [3, 9, 9, 5, 3] - 1039, z @ [-4, -1, 3, -3, 2] - 94)

    def _follower(self, y: Array, x: Array) -> Sequence[Array]:
        return -(y @ [4, 6] + [7, 4, 8] @ x), -(y @ [6, 4] + [8, 7, 4] @ x)

    def _constraints(self, y: Array, x: Array) -> Sequence[Array]:
        return (
            y @ [3, -9] + [-9, -4, 0] @ x - 61,
            y @ [5, 9] + [10, -1, -2] @ x - 924,
            y @ [3, -3] + [0, 1, 5] @ x - 420,
        )

    def _optima(self, t: Array) -> Array:
        # Along the first leader's constraint, from y2 = 0 to the y2 at which x1 reaches 0.
        y2 = t * 955 / 33
        y1 = (2270.6 + 18.6 * y2) / 19.2
        x1, x2 = 134.4 - 0.8 * y1 - 0.6 * y2, 420 - 3 * y1 + 3 * y2
        return np.column_stack([y1 + 9 * y2 + 10 * x1 + x2, 9 * y1 + 2 * y2 + 2 * x1 + 7 * x2])

    def _nearest_reply(self, y: Array, x: Array) -> Array:
        room = 420 - 3 * y[0] + 3 * y[1]
        x2 = min(room, 150)
        x3 = (room - x2) / 5
        return np.array([(924 - 5 * y[0] - 9 * y[1] + x2 + 2 * x3) / 10, x2, x3])
