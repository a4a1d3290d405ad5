"""What each of the winner's changes to the baseline brings, from the model of all runs."""

from typing import Any, NamedTuple

import numpy as np
from optuna import Study

from optuna_race._analysis.estimates import TAILS, Estimator, warn_if_custom
from optuna_race._analysis.record import StudyRecord


class Change(NamedTuple):
    """One parameter, as :func:`changes` lists it.

    ``gain`` is what it adds to the changes before it, with a 95% interval from ``low`` to ``high``.
    ``params`` is the baseline with this change and those before it, and ``value`` its estimate.
    """

    parameter: str
    old: Any
    new: Any
    gain: float
    low: float
    high: float
    value: float
    params: dict[str, Any]


def changes(study: Study) -> list[Change]:
    """The winner's changes to the baseline, the most useful first.

    The ``params`` of the first entry are the best configuration with one of those changes, those
    of the second the best with two, and so on. These are estimates and cost no runs, where
    :func:`ablation` measures. With several directions they are about the first. The list is empty
    if there is no baseline, or if the baseline wins. A study does not hold the rules of your
    ``suggest``, so check that a mix of the two configurations keeps them.
    """
    estimator = Estimator(StudyRecord(study))
    warn_if_custom(estimator.record)
    return changes_of(estimator)


def changes_of(estimator: Estimator) -> list[Change]:
    if estimator.baseline is None or estimator.elites[:1] in ([], [estimator.baseline]):
        return []
    record, model, ends = (
        estimator.record,
        estimator.model,
        [estimator.baseline, estimator.elites[0]],
    )
    layout, (old, new) = model.layout, (record.reader.store.trials()[c].params for c in ends)
    first, last = layout.rows[model.rows_of(ends)]
    # A parameter that a change switches on or off goes with that change.
    first, last = np.where(np.isnan(first), last, first), np.where(np.isnan(last), first, last)
    left, undone, path = np.flatnonzero(layout.changes(last)).tolist(), list[str](), [last]
    while left:
        tried = np.where(np.arange(len(last)) == np.array(left)[:, None], first, path[0])
        least = int(model.likeliest(layout.as_run(tried))[:, 0, 0].argmin())
        undone.insert(0, layout.names[left.pop(least)])
        path.insert(0, tried[least])
    rows = layout.as_run(np.array(path))
    draws = model.possible(rows)[:, :, 0]
    # The path is stretched to meet the estimates of its ends, which also know their own runs.
    sign, values = record.table.signs[0], draws.mean(axis=1)
    start, end = (sign * estimator.of(c, 0)[0] for c in ends)
    covered = np.cumsum(np.abs(np.diff(values, prepend=values[0]))) + 1e-300 * np.arange(len(rows))
    offsets = np.interp(covered, covered[[0, -1]], [start - values[0], end - values[-1]])
    draws = draws + offsets[:, None]
    found = []
    for step, name in enumerate(undone, 1):
        gains, off = draws[step - 1] - draws[step], np.array(layout.names)[np.isnan(rows[step])]
        params = new | old | {name: new[name] for name in undone[:step]}
        params = new if step == len(undone) else {n: v for n, v in params.items() if n not in off}
        low, high = np.quantile(gains, TAILS).tolist()
        gain, value = float(gains.mean().clip(low, high)), sign * float(draws[step].mean())
        found.append(Change(name, old[name], new[name], gain, low, high, value, dict(params)))
    return found
