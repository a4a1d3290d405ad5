"""What held-out runs say: each configuration's value, and its gain over another."""

from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any

import numpy as np
from scipy import special

from optuna_race._analysis.summary import Entry, one_or_all
from optuna_race._core.runs.evidence import Terms
from optuna_race._core.runs.outage import is_suspect
from optuna_race._core.runs.seeds import Purpose, generator
from optuna_race._core.runs.table import Run, broke, minimised
from optuna_race._core.runs.values import priced, values_of
from optuna_race._core.statistics.interval import margin_of_error
from optuna_race._core.statistics.ranks import Floats, Indices, Mask

_FLAKY_CONFIDENCE = 0.9
# A difference below this share of the values is the noise of floating point.
_NOISE = 1e-12


class HeldOutCosts:
    """``runs`` are by configuration and then by slot. Configurations go by their place there."""

    def __init__(
        self, runs: Sequence[list[Run]], terms: Terms, baseline: int | None, seed: int
    ) -> None:
        self._runs, self._signs, self._aggregates = runs, terms.signs, terms.aggregates
        self._seed, slots = seed, list(zip(*runs, strict=True))
        costs = np.array([[minimised(run, terms.signs) for run in slot] for slot in slots])
        kept = np.isfinite(costs).all(axis=2).any(axis=1)
        broken = np.array([[*map(broke, slot)] for slot in slots])
        if terms.set_price is None and baseline is not None and _are_flaky(broken[kept], baseline):
            kept &= ~broken.any(axis=1)
        self._table = priced(costs[kept], terms.set_price)
        self._instance_of = np.array([slot[0].instance for slot in slots])[kept]

    def values(self, rows: Indices | slice = slice(None)) -> Floats:
        """Configurations x objectives, minimised."""
        return values_of(self._table[rows], self._signs, self._aggregates) * self._signs

    def gains(self, pairs: Sequence[tuple[int, int]], confidence: float) -> list[tuple[Any, ...]]:
        """For each pair, the gain of the first over the second, and the ends of its interval."""
        own, other = np.array(pairs, dtype=int).reshape(-1, 2).T
        rng, costs = generator(self._seed, Purpose.HELD_OUT, 1), self.values()
        names = np.array([aggregate.name for aggregate in self._aggregates])

        def margins_of(scale: Any) -> Floats:
            def gains(rows: Indices) -> Floats:
                found = scale(self.values(rows))
                return np.asarray(found[other] - found[own])

            return margin_of_error(gains, self._instance_of, confidence, rng)

        found = costs[other] - costs[own], margins_of(np.asarray)
        centres, margins = np.where(np.abs(found) <= _NOISE * np.abs(costs).max(axis=0), 0.0, found)
        # Where the same one ranks first on every slot, resampling sees no chance of a loss.
        unseen = 1 - ((1 - confidence) / 2) ** (1 / len(self._table))
        margins = np.maximum(margins, 2 * unseen * np.abs(centres) * (names == "rank"))
        ends = np.array([centres - margins, centres + margins])
        # A geometric mean is about ratios, so the hardest instances must not set its interval.
        by_ratio = (costs != 0).all(axis=0) & (names == "geometric")
        if by_ratio.any() and np.isfinite(margins).all():
            factors = np.exp(margins_of(lambda values: np.log(np.abs(values[:, by_ratio]))))
            reach = np.sort(
                costs[own][:, by_ratio] * (1 - np.array([factors, 1 / factors])), axis=0
            )
            ends[..., by_ratio] = centres[:, by_ratio] + reach * (factors > 1 + _NOISE)
        return [tuple(map(one_or_all, row)) for row in zip(centres, *ends, strict=True)]

    def constraints(self, place: int, confidence: float) -> dict[str, tuple[float, ...]]:
        """Each one's mean over the runs that gave it, and the ends of its interval."""
        runs, found = self._runs[place], {}
        instance_of = np.array([run.instance for run in runs])
        for name in sorted({name for run in runs for name in run.constraints}):
            values = np.array([run.constraints.get(name, np.nan) for run in runs])
            if (known := np.isfinite(values)).any():
                rng, mean = generator(self._seed, Purpose.HELD_OUT, 2), values[known].mean()
                statistic = partial(_mean_of, values[known])
                margin = margin_of_error(statistic, instance_of[known], confidence, rng)
                found[name] = one_or_all([mean, mean - margin, mean + margin])
        return found

    def fails_more(self, place: int, other: int, confidence: float) -> bool:
        own, usual = (np.array([*map(is_suspect, self._runs[p])]) for p in (place, other))
        return _exceeds(own, usual, confidence)

    def by_instance(self, place: int, other: int) -> dict[int, Floats]:
        """The mean costs of these two, minimised."""
        return {
            instance: self._table[self._instance_of == instance][:, [place, other]].mean(axis=0)
            for instance in np.unique(self._instance_of).tolist()
        }

    def entries(self, extras: Iterable[dict[str, Any]]) -> list[Entry]:
        has_ranks = any(aggregate.name == "rank" for aggregate in self._aggregates)
        values, means = self.values() * self._signs, self._table.mean(axis=0) * self._signs
        return [
            Entry(
                runs=runs,
                candidate=runs[0].candidate,
                n_failed=sum(map(is_suspect, runs)),
                value=one_or_all(value),
                mean=one_or_all(mean) if has_ranks else None,
                **extra,
            )
            for runs, value, mean, extra in zip(self._runs, values, means, extras, strict=True)
        ]


def _exceeds(own: Mask, other: Mask, confidence: float) -> bool:
    """McNemar's test, on the slots where just one of the two failed."""
    excess = int(own.sum()) - int(other.sum())
    return bool(excess > max(1, special.ndtri(confidence) * np.sqrt((own != other).sum())))


def _are_flaky(broken: Mask, baseline: int) -> bool:
    """They strike the baseline too, nobody clearly more than another, and spare most slots."""
    usual, exceeds = broken[:, baseline], partial(_exceeds, confidence=_FLAKY_CONFIDENCE)
    is_alike = not any(exceeds(own, usual) or exceeds(usual, own) for own in broken.T)
    return is_alike and bool(usual.any() and broken.any(axis=1).mean() < 0.5)


def _mean_of(values: Floats, rows: Indices) -> Floats:
    return np.asarray(values[rows].mean())
