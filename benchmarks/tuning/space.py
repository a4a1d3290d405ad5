"""One description of a parameter space, from which every tuner gets its own."""

from __future__ import annotations

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import optuna
from numpy.typing import NDArray

Config = dict[str, Any]


@dataclass(frozen=True)
class Parameter:
    name: str
    kind: str  # irace's letters: r, i or c
    domain: tuple[Any, ...]
    log: bool = False
    parent: str | None = None
    parent_values: tuple[str, ...] = ()

    def when(self, parent: str, *values: str) -> Parameter:
        return replace(self, parent=parent, parent_values=values)

    def suggest(self, trial: optuna.trial.BaseTrial) -> Any:
        if self.kind == "c":
            return trial.suggest_categorical(self.name, self.domain)
        draw = trial.suggest_int if self.kind == "i" else trial.suggest_float
        return draw(self.name, *self.domain, log=self.log)

    @property
    def r_name(self) -> str:
        return self.name.replace("/", ".")

    def irace_line(self) -> str:
        kind = self.kind + (",log" if self.log else "")
        line = f'{self.r_name} "" {kind} ({", ".join(map(json.dumps, self.domain))})'
        if self.parent is None:
            return line
        return f"{line} | {self.parent} %in% c({', '.join(map(repr, self.parent_values))})"


def real(name: str, low: float, high: float, *, log: bool = False) -> Parameter:
    return Parameter(name, "r", (low, high), log)


def integer(name: str, low: int, high: int, *, log: bool = False) -> Parameter:
    return Parameter(name, "i", (low, high), log)


def choice(name: str, *values: str) -> Parameter:
    return Parameter(name, "c", values)


@dataclass(frozen=True)
class Scenario:
    """A target with its space and instances.

    `solve(settings, instance, seed, bound)` gets the configuration as a NumPy record, in which
    a choice is its index and an inactive parameter is -1. With a `cutoff`, the cost is run time.
    `baseline` is what a user would run without tuning.
    """

    parameters: Sequence[Parameter]
    solve: Callable[[Any, Any, int, float], float]
    make_instance: Callable[[np.random.Generator], Any]
    n_train: int = 100
    n_test: int = 200
    test_repeats: int = 3
    cutoff: float | None = None
    penalty: float = 10.0
    baseline: Config | None = None

    @cached_property
    def train(self) -> list[Any]:
        return [self.make_instance(np.random.default_rng([0, i])) for i in range(self.n_train)]

    @cached_property
    def test(self) -> list[Any]:
        return [self.make_instance(np.random.default_rng([1, i])) for i in range(self.n_test)]

    @cached_property
    def _dtype(self) -> np.dtype[Any]:
        return np.dtype([(p.name, "f8" if p.kind == "r" else "i8") for p in self.parameters])

    def suggest(self, trial: optuna.trial.BaseTrial) -> Config:
        config: Config = {}
        for p in self.parameters:
            if p.parent is None or config.get(p.parent) in p.parent_values:
                config[p.name] = p.suggest(trial)
        return config

    def settings(self, config: Config) -> Any:
        values = tuple(
            -1 if (v := config.get(p.name)) is None else p.domain.index(v) if p.kind == "c" else v
            for p in self.parameters
        )
        return np.array(values, self._dtype)[()]

    def config(self, settings: Any) -> Config:
        """The inverse of `settings`, where no parameter is inactive."""
        pairs = zip(self.parameters, settings.item(), strict=True)
        return {p.name: p.domain[v] if p.kind == "c" else v for p, v in pairs}

    def measure(self, settings: Any, instance: Any, seed: int, bound: float | None = None) -> float:
        """The cost of one run, before any penalty for reaching the cutoff."""
        return float(self.solve(settings, instance, seed, float(bound or self.cutoff or np.inf)))

    def cost(self, settings: Any, instance: Any, seed: int) -> float:
        cost = self.measure(settings, instance, seed)
        return self.penalty * self.cutoff if self.cutoff and cost >= self.cutoff else cost

    def instance_costs(self, config: Config, instances: list[Any]) -> NDArray[np.float64]:
        """The mean cost on each instance, with the same seeds for every configuration."""
        settings = self.settings(config)
        slots = enumerate(instances * self.test_repeats)
        costs = [self.cost(settings, instance, seed) for seed, instance in slots]
        return np.reshape(costs, (self.test_repeats, -1)).mean(axis=0)

    def held_out_cost(self, config: Config) -> float:
        return float(self.instance_costs(config, self.test).mean())

    @cached_property
    def baseline_costs(self) -> NDArray[np.float64]:
        assert self.baseline is not None
        return self.instance_costs(self.baseline, self.test)
