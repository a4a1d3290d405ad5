"""The `optuna-race run` command."""

import argparse
import shlex
import sys
from concurrent.futures import Executor
from pathlib import Path

import optuna

from optuna_race._analysis.results import runs
from optuna_race._cli import printing
from optuna_race._cli.log import logging_for, resumable
from optuna_race._cli.setting_up import require_test_instances, scenario_of, workers
from optuna_race._core.log import logger
from optuna_race._frontends.optimize import optimize
from optuna_race.scenario._files.configurations import read_configurations
from optuna_race.scenario._scenario import Scenario
from optuna_race.scenario._study import testing
from optuna_race.scenario._study.identity import StudyDiffers
from optuna_race.scenario._study.opening import open_study, studies_in
from optuna_race.scenario._study.results import Json, add_changes, store_command_lines, summary_of
from optuna_race.scenario._study.search import search_for
from optuna_race.scenario._text import ScenarioError, warn


def run(arguments: argparse.Namespace, ranks: Executor | None) -> None:
    scenario = scenario_of(arguments, only_test=arguments.only_test is not None)
    with logging_for(scenario.settings), workers(scenario.settings, ranks) as pool:
        if arguments.only_test is not None:
            printing.show({"test": _only_test(scenario, arguments.only_test, pool)}, arguments.json)
            return
        journal = scenario.journal
        try:
            study, scenario = _tune(scenario, arguments, journal, pool)
        except StudyDiffers as error:
            raise ScenarioError(
                f"the study in {journal} cannot go on: {error.difference}. Undo the change, or "
                "start a new study with --study NAME. To begin it from this one's results, add "
                f"--warm-start {shlex.quote(str(journal))}."
            ) from None
        summary = summary_of(scenario, study, journal)
        store_command_lines(study, summary)
        changes = add_changes(scenario, study, summary)
        try:
            summary["test"] = testing.after_tuning(scenario, study, pool)
        finally:
            # A test phase that breaks must not hide what the tuning found.
            printing.show(summary, arguments.json, changes)


def _tune(
    scenario: Scenario, arguments: argparse.Namespace, journal: Path | None, pool: Executor | None
) -> tuple[optuna.Study, Scenario]:
    search = search_for(scenario, arguments.variant)
    if journal is None:
        warn("logFile is empty, so nothing is saved and an interrupted run cannot resume.")
    study, scenario = open_study(scenario, search, journal, arguments.study)
    earlier = [old for path in arguments.warm_start for old in studies_in(path, study)]
    if n_runs := len(runs(study)):
        logger.info(f"Resuming the study {study.study_name!r} from its {n_runs} runs in {journal}.")
    elif journal is not None:
        logger.info(f"Starting the study {study.study_name!r} in {journal}.")
    with resumable(journal):
        optimize(
            study,
            scenario.objective,
            **search.budget,
            baseline=scenario.baseline,
            warm_start=earlier,
            executor=pool,
            run_ahead=arguments.run_ahead,
            show_progress_bar=sys.stderr.isatty() and not scenario.settings["quiet"],
        )
    return study, scenario


def _only_test(scenario: Scenario, path: Path, pool: Executor | None) -> Json:
    require_test_instances(scenario)
    configs = read_configurations(path, scenario.parameters)
    if not configs:
        raise ScenarioError(f"{path} lists no configuration to test.")
    return testing.of_configurations(scenario, configs, pool)
