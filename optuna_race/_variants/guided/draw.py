"""Looking through the model for the configurations that are worth running."""

from collections.abc import Iterator

import numpy as np

from optuna_race._core.draws import Chooser, Draw, sobol_draws
from optuna_race._core.runs.evidence import Evidence
from optuna_race._core.runs.table import Point
from optuna_race._core.statistics.ranks import Floats, Indices, Mask
from optuna_race._model.model import Model, Values

# The share of the parameters that one of the first candidates changes, and their least number.
_FIRST_CHANGES, _FEWEST_CHANGES = (0.1, 0.4), 5
_N_STRANGERS = 64
_MOVES, _STEP = 48, 0.2
# A process is least sure at the ends of a range, which are often degenerate, such as no noise in a
# local search. So it takes evidence to go there.
_END_PRICE, _END_WIDTH = 0.25, 0.03
# Rounding errors must not be what breaks the ties between moves that change nothing.
_DECIMALS = 7
_EARLIER_STEPS, _LEAST_GAIN = 8, 0.03


def first_draws(evidence: Evidence, count: int, rng: np.random.Generator) -> Iterator[Draw]:
    """An even spread. With a baseline, each changes only some of the parameters."""
    for spread in sobol_draws(list(evidence.axes), count, rng):
        yield Draw(_partly(spread.choose, evidence.origin, rng))


def _partly(other: Chooser, origin: Point, rng: np.random.Generator) -> Chooser:
    rate = _rates(len(origin), 1, rng).item()
    return lambda name, axis: (
        origin[name] if name in origin and rng.random() > rate else other(name, axis)
    )


def _rates(n_parameters: int, count: int, rng: np.random.Generator) -> Floats:
    rates = rng.uniform(*_FIRST_CHANGES, (count, 1))
    return np.asarray(
        rates * max(1, _FEWEST_CHANGES / np.mean(_FIRST_CHANGES) / max(1, n_parameters))
    )


def optima(
    model: Model,
    count: int,
    rng: np.random.Generator,
    *,
    doubt: float,
    n_steps: int,
    prices: Floats | float,
) -> Floats:
    """The best configuration of each of ``count`` functions that the runs allow.

    The rows have a value in every column, in case a condition was misjudged.
    """
    layout = model.layout
    climbers = _Climbers(model, model.functions(count, rng, doubt), count, rng)
    climbers.prices = np.broadcast_to(prices, count)
    strangers = rng.random((_N_STRANGERS, len(layout.names)))
    kept = rng.random(strangers.shape) > _rates(len(layout.names), _N_STRANGERS, rng)
    strangers = np.where(kept & ~np.isnan(layout.origin), layout.origin, strangers)
    pool = np.vstack([layout.rows, strangers])
    spare = np.where(np.isnan(layout.origin), rng.random(pool.shape), layout.origin)
    pool = np.where(np.isnan(pool), spare, pool)
    scores, starts = climbers.scores(pool, None), []
    for column in scores.T:
        starts.append(column.argmin())
        scores[starts[-1]] = np.inf
    rows = pool[starts]
    for _ in range(n_steps):
        rows = climbers.climbed(rows)
    as_run = layout.as_run(rows)
    return np.where(np.isnan(as_run), rows, as_run)


def earlier_optima(model: Model, rng: np.random.Generator) -> Floats:
    """The best configuration by each earlier study's model, unless a candidate is as good by it."""
    layout = model.layout
    hints = layout.known.hints
    climbers = _EarlierClimbers(model, model.possible, hints.shape[1], rng)
    rows = layout.rows[hints.argmin(axis=0)]
    rows = np.where(np.isnan(rows), np.nan_to_num(layout.origin, nan=0.5), rows)
    for _ in range(_EARLIER_STEPS):
        rows = climbers.climbed(rows)
    reached = climbers.scores(rows, np.arange(len(rows)))[:, 0]
    return np.asarray(rows[reached < climbers.scores(layout.rows, None).min(axis=0) - _LEAST_GAIN])


