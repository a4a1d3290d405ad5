"""Each candidate's value over all training instances, with an interval."""

import warnings
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from optuna import Study

from optuna_race._analysis.record import StudyRecord
from optuna_race._analysis.summary import one_or_all
from optuna_race._core.runs.aggregates import CUSTOM
from optuna_race._core.runs.values import price_of
from optuna_race._core.statistics.ranks import Floats, best_first
from optuna_race._model.doubt import with_common_doubt
from optuna_race._model.model import Model
from optuna_race._study import stored

TAILS = 0.025, 0.975
_BATCH = 1000


class Estimate(NamedTuple):
    """One candidate, as :func:`estimates` lists it.

    ``trial`` is the number of its latest trial. ``low`` and ``high`` are the ends of a 95% interval
    around ``value``; all three are tuples in a study with several directions.
    """

    trial: int
    value: Any
    low: Any
    high: Any
    n_runs: int
    candidate: int


def estimates(study: Study) -> list[Estimate]:
    """What each candidate's ``aggregate`` would be over all training instances.

    A trial's own value covers only the slots that it ran, so the values of two trials seldom
    compare, and the winner's is too good because it was picked for it. Estimates come from a model
    of all runs, and allow for both. A deterministic candidate that ran every instance is exact.

    The winner comes first, and the others follow by value. One of them can have a better value
    than the winner if it changes more, breaks a constraint or had too few runs to be a finalist.
    With ``aggregate="rank"`` the value is the mean rank among all candidates. A function
    of your own is not stored with the study, so the mean is estimated in its place, with a warning.
    Candidates without a run are left out, as are those that the search space has lost.
    """
    estimator = Estimator(StudyRecord(study))
    warn_if_custom(estimator.record)
    return estimator.estimates


def warn_if_custom(record: StudyRecord) -> None:
    if any(aggregate.name == CUSTOM for aggregate in record.aggregates):
        warnings.warn(
            "This study's `aggregate` is a function of your own, which a study cannot store. The "
            "estimates are of the mean cost, and not of that function.",
            stacklevel=3,
        )


class Intervals(NamedTuple):
    """Candidates x objectives, minimised."""

    value: Floats
    low: Floats
    high: Floats


class Gain(NamedTuple):
    """By how much one candidate is better than another, with a 95% interval."""

    value: float
    low: float
    high: float


class Estimator:
    def __init__(self, record: StudyRecord) -> None:
        self.record = record
        table = record.table
        ran = [c for c in sorted(table.points) if table.runs[c]] if record.model else []
        self.row_of = {candidate: row for row, candidate in enumerate(ran)}
        elites = [stored.candidate_of(trial) for trial in record.elites]
        self.elites = [candidate for candidate in elites if candidate in self.row_of]
        self.baseline = record.baseline if record.baseline in self.row_of else None

    @property
    def model(self) -> Model:
        assert self.record.model is not None
        return self.record.model

    @cached_property
    def draws(self) -> Floats:
        """Candidates x criteria x draws of their minimised values."""
        model, evidence = self.model, self.record.evidence
        rows = model.layout.rows_of([evidence.points[c] for c in self.row_of])
        draws = np.empty((len(rows), *model.values.shape[1:]))
        others = np.array([row for c, row in self.row_of.items() if c not in model.row_of], int)
        for start in range(0, len(others), _BATCH):
            draws[others[start:][:_BATCH]] = model.possible(rows[others[start:][:_BATCH]])
        known = np.array([self.row_of[c] for c in model.candidates])
        draws[known] = model.values
        for column, criterion in enumerate(model.criteria):
            own = with_common_doubt(criterion, draws[..., column], evidence.terms.n_instances)
            draws[..., column] = self.within_range(own, column)
        for row, exact in model.exact.items():
            draws[known[row]] = np.where(np.isnan(exact), draws[known[row]], exact)
        return draws.swapaxes(1, 2)

    def within_range(self, values: Floats, column: int) -> Floats:
        """No aggregate lies beyond all the costs that there have been."""
        criterion, table = self.model.criteria[column], self.record.table
        if criterion.aggregate.name == "rank":
            return values.clip(1, len(self.row_of))
        failed = column < table.n_objectives and not criterion.usual.measured.all()
        worst = max(criterion.worst, price_of(table)[column]) if failed else criterion.worst
        return np.asarray(values.clip(criterion.usual.range[0], worst))

    @cached_property
    def intervals(self) -> Intervals:
        """Of the objectives."""
        draws = self.draws[:, : self.record.table.n_objectives]
        low, value, high = np.quantile(draws, [TAILS[0], 0.5, TAILS[1]], axis=2)
        return Intervals(value, low, high)

    @cached_property
    def estimates(self) -> list[Estimate]:
        if not self.row_of:
            return []
        record, signs = self.record, np.array(self.record.table.signs)
        values, *ends = (signs * own for own in self.intervals)
        low, high = np.sort(ends, axis=0)
        rows, candidates = self._elites_first, list(self.row_of)
        order = [rows[index] for index in best_first(self.intervals.value[rows])]
        return [
            Estimate(
                record.trial_of[candidate := candidates[row]],
                one_or_all(values[row]),
                one_or_all(low[row]),
                one_or_all(high[row]),
                len(record.table.runs[candidate]),
                candidate,
            )
            for row in (self.best_rows(0) if len(signs) == 1 else order)
        ]

    def of(self, candidate: int, objective: int) -> tuple[float, float, float]:
        """The value and the ends of its interval, in the study's direction."""
        row, sign = self.row_of[candidate], self.record.table.signs[objective]
        value, *ends = (sign * float(own[row, objective]) for own in self.intervals)
        return value, min(ends), max(ends)

    def gain(self, candidate: int, rival: int, objective: int) -> Gain:
        """It is narrower than their own intervals, which share the doubt about the instances."""
        own, other, values = self.row_of[candidate], self.row_of[rival], self.intervals.value
        low, high = np.quantile(self.draws[other, objective] - self.draws[own, objective], TAILS)
        value = float(values[other, objective] - values[own, objective])
        return Gain(value, min(value, float(low)), max(value, float(high)))

    def best_rows(self, objective: int) -> list[int]:
        """By this objective; with no other, the winner comes first whatever its value."""
        rows, values = self._elites_first, self.intervals.value
        kept = bool(self.elites and values.shape[1] == 1)
        return rows[:kept] + sorted(rows[kept:], key=lambda row: values[row, objective])

    def leaders(self, objective: int) -> list[tuple[int, int]]:
        """The runs spent at each change of leader, and the new leader."""
        changes: list[tuple[int, int]] = []
        for spent, elites in self.record.standings:
            known = [candidate for candidate in elites if candidate in self.row_of]
            if known and self.record.table.n_objectives > 1:
                known.sort(key=lambda c: self.intervals.value[self.row_of[c], objective])
            if known and (not changes or changes[-1][1] != known[0]):
                changes.append((spent, known[0]))
        return changes

    @property
    def _elites_first(self) -> list[int]:
        return list(dict.fromkeys([*(self.row_of[c] for c in self.elites), *self.row_of.values()]))
