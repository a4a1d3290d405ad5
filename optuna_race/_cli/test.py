"""The `optuna-race test` command."""

import argparse
from concurrent.futures import Executor

from optuna_race._cli import printing, setting_up
from optuna_race._cli.log import logging_for
from optuna_race.scenario._study.testing import of_elites


def test(arguments: argparse.Namespace, ranks: Executor | None) -> None:
    scenario = setting_up.scenario_of(arguments)
    setting_up.require_test_instances(scenario)
    with logging_for(scenario.settings), setting_up.workers(scenario.settings, ranks) as pool:
        scenario, study, summary = setting_up.tuned(scenario, arguments)
        baseline = scenario.baseline
        if arguments.baseline != "baseline":
            baseline = setting_up.configuration(arguments.baseline, "--baseline", scenario, study)
        effort = setting_up.effort_of(scenario, arguments, pool)
        own_instances = not setting_up.names_test_instances(arguments)
        result = of_elites(scenario, study, baseline, effort, own_instances)
    where = {key: summary[key] for key in ("study", "journal")}
    printing.show(where | {"test": result}, arguments.json)
