"""The leader's search where the reply moves in steps, as routes and purchases do.

The `y` that share a reply form a piece. The leader's objective is smooth on each and jumps between
them, so the optimum is often a corner of a small piece, in which every sample looks poor. Each
piece therefore gets a linear model, and planes that part its points from those of other pieces.
The piece whose best corner promises most is tried there, which moves either the model or a plane.
"""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
from scipy.optimize import linprog, nnls

from hblemo_sampler._algorithm.box import HUGE, Array, Box, Mask
from hblemo_sampler._algorithm.frugal.offspring import Child
from hblemo_sampler._algorithm.members import Outcome

#: Replies that agree to so many digits of their ranges are the same.
DIGITS = 6
#: A lower variable moves in steps if it has this many times fewer values than there are `y`.
REPEATS = 3
#: For each upper variable: the points remembered, those of a piece that a plane must part, and the
#: proposals that may go by with no new record, in one piece and in all.
MEMORY, PLANE_POINTS, PIECE_PATIENCE, PATIENCE = 400, 15, 8, 150
MAX_NEIGHBOURS = 24
#: A piece is given up once this many draws of its planes in a row promise no record.
N_DRAWS = 4
#: Planes from few points cut a piece far too short, so its promised gain counts this many times.
OPTIMISM = 5.0
#: The least gain worth a trial, as a share of the spread of the pieces' best values.
GAIN = 1e-4
#: The objective is curved if linear models miss by this share of its variation.
CURVED = 0.05


@dataclass
class _Piece:
    value: float = np.inf
    hope: float = -np.inf
    radius: float = 1.0
    n_hopeless: int = 0
    n_idle: int = 0


