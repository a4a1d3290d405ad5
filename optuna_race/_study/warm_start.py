"""Earlier studies as a new one keeps them, and as they bear on its search space."""

import math
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property, partial
from itertools import chain, zip_longest
from typing import Any

import numpy as np
from optuna import Study
from optuna.distributions import BaseDistribution

from optuna_race._core.draws import Configuration
from optuna_race._core.log import logger
from optuna_race._core.runs.aggregates import stored_aggregate
from optuna_race._core.runs.evidence import EarlierStudy, Evidence, Terms
from optuna_race._core.runs.seeds import Purpose, generator
from optuna_race._core.statistics.ranks import Floats
from optuna_race._core.text import shown
from optuna_race._core.variant import SamplerSettings
from optuna_race._study import stored
from optuna_race._study.coordinates import axis_of, coordinate_of, value_at
from optuna_race._study.extract import (
    carried_over,
    extract_of,
    identity_of,
    plain,
    with_plain_choices,
)
from optuna_race._study.optuna_internals import Store
from optuna_race._study.space import Space
from optuna_race._study.stored import Extract
from optuna_race._study.writer import StudyWriter

# In a chain of warm starts each study is short, so those before it still have much to say.
_MAX_INHERITED = 3
_CELLS = 1000
_MAX_NAMED = 4


def checked_studies(warm_start: Any, study: Study) -> list[Study]:
    several = isinstance(warm_start, Iterable) and not isinstance(warm_start, str)
    studies = [] if warm_start is None else list(warm_start) if several else [warm_start]
    for other in studies:
        if not isinstance(other, Study):
            raise TypeError(
                f"`warm_start` must be a study or a list of studies, but has {other!r:.80}. Open a "
                "stored one with `optuna.load_study`."
            )
        here, there = Store(study), Store(other)
        place = here.location()
        together = here.identity() == there.identity() or (place and place == there.location())
        if together and other.study_name == study.study_name:
            raise ValueError(
                "A study cannot be its own `warm_start`. To go on with it, leave that argument "
                "out; to start anew from it, create a study with another name or storage."
            )
    return studies


