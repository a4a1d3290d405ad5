"""A scenario's runner as a `RaceObjective`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from optuna_race._core.runs.table import Run
from optuna_race._frontends.objective import RaceObjective
from optuna_race._study.optuna_internals import Store
from optuna_race._study.problem import Problem
from optuna_race._workers.target import Job, Outcome, Result
from optuna_race.scenario._definition import Definition
from optuna_race.scenario._files.instances import Instance
from optuna_race.scenario._study.distinct import DistinctSpace
from optuna_race.scenario._study.identity import check_study


@dataclass(frozen=True, kw_only=True)
class _ScenarioProblem(Problem):
    scenario: Definition

    def check_study(self, store: Store) -> None:
        check_study(self.scenario, store)

    def on(self, instances: list[Instance]) -> Problem:
        return ScenarioObjective(self.scenario, instances)._problem

    def content(self, instance: Instance) -> tuple[str, ...]:
        return instance.words

    def settle(self, job: Job, outcome: Outcome, trial: int, race: int, n_objectives: int) -> Run:
        run = super().settle(job, outcome, trial, race, n_objectives)
        if run.status not in ("timeout", "capped") or outcome.status != "ok":
            return run
        assert outcome.costs is not None and self.cutoff is not None
        if outcome.costs[0] < self.cutoff:
            return run
        # Whatever the bound was, the runner says that the run is lost. Without boundPar, irace
        # also leaves it to say how badly.
        return run._replace(
            status="timeout", cost=outcome.costs[0] if self.penalty == 1 else run.cost
        )


class ScenarioObjective(RaceObjective):
    def __init__(
        self,
        scenario: Definition,
        instances: Sequence[Instance],
        run: Callable[..., Result] | None = None,
    ) -> None:
        settings = scenario.settings
        super().__init__(
            scenario.parameters.suggest,
            run or scenario.runner.run,
            instances,
            deterministic=settings["deterministic"],
            aggregate=scenario.aggregate,
            names=[instance.name for instance in instances],
            block_size=settings["blockSize"] if instances is scenario.train else 1,
            shuffle=settings["sampleInstances"],
            cutoff=scenario.cutoff,
            penalty=settings["boundPar"] if scenario.cutoff else 1,
            ordinals=scenario.parameters.ordinals,
        )
        self._runner = scenario.runner
        self._problem = self._problem.extended(
            _ScenarioProblem,
            space=DistinctSpace(scenario.runner),
            n_parameters=scenario.parameters._n_tuned,
            exclusive=scenario.exclusive,
            scenario=scenario,
        )

    def _score(self, instance_index: int, seed: int, candidates: list[int]) -> list[Result] | None:
        if self._runner.evaluator is None:
            return None
        instance = self.instances[instance_index]
        return [self._runner.evaluate(instance, seed, c, candidates) for c in candidates]
