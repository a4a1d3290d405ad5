"""One axis for each parameter, wide enough for every trial of every study."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
from optuna.distributions import BaseDistribution, CategoricalDistribution

from optuna_race._core.statistics.ranks import Floats
from optuna_race._core.text import shown
from optuna_race._study.coordinates import n_levels, value_at_level
from optuna_race.visualization._sheet import NothingToShow
from optuna_race.visualization._view import View

# With this few values, bars say more than a curve.
_MAX_LEVELS = 10


class Scale(NamedTuple):
    """Either ``choices``, as text, or a range."""

    name: str
    choices: list[str]
    low: float = 0.0
    high: float = 1.0
    log: bool = False

    def position(self, value: Any) -> float:
        """From 0 to 1."""
        if self.choices:
            return (self.choices.index(choice_text(value)) + 0.5) / len(self.choices)
        low, high, value = map(math.log if self.log else float, (self.low, self.high, value))
        return float((value - low) / (high - low))

    def values(self, positions: Floats) -> Floats:
        if self.log:
            return np.asarray(self.low * (self.high / self.low) ** positions)
        return self.low + (self.high - self.low) * positions


def choice_text(value: Any) -> str:
    """Choices are told apart as text, since Python takes 1 for True and NaN for no NaN."""
    return f"{value:.10g}" if isinstance(value, float) else shown(value)


def scales_of(
    views: Sequence[View], names: Sequence[str] | None, reference: Mapping[str, Any], limit: int
) -> tuple[list[Scale], str]:
    """The scales of ``names``, or of the ``limit`` most used parameters; and a note on the rest."""
    seen: dict[str, dict[BaseDistribution, None]] = {}
    for trial in (trial for view in views for trial in view.trials):
        for name, distribution in trial.distributions.items():
            seen.setdefault(name, {})[distribution] = None
    used = Counter(name for view in views for trial in view.past_elites for name in trial.params)
    if not used:
        raise NothingToShow("There are no elites with parameters yet.")
    if isinstance(names, str) or (names is not None and not names):
        raise ValueError(f"`params` must be a list of parameters' names, but is {names!r}.")
    for name in [*(names or ()), *reference]:
        if name not in seen:
            raise ValueError(f"No trial has the parameter {name!r}. Choose from {list(seen)}.")
    note = ""
    if names is None:
        varied = [n for n in used if len(seen[n]) > 1 or n_levels(next(iter(seen[n]))) != 1]
        kept = sorted(varied or used, key=lambda name: -used[name])[:limit]
        names = [name for name in seen if name in kept]
        if len(varied) > limit:
            note = f" {limit} of the {len(varied)} parameters are shown."
    scales = []
    for name in names:
        values = [t.params[name] for view in views for t in view.past_elites if name in t.params]
        values += [reference[name]] if name in reference else []
        scales.append(_scale(name, seen[name], values))
    return scales, note


def _scale(name: str, distributions: Iterable[Any], values: list[Any]) -> Scale:
    """``values`` may lie outside the ranges, as an enqueued trial's or a reference's can."""
    listed = list(distributions)
    if any(isinstance(d, CategoricalDistribution) for d in listed):
        choices = [choice for d in listed for choice in getattr(d, "choices", ())]
        return Scale(name, list(dict.fromkeys(map(choice_text, [*choices, *values]))))
    for value in values:
        if not isinstance(value, Real) or not math.isfinite(value):
            raise ValueError(f"The parameter {name!r} takes a number, but got {value!r}.")
    if all(0 < n_levels(d) <= _MAX_LEVELS for d in listed):
        levels = {value_at_level(d, level) for d in listed for level in range(n_levels(d))}
        choices = list(dict.fromkeys(map(choice_text, sorted(levels.union(values)))))
        if len(choices) <= _MAX_LEVELS + 1:
            return Scale(name, choices)
    ends = [*values, *(d.low for d in listed), *(d.high for d in listed)]
    return Scale(name, [], min(ends), max(ends), min(ends) > 0 and all(d.log for d in listed))
