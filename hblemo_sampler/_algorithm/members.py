"""What the leader is asked to evaluate, and the table of what it has evaluated."""

from __future__ import annotations

import hashlib
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from hblemo_sampler._algorithm.box import HUGE, Array, Indices, Mask
from hblemo_sampler._algorithm.follower import Subpopulation
from hblemo_sampler._algorithm.ranking import best_first


class Reply(NamedTuple):
    """The follower's `x` for the leader's `y`. `f` is empty where the follower is exact."""

    y: Array
    x: Array
    f: Array
    follower_violation: float
    certified: bool
    subpopulation_size: int = 1

    def fingerprint(self) -> bytes:
        """Equal for replies that the leader need not tell apart."""
        point = self.y.round(12).tobytes() + self.x.round(7).tobytes() + bytes([self.certified])
        return hashlib.blake2b(point, digest_size=8).digest()


class Outcome(NamedTuple):
    """A reply with the leader's objectives, to be minimised, and its constraints by name."""

    reply: Reply
    values: Sequence[float]
    constraints: Mapping[str, float]
    number: int
    #: Whether the reply has stood a search of the follower's whole range.
    is_searched: bool = False

    @property
    def violation(self) -> float:
        return sum(min(max(value, 0.0), HUGE) for value in self.constraints.values())


class Review(NamedTuple):
    """What came of searching the follower's range after a trial."""

    is_searched: bool = False
    #: The trials, this one or earlier ones, to whose replies the follower has better ones.
    refuted: tuple[int, ...] = ()


class Members(NamedTuple):
    """Outcomes as columns. The rows that share a `y` are a subpopulation."""

    y: Array
    x: Array
    f: Array
    follower_violation: Array
    certified: Mask
    subpopulation_size: Indices
    values: Array
    violation: Array
    number: Indices

    @classmethod
    def of(cls, outcomes: Sequence[Outcome]) -> Members:
        rows = [(*o.reply, o.values, o.violation, o.number) for o in outcomes]
        members = cls(*map(np.array, zip(*rows, strict=True)))
        return members._replace(values=members.values.clip(-HUGE, HUGE))

    @property
    def size(self) -> int:
        return len(self.y)

    def take(self, rows: Indices | Mask | slice) -> Members:
        return Members._make(column[rows] for column in self)

    def join(self, other: Members) -> Members:
        if self.size == 0:
            return other
        return Members._make(map(np.concatenate, zip(self, other, strict=True)))

    def without(self, numbers: Collection[int]) -> Members:
        return self.take(~np.isin(self.number, list(numbers)))

    def reply(self, row: int) -> Reply:
        violation, certified = float(self.follower_violation[row]), bool(self.certified[row])
        return Reply(self.y[row], self.x[row], self.f[row], violation, certified)

    def total_violation(self) -> Array:
        return self.violation + self.follower_violation

    def sorted(self) -> Members:
        """Best first, by the leader's rank and crowding distance."""
        return self.take(best_first(self.values, self.total_violation()))

    def subpopulations(self) -> dict[bytes, Indices]:
        """The rows of each `y`, in the order of first appearance."""
        groups: dict[bytes, list[int]] = {}
        for row, y in enumerate(self.y):
            groups.setdefault(y.tobytes(), []).append(row)
        return {key: np.array(rows) for key, rows in groups.items()}

    def for_follower(self, rows: Indices) -> Subpopulation:
        return Subpopulation(self.x[rows], self.f[rows], self.follower_violation[rows])


def no_members(n_upper: int, n_lower: int) -> Members:
    reply = Reply(np.zeros(n_upper), np.zeros(n_lower), np.zeros(0), 0.0, False)
    return Members.of([Outcome(reply, [0.0], {}, 0)]).take(slice(0))