class Pieces:
    """For a leader with one objective. Only its continuous variables are moved."""

    def __init__(self, box: Box) -> None:
        self._box, self._n = box, int(box.continuous.sum())
        self._outcomes: list[Outcome] = []
        self._pieces: dict[bytes, _Piece] = {}
        # By `y`: the piece that a proposal was meant for, and the gain that it promised there.
        self._promised: dict[bytes, tuple[bytes, float]] = {}
        self._record, self._n_idle = np.inf, 0
        #: Whether the latest call of `propose` had something to try.
        self.is_busy = False

    def note(self, outcome: Outcome) -> None:
        if outcome.reply.certified and len(outcome.values) == 1 and abs(outcome.values[0]) < HUGE:
            self._outcomes.append(outcome)

    def withdraw(self, numbers: Collection[int]) -> None:
        self._outcomes = [each for each in self._outcomes if each.number not in numbers]
        self._pieces.clear()
        self._record = np.inf

    def propose(self, count: int, has_choice: bool, rng: np.random.Generator) -> list[Child]:
        """At most `count` children; none if the reply is smooth."""
        self.is_busy = False
        table = None if has_choice else self._table()
        if table is None:
            return []
        self._take_stock(table)
        children: list[Child] = []
        for _ in range(count * N_DRAWS):
            pieces = self._open(table)
            if not pieces or len(children) == count or self._n_idle > PATIENCE * self._n:
                break
            self.is_busy = True
            keys = sorted(pieces, key=lambda key: (pieces[key].hope, pieces[key].value))
            key = keys[min(rng.geometric(0.6), len(keys)) - 1]
            if (child := self._try(table, key, rng)) is not None:
                children.append(child)
        return [*children, self._scout(table, rng)] if table.is_linear else children

    def _scout(self, table: _Table, rng: np.random.Generator) -> Child:
        """Look for a new piece. The most extreme replies belong to the ends of the ranges."""
        rows = sorted(map(table.best, table.feasible), key=lambda row: table.values[row])
        row = rows[min(rng.geometric(0.4), len(rows)) - 1]
        is_moved = self._box.continuous & (rng.random(self._box.size) < rng.random())
        ends = rng.integers(2, size=self._box.size if rng.random() < 0.3 else 1)
        share = min(rng.uniform(0.3, 2), 1.0)
        y = table.y[row] + is_moved * share * (ends - table.y[row])
        return Child(y, table.x[row], table.y[row], table.x[row])

    def _table(self) -> _Table | None:
        if not self._n or len(self._outcomes) < 2 * REPEATS:
            return None
        del self._outcomes[: -MEMORY * self._n]
        y = np.array([each.reply.y for each in self._outcomes])
        x = np.array([each.reply.x for each in self._outcomes])
        n_places = len({row.tobytes() for row in y.round(2)})
        n_values = 1 + (np.diff(np.sort(x, axis=0), axis=0) > 10.0**-DIGITS).sum(axis=0)
        is_stepped = (n_values > 1) & (REPEATS * n_values <= n_places)
        return _Table(self._box, self._outcomes, y, x, is_stepped) if is_stepped.any() else None

    def _take_stock(self, table: _Table) -> None:
        for key, rows in table.feasible.items():
            piece, value = self._pieces.setdefault(key, _Piece()), table.values[rows].min()
            for row in rows[-8:]:
                meant, promise = self._promised.pop(table.y[row].tobytes(), (None, 0.0))
                if meant == key:
                    # Inside the piece, only the linear model can have been wrong.
                    is_kept = table.values[row] < (piece.value + promise) / 2
                    piece.radius = min(piece.radius * 2, 1.0) if is_kept else piece.radius / 3
            if value < piece.value - table.gain:
                piece.n_idle = piece.n_hopeless = 0
            piece.value = value
            if value < self._record - table.gain:
                self._record, self._n_idle = value, 0
        self._promised = dict(list(self._promised.items())[-64:])

    def _open(self, table: _Table) -> dict[bytes, _Piece]:
        # A linear model of a curved objective says nothing of corners far away.
        keys = sorted(table.feasible, key=lambda key: self._pieces[key].value)
        return {
            key: piece
            for key in (keys if table.is_linear else keys[:1])
            if (piece := self._pieces[key]).n_hopeless < N_DRAWS
            and piece.n_idle < PIECE_PATIENCE * (self._n + 1)
        }

    def _try(self, table: _Table, key: bytes, rng: np.random.Generator) -> Child | None:
        piece, best, slopes = self._pieces[key], table.best(key), table.slopes(key)
        centre, y = table.points[best], table.y[best].copy()
        if slopes is None:
            move = rng.standard_normal(self._n) * 10 ** rng.uniform(-3, -2)
            move = np.where(np.abs(centre + move - 0.5) > 0.5, -move, move)
        else:
            normals, room = table.planes(key, rng)
            bounds = np.column_stack([-centre, 1 - centre]).clip(-piece.radius, piece.radius)
            # A variable with no effect is left to chance, which shows what lies along it.
            slopes = slopes + 1e-4 * np.abs(slopes).max() * rng.standard_normal(self._n)
            move = linprog(slopes, normals, room, bounds=bounds).x
            promise = piece.value + (0.0 if move is None else slopes @ move)
            piece.hope = piece.value + OPTIMISM * (promise - piece.value)
            if piece.hope >= self._record - table.gain or promise >= piece.value - table.gain:
                piece.n_hopeless += 1
                return None
            piece.n_hopeless = 0
        piece.n_idle += 1
        self._n_idle += 1
        y[self._box.continuous] = (centre + move).clip(0.0, 1.0)
        if slopes is not None:
            self._promised[y.tobytes()] = key, promise
        return Child(y, table.x[best], table.y[best], table.x[best])


