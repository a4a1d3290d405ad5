"""SMAC3 as a peer: its facade for algorithm configuration, with every default."""

from __future__ import annotations

import tempfile
from pathlib import Path
from typing import Any

import ConfigSpace as cs
import numpy as np
import smac
from joblib import parallel_config

from benchmarks.tuning.space import Config, Scenario


def _space(scenario: Scenario, seed: int, start: Config) -> Any:
    space = cs.ConfigurationSpace(seed=seed)
    for p in scenario.parameters:
        if p.kind == "c":
            space.add(cs.Categorical(p.name, p.domain, default=start.get(p.name, p.domain[0])))
        else:
            kind = cs.Integer if p.kind == "i" else cs.Float
            space.add(kind(p.name, p.domain, log=p.log, default=start.get(p.name)))
        if p.parent is not None:
            space.add(cs.InCondition(space[p.name], space[p.parent], list(p.parent_values)))
    return space


def _plain(config: Any) -> Config:
    return {name: np.asarray(value).item() for name, value in dict(config).items()}


def tune(scenario: Scenario, budget: int, seed: int, start: Config | None) -> Config:
    """The facade tries the defaults of its space first, so `start` goes there."""

    def target(config: Any, instance: str, seed: int) -> float:
        return scenario.cost(scenario.settings(_plain(config)), scenario.train[int(instance)], seed)

    # No tuner is told anything about an instance. SMAC's advice then is to use its index.
    features = {str(index): [float(index)] for index in range(scenario.n_train)}
    # Its forest would start threads for every prediction, which only slows it.
    with tempfile.TemporaryDirectory() as folder, parallel_config("sequential"):
        task = smac.Scenario(
            _space(scenario, seed, start or {}),
            output_directory=Path(folder),
            instances=list(features),
            instance_features=features,
            n_trials=budget,
            seed=seed,
        )
        facade = smac.AlgorithmConfigurationFacade(task, target, logging_level=False)
        return _plain(facade.optimize())
