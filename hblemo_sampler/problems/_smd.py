"""SMD1 to SMD12 (Sinha, Malo and Deb, 2014): one objective at each level, at any size.

The leader's variables are `a` then `b`, and the follower's `c` then `d`. `b` and `d` are equally
many, and a link between them is what makes the follower's reply depend on the leader.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize

from hblemo_sampler._algorithm.box import Array
from hblemo_sampler.problems._base import Benchmark

Term = Callable[[Array], Array]

_WIDE = (-5.0, 10.0)
#: How far a range stays from an open end, where a tangent or a logarithm has a pole.
_OPEN = 1e-5


def _squares(v: Array) -> Array:
    return np.asarray((v**2).sum(axis=0))


def _cube(v: Array) -> Array:
    return v**3


def _around_two(v: Array) -> Array:
    return _squares(v - 2)


def _rastrigin(v: Array) -> Array:
    return np.asarray(len(v) + _squares(v) - np.cos(2 * np.pi * v).sum(axis=0))


def _rosenbrock(v: Array) -> Array:
    return _squares(v[1:] - v[:-1] ** 2) + _squares(v[:-1] - 1)


def _griewank(v: Array) -> Array:
    waves = np.cos(v / np.sqrt(1 + np.arange(len(v))))
    return np.asarray(1 + _squares(v) / 400 - waves.prod())


def _ackley(v: Array) -> Array:
    funnel = 20 * np.exp(-0.2 * np.sqrt(_squares(v) / len(v)))
    return np.asarray(20 + np.e - funnel - np.exp(np.cos(2 * np.pi * v).mean()))


def _off_rings(v: Array) -> Array:
    """At most 0 where the squared length has a fractional part below one half."""
    return np.asarray(np.floor(_squares(v) + 0.5) - _squares(v))


def _below_cubes(v: Array) -> Array:
    """At most 0 for each variable that reaches the sum of the others' cubes."""
    return np.asarray((v**3).sum(axis=0) - v**3 - v)


class _Link(NamedTuple):
    """The gap `of_b(b) - of_d(d)`, which the follower wants to close."""

    of_d: Term
    inverse: Term
    b_range: tuple[float, float]
    d_range: tuple[float, float]
    of_b: Term = np.positive


_TANGENT = _Link(np.tan, np.arctan, _WIDE, (_OPEN - np.pi / 2, np.pi / 2 - _OPEN))
_LOGARITHM = _Link(np.log, np.exp, (-5, 1), (_OPEN, np.e))


class SMD(Benchmark):
    """The form that all twelve share."""

    _n_objectives = 1
    _link = _TANGENT
    #: 1 if the leader gains when the follower does, and -1 if it gains from the follower's errors.
    _sympathy = -1.0
    _least_c = 1
    _best_c = 0.0
    _leader_on_a = _leader_on_c = _follower_on_a = _follower_on_c = staticmethod(_squares)

    def __init__(self, n_upper: int = 2, n_lower: int = 3) -> None:
        if not isinstance(n_upper, int | np.integer) or n_upper < 2:
            raise ValueError(f"`n_upper` must be an integer of at least 2, but got {n_upper!r}.")
        self._n_linked: int = n_upper // 2
        least = self._n_linked + self._least_c
        if not isinstance(n_lower, int | np.integer) or n_lower < least:
            raise ValueError(
                f"With n_upper={n_upper}, {type(self).__name__} needs an integer `n_lower` of at "
                f"least {least}, but got {n_lower!r}."
            )
        self._n_a: int = n_upper - self._n_linked
        self._n_c: int = n_lower - self._n_linked
        super().__init__(
            [_WIDE] * self._n_a + [self._link.b_range] * self._n_linked,
            [_WIDE] * self._n_c + [self._link.d_range] * self._n_linked,
        )

    def _optima(self, t: Array) -> Array:
        return np.array([[self._optimum()]])

    def _optimum(self) -> float:
        return 0.0

    def _gap(self, y: Array, x: Array) -> Array:
        return (self._link.of_b(y[self._n_a :]) - self._link.of_d(x[self._n_c :]).T).T

    def _leader(self, y: Array, x: Array) -> tuple[Sequence[float], Sequence[float]]:
        shared = self._leader_on_c(x[: self._n_c]) + _squares(self._gap(y, x))
        own = self._leader_on_a(y[: self._n_a]) + _squares(y[self._n_a :])
        return [float(own + self._sympathy * shared)], self._leader_constraints(y, x)

    def _leader_constraints(self, y: Array, x: Array) -> list[float]:
        return []

    def _follower(self, y: Array, x: Array) -> Sequence[Array]:
        own = self._follower_on_a(y[: self._n_a]) + self._follower_on_c(x[: self._n_c])
        return [own + _squares(self._gap(y, x))]

    def _nearest_reply(self, y: Array, x: Array) -> Array:
        d = self._link.inverse(self._link.of_b(y[self._n_a :]) - self._best_gap(y, x))
        return np.append(np.full(self._n_c, self._best_c), d)

    def _best_gap(self, y: Array, x: Array) -> Array:
        return np.zeros(self._n_linked)


