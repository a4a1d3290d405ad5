"""What a warm start takes out of a study of any sampler."""

import hashlib
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from optuna import Study
from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)
from optuna.trial import FrozenTrial

from optuna_race._core.lockstep.state import RaceState
from optuna_race._core.runs.table import RunTable, has_cost
from optuna_race._core.runs.values import mean_rank
from optuna_race._core.streaming.stream import Stream
from optuna_race._study.coordinates import locate, value_at_level
from optuna_race._study.given import MAX_HINTS
from optuna_race._study.optuna_internals import Store
from optuna_race._study.reader import StudyReader
from optuna_race._study.stored import Extract

# The model sees no more candidates than this, and the record stays small however long the study.
_MAX_CANDIDATES, _MAX_RUNS_EACH = 400, 32
_LATEST, _STRETCH = 272, 16

Numeric = FloatDistribution | IntDistribution


def identity_of(study: Study) -> str:
    """It stays the same as the study grows or is copied. Names alone are often reused."""
    first = Store(study).trial(0)
    began = first.datetime_start.replace(microsecond=0) if first and first.datetime_start else None
    params = sorted((name, plain(value)) for name, value in first.params.items()) if first else []
    text = repr((study.study_name, str(began), params))
    return hashlib.blake2b(text.encode(), digest_size=6).hexdigest()


def extract_of(study: Study) -> Extract | None:
    """``None`` if it has no result yet."""
    reader = StudyReader(study)
    source = reader.state()
    table, trials = source.table, reader.store.trials()
    ran = [c for c in sorted(table.points) if table.runs[c]]
    working = [c for c in ran if any(map(has_cost, table.runs[c].values()))]
    if not working:
        return None
    leaders = _best_raced(source) if isinstance(source, RaceState) else _best_completed(source)
    best = [c for c in leaders if c in table.points and table.runs[c]] or _by_rank(table, working)
    best = best[: MAX_HINTS * table.n_objectives]
    chosen = list(dict.fromkeys([*best, *_sample(ran, _MAX_CANDIDATES - len(best))]))
    distributions = _distributions([trials[c] for c in sorted(chosen)])
    ordinals = reader.setup.get("ordinals", [])
    kept = RunTable(table.signs)
    for index, candidate in enumerate(chosen):
        params = {
            name: found
            for name, value in trials[candidate].params.items()
            for found in carried_over(plain(value), distributions[name])
        }
        kept.add_candidate(index, *locate(params, distributions, ordinals))
        for slot in sorted(table.runs[candidate])[-_MAX_RUNS_EACH:]:
            kept.add(table.runs[candidate][slot]._replace(candidate=index))
    return Extract(
        identity=identity_of(study),
        name=study.study_name,
        distributions=distributions,
        ordinals=ordinals,
        aggregates=[aggregate.name for aggregate in reader.aggregates],
        best=[{name: plain(value) for name, value in trials[c].params.items()} for c in best],
        table=kept,
    )


def plain(value: Any) -> Any:
    """A choice that JSON cannot hold is known by its text."""
    value = value.item() if isinstance(value, np.generic) else value
    if isinstance(value, float):
        return value if math.isfinite(value) else repr(value)
    return value if value is None or isinstance(value, int | str) else repr(value)


def with_plain_choices(distribution: BaseDistribution) -> BaseDistribution:
    if isinstance(distribution, CategoricalDistribution):
        return CategoricalDistribution([plain(choice) for choice in distribution.choices])
    return distribution


def carried_over(value: Any, distribution: BaseDistribution) -> list[Any]:
    """The same choice or the nearest number, in a list that is empty if there is none."""
    if isinstance(distribution, CategoricalDistribution):
        return [choice for choice in distribution.choices if plain(choice) == value][:1]
    assert isinstance(distribution, Numeric)
    if not isinstance(value, int | float):
        return []
    value = min(max(value, distribution.low), distribution.high)
    if distribution.step is None:
        return [float(value)]
    return [value_at_level(distribution, round((value - distribution.low) / distribution.step))]


def _best_raced(state: RaceState) -> list[int]:
    """The elites, and then those who lasted longest in the latest race."""
    table = state.table
    rivals = state.allowed(state.races[-1].members) if state.races else []
    ran = [c for c in rivals if table.runs[c]]
    return list(dict.fromkeys([*state.standings(), *_by_rank(table, ran)]))


def _best_completed(stream: Stream) -> list[int]:
    return [c for c in stream.by_value() if math.inf not in stream.completed[c].values]


def _by_rank(table: RunTable, candidates: Sequence[int]) -> list[int]:
    def standing(candidate: int) -> tuple[int, float]:
        runs = table.runs[candidate]
        return -sum(map(has_cost, runs.values())), mean_rank(table, candidate, list(runs), 0)

    return sorted(candidates[-_MAX_CANDIDATES:], key=standing)


def _sample(candidates: list[int], count: int) -> list[int]:
    """The latest, and stretches of the others: a run says nothing without those on its slot."""
    if len(candidates) <= count:
        return candidates
    n_stretches = max(0, count - _LATEST) // _STRETCH
    starts = np.linspace(0, len(candidates) - _LATEST - _STRETCH, n_stretches).astype(int)
    older = [c for start in starts for c in candidates[start : start + _STRETCH]]
    return older + candidates[-_LATEST:]


def _distributions(trials: Sequence[FrozenTrial]) -> dict[str, BaseDistribution]:
    """For a range that changed from trial to trial, one that covers all its versions."""
    found: dict[str, BaseDistribution] = {}
    for trial in trials:
        for name, new in trial.distributions.items():
            old = found.get(name, new)
            if old != new and isinstance(old, Numeric) and isinstance(new, Numeric):
                low, high = min(old.low, new.low), max(old.high, new.high)
                new = FloatDistribution(low, high, log=old.log and new.log)
            found[name] = new
    return {name: with_plain_choices(found[name]) for name in sorted(found)}
