"""`param_distributions` as a study's search space, and a trial's parameters as an estimator's."""

import itertools
import math
from collections.abc import Mapping, Sequence
from numbers import Integral, Real
from typing import Any, NamedTuple

import joblib
import numpy as np
from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)
from optuna.trial import BaseTrial
from sklearn.base import clone

from optuna_race._study.coordinates import n_levels, value_at_level
from optuna_race._study.optuna_internals import contains

_WHICH = "param_distributions"
_PLAIN = (type(None), bool, int, float, str)


class _Parameter(NamedTuple):
    name: str
    in_study: str
    distribution: BaseDistribution
    choices: Sequence[Any] = ()
    """What the estimator gets for each of the distribution's choices."""

    def suggest(self, trial: BaseTrial) -> Any:
        name, known = self.in_study, self.distribution
        if isinstance(known, CategoricalDistribution):
            return self.choices[known.choices.index(trial.suggest_categorical(name, known.choices))]
        if isinstance(known, IntDistribution):
            return trial.suggest_int(name, known.low, known.high, step=known.step, log=known.log)
        assert isinstance(known, FloatDistribution)
        return trial.suggest_float(name, known.low, known.high, step=known.step, log=known.log)

    def find(self, value: Any) -> list[Any]:
        """What the study calls this value, in a list that is empty if the search lacks it."""
        if isinstance(self.distribution, CategoricalDistribution):
            pairs = zip(self.distribution.choices, self.choices, strict=True)
            return [label for label, choice in pairs if _same(choice, value)][:1]
        kind = Integral if isinstance(self.distribution, IntDistribution) else Real
        # To scikit-learn, `max_features=1` is one feature and `max_features=1.0` is all of them.
        like = isinstance(value, kind) and (kind is Integral or not isinstance(value, Integral))
        return [value] if like and contains(self.distribution, value) else []


class EstimatorSpace:
    """The ``suggest`` of a search. Each dict of a list is an alternative to the others."""

    def __init__(self, param_distributions: Any) -> None:
        several = not isinstance(param_distributions, Mapping)
        given = list(param_distributions) if several else [param_distributions]
        if not any(given) or not all(isinstance(each, Mapping) for each in given):
            raise ValueError(
                "`param_distributions` must be a dict from parameter names to distributions, or a "
                f"list of such dicts, and not be empty, but is {param_distributions!r:.80}."
            )
        self._alternatives = [
            [
                _parameter(name, f"{index}:{name}" if len(given) > 1 else name, values)
                for name, values in each.items()
            ]
            for index, each in enumerate(given)
        ]

    def __call__(self, trial: BaseTrial) -> dict[str, Any]:
        count = len(self._alternatives)
        index = trial.suggest_categorical(_WHICH, range(count)) if count > 1 else 0
        return {p.name: p.suggest(trial) for p in self._alternatives[index]}

    def grid(self, most: int) -> list[dict[str, Any]]:
        """Every trial's parameters in the order of `ParameterGrid`; none if they are too many."""
        sizes = [math.prod(n_levels(p.distribution) for p in each) for each in self._alternatives]
        if not all(sizes) or sum(sizes) > most:
            return []
        found = []
        for index, parameters in enumerate(self._alternatives):
            levels = {_WHICH: [index]} if len(sizes) > 1 else {}
            for _, name, known, _ in sorted(parameters, key=lambda p: p.name):
                levels[name] = [value_at_level(known, i) for i in range(n_levels(known))]
            found += [
                dict(zip(levels, x, strict=True)) for x in itertools.product(*levels.values())
            ]
        return found

    def own(self, estimator: Any) -> dict[str, Any]:
        """The estimator's present values of the parameters that are searched."""
        present = estimator.get_params()
        names = (p.name for parameters in self._alternatives for p in parameters)
        return {name: present[name] for name in names if name in present}

    def as_trial(self, own: Mapping[str, Any]) -> dict[str, Any] | None:
        """``None`` if the search does not include these values."""
        for index, parameters in enumerate(self._alternatives):
            found = {p.in_study: p.find(own[p.name]) if p.name in own else [] for p in parameters}
            if all(found.values()):
                which = {_WHICH: index} if len(self._alternatives) > 1 else {}
                return which | {name: value for name, (value,) in found.items()}
        return None


def _parameter(name: str, in_study: str, values: Any) -> _Parameter:
    if isinstance(values, FloatDistribution | IntDistribution):
        return _Parameter(name, in_study, values)
    choices = values.choices if isinstance(values, CategoricalDistribution) else values
    if isinstance(choices, str) or not isinstance(choices, Sequence | np.ndarray):
        raise TypeError(
            f"The parameter {name!r} needs a list of choices or one of Optuna's distributions, "
            f"such as FloatDistribution(1e-3, 1e3, log=True), but has {values!r:.80}."
        )
    if len(choices) == 0:
        raise ValueError(f"The parameter {name!r} has no choices. Give at least one.")
    choices = [_unboxed(choice) for choice in choices]
    return _Parameter(name, in_study, CategoricalDistribution(_labels(choices)), choices)


def _labels(choices: list[Any]) -> list[Any]:
    """A study holds only plain values, and cannot tell 1 from 1.0."""
    if all(type(choice) in _PLAIN for choice in choices) and len(set(choices)) == len(choices):
        return choices
    texts = [repr(choice) for choice in choices]
    return [text if texts.count(text) == 1 else f"{text} #{i}" for i, text in enumerate(texts)]


def _unboxed(value: Any) -> Any:
    return value.item() if isinstance(value, np.generic) else value


def _same(a: Any, b: Any) -> bool:
    a, b = _unboxed(a), _unboxed(b)
    if type(a) is not type(b):
        return False
    if type(a) in _PLAIN or callable(a):
        return bool(a == b)
    return bool(joblib.hash(clone(a, safe=False)) == joblib.hash(clone(b, safe=False)))