class SMD1(SMD):
    _sympathy = 1.0


class SMD2(SMD):
    _link = _LOGARITHM


class SMD3(SMD1):
    _link = _TANGENT._replace(of_b=np.square)
    _follower_on_c = staticmethod(_rastrigin)


class SMD4(SMD):
    _link = _Link(np.log1p, np.expm1, (-1, 1), (0, np.e), np.abs)
    _follower_on_c = staticmethod(_rastrigin)


class SMD5(SMD):
    _link = _Link(np.square, np.sqrt, _WIDE, _WIDE, np.abs)
    _least_c, _best_c = 2, 1.0
    _leader_on_c = _follower_on_c = staticmethod(_rosenbrock)

    def _nearest_reply(self, y: Array, x: Array) -> Array:
        reply = super()._nearest_reply(y, x)
        reply[self._n_c :] = np.copysign(reply, x)[self._n_c :]
        return reply


class SMD6(SMD):
    """The follower asks of the last two of `c` only that they be equal."""

    _link = _Link(np.positive, np.positive, _WIDE, _WIDE)
    _least_c = 2
    _leader_on_c = staticmethod(lambda v: _squares(v[:-2]) - _squares(v[-2:]))
    _follower_on_c = staticmethod(lambda v: _squares(v[:-2]) + (v[-1] - v[-2]) ** 2)

    def _nearest_reply(self, y: Array, x: Array) -> Array:
        reply, pair = super()._nearest_reply(y, x), slice(self._n_c - 2, self._n_c)
        reply[pair] = x[pair].mean()
        return reply


class SMD7(SMD2):
    _leader_on_a = staticmethod(_griewank)
    _follower_on_a = staticmethod(lambda v: (v**3).sum())


class SMD8(SMD):
    _link = _Link(_cube, np.cbrt, _WIDE, _WIDE)
    _least_c, _best_c = 2, 1.0
    _leader_on_a = staticmethod(_ackley)
    _follower_on_a = staticmethod(lambda v: np.abs(v).sum())
    _leader_on_c = _follower_on_c = staticmethod(_rosenbrock)


