"""Which parameters matter, and which of their values are good, from the model of all runs."""

from typing import NamedTuple

import numpy as np
from optuna import Study
from scipy import special

from optuna_race._analysis.estimates import TAILS, Estimator, warn_if_custom
from optuna_race._analysis.record import StudyRecord
from optuna_race._core.statistics.ranks import Floats
from optuna_race._model.model import Model, one_blas_thread

# Predictions to spend on the importances, within these bounds for each parameter.
_PREDICTIONS, _FEWEST, _MOST = 16_000, 128, 1024
_MAX_TESTED, _SUPPORT_NEEDED = 30, 4.0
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
    with one_blas_thread():
        return [_shares(estimator.model, objective) for objective in range(table.n_objectives)]


def _shares(model: Model, objective: int) -> dict[str, float]:
    """Sobol's total indices by Jansen's formula: redraw one parameter, and see what changes."""
    layout, criterion, rng = model.layout, model.criteria[objective], np.random.default_rng(0)
    size = int(np.clip(_PREDICTIONS // len(layout.names), _FEWEST, _MOST))
    first, second = rng.random((2, size, len(layout.names)))

    def predict(rows: Floats) -> Floats:
        return criterion.scores(model.likeliest(layout.as_run(rows))[:, 0, objective])

    before, columns = predict(first), np.arange(len(layout.names))
    squares = np.array(
        [((predict(np.where(columns == c, second, first)) - before) ** 2).mean() for c in columns]
    )
    squares += 1e-18
    # A model finds some effect in any parameter, so each counts as far as the runs support it.
    support = np.zeros(len(columns))
    for column in np.argsort(-squares)[:_MAX_TESTED].tolist():
        # Its children go too, since their being active would stand in for it.
        support[column] = criterion.support([column, *layout.children(column)])
    squares *= special.expit(support - _SUPPORT_NEEDED) + 1e-12
    return _largest_first(dict(zip(layout.names, (squares / squares.sum()).tolist(), strict=True)))


def _largest_first(found: dict[str, float]) -> dict[str, float]:
    return dict(sorted(found.items(), key=lambda item: -item[1]))


def curve(estimator: Estimator, objective: int, name: str, positions: Floats) -> Curve:
    """Through the best candidate that has the parameter. ``positions`` are unit coordinates."""
    model, candidates, table = estimator.model, list(estimator.row_of), estimator.record.table
    layout, order = model.layout, estimator.best_rows(objective)
    known = layout.rows_of([table.points[candidates[row]] for row in order])
    column, active = layout.names.index(name), ~np.isnan(known)
    anchor = int(active[:, column].argmax())
    # A parameter that a move switches on takes its value from the best candidate that has it.
    spare = known[active.argmax(axis=0), np.arange(active.shape[1])]
    rows = np.tile(np.where(active[anchor], known[anchor], spare), (len(positions), 1))
    rows[:, column] = positions
    draws = model.possible(np.vstack([layout.as_run(rows), known[anchor]]))[:, :, objective]
    changes = draws[:-1] - draws[-1]
    low, middle, high = np.quantile(changes, [TAILS[0], 0.5, TAILS[1]], axis=1)
    scores = model.criteria[objective].scores(draws[:-1])
    mean = scores.mean(axis=1)
    best, worst = int(mean.argmin()), int(mean.argmax())
    span = mean[worst] - mean[best]
    is_clear = span > _CLEAR * (scores[worst] - scores[best]).std()
    good = np.flatnonzero(mean - mean[best] <= _GOOD * span).tolist() if is_clear else []
    lines = estimator.intervals.value[order[anchor], objective] + np.array([middle, low, high])
    value, *ends = table.signs[objective] * estimator.within_range(lines, objective)
    return Curve(candidates[order[anchor]], value, np.minimum(*ends), np.maximum(*ends), good)
