"""Which parameters matter, and which of their values are good, from the model of all runs."""

from typing import NamedTuple

import numpy as np
from optuna import Study
from scipy import special

from optuna_race._analysis.estimates import TAILS, Estimator, warn_if_custom
from optuna_race._analysis.record import StudyRecord
from optuna_race._analysis.surface import Surface
from optuna_race._core.statistics.ranks import Floats
from optuna_race._variants.guided.model import one_thread

# Predictions to spend on the importances, within these bounds for each parameter.
_PREDICTIONS, _FEWEST, _MOST = 16_000, 128, 1024
_MAX_TESTED, _SUPPORT_NEEDED = 30, 4.0
_DRAWS = 200
_KNOTS = 8
# An effect is clear if its curve spans this many standard errors.
_CLEAR = 2.5
# A value is good if it loses at most this part of the curve's span.
_GOOD = 0.15


class Curve(NamedTuple):
    """The value as one parameter moves, and the others stay as in the candidate ``anchor``."""

    anchor: int
    value: Floats
    low: Floats
    high: Floats
    good: list[int]
    """The positions that are about as good as the best; none if the effect is not clear."""


def importances(study: Study) -> dict[str, float]:
    """Each parameter's share of the variation in cost over the search space, largest first.

    Optuna's own importances see only completed trials, which in a race are the few finalists.
    These come from a model of all runs. A parameter's share includes its interplay with others,
    and a conditional one counts only where it is active. An effect that could be chance counts
    for little. The shares sum to 1; with several directions they are averaged. A study with no runs
    or no parameter that varies has none.
    """
    estimator = Estimator(StudyRecord(study))
    warn_if_custom(estimator.record)
    by_objective = shares(estimator)
    means = {n: float(np.mean([own[n] for own in by_objective])) for n in by_objective[0]}
    return _largest_first(means)


def shares(estimator: Estimator) -> list[dict[str, float]]:
    """By objective."""
    table = estimator.record.table
    if not table.axes or not estimator.row_of:
        return [{}] * table.n_objectives
    surfaces = estimator.surfaces
    with one_thread():
        return [_shares(surface) for surface in surfaces]


def _shares(surface: Surface) -> dict[str, float]:
    """Sobol's total indices by Jansen's formula: redraw one parameter, and see what changes."""
    layout, rng = surface.layout, np.random.default_rng(0)
    size = int(np.clip(_PREDICTIONS // len(layout.names), _FEWEST, _MOST))
    first, second = rng.random((2, size, len(layout.names)))

    def predict(rows: Floats) -> Floats:
        return surface.process.mean(layout.features(layout.as_run(rows)))

    before, columns = predict(first), np.arange(len(layout.names))
    squares = np.array(
        [((predict(np.where(columns == c, second, first)) - before) ** 2).mean() for c in columns]
    )
    squares += 1e-18
    # A model finds some effect in any parameter, so each counts as far as the runs support it.
    support = np.zeros(len(columns))
    for column in np.argsort(-squares)[:_MAX_TESTED]:
        support[column] = surface.support(column)
    squares *= special.expit(support - _SUPPORT_NEEDED) + 1e-12
    return _largest_first(dict(zip(layout.names, (squares / squares.sum()).tolist(), strict=True)))


def _largest_first(found: dict[str, float]) -> dict[str, float]:
    return dict(sorted(found.items(), key=lambda item: -item[1]))


def curve(estimator: Estimator, objective: int, name: str, positions: Floats) -> Curve:
    """Through the best candidate that has the parameter. ``positions`` are unit coordinates."""
    surface = estimator.surfaces[objective]
    layout, values = surface.layout, estimator.intervals.value[:, objective]
    column, order = layout.names.index(name), estimator.best_rows(objective)
    active = ~np.isnan(surface.rows[order])
    anchor = order[int(active[:, column].argmax())]
    # A parameter that a move switches on takes its value from the best candidate that has it.
    spare = surface.rows[order][active.argmax(axis=0), np.arange(active.shape[1])]
    base = np.where(np.isnan(surface.rows[anchor]), spare, surface.rows[anchor])
    rows = np.tile(base, (len(positions), 1))
    rows[:, column] = positions
    rows = np.vstack([layout.as_run(rows), surface.rows[anchor]])
    with one_thread():
        draws = surface.process.samples(layout.features(rows), _DRAWS, np.random.default_rng(0))
    changes = surface.spread * (draws[:-1] - draws[-1])
    mean = changes.mean(axis=1)
    best, worst = int(mean.argmin()), int(mean.argmax())
    span = mean[worst] - mean[best]
    is_clear = span > _CLEAR * (changes[worst] - changes[best]).std()
    good = np.flatnonzero(mean - mean[best] <= _GOOD * span).tolist() if is_clear else []
    effects = estimator.effects[objective].mean(axis=1)
    # The candidates' values as drawn, before those that beat the winner by luck are held back.
    drawn = estimator.draws[:, objective].mean(axis=1)
    drawn[anchor] = values[anchor]
    lines = [mean, *np.quantile(changes, TAILS, axis=1)]
    value, *ends = surface.sign * _as_values(surface, effects, drawn, anchor, np.array(lines))
    return Curve(
        surface.costs.candidates[anchor], value, np.minimum(*ends), np.maximum(*ends), good
    )


def _as_values(
    surface: Surface, effects: Floats, values: Floats, anchor: int, changes: Floats
) -> Floats:
    """What changes to the anchor's effect are worth, going by how values rise with effects."""
    is_rank = surface.aggregate == "rank"
    scores = np.log(values) if is_rank else surface.compress(values)
    groups = np.array_split(np.argsort(effects), min(_KNOTS, len(effects)))
    x = np.array([effects[group].mean() for group in groups])
    y = np.maximum.accumulate([scores[group].mean() for group in groups])
    asked = effects[anchor] + np.append(changes, 0)
    # Beyond the candidates, a step in effect is a step in score.
    found = np.interp(asked, x, y) + asked - asked.clip(x[0], x[-1])
    found = (scores[anchor] + found[:-1] - found[-1]).reshape(changes.shape)
    if is_rank:
        return np.asarray(np.exp(found).clip(1, len(values)))
    return surface.expand(found).clip(surface.values.min(), surface.values.max())
