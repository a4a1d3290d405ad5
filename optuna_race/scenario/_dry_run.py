"""Starting a scenario's race in memory and stopping at its first run, to see the real plan."""

from typing import Any, NamedTuple, NoReturn

from optuna_race._analysis.results import RaceSummary, races
from optuna_race._frontends.optimize import optimize
from optuna_race._workers.target import RunContext
from optuna_race.scenario._files.instances import Instance
from optuna_race.scenario._objective import ScenarioObjective
from optuna_race.scenario._scenario import Scenario
from optuna_race.scenario._search import Search
from optuna_race.scenario._study import open_study


class DryRun(NamedTuple):
    first_race: RaceSummary
    first_run: tuple[dict[str, Any], Instance, int, RunContext]


class _Stop(BaseException):
    """Not an `Exception`, which would count as a failed run."""


def _stop(config: Any, instance: Instance, seed: int, *, context: RunContext) -> NoReturn:
    raise _Stop(config, instance, seed, context)


def dry_run(scenario: Scenario, search: Search) -> DryRun:
    study = open_study(scenario, search, None, "dry-run")
    try:
        optimize(study, ScenarioObjective(scenario, scenario.train, _stop), **search.budget)
    except _Stop as stop:
        return DryRun(races(study)[0], stop.args)
    raise scenario.settings.error("", "the budget does not pay for a single run.")
