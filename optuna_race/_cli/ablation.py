"""The `optuna-race ablation` command."""

import argparse
import json
from concurrent.futures import Executor

from optuna_race._analysis.ablation import Ablation, walk
from optuna_race._cli import setting_up
from optuna_race._cli.log import logging_for
from optuna_race._core.log import logger
from optuna_race._frontends.dashboard import show_results
from optuna_race.scenario._study.results import Json, finite
from optuna_race.scenario._study.testing import held_out_on

_NUMBERS = ("value", "gain", "low", "high", "own_gain", "own_low", "own_high")


def ablation(arguments: argparse.Namespace, ranks: Executor | None) -> None:
    scenario = setting_up.scenario_of(arguments)
    on_test = arguments.on == "test" or (
        arguments.on is None and setting_up.names_test_instances(arguments)
    )
    if on_test:
        setting_up.require_test_instances(scenario)
    with logging_for(scenario.settings), setting_up.workers(scenario.settings, ranks) as pool:
        scenario, study, summary = setting_up.tuned(scenario, arguments)
        source = setting_up.configuration(arguments.source, "--from", scenario, study)
        target = setting_up.configuration(arguments.target, "--to", scenario, study)
        effort = setting_up.effort_of(scenario, arguments, pool)
        instances = scenario.test_instances if on_test else scenario.train
        where = f"{len(instances)} {'test' if on_test else 'training'} instance(s)"
        logger.info(f"Trying the changes one by one on {where}.")
        with held_out_on(scenario, study, instances, Ablation.KIND, effort) as held_out:
            found = walk(held_out, source, None if arguments.target == "winner" else target)
        held_out.finish(found)
        show_results(study)
    result: Json = {key: summary[key] for key in ("study", "journal")} | {
        "instances": found.instance_names,
        "n_repeats": effort.n_repeats,
        "steps": [
            {
                "parameter": step.parameter,
                "params": scenario.parameters._active(step.params),
                "arguments": scenario.runner.arguments(step.params),
                **{name: finite(getattr(step, name)) for name in _NUMBERS},
                "clear": step.clear,
            }
            for step in found.steps
        ],
    }
    print(json.dumps(result, indent=2) if arguments.json else found, flush=True)
