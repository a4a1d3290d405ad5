"""A scenario's runner as a `RaceObjective`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

from optuna_race._frontends.objective import RaceObjective
from optuna_race._workers.target import Result
from optuna_race.scenario._files.instances import Instance
from optuna_race.scenario._scenario import Scenario


class ScenarioObjective(RaceObjective):
    def __init__(
        self,
        scenario: Scenario,
        instances: Sequence[Instance],
        run: Callable[..., Result] | None = None,
    ) -> None:
        settings = scenario.settings
        # boundMax alone is only an argument for the runner: the cost need not be a time.
        timed = settings["boundMax"] and (scenario.capping or settings["boundPar"] != 1)
        super().__init__(
            scenario.space.suggest,
            run or scenario.runner.run,
            instances,
            deterministic=settings["deterministic"],
            names=[instance.name for instance in instances],
            block_size=settings["blockSize"] if instances is scenario.train else 1,
            shuffle=settings["sampleInstances"],
            cutoff=settings["boundMax"] if timed else None,
            penalty=settings["boundPar"] if timed else 1,
            ordinals=scenario.space.ordinals,
        )
        self._runner = scenario.runner
        self._problem = replace(self._problem, n_parameters=scenario.space._n_tuned)

    def _score(self, instance_index: int, seed: int, candidates: list[int]) -> list[Result] | None:
        if self._runner.evaluator is None:
            return None
        instance = self.instances[instance_index]
        return [self._runner.evaluate(instance, seed, c, candidates) for c in candidates]