class SMD9(SMD):
    """Each level must keep to rings around the origin."""

    _link = _Link(np.log1p, np.expm1, (-5, 1), (_OPEN - 1, np.e - 1))
    _is_follower_constrained = True

    def _leader_constraints(self, y: Array, x: Array) -> list[float]:
        return [float(_off_rings(y))]

    def _constraints(self, y: Array, x: Array) -> Sequence[Array]:
        return [_off_rings(x)]

    def _nearest_reply(self, y: Array, x: Array) -> Array:
        free = super()._nearest_reply(y, x)
        if _off_rings(free) <= 0:
            return free
        # It then lies on the edge of a ring beside it, where only the length of `c` matters.
        outer = float(np.ceil(_squares(free)))
        b, d = y[self._n_a :], free[self._n_c :]
        starts = [d, x[self._n_c :], d * np.sqrt(outer / _squares(d))]
        found = [self._on_edge(b, edge, start) for edge in (outer - 0.5, outer) for start in starts]
        _, spare, d = min(found, key=lambda each: each[0])
        c = x[: self._n_c] if x[: self._n_c].any() else np.ones(self._n_c)
        return np.append(c * np.sqrt(spare / _squares(c)), d)

    def _on_edge(self, b: Array, edge: float, start: Array) -> tuple[float, float, Array]:
        """The follower's cost at the squared length `edge`, the part of that left to `c`, and d."""
        d = minimize(
            lambda d: _squares(b - np.log1p(d)) + edge - _squares(d),
            start.clip(*self._link.d_range),
            method="SLSQP",
            jac=lambda d: -2 * (b - np.log1p(d)) / (1 + d) - 2 * d,
            bounds=[self._link.d_range] * len(b),
            constraints={"type": "ineq", "fun": lambda d: edge - _squares(d)},
            options={"ftol": 1e-14},
        ).x
        d *= np.sqrt(edge / max(float(_squares(d)), edge))
        spare = max(float(edge - _squares(d)), 0.0)
        return float(_squares(b - np.log1p(d))) + spare, spare, d


class SMD10(SMD):
    """Both optima lie at a corner of the constraints on the cubes."""

    _least_c = 2
    _is_follower_constrained = True
    _follower_on_c = staticmethod(_around_two)

    def __init__(self, n_upper: int = 2, n_lower: int = 3) -> None:
        super().__init__(n_upper, n_lower)
        self._best_y = 1 / math.sqrt(n_upper - 1)
        self._best_c = 1 / math.sqrt(self._n_c - 1)

    def _optimum(self) -> float:
        return len(self._upper) * (self._best_y - 2) ** 2 + self._n_c * self._best_c**2

    def _leader(self, y: Array, x: Array) -> tuple[Sequence[float], Sequence[float]]:
        value = _around_two(y) + _squares(x[: self._n_c]) - _squares(self._gap(y, x))
        return [float(value)], list(_below_cubes(y))

    def _constraints(self, y: Array, x: Array) -> Sequence[Array]:
        return list(_below_cubes(x[: self._n_c]))


class _OnSphere(SMD):
    """The follower must leave a gap of length 1, and does not mind in which direction."""

    _is_follower_constrained = True

    def _constraints(self, y: Array, x: Array) -> Sequence[Array]:
        return [*super()._constraints(y, x), 1 - _squares(self._gap(y, x))]

    def _best_gap(self, y: Array, x: Array) -> Array:
        gap = self._gap(y, x) if self._gap(y, x).any() else np.ones(self._n_linked)
        return np.asarray(gap / np.linalg.norm(gap))


class SMD11(_OnSphere):
    _link = _Link(np.log, np.exp, (-1, 1), (1 / np.e, np.e))

    def _optimum(self) -> float:
        return -1.0

    def _leader_constraints(self, y: Array, x: Array) -> list[float]:
        return list(self._n_linked**-0.5 - self._gap(y, x))


class SMD12(_OnSphere, SMD10):
    _link = _Link(np.tan, np.arctan, (-1, 1), (_OPEN - np.pi / 4, np.pi / 4 - _OPEN))

    def _optimum(self) -> float:
        # The gap is best made up by one `d` alone. The paper spreads it evenly, which costs more.
        rest = (self._n_linked - 1) * self._best_y**2
        return super()._optimum() - 1 + float(np.sqrt(1 - rest)) - self._best_y

    def _leader(self, y: Array, x: Array) -> tuple[Sequence[float], Sequence[float]]:
        (value,), constraints = super()._leader(y, x)
        value += np.tan(np.abs(x[self._n_c :])).sum()
        return [value], [*constraints, *-self._gap(y, x)]


SUITE = (SMD1, SMD2, SMD3, SMD4, SMD5, SMD6, SMD7, SMD8, SMD9, SMD10, SMD11, SMD12)
