"""Looking through a model for the configurations that are worth running."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from scipy.spatial import distance

from optuna_race._core.draws import Chooser
from optuna_race._core.runs.table import Axis, Point
from optuna_race._core.statistics.ranks import Floats, best_first
from optuna_race._variants.guided.layout import Layout
from optuna_race._variants.guided.model import Objective

_PARENTS = 12
_OTHER_BASINS, _MIN_GAP = 4, 0.5
_POOL = 200
_UNIFORM_SHARE = 0.05
_STEP = 0.2
_MIN_STEP = 1e-4
_MOVES_PER_CLIMB = 12
# A process is least sure at the ends of a range, and would send most candidates there.
_EDGE_PENALTY = 0.07
# The very end is often degenerate, such as no noise in a local search, which then hangs in a few
# runs that ranks hardly show. So it takes evidence to go there.
_END_PENALTY, _END_WIDTH = 0.2, 0.015
_BELOW_ONE = 1 - 1e-9
_DECIMALS = 7


class Search:
    """Rows that it returns have a value in every column, in case a condition was misjudged."""

    def __init__(
        self,
        layout: Layout,
        objectives: Sequence[Objective],
        rng: np.random.Generator,
        baseline: int | None = None,
        cautious: bool = False,
    ) -> None:
        """The row ``baseline`` is searched around even if it is not among the leaders."""
        self._layout, self._objectives, self._rng = layout, objectives, rng
        fitted = np.column_stack([o.cautious if cautious else o.fitted for o in objectives])
        self.ranking = best_first(fitted)
        """The layout's rows, best first."""
        self._leaders = layout.rows[self.ranking[: _PARENTS * len(objectives)]]
        self._cautious = cautious
        self._baseline = layout.rows[[] if baseline is None else [baseline] * 2]
        spread = np.sqrt(np.ma.masked_invalid(self._leaders).var(axis=0).filled(0))
        self._spread = np.where(spread > 0, spread.clip(_MIN_STEP, _STEP), _STEP)
        leading = fitted[self.ranking[: len(self._leaders)]]
        self._ideal, self._range = leading.min(axis=0), np.ptp(leading, axis=0) + 0.1

    def thompson(self, count: int) -> Floats:
        """Distinct rows, each the best of a pool under its own draw from the posterior."""
        layout, rng = self._layout, self._rng
        others = self._other_basins()
        starts = np.vstack([self._leaders[: len(self._leaders) // 2 + 1], others])
        parents = np.vstack([self._leaders, self._climbed(starts, 3), others, self._baseline])
        size = max(_POOL, 4 * count)
        pool = self._mutants(parents[rng.integers(len(parents), size=size)])
        n_uniform = int(_UNIFORM_SHARE * size)
        pool[:n_uniform] = rng.random((n_uniform, len(layout.names)))
        rows = layout.as_run(pool)
        distinct = list({row.tobytes(): index for index, row in enumerate(rows)}.values())
        pool, rows, count = pool[distinct], rows[distinct], min(count, len(distinct))
        features = layout.features(rows)
        samples = np.stack([p.samples(features, count, rng) for p in self._objectives], axis=-1)
        values = self._scalar(samples, self._trade_offs(count)) + self._edginess(rows)[:, None]
        chosen = []
        for column in values.T:
            chosen.append(column.argmin())
            values[chosen[-1]] = np.inf
        return self._filled(rows[chosen], pool[chosen])

    def peaks(self, count: int, n_steps: int) -> Floats:
        """Local optima of the posterior mean, climbed to from the leaders; best first."""
        return self._climbed(self._leaders[:count], n_steps)

    def _other_basins(self) -> Floats:
        """The best candidates that lie far from the leaders and from each other."""
        places, n_leaders = self._layout.known.position[self.ranking], len(self._leaders)
        gaps = distance.cdist(places, places[:n_leaders]).min(axis=1)
        far, found = max(_MIN_GAP, float(np.median(gaps))), list[int]()
        while len(found) < _OTHER_BASINS and (gaps > far).any():
            found.append(int((gaps > far).argmax()))
            gaps = np.minimum(gaps, distance.cdist(places, places[found[-1:]])[:, 0])
        return np.asarray(self._layout.rows[[self.ranking[index] for index in found]])

    def _climbed(self, starts: Floats, n_steps: int) -> Floats:
        rows = self._filled(starts)
        weights, climbers = self._trade_offs(len(rows)), np.arange(len(rows))
        values = self._expected(rows[None], weights)[0]
        for _ in range(n_steps):
            moves, columns = self._single_moves(rows)
            outcomes = self._expected(moves, weights)
            # Parameters mostly act on their own, so all the good moves are also tried at once.
            merged = rows.copy()
            for move in np.argsort(-outcomes, axis=0, kind="stable"):
                good = climbers[outcomes[move, climbers] < values]
                column = columns[move[good], good]
                merged[good, column] = moves[move[good], good, column]
            options = np.concatenate([[rows, merged], moves])
            outcomes = np.vstack([values, self._expected(merged[None], weights), outcomes])
            rows, values = options[outcomes.argmin(axis=0), climbers], outcomes.min(axis=0)
        rows = self._filled(self._layout.as_run(rows), rows)
        return rows[np.argsort(values, kind="stable")]

    def _expected(self, rows: Floats, weights: Floats) -> Floats:
        """Moves x climbers, from moves x climbers x parameters."""
        flat = self._layout.as_run(rows.reshape(-1, rows.shape[2]))
        features = self._layout.features(flat)
        means = np.column_stack(
            [objective.mean(features, self._cautious) for objective in self._objectives]
        )
        values = self._scalar(means.reshape(*rows.shape[:2], -1), weights)
        # Many moves change nothing, and rounding errors must not be what breaks those ties.
        return (values + self._edginess(flat).reshape(values.shape)).round(_DECIMALS)

    def _trade_offs(self, count: int) -> Floats:
        return self._rng.dirichlet(np.ones(len(self._objectives)), count)

    def _scalar(self, values: Floats, weights: Floats) -> Floats:
        """Augmented Chebyshev over the last axis, in the units of a single objective's scores."""
        scaled = (values - self._ideal) / self._range
        mixed = 0.9 * (weights * scaled).max(axis=-1) + 0.1 * scaled.mean(axis=-1)
        return np.asarray(mixed * self._range.mean())

    def _edginess(self, rows: Floats) -> Floats:
        off_centre = np.abs(rows[:, self._layout.ordered] - 0.5)
        edge = _EDGE_PENALTY * (2 * off_centre) ** 8
        end = _END_PENALTY * np.exp((off_centre - 0.5) / _END_WIDTH)
        return np.asarray(np.nansum(edge + end, axis=1))

    def _filled(self, rows: Floats, others: Floats | None = None) -> Floats:
        return np.where(
            np.isnan(rows), self._rng.random(rows.shape) if others is None else others, rows
        )

    def _steps(self, count: int) -> Floats:
        """Half are wide. The others shrink as the leaders agree."""
        rng = self._rng
        scale = np.where(rng.random((count, 1)) < 0.5, _STEP, self._spread)
        return np.asarray(
            scale * rng.lognormal(0, 0.6, (count, 1)) * rng.standard_normal(scale.shape)
        )

    def _mutants(self, parents: Floats) -> Floats:
        """Copies with anything from one parameter changed to all of them."""
        rng, rows = self._rng, self._filled(parents)
        count, width = rows.shape
        rate = np.exp(rng.uniform(-math.log(width), 0, (count, 1)))
        changed = rng.random(rows.shape) < rate
        changed[np.arange(count), rng.integers(width, size=count)] = True
        redrawn = rng.random(rows.shape) < np.maximum(0.25, 1 / (rate * width + 1))
        choices = np.where(redrawn, rng.random(rows.shape), rows)
        numbers = _reflected(rows + self._steps(count))
        return np.where(changed, np.where(self._layout.n_choices > 0, choices, numbers), rows)

    def _single_moves(self, rows: Floats) -> tuple[Floats, NDArray[np.int64]]:
        """Moves x rows x parameters, and the one column that each move changes."""
        rng, shape = self._rng, (_MOVES_PER_CLIMB, *rows.shape)
        numbers = _reflected(rows + self._steps(shape[0] * shape[1]).reshape(shape))
        moved = np.where(self._layout.n_choices > 0, rng.random(shape), numbers)
        columns = rng.integers(shape[2], size=shape[:2])
        return np.where(columns[:, :, None] == np.arange(shape[2]), moved, rows), columns


def near(point: Point, rng: np.random.Generator) -> Chooser:
    """A few of its parameters changed, and the others kept."""
    rate = math.exp(rng.uniform(-math.log(max(2, len(point))), 0))

    def choose(name: str, axis: Axis) -> float:
        if name in point and rng.random() >= rate:
            return point[name]
        if name in point and axis.ordered:
            return float(_reflected(np.array(point[name] + _STEP * rng.standard_normal())))
        return rng.random()

    return choose


def _reflected(coordinates: Floats) -> Floats:
    """Back into [0, 1). Clipping would pile candidates up on the bounds."""
    return np.asarray((1 - np.abs(1 - np.abs(coordinates))).clip(0, _BELOW_ONE))
