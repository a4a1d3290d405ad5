"""Starting a scenario's race in memory and stopping at its first run, to see the real plan."""

from dataclasses import replace
from typing import Any, NamedTuple, NoReturn

import optuna

from optuna_race._analysis.results import RaceSummary, races
from optuna_race._frontends.optimize import optimize
from optuna_race._workers.target import RunContext
from optuna_race.scenario._files.instances import Instance
from optuna_race.scenario._scenario import Scenario
from optuna_race.scenario._study.objective import ScenarioObjective
from optuna_race.scenario._study.search import SearchSetup


class DryRun(NamedTuple):
    first_race: RaceSummary
    first_run: tuple[dict[str, Any], Instance, int, RunContext]


class _Stop(BaseException):
    """Not an `Exception`, which would count as a failed run."""


def _stop(config: Any, instance: Instance, seed: int, *, context: RunContext) -> NoReturn:
    raise _Stop(config, instance, seed, context)


def dry_run(scenario: Scenario, search: SearchSetup) -> DryRun:
    study = optuna.create_study(sampler=search.sampler, pruner=search.pruner)
    for config in scenario.initial:
        study.enqueue_trial(scenario.parameters._tuned(config))
    # These stand for the instances, whose files a study would otherwise read in full.
    stand_ins = [replace(instance, words=("",)) for instance in scenario.train]
    objective = ScenarioObjective(replace(scenario, train=stand_ins), stand_ins, _stop)
    try:
        optimize(study, objective, **search.budget, baseline=scenario.baseline)
    except _Stop as stop:
        config, _, seed, context = stop.args
        instance = scenario.train[context.instance_index]
        return DryRun(races(study)[0], (config, instance, seed, context))
    raise scenario.settings.error("", "the budget does not pay for a single run.")