class _Table:
    """Outcomes by piece. Those that break the same constraints of the leader count as a piece."""

    def __init__(
        self, box: Box, outcomes: list[Outcome], y: Array, x: Array, is_stepped: Mask
    ) -> None:
        self.y, self.x, self.points = y, x, y[:, box.continuous]
        self._choices = y[:, ~box.continuous]
        self.values = np.array([each.values[0] for each in outcomes])
        # The offset keeps round values away from where rounding could part them.
        steps = np.hstack([self._choices, np.floor(x[:, is_stepped] * 10**DIGITS + 0.382)])
        groups: dict[bytes, list[int]] = {}
        for row, outcome in enumerate(outcomes):
            broken = [name for name, value in outcome.constraints.items() if value > 0]
            groups.setdefault(steps[row].tobytes() + repr(broken[:1]).encode(), []).append(row)
        self._slopes: dict[bytes, Array | None] = {}
        self._groups = {key: np.array(rows) for key, rows in groups.items()}
        self.feasible = {k: r for k, r in self._groups.items() if outcomes[r[0]].violation <= 0}
        bests = [self.values[rows].min() for rows in self.feasible.values()] or [0.0]
        self.gain = GAIN * float(np.median(bests) - min(bests)) + 1e-12 * abs(min(bests))
        self.is_linear = self._is_linear()

    def _is_linear(self) -> bool:
        """Whether planes fit the objective, on all the pieces that have points enough to tell."""
        missed = varied = 0.0
        for rows in self.feasible.values():
            if len(rows) > 2 * (self.points.shape[1] + 1):
                moves, changes = (
                    a[rows] - a[rows].mean(axis=0) for a in (self.points, self.values)
                )
                missed += ((moves @ np.linalg.lstsq(moves, changes)[0] - changes) ** 2).sum()
                varied += (changes**2).sum()
        return missed < CURVED**2 * varied

    def best(self, key: bytes) -> int:
        rows = self._groups[key]
        return int(rows[self.values[rows].argmin()])

    def slopes(self, key: bytes) -> Array | None:
        """Of the objective around a piece's best point; None until its points span the space."""
        if key not in self._slopes:
            rows, best = self._groups[key], self.best(key)
            moves = self.points[rows] - self.points[best]
            changes = self.values[rows] - self.values[best]
            weights = 1 / (np.linalg.norm(moves, axis=1) + 1e-3) ** 2
            fit, _, rank, _ = np.linalg.lstsq(weights[:, None] * moves, weights * changes, 1e-7)
            self._slopes[key] = fit if rank == moves.shape[1] else None
        return self._slopes[key]

    def planes(self, key: bytes, rng: np.random.Generator) -> tuple[Array, Array]:
        """Limits `normals @ move <= room` on a move from the best point, drawn at random."""
        best, own = self.best(key), self.slopes(key)
        moves = self.points - self.points[best]
        distances = np.linalg.norm(moves, axis=1)
        is_alike = (self._choices == self._choices[best]).all(axis=1)
        others = [
            other for other, rows in self._groups.items() if other != key and is_alike[rows[0]]
        ]
        others.sort(key=lambda other: distances[self._groups[other]].min())
        limit = PLANE_POINTS * (moves.shape[1] + 1)
        inside, planes = moves[np.append(self._groups[key][-limit:], best)], []
        for other in others[:MAX_NEIGHBOURS]:
            outside, theirs = moves[self._groups[other][-limit:]], self.slopes(other)
            plane = None
            if own is not None and theirs is not None:
                # Where the leader earns what the follower pays, pieces meet at this angle.
                plane = _plane_across(theirs - own, inside, outside, rng)
            if plane is None:
                plane = _any_plane(inside, outside, rng)
            if plane is not None:
                planes.append(plane / np.linalg.norm(plane))
        table = np.array(planes).reshape(-1, moves.shape[1] + 1)
        return table[:, :-1], -table[:, -1]


def _plane_across(
    direction: Array, inside: Array, outside: Array, rng: np.random.Generator
) -> Array | None:
    """Like `_any_plane`, among those that are square to `direction`."""
    for normal in direction, -direction:
        last, first = (inside @ normal).max(), (outside @ normal).min()
        if last < first:
            return np.append(normal, -last - rng.uniform(0.4, 0.9) * (first - last))
    return None


def _any_plane(inside: Array, outside: Array, rng: np.random.Generator) -> Array | None:
    """A normal and an offset, negative on `inside` and positive on `outside`, if there are any."""
    signs = np.repeat([-1.0, 1.0], [len(inside), len(outside)])
    rows = signs[:, None] * np.column_stack([np.vstack([inside, outside]), np.ones(len(signs))])
    widest = _shortest(rows, np.ones(len(rows)))
    if widest is None:
        return None
    # The widest plane would never be tested where it is too strict, so it is turned at random.
    aim = np.linalg.norm(widest) * rng.standard_normal(len(widest))
    turn = _shortest(rows, 1 - rows @ aim)
    return widest if turn is None else widest + aim + turn


def _shortest(rows: Array, least: Array) -> Array | None:
    """The shortest `w` with `rows @ w >= least`, by Lawson and Hanson's reduction to NNLS."""
    size = np.abs(least).max()
    system = np.vstack([rows.T, least / size])
    target = np.append(np.zeros(rows.shape[1]), 1.0)
    try:
        residual = system @ nnls(system, target)[0] - target
    except RuntimeError:  # Its iteration limit.
        return None
    return None if residual[-1] > -1e-14 else -size * residual[:-1] / residual[-1]
