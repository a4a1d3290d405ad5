"""irace's test phase: chosen configurations, once on each held-out instance."""

from __future__ import annotations

import math
from concurrent.futures import Executor
from typing import Any

import optuna
from optuna.trial import FixedTrial, FrozenTrial

from optuna_race._analysis.results import elites, races
from optuna_race._analysis.validate import validate
from optuna_race._core.log import logger
from optuna_race._study.optuna_internals import Store
from optuna_race._study.stored import candidate_of, read_attrs, write_attr
from optuna_race.scenario._objective import ScenarioObjective
from optuna_race.scenario._runner.protocol import configuration_id
from optuna_race.scenario._scenario import Scenario
from optuna_race.scenario._space import ParameterSpace

Json = dict[str, Any]

_TEST = "optuna_race:scenario:test"


def described(scenario: Scenario, trial: FrozenTrial) -> Json:
    """A trial's configuration as the runner gets it."""
    return {
        "id": configuration_id(candidate_of(trial)),
        "params": scenario.space._active(trial.params),
        "arguments": scenario.runner.arguments(trial.params),
    }


def of_elites(scenario: Scenario, study: optuna.Study, pool: Executor | None) -> Json | None:
    """The result is stored, so that a finished scenario makes no run when it is started again."""
    trials = _chosen(scenario, study)
    if not scenario.test or not trials:
        return None
    asked = [[described(scenario, trial) for trial in trials], [i.name for i in scenario.test]]
    stored = read_attrs(Store(study)).get(_TEST)
    if stored is None or stored["asked"] != asked:
        stored = {"asked": asked, "result": _test(scenario, study, trials, pool)}
        write_attr(Store(study), _TEST, stored)
    return dict(stored["result"])


def of_configurations(scenario: Scenario, configs: list[Json], pool: Executor | None) -> Json:
    study = optuna.create_study()
    study.add_trials(_as_trial(scenario.space, config) for config in configs)
    return _test(scenario, study, study.trials, pool)


def _as_trial(space: ParameterSpace, config: Json) -> FrozenTrial:
    space.suggest(trial := FixedTrial(config))
    return optuna.create_trial(params=trial.params, distributions=trial.distributions, value=0)


def _chosen(scenario: Scenario, study: optuna.Study) -> list[FrozenTrial]:
    n_elites = scenario.settings["testNbElites"]
    chosen = {candidate_of(trial): trial for trial in elites(study)[:n_elites]}
    if scenario.settings["testIterationElites"]:
        trials = study.get_trials(deepcopy=False)
        for race in races(study):
            for candidate in race.elites[:n_elites] if race.kind == "race" else ():
                chosen.setdefault(candidate, trials[candidate])
    return list(chosen.values())


def _test(
    scenario: Scenario, study: optuna.Study, trials: list[FrozenTrial], pool: Executor | None
) -> Json:
    logger.info(f"Testing {len(trials)} configuration(s) on {len(scenario.test)} instance(s).")
    objective = ScenarioObjective(scenario, scenario.test)
    seed = scenario.settings.seed or 0
    entries = validate(
        study, objective, scenario.test, trials=trials, seed=seed, executor=pool
    ).entries
    return {
        "instances": objective.names,
        "seeds": [run.seed for run in entries[0].runs],
        "configurations": [
            described(scenario, trial)
            | {"value": _finite(entry.value), "costs": [_finite(run.cost) for run in entry.runs]}
            for trial, entry in zip(trials, entries, strict=True)
        ],
    }


def _finite(cost: float) -> float | None:
    return cost if math.isfinite(cost) else None
