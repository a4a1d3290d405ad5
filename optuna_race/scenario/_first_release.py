"""A study of the first release goes on as it began, since old and new runs must compare."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from optuna_race._study import stored
from optuna_race.scenario._files.parameters import USUAL_DIGITS
from optuna_race.scenario._identity import SPACE, description
from optuna_race.scenario._scenario import Scenario, instance_list
from optuna_race.scenario._text import warn


def as_first_released(scenario: Scenario, attrs: Mapping[str, Any]) -> Scenario:
    settings, kept = scenario.settings, []
    if description(scenario.parameters) != attrs[SPACE]:
        old = [replace(p, single_quoted={}) for p in scenario.parameters]
        if description(scenario.parameters._replaced(old)) != attrs[SPACE] and settings["aclib"]:
            old = [replace(p, digits=USUAL_DIGITS) for p in old]
        space = scenario.parameters._replaced(old)
        if description(space) == attrs[SPACE]:
            kept.append("reads the parameters file as that release did")
            runner = replace(scenario.runner, space=space)
            initial = [space._active(config) for config in scenario.initial]
            scenario = replace(scenario, parameters=space, runner=runner, initial=initial)

    cutoff = attrs.get(stored.SETUP, {}).get("options", {}).get("cutoff")
    if cutoff == settings["boundMax"] and scenario.capping != (settings["boundPar"] != 1):
        kept.append("counts every cost from boundMax up as boundPar * boundMax")
        scenario = replace(scenario, cutoff=cutoff, keeps_penalties=False)

    train = instance_list(settings, "train", scenario.runner.folder, guess_folder=False)
    if train != scenario.train:
        kept.append("puts no folder before the listed instances")
        scenario = replace(scenario, train=train)
    if kept:
        warn(
            f"this study began under optuna-race 0.1, and still {' and '.join(kept)}, unlike "
            "irace. A new one, with --study NAME, does as irace does."
        )
    return scenario
