"""The model of a whole study: its objectives, its constraints, and its price for a change."""

import weakref
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import AbstractContextManager
from functools import cache, cached_property, partial
from typing import Any

import numpy as np
from threadpoolctl import ThreadpoolController

from optuna_race._core.runs.evidence import EarlierStudy, Evidence
from optuna_race._core.runs.table import Axis, has_cost
from optuna_race._core.runs.values import trial_values
from optuna_race._core.statistics.interval import CONSTRAINT_CONFIDENCE
from optuna_race._core.statistics.ranks import Floats, Indices, Mask, best_first
from optuna_race._model.criterion import Criterion
from optuna_race._model.features import Layout
from optuna_race._model.process import SCALES, Kernel, Prior
from optuna_race._model.sample import sample_of, window

# A change from the baseline must bring so many deviations of the runs' scores, and this part of
# the whole gain.
_LEAST_PRICE, _SHARE_OF_GAIN = 0.05, 0.015
_FIRST_STEPS, _LATER_STEPS = 25, 8
# Settings are learnt again once the runs have grown by this factor.
_GROWTH = 1.25
_N_DRAWS = 128
# Deviations of a gap that settle it. It takes many, since a race stops just when luck is one-sided.
_SETTLED = 4.5
# What the search pays for breaking a constraint, in the same unit.
_BREACH = 10.0

Values = Callable[..., Floats]
"""From rows, or ``None`` for the candidates, to points x functions x criteria."""


class Model:
    """Its ``settings`` are plain JSON. With the runs, they are all that it depends on."""

    def __init__(
        self,
        evidence: Evidence,
        settings: Any = None,
        wanted: Collection[int] = (),
        learning: bool = False,
    ) -> None:
        self.n_objectives = evidence.n_objectives
        self.candidates = window(evidence, {*wanted, evidence.baseline})
        self.row_of = {candidate: row for row, candidate in enumerate(self.candidates)}
        self._baseline = self.row_of.get(-1 if evidence.baseline is None else evidence.baseline)
        self.sample = sample = sample_of(evidence, self.candidates)
        old = (settings or {}).get("kernels", {})
        n_steps = _FIRST_STEPS if not old else _LATER_STEPS if learning else 0
        with one_blas_thread():
            self.layout = Layout(
                # A study without parameters has one candidate, and the model needs a column.
                evidence.axes or {"": Axis(0, True)},
                [evidence.points[c] for c in self.candidates],
                evidence.origin,
                [partial(_earlier_scores, study) for study in evidence.earlier],
            )
            self.criteria = [
                Criterion(evidence, sample, column, partial(self._kernel, old, column), n_steps)
                for column in range(sample.costs.shape[1])
            ]
        self._failures = {
            c: {
                slot
                for slot, run in evidence.runs[c].items()
                if not has_cost(run) and run.instance in evidence.solved
            }
            for c in self.candidates
        }
        self._priced = evidence.terms.failure_cost is not None
        self.exact = {
            self.row_of[c]: self._measured(evidence, c)
            for c in self.candidates
            if evidence.is_exact(c)
        }
        self.settings = settings
        if n_steps:
            names = [*(f"relevance {name}" for name in self.layout.names), *SCALES]
            kernels = {
                f"{part} {column}": dict(zip(names, kernel.settings.tolist(), strict=True))
                for column, criterion in enumerate(self.criteria)
                for part, kernel in criterion.kernels.items()
            }
            self.settings = {"runs": evidence.n_runs, "kernels": kernels}

    def functions(self, count: int, rng: np.random.Generator, doubt: float = 1.0) -> Values:
        """So many sets of values that the runs allow; with no ``doubt``, the likeliest."""
        with one_blas_thread():
            drawn = [criterion.values(count, rng, doubt) for criterion in self.criteria]

        def at(rows: Floats | None = None, which: Indices | None = None) -> Floats:
            with one_blas_thread():
                features = None if rows is None else self.layout.features(rows)
                return np.stack([values(features, which) for values in drawn], axis=-1)

        return at

    @cached_property
    def likeliest(self) -> Values:
        return self.functions(1, np.random.default_rng(0), doubt=0)

    @cached_property
    def possible(self) -> Values:
        return self.functions(_N_DRAWS, np.random.default_rng(0))

    @cached_property
    def values(self) -> Floats:
        """The candidates', as candidates x draws x criteria."""
        values = self.possible()
        for row, exact in self.exact.items():
            values[row] = np.where(np.isnan(exact), values[row], exact)
        return values

    def scores(self, values: Floats, rows: Floats, factor: Floats | float = 1) -> Floats:
        """The objectives on one scale, with the price of breaches and ``factor`` of changes."""
        own = np.stack([o.scores(values[..., i]) for i, o in enumerate(self.criteria)], axis=-1)
        extra = factor * self._price * self.layout.changes(rows).sum(axis=1)[:, None]
        extra = extra + _BREACH * own[..., self.n_objectives :].clip(0).sum(axis=-1)
        return np.asarray(own[..., : self.n_objectives] + extra[..., None])

    @cached_property
    def _price(self) -> float:
        if self._baseline is None:
            return _LEAST_PRICE
        scores = self.criteria[0].scores(self.values[..., 0]).mean(axis=1)
        return max(_LEAST_PRICE, _SHARE_OF_GAIN * float(scores[self._baseline] - scores.min()))

    @cached_property
    def standings(self) -> Floats:
        """The candidates' scores, as candidates x draws x objectives."""
        return self.scores(self.values, self.layout.rows)

    @cached_property
    def bounds(self) -> Floats:
        """Candidates x constraints: what each one's mean is at most, with good confidence."""
        return np.asarray(
            np.quantile(self.values[..., self.n_objectives :], CONSTRAINT_CONFIDENCE, axis=1)
        )

    @cached_property
    def eligible(self) -> Mask:
        """The candidates that have worked, were not rejected, and keep the constraints."""
        sample, n = self.sample, len(self.candidates)
        worked = np.bincount(sample.who, self.criteria[0].usual.measured & ~sample.capped, n) > 0
        rejected = np.bincount(sample.who, sample.rejected, n) > 0
        return np.asarray(worked & ~rejected & (self.bounds <= 0).all(axis=1))

    def rows_of(self, candidates: Iterable[int]) -> list[int]:
        return [self.row_of[candidate] for candidate in candidates]

    def ranked(self, candidates: Sequence[int]) -> list[int]:
        """Best first, and those that may win before the others."""
        rows = np.array(self.rows_of(candidates), int)
        order = best_first(self.standings[rows].mean(axis=1)) if len(rows) else []
        return [candidates[i] for i in sorted(order, key=lambda i: not self.eligible[rows[i]])]

    def contenders(self) -> list[int]:
        """The leader, and those whose further runs may yet change who wins."""
        ranked = self.ranked(self.candidates)
        rows = self.rows_of(ranked)
        gaps = self.standings[rows] - self.standings[rows[0]]
        ahead = (gaps.mean(axis=1) <= _SETTLED * gaps.std(axis=1)).any(axis=1)
        rejected = np.bincount(self.sample.who, self.sample.rejected, len(rows)) > 0
        # Where costs can be exact, no doubt needs to remain.
        unsure = ahead | bool(self.exact)
        pairs = zip(ranked[1:], rows[1:], unsure[1:], strict=True)
        return ranked[:1] + [
            c for c, row, own in pairs if own and not (rejected[row] or row in self.exact)
        ]

    def excused(self, candidate: int) -> set[int]:
        """The slots on which it failed no more than any configuration would."""
        blamed = self._priced or self.criteria[0].blamed[self.row_of[candidate]]
        return set() if blamed else self._failures[candidate]

    def _measured(self, evidence: Evidence, candidate: int) -> Floats:
        """NaN where even all of its runs leave doubt, as ranks do."""
        terms, row = evidence.terms, self.sample.who == self.row_of[candidate]
        (values,) = trial_values(evidence, [candidate], terms.aggregates)
        if values is None or self.excused(candidate):
            return np.full(len(self.criteria), np.nan)
        own = np.where([a.name == "rank" for a in terms.aggregates], np.nan, values) * terms.signs
        return np.append(own, self.sample.costs[row, self.n_objectives :].mean(axis=0))

    def _kernel(self, old: Any, column: int, part: str, prior: Prior) -> Kernel:
        """Parameters that have turned up since the settings were stored start at the prior."""
        names = [*(f"relevance {name}" for name in self.layout.names), *SCALES]
        own, usual = old.get(f"{part} {column}", {}), prior.of(self.layout)[0].round(3)
        return Kernel(self.layout, prior, np.array([*map(own.get, names, usual)]))


