"""A search space in which what the runner cannot tell apart is one configuration."""

from typing import Any

import numpy as np
from optuna.distributions import BaseDistribution, FloatDistribution, IntDistribution

from optuna_race._core.draws import Chooser, Configuration
from optuna_race._core.runs.table import Point
from optuna_race._study.optuna_internals import Picker
from optuna_race._study.space import Space
from optuna_race.scenario._runner.protocol import Runner
from optuna_race.scenario._space import ParameterSpace, held


class RoundedSpace(Space):
    """Reals are drawn as the runner gets them, also where Optuna has no grid for that."""

    def __init__(self, parameters: ParameterSpace) -> None:
        super().__init__(parameters.suggest, parameters.ordinals)
        self._parameters = parameters._parameters

    def attempt(self, pick: Picker) -> Configuration | None:
        return super().attempt(lambda name, kind: self._rounded(name, kind, pick(name, kind)))

    def today(self, old: Configuration) -> Configuration | None:
        # Format 1 stored reals as they were drawn.
        params = {n: self._rounded(n, old.distributions[n], x) for n, x in old.params.items()}
        return super().today(old._replace(params=params))

    def _rounded(self, name: str, distribution: BaseDistribution, value: Any) -> Any:
        if isinstance(distribution, IntDistribution):
            return held(value)
        if not isinstance(distribution, FloatDistribution) or name not in self._parameters:
            return value
        return self._parameters[name].rounded_within(value, (distribution.low, distribution.high))


class DistinctSpace(RoundedSpace):
    """Of the configurations that share a command line, the first that was met stands for all."""

    def __init__(self, runner: Runner) -> None:
        super().__init__(runner.space)
        self._runner = runner
        # For the many draws that only explore, and that must not come first.
        self._exploring = RoundedSpace(runner.space)
        self._first: dict[tuple[str, ...], Configuration] = {}

    def attempt(self, pick: Picker) -> Configuration | None:
        found = super().attempt(pick)
        return found and self._first.setdefault(self._line(found), found)

    def today(self, old: Configuration) -> Configuration | None:
        found = self._exploring.today(old)
        self.last_refusal = self._exploring.last_refusal
        if found is not None:
            self._first[self._line(found)] = found
        return found

    def realise(self, choose: Chooser) -> Point | None:
        return self._exploring.realise(choose)

    def survey(self, rng: np.random.Generator) -> dict[str, BaseDistribution]:
        return self._exploring.survey(rng)

    def _line(self, configuration: Configuration) -> tuple[str, ...]:
        return tuple(self._runner.arguments(configuration.params))
