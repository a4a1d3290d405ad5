"""A parameter space as irace describes it, and its define-by-run form."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

import optuna_race
from optuna_race.scenario._r.expression import Expression, Values
from optuna_race.scenario._r.scalars import as_number, as_string, plain_number
from optuna_race.scenario._text import ScenarioError, did_you_mean, excerpt, split_words

if TYPE_CHECKING:
    from optuna.trial import BaseTrial

# Optuna checks that a value lies on its grid to 1e-8 of a step, which finer grids cannot meet.
_MAX_STEPS = 1e6


@dataclass(frozen=True)
class Parameter:
    """One line of a parameters file. `kind` is irace's letter: c, o, i or r."""

    name: str
    switch: str
    kind: str
    choices: tuple[str, ...] = ()
    low: float | Expression = 0
    high: float | Expression = 0
    log: bool = False
    digits: int = 4
    condition: Expression | None = None
    single_quoted: Mapping[str, str] = field(default_factory=dict)
    """The choices in single quotes, as written. irace leaves such quotes to the shell."""
    default: float | None = None

    @cached_property
    def is_fixed(self) -> bool:
        return len(self.choices) == 1

    @cached_property
    def bound_names(self) -> tuple[str, ...]:
        ends = (self.low, self.high)
        return tuple(name for end in ends if isinstance(end, Expression) for name in end.names)

    @cached_property
    def step(self) -> float | None:
        """The grid of `digits` decimals, if Optuna can hold it: then trials show what was run."""
        if self.log or isinstance(self.low, Expression) or isinstance(self.high, Expression):
            return None
        step = float(f"1e-{self.digits}")
        return step if max(abs(self.low), abs(self.high)) / step <= _MAX_STEPS else None

    def is_active(self, config: Values) -> bool:
        if self.condition is not None and not self.condition.evaluate(config):
            return False
        return not self.bound_names or all(name in config for name in self.bound_names)

    def bounds(self, config: Values) -> tuple[Any, Any] | None:
        """The range that `config` leaves to a numeric parameter, or `None` if it is empty."""
        if not self.bound_names:
            return self.low, self.high
        low, high = (
            end.evaluate(config) if isinstance(end, Expression) else end
            for end in (self.low, self.high)
        )
        if low is None or high is None or not math.isfinite(high - low):
            return None
        number = int if self.kind == "i" else float
        return (number(low), number(high)) if number(low) <= number(high) else None

    def suggest(self, trial: BaseTrial, config: Values) -> Any:
        if self.is_fixed:
            return self.choices[0]
        if self.choices:
            return trial.suggest_categorical(self.name, self.choices)
        bounds = self.bounds(config)
        if bounds is None:
            raise optuna_race.Forbidden(f"the range {self.domain} of {self.name} is empty")
        low, high = bounds
        if self.kind == "i":
            return self.exact(trial.suggest_int(self.name, held(low), held(high), log=self.log))
        value = trial.suggest_float(self.name, low, high, step=self.step, log=self.log)
        return self.rounded(value, config)

    def exact(self, value: int) -> int:
        """An integer as the runner gets it: a bound or the default, if the study cannot tell."""
        for end in (self.default, self.low, self.high):
            if isinstance(end, int) and held(end) == held(value):
                return end
        return held(value)

    def rounded(self, value: float, config: Values) -> float:
        return self.rounded_within(value, self.bounds(config))

    def rounded_within(self, value: float, bounds: tuple[float, float] | None) -> float:
        """A real as the runner gets it, unless that takes it beyond a computed bound."""
        value = float(f"{round(float(value), self.digits) + 0:.15g}")
        if self.bound_names and bounds:
            return float(min(max(value, bounds[0]), bounds[1]))
        return value

    def choice(self, text: str) -> str:
        """The choice that `text` stands for."""
        if text in self.choices:
            return text
        # A table that went through R or a spreadsheet has 1 where the choice is "1.0".
        number = as_number(text)
        same = [c for c in self.choices if number is not None and as_number(c) == number]
        same += [c for c in self.choices if text == self.single_quoted.get(c, f"'{c}'")]
        if len(same) != 1:
            raise self.not_in_domain(text)
        return same[0]

    def not_in_domain(self, text: str) -> ScenarioError:
        return ScenarioError(
            f"{excerpt(text)} is not in the domain {self.domain} of {self.name}."
            + did_you_mean(text, self.choices)
        )

    def text(self, value: str | float) -> str:
        """A value as irace holds it, before it is split into words."""
        return self.single_quoted.get(value, value) if isinstance(value, str) else value_text(value)

    @property
    def type(self) -> str:
        return self.kind + ",log" * self.log

    @property
    def domain(self) -> str:
        if self.choices:
            return "(" + ", ".join(f'"{choice}"' for choice in self.choices) + ")"
        low, high = (
            f'"{end.source}"' if isinstance(end, Expression) else plain_number(end)
            for end in (self.low, self.high)
        )
        return f"({low}, {high})"