def can_model(evidence: Evidence) -> bool:
    """Whether a candidate in the model's window has a cost."""
    runs = (evidence.costs[c].values() for c in window(evidence))
    return any(costs[0] < np.inf for own in runs for costs in own)


def model_of(evidence: Evidence, settings: Any, wanted: Sequence[int] = ()) -> Model:
    """Ending one race and drawing the next need the same model, so the last one is kept."""
    key = evidence.n_runs, len(evidence.axes), evidence.baseline, settings
    if evidence.memo is None or evidence.memo[0] != key:
        evidence.memo = key, Model(evidence, settings, evidence.leaders)
    model: Model = evidence.memo[1]
    missing = evidence.latest_race.keys() & set(wanted) - model.row_of.keys()
    return Model(evidence, settings, wanted) if missing else model


def relearnt(evidence: Evidence, settings: Any, now: bool = False) -> Any:
    """The settings to store, from those stored last."""
    due = now or not settings or evidence.n_runs >= _GROWTH * settings["runs"]
    return Model(evidence, settings, evidence.leaders, learning=True).settings if due else settings


_earlier: "weakref.WeakKeyDictionary[Evidence, tuple[Model, Floats]]" = weakref.WeakKeyDictionary()


def _earlier_scores(study: EarlierStudy, names: list[str], rows: Floats) -> Floats:
    """The new runs decide how much, if at all, today's costs go with these."""
    if study.evidence not in _earlier:
        model = Model(study.evidence)
        _earlier[study.evidence] = model, np.median(model.standings, axis=(0, 1))
    model, centre = _earlier[study.evidence]
    rows = study.translate(names, rows)
    return np.asarray(model.scores(model.likeliest(rows), rows)[:, 0] - centre).clip(-4, 4)


@cache
def _thread_pools() -> Any:
    return ThreadpoolController()


def one_blas_thread() -> AbstractContextManager[Any]:
    """The cores belong to the workers, and sums must not depend on the number of threads."""
    limit: AbstractContextManager[Any] = _thread_pools().limit(limits=1, user_api="blas")
    return limit