class _Climbers:
    """Climber number ``i`` climbs function number ``i``, under its own trade-off."""

    prices: Floats

    def __init__(self, model: Model, values: Values, count: int, rng: np.random.Generator) -> None:
        self._model, self._values, self._rng = model, values, rng
        self._trade_offs = rng.dirichlet(np.ones(model.n_objectives), count)
        leading = model.standings.mean(axis=1)[model.rows_of(model.ranked(model.candidates))]
        leading = leading[: 12 * model.n_objectives]
        self._ideal, self._range = leading.min(axis=0), np.ptp(leading, axis=0) + 0.1

    def scores(self, rows: Floats, which: Indices | None) -> Floats:
        """Augmented Chebyshev, which for one objective is its score."""
        rows, own = (
            self._model.layout.as_run(rows),
            np.s_[None] if which is None else which[:, None],
        )
        scores = self._model.scores(self._values(rows, which), rows, self.prices[own])
        off_centre = np.abs(rows[:, self._model.layout.ordered] - 0.5)
        ends = np.exp((off_centre - 0.5) / _END_WIDTH) * self._moved(rows)
        scores += _END_PRICE * np.nansum(ends, axis=1)[:, None, None]
        scaled = (scores - self._ideal) / self._range
        mixed = 0.9 * (self._trade_offs[own] * scaled).max(axis=-1) + 0.1 * scaled.mean(axis=-1)
        return np.asarray(mixed.round(_DECIMALS))

    def climbed(self, rows: Floats) -> Floats:
        """After the best of many moves of one parameter, or of several of those together."""
        climbers, (moves, columns) = np.arange(len(rows)), self._moves(rows)
        tried = np.concatenate([[rows], moves])
        outcomes = self._of(tried)
        # Parameters mostly act on their own, so good moves are likely to add up.
        merged, order = [rows.copy()], np.argsort(outcomes[1:], axis=0, kind="stable")
        moved = np.zeros(rows.shape, bool)
        for place, move in enumerate(order[:16], 1):
            column = columns[move, climbers]
            good = climbers[(outcomes[1 + move, climbers] < outcomes[0]) & ~moved[climbers, column]]
            merged[-1][good, column[good]] = moves[move[good], good, column[good]]
            moved[good, column[good]] = True
            if place in (1, 2, 4, 8):
                merged.append(merged[-1].copy())
        return np.asarray(np.array(merged)[self._of(np.array(merged)).argmin(axis=0), climbers])

    def _moved(self, rows: Floats) -> Mask:
        layout = self._model.layout
        return np.asarray(layout.changes(rows) | np.isnan(layout.origin))[:, layout.ordered]

    def _of(self, rows: Floats) -> Floats:
        which = np.tile(np.arange(rows.shape[1]), len(rows))
        return self.scores(rows.reshape(len(which), -1), which).reshape(rows.shape[:2])

    def _moves(self, rows: Floats) -> tuple[Floats, Indices]:
        """Moves x rows x parameters, and the one column that each move changes."""
        layout, rng, (count, width) = self._model.layout, self._rng, rows.shape
        shape = min(_MOVES, 6 * width), count
        columns = rng.permuted(np.tile(np.arange(width), (count, 1)), axis=1)
        columns = columns[:, np.arange(shape[0]) % width].T
        old, levels = rows[np.arange(count), columns], layout.n_choices[columns]
        step = old + _STEP * rng.lognormal(-0.3, 1.2, shape) * rng.standard_normal(shape)
        # Reflected, since clipping would pile candidates up on the bounds.
        number = 1 - np.abs(1 - step % 2)
        choice = (old + rng.integers(1, np.maximum(levels, 2)) / np.maximum(levels, 1)) % 1
        new, origin = np.where(levels > 0, choice, number), layout.origin[columns]
        back = (np.abs(old - origin) > 1e-9) & (rng.random(shape) < 0.4)
        new = np.where(back, origin, new.clip(0, 1 - 1e-9))
        return np.where(columns[:, :, None] == np.arange(width), new[:, :, None], rows), columns


class _EarlierClimbers(_Climbers):
    """Its functions are the scores that earlier studies predict."""

    def scores(self, rows: Floats, which: Indices | None) -> Floats:
        layout = self._model.layout
        rows = layout.as_run(rows)
        scores = layout.features(rows).hints
        if not np.isnan(layout.origin).all():
            scores = scores + _LEAST_GAIN * layout.changes(rows).sum(axis=1, keepdims=True)
        scores = scores if which is None else np.take_along_axis(scores, which[:, None], 1)
        return np.asarray(scores.round(_DECIMALS))
