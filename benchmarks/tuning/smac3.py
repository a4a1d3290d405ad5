"""SMAC3 as a peer: its facade for algorithm configuration, with every default."""

from __future__ import annotations

import tempfile
from pathlib import Path
from typing import Any

import ConfigSpace as cs
import smac
from joblib import parallel_config

from benchmarks.tuning.space import Config, Scenario


def _space(scenario: Scenario, seed: int) -> Any:
    space = cs.ConfigurationSpace(seed=seed)
    for p in scenario.parameters:
        if p.kind == "c":
            space.add(cs.Categorical(p.name, p.domain))
        else:
            space.add((cs.Integer if p.kind == "i" else cs.Float)(p.name, p.domain, log=p.log))
        if p.parent is not None:
            space.add(cs.InCondition(space[p.name], space[p.parent], list(p.parent_values)))
    return space


def tune(scenario: Scenario, budget: int, seed: int) -> Config:
    def target(config: Any, instance: str, seed: int) -> float:
        return scenario.cost(scenario.settings(dict(config)), scenario.train[int(instance)], seed)

    # No tuner is told anything about an instance. SMAC's advice then is to use its index.
    features = {str(index): [float(index)] for index in range(scenario.n_train)}
    # Its forest would start threads for every prediction, which only slows it.
    with tempfile.TemporaryDirectory() as folder, parallel_config("sequential"):
        task = smac.Scenario(
            _space(scenario, seed),
            output_directory=Path(folder),
            instances=list(features),
            instance_features=features,
            n_trials=budget,
            seed=seed,
        )
        facade = smac.AlgorithmConfigurationFacade(task, target, logging_level=False)
        return dict(facade.optimize())
