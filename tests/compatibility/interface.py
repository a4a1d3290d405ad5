"""Describes the public signatures, result fields and flags of the code that is imported."""

import argparse
import dataclasses
import importlib
import inspect
from unittest import mock

import numpy as np
import optuna

import optuna_race
from tests.compatibility import studies

PACKAGES = ("optuna_race", "neatgp_objective", "hblemo_sampler")
# Users read these by field name and never build them, so their constructors are no promise.
RESULTS = (
    "Ablation",
    "Benchmark",
    "Evolution",
    "ParameterSpace",
    "RaceSummary",
    "Run",
    "Scenario",
    "Validation",
)


def resolve(name):
    """The object that `module:attribute.attribute` names."""
    module, _, path = name.partition(":")
    found = importlib.import_module(module)
    for attribute in path.split("."):
        found = getattr(found, attribute)
    return found


def parameters(function):
    return [
        [p.name, p.kind.name, p.default is p.empty and not p.kind.name.startswith("VAR")]
        for p in inspect.signature(function).parameters.values()
    ]


def members(cls):
    """The names of a class's public fields, properties and methods."""
    fields = [f.name for f in dataclasses.fields(cls)] if dataclasses.is_dataclass(cls) else []
    return sorted({name for name in [*dir(cls), *fields] if not name.startswith("_")})


def results():
    """Objects whose attributes cannot be seen on a class with a public name."""
    study = optuna.create_study(
        sampler=optuna_race.RaceSampler("gaussian", seed=0), pruner=optuna_race.FriedmanPruner()
    )
    objective = optuna_race.RaceObjective(studies.suggest, studies.bowl, studies.INSTANCES)
    optuna_race.optimize(study, objective, max_runs=60)
    validation = optuna_race.validate(study, objective, [7, 8, 9], baseline=studies.BASELINE)
    ablation = optuna_race.ablation(study, objective, [7, 8, 9], baseline=studies.BASELINE)
    return {
        "runs()[0]": optuna_race.runs(study)[0],
        "races()[0]": optuna_race.races(study)[0],
        "validate()": validation,
        "validate().entries[0]": validation.entries[0],
        "validate().baseline": validation.baseline,
        "ablation()": ablation,
        "ablation().steps[0]": ablation.steps[0],
        "friedman_test()": optuna_race.friedman_test(np.arange(12.0).reshape(4, 3)),
        "RaceObjective()": objective,
        "NeatGPObjective()": resolve("neatgp_objective:NeatGPObjective")(),
        "problems.load()": resolve("hblemo_sampler.problems:load")("TP1"),
        "SVMObjective()": resolve("hblemo_sampler.svm:SVMObjective")(np.eye(20), [0, 1] * 10),
    }


class _Built(BaseException):
    """Carries a command's parser out before it parses."""


def commands():
    """For each command, what each flag and positional argument takes."""

    def leave(parser, *args, **kwargs):
        raise _Built(parser)

    found = {}
    for module in ("optuna_race", "neatgp_objective"):
        try:
            with mock.patch.object(argparse.ArgumentParser, "parse_known_args", leave):
                studies.command(module)
        except _Built as built:
            _add_arguments(found, module, built.args[0])
    return found


def _add_arguments(found, command, parser):
    arguments = found[command] = {}
    for action in parser._actions:
        if isinstance(action.choices, dict):
            for name, subparser in action.choices.items():
                _add_arguments(found, f"{command} {name}", subparser)
            continue
        position = 1 + sum(name.startswith("positional") for name in arguments)
        for name in action.option_strings or [f"positional {position}"]:
            arguments[name] = {
                "takes_value": action.nargs != 0,
                "required": action.required,
                "choices": action.choices and list(action.choices),
            }
