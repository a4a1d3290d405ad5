"""Each candidate's value over all training instances, with an interval."""

import warnings
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from optuna import Study

from optuna_race._analysis.record import StudyRecord
from optuna_race._analysis.simulation import draw_values, with_unmet_instances
from optuna_race._analysis.summary import one_or_all
from optuna_race._analysis.surface import Surface
from optuna_race._core.runs.aggregates import CUSTOM
from optuna_race._core.runs.values import values_of
from optuna_race._core.statistics.ranks import Floats, best_first
from optuna_race._study import stored
from optuna_race._variants.guided.model import one_thread

TAILS = 0.025, 0.975
_DRAWS, _FEWER_DRAWS, _MANY_RUNS = 300, 80, 20_000
_MAX_WANTED = 60
# What the runs have not shown, such as a rare timeout, is nearly always bad news.
_UNSEEN_LOSSES = 0.25
_MEANS = "mean", CUSTOM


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
    """What each candidate's ``aggregate`` would be over all training instances, best first.

    A trial's own value covers only the slots that it ran, so the values of two trials seldom
    compare, and the winner's is too good because it was picked for it. Estimates come from a model
    of all runs, and allow for both. A deterministic candidate that ran every instance is exact.

    A candidate is valued above the winner only if it has as many runs and its whole interval is
    better. With ``aggregate="rank"`` the value is the mean rank among all candidates. A function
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
        self.row_of = {candidate: row for row, candidate in enumerate(record.costs.candidates)}
        elites = [stored.candidate_of(trial) for trial in record.elites]
        self.elites = [candidate for candidate in elites if candidate in self.row_of]
        self.baseline = record.baseline if record.baseline in self.row_of else None
        # These are modelled closely, however large the study.
        leaders = list(dict.fromkeys(c for _, own in record.standings for c in own[:1]))
        wanted = [*self.elites[:_MAX_WANTED], *leaders[:: len(leaders) // _MAX_WANTED + 1]]
        self._wanted = sorted(self.row_of.keys() & {record.baseline, *wanted})

    @cached_property
    def surfaces(self) -> list[Surface]:
        with one_thread():
            objectives = range(self.record.table.n_objectives)
            return [Surface(self.record, objective, self._wanted) for objective in objectives]

    @cached_property
    def effects(self) -> list[Floats]:
        """By objective, candidates x draws."""
        count = _DRAWS if len(self.record.costs.who) < _MANY_RUNS else _FEWER_DRAWS
        with one_thread():
            return [surface.effects(count, np.random.default_rng(0)) for surface in self.surfaces]

    @cached_property
    def draws(self) -> Floats:
        """Candidates x objectives x draws of their minimised values."""
        record, rng = self.record, np.random.default_rng(1)
        with one_thread():
            pairs = zip(self.surfaces, self.effects, strict=True)
            draws = np.stack([draw_values(*p, record.deterministic, rng) for p in pairs], axis=1)
        if record.deterministic:
            self._set_exact(draws)
        return draws

    @cached_property
    def intervals(self) -> Intervals:
        record, costs = self.record, self.record.costs
        low, drawn = np.quantile(self.draws, TAILS, axis=2)
        values = self.draws.mean(axis=2).clip(low, drawn)
        high = drawn + _UNSEEN_LOSSES * (drawn - low)
        for i, surface in enumerate(self.surfaces):
            if surface.aggregate in _MEANS:
                raised = with_unmet_instances(surface, self.effects[i], drawn[:, i])
                high[:, i] = np.maximum(high[:, i], raised)
        n_runs = np.bincount(costs.who)
        if costs.capped.any() and record.aggregates[0].name in _MEANS:
            # Each capped run might have timed out.
            worst = record.options["cutoff"] * record.options["penalty"]
            share = np.bincount(costs.who, costs.capped) / n_runs
            high[:, 0] += share * (worst - high[:, 0])
        if self.elites and values.shape[1] == 1:
            winner = self.row_of[self.elites[0]]
            proven = (high[:, 0] <= values[winner, 0]) & (n_runs >= n_runs[winner])
            doubtful = (values[:, 0] <= values[winner, 0]) & ~proven & (low < high)[:, 0]
            doubtful[winner] = False
            values[doubtful] = np.nextafter(values[winner], np.inf)
        return Intervals(values, low, np.maximum(high, values))

    @cached_property
    def estimates(self) -> list[Estimate]:
        if not self.row_of:
            return []
        record, signs = self.record, np.array(self.record.table.signs)
        values, *ends = (signs * own for own in self.intervals)
        low, high = np.sort(ends, axis=0)
        rows = self._elites_first
        order = (rows[index] for index in best_first(self.intervals.value[rows]))
        return [
            Estimate(
                record.trial_of[candidate := record.costs.candidates[row]],
                one_or_all(values[row]),
                one_or_all(low[row]),
                one_or_all(high[row]),
                len(record.table.runs[candidate]),
                candidate,
            )
            for row in order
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

    def _set_exact(self, draws: Floats) -> None:
        costs, signs = self.record.costs, self.record.table.signs
        whole = np.bincount(costs.who, ~costs.capped) == costs.n_instances
        whole &= np.bincount(costs.who) == costs.n_instances
        if not whole.any():
            return
        table = costs.values[whole[costs.who]].reshape(whole.sum(), costs.n_instances, -1)
        exact = values_of(table.swapaxes(0, 1), signs, self.record.aggregates) * signs
        for objective, aggregate in enumerate(self.record.aggregates):
            # A rank also depends on the runs that the others did not make.
            if aggregate.name != "rank" or whole.all():
                draws[whole, objective] = exact[:, objective, None]