class ParameterSpace:
    """The parameters of an irace scenario, as `read_parameters` returns them.

    A configuration is a dict of the active parameters, fixed ones included. Categorical and
    ordinal values are strings. A name that is absent or `None` is inactive.
    """

    def __init__(
        self,
        parameters: Sequence[Parameter],
        order: Sequence[str],
        rules: Sequence[Expression],
        defaults: Mapping[str, Any] | None = None,
    ) -> None:
        self._defaults = defaults
        self._parameters = {parameter.name: parameter for parameter in parameters}
        self._parents_first = [self._parameters[name] for name in order]
        self._rules = tuple(rules)
        self._n_tuned = sum(not parameter.is_fixed for parameter in parameters)

    def __len__(self) -> int:
        return len(self._parameters)

    def __iter__(self) -> Iterator[Parameter]:
        return iter(self._parameters.values())

    @property
    def ordinals(self) -> tuple[str, ...]:
        """The names to give to `RaceObjective(ordinals=...)`."""
        return tuple(p.name for p in self if p.kind == "o" and not p.is_fixed)

    def suggest(self, trial: BaseTrial) -> dict[str, Any]:
        """Draw a configuration. Raises `Forbidden` if a forbidden rule holds for it."""
        config: dict[str, Any] = {}
        for parameter in self._parents_first:
            if parameter.is_active(config):
                config[parameter.name] = parameter.suggest(trial, config)
        if (rule := self._broken_rule(config)) is not None:
            raise optuna_race.Forbidden(rule.source)
        return config

    def is_forbidden(self, config: Mapping[str, Any]) -> bool:
        return self._broken_rule(self._active(config)) is not None

    def arguments(self, config: Mapping[str, Any]) -> list[str]:
        """The words that the runner gets for `config`, in the order of the file."""
        return [word for pair in self._switched(config) for word in split_words("".join(pair))]

    def _switched(self, config: Mapping[str, Any]) -> list[tuple[str, str]]:
        """Each active parameter's switch and value."""
        return [
            (self._parameters[name].switch, self._parameters[name].text(value))
            for name, value in self._active(config).items()
        ]

    def _tuned(self, config: Mapping[str, Any]) -> dict[str, Any]:
        """`config` as a trial's `params`."""
        tuned = (name for name in config if not self._parameters[name].is_fixed)
        return {n: held(config[n]) if self._parameters[n].kind == "i" else config[n] for n in tuned}

    def _broken_rule(self, config: Values) -> Expression | None:
        return next((rule for rule in self._rules if rule.evaluate(config)), None)

    def _active(self, config: Mapping[str, Any]) -> dict[str, Any]:
        """`config` in file order, as `suggest` would give it.

        A trial's `params` lack the fixed parameters and may hold reals that are not yet rounded.
        """
        active: dict[str, Any] = {}
        for parameter in self._parents_first:
            value = config.get(parameter.name)
            if value is None:
                if parameter.is_fixed and parameter.is_active(active):
                    active[parameter.name] = parameter.choices[0]
            elif parameter.choices:
                active[parameter.name] = as_string(value)
            elif parameter.kind == "r":
                active[parameter.name] = parameter.rounded(value, active)
            else:
                active[parameter.name] = parameter.exact(value)
        return {name: active[name] for name in self._parameters if name in active}


def held(integer: int) -> int:
    """Optuna stores an integer as a double."""
    return int(float(integer))


def value_text(value: str | float) -> str:
    return str(value) if isinstance(value, str | int) else plain_number(value)