class WarmStart:
    """Everything is worked out from the stored extracts, so a resumed study sees the same."""

    def __init__(
        self,
        writer: StudyWriter,
        space: Space,
        settings: SamplerSettings,
        baseline: Configuration | None,
    ) -> None:
        self._writer, self._space, self._settings = writer, space, settings
        self._defaults = baseline.params if baseline else {}
        self._extracts = stored.extracts_of(stored.read_attrs(writer.store))

    def take_over(self, studies: Iterable[Study]) -> None:
        """One that was taken over before stays as it was then."""
        for study in studies:
            if identity_of(study) in (known.identity for known in self._extracts if known.best):
                continue
            opening = f"Warm start from {study.study_name!r}:"
            if (extract := extract_of(study)) is None:
                logger.warning(f"{opening} nothing is taken over, since it has no result.")
            elif not self._shared(extract):
                logger.warning(
                    f"{opening} nothing is taken over, since it varied none of these parameters. "
                    f"It has {_listed(map(repr, extract.distributions))}."
                )
            else:
                inherited = stored.extracts_of(stored.read_attrs(Store(study)))[-_MAX_INHERITED:]
                inherited = [old._replace(best=[]) for old in inherited if self._shared(old)]
                # Its own record comes last, since that is what tells a later call to skip it.
                for each in [*inherited, extract]:
                    self._store(each)
                logger.info(f"{opening} {self._account(extract, inherited)}.")

    def best(self) -> list[Configuration]:
        """Every study's first, then every study's second, and so on."""
        ranked = chain.from_iterable(zip_longest(*map(self._best_of, self._extracts)))
        return [found for found in ranked if found is not None]

    def earlier(self) -> list[EarlierStudy]:
        return earlier_studies(self._extracts, self._today) if self._extracts else []

    @cached_property
    def _today(self) -> dict[str, BaseDistribution]:
        return self._space.survey(generator(self._settings.seed, Purpose.SURVEY))

    def _store(self, extract: Extract) -> None:
        known = [each.identity for each in self._extracts]
        if extract.identity not in known or extract.best:
            index = [*known, extract.identity].index(extract.identity)
            self._writer.set(stored.WARM_START.format(index), stored.extract_record(extract))
            self._extracts = stored.extracts_of(stored.read_attrs(self._writer.store))

    def _shared(self, extract: Extract) -> list[str]:
        return [name for name in extract.table.axes if name in self._today]

    def _best_of(self, extract: Extract) -> list[Configuration | None]:
        """``None`` for one that is forbidden here."""
        return [
            self._space.nearest(
                old,
                generator(self._settings.seed, Purpose.TRIAL_DRAWS, number),
                partial(self._instead, old),
            )
            for number, old in enumerate(extract.best)
        ]

    def _instead(self, old: dict[str, Any], name: str, today: BaseDistribution) -> list[Any]:
        """The nearest value, or else the baseline's, which is how the solver has behaved so far."""
        values = (plain(params[name]) for params in (old, self._defaults) if name in params)
        return [found for value in values for found in carried_over(value, today)]

    def _account(self, extract: Extract, inherited: list[Extract]) -> str:
        best, variant = self._best_of(extract), self._settings.variant
        n_best = len({found.key for found in best if found is not None})
        taken, left = f"its {n_best} best configuration(s) are raced first", []
        if variant.learns_from_earlier:
            n_inherited = sum(old.table.n_runs for old in inherited)
            more = f" and {n_inherited} from its own warm start" if inherited else ""
            taken += f", and {extract.table.n_runs} of its runs{more} inform the model"
        else:
            left.append(f"its runs (the variant {variant.name!r} has no use for them)")
        if None in best:
            left.append(f"{best.count(None)} of its best (forbidden here)")
        left += [f"the parameter {n!r}" for n in sorted(extract.table.axes) if n not in self._today]
        left += dict.fromkeys(_replaced(extract.best, best))
        new = [repr(name) for name in self._today if name not in extract.distributions]
        parts = [taken, f"not taken over: {_listed(left)}" if left else "all its parameters fit"]
        return "; ".join([*parts, *([f"new here: {_listed(new)}"] if new else [])])


def earlier_studies(
    extracts: Iterable[Extract], today: Mapping[str, BaseDistribution]
) -> list[EarlierStudy]:
    found = []
    for extract in extracts:
        table = extract.table
        if shared := {n: _cells(extract, n, today[n]) for n in table.axes if n in today}:
            terms = Terms(table.signs, [*map(stored_aggregate, extract.aggregates)])
            found.append(EarlierStudy(Evidence.of(table, terms), shared))
    return found


def _cells(extract: Extract, name: str, new: BaseDistribution) -> Floats | None:
    old = extract.distributions[name]
    if with_plain_choices(new) == old:
        return None
    axis, old_axis = axis_of(name, new, ()), extract.table.axes[name]
    even = 0 < axis.levels <= _CELLS and not getattr(new, "log", False)
    count = axis.levels if even else _CELLS
    values = (plain(value_at(new, axis, (cell + 0.5) / count)) for cell in range(count))
    found = (carried_over(value, old) for value in values)
    return np.array([coordinate_of(old, old_axis, v[0]) if v else math.nan for v in found])


def _replaced(best: list[dict[str, Any]], placed: list[Configuration | None]) -> Iterator[str]:
    for old, found in zip(best, placed, strict=True):
        for name, value in found.params.items() if found else ():
            if name in old and plain(value) != old[name]:
                yield f"{name}={shown(old[name])} (now {shown(value)})"


def _listed(parts: Iterable[str]) -> str:
    first = list(parts)
    n_more = len(first) - _MAX_NAMED
    return ", ".join(first[:_MAX_NAMED]) + (f" and {n_more} more" if n_more > 0 else "")
