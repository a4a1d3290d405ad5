"""Each candidate's value over all training instances, with an interval."""

import warnings
from collections.abc import Sequence
from contextlib import AbstractContextManager
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from optuna import Study
from threadpoolctl import threadpool_limits

from optuna_race._analysis.record import StudyRecord
from optuna_race._analysis.simulation import draw_values
from optuna_race._analysis.surface import Surface
from optuna_race._core.aggregates import CUSTOM
from optuna_race._core.statistics.ranks import Floats, best_first
from optuna_race._core.values import values_of
from optuna_race._study import stored

TAILS = 0.025, 0.975
_DRAWS, _FEWER_DRAWS, _MANY_RUNS = 300, 80, 20_000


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


def one_thread() -> AbstractContextManager[Any]:
    """A race may be using the cores, and sums must not depend on the number of threads."""
    limit: AbstractContextManager[Any] = threadpool_limits(limits=1, user_api="blas")
    return limit


class Estimator:
    """The ``wanted`` candidates are modelled closely, however large the study."""

    def __init__(self, record: StudyRecord, wanted: Sequence[int] = ()) -> None:
        self.record = record
        self.row_of = {candidate: row for row, candidate in enumerate(record.costs.candidates)}
        elites = [stored.candidate_of(trial) for trial in record.elites]
        self.elites = [candidate for candidate in elites if candidate in self.row_of]
        self._wanted = [c for c in (*self.elites, *wanted) if c in self.row_of]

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
    def estimates(self) -> list[Estimate]:
        record, costs = self.record, self.record.costs
        if not costs.candidates:
            return []
        low, high = np.quantile(self.draws, TAILS, axis=2)
        values = self.draws.mean(axis=2).clip(low, high)
        n_runs = np.bincount(costs.who)
        if costs.capped.any() and record.aggregates[0].name in ("mean", CUSTOM):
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
            high = np.maximum(high, values)
        # Elites win ties.
        rows = list(dict.fromkeys([*(self.row_of[c] for c in self.elites), *self.row_of.values()]))
        signs = np.array(record.table.signs)
        low, high = np.sort([low * signs, high * signs], axis=0)
        return [
            Estimate(
                record.trial_of[costs.candidates[row]],
                _plain(values[row] * signs),
                _plain(low[row]),
                _plain(high[row]),
                len(record.table.runs[costs.candidates[row]]),
                costs.candidates[row],
            )
            for row in (rows[index] for index in best_first(values[rows]))
        ]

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


def _plain(values: Floats) -> float | tuple[float, ...]:
    return float(values[0]) if len(values) == 1 else tuple(values.tolist())
