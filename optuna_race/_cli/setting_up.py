"""From a command's flags to its scenario, its study and its workers."""

import argparse
import contextlib
import dataclasses
from collections.abc import Iterator
from concurrent.futures import Executor
from pathlib import Path
from typing import Any

import optuna
from optuna.trial import TrialState

from optuna_race._analysis.held_out import Effort
from optuna_race._analysis.results import elites
from optuna_race._workers.command import waiting_threads
from optuna_race.scenario._files.configurations import read_configurations
from optuna_race.scenario._files.options import OPTIONS, ScenarioOptions
from optuna_race.scenario._files.scenario import read_settings
from optuna_race.scenario._scenario import Scenario, load, scenario_file
from optuna_race.scenario._study.identity import StudyDiffers
from optuna_race.scenario._study.opening import find_study
from optuna_race.scenario._study.results import Json, store_command_lines, summary_of
from optuna_race.scenario._text import ScenarioError, warn


def settings_of(arguments: argparse.Namespace) -> ScenarioOptions:
    if arguments.file and arguments.scenario:
        raise ScenarioError("name the scenario once, with or without --scenario.")
    named = arguments.file or arguments.scenario
    if named and named.suffix == ".journal":
        raise ScenarioError(f"name the scenario file here, and the journal as --journal {named}.")
    path = scenario_file(named) if named else Path("scenario.txt")
    given = {n: value for n in OPTIONS if (value := getattr(arguments, n, None)) is not None}
    # As with irace, flags alone can make a scenario.
    settings = read_settings(path) if named or path.exists() or not given else ScenarioOptions(path)
    if arguments.command in ("test", "ablation") and names_test_instances(arguments):
        settings.set("testInstances", None, "", Path.cwd())
        # Another folder means all of its files, not the scenario's list of other ones.
        settings.set("testInstancesFile", None, "", Path.cwd())
    for name, value in given.items():
        flag = OPTIONS[name].flags.split()[-1]
        settings.set(name, None if value == "NA" else value, flag, Path.cwd())
    return settings


def names_test_instances(arguments: argparse.Namespace) -> bool:
    return bool(arguments.testInstancesDir or arguments.testInstancesFile)


def scenario_of(arguments: argparse.Namespace, only_test: bool = False) -> Scenario:
    return dataclasses.replace(
        load(settings_of(arguments), only_test=only_test, journal=arguments.journal),
        chosen_aggregate=arguments.aggregate,
        exclusive=not arguments.allow_overlap,
    )


def require_test_instances(scenario: Scenario) -> None:
    if not scenario.test_instances:
        cause = "there is nothing to test on. Set testInstancesDir or testInstancesFile."
        raise scenario.settings.error("", cause)


def tuned(scenario: Scenario, arguments: argparse.Namespace) -> tuple[Scenario, optuna.Study, Json]:
    """For the commands that follow `run`: the scenario, its study and that study's summary."""
    journal = scenario.journal
    try:
        study, scenario = find_study(scenario, journal, arguments.study)
    except StudyDiffers as error:
        raise ScenarioError(
            f"the study in {journal} is not of this scenario: {error.difference}. Give the "
            "scenario and the flags that it was tuned with."
        ) from None
    summary = summary_of(scenario, study, journal)
    store_command_lines(study, summary)
    if any(trial.state != TrialState.COMPLETE for trial in elites(study)):
        warn("the tuning is not finished, so the configurations in the lead stand for its elites.")
    return scenario, study, summary


def configuration(who: str, flag: str, scenario: Scenario, study: optuna.Study) -> dict[str, Any]:
    """The `params` of the configuration that a flag names."""
    if who == "winner":
        return elites(study)[0].params
    if who == "baseline":
        if scenario.baseline is None:
            raise ScenarioError(
                "there is no baseline. Put your present setting in the first row of "
                f"configurationsFile, or name a configuration with {flag}."
            )
        return scenario.baseline
    if who.isdecimal():
        for trial in study.get_trials(deepcopy=False):
            if trial.params and trial.number == int(who):
                return dict(trial.params)
        raise ScenarioError(f"{flag}: the study has no trial {who}.")
    if not Path(who).is_file():
        raise ScenarioError(f"{flag} takes 'baseline', 'winner', a trial or a file, not {who!r}.")
    if not (configs := read_configurations(Path(who), scenario.parameters)):
        raise ScenarioError(f"{flag}: {who} lists no configuration.")
    return scenario.parameters._tuned(configs[0])


def effort_of(scenario: Scenario, arguments: argparse.Namespace, pool: Executor | None) -> Effort:
    if arguments.repeats > 1 and scenario.settings["deterministic"]:
        warn("--repeats is ignored, since the scenario is deterministic.")
        return Effort(executor=pool, fresh=arguments.fresh)
    return Effort(arguments.repeats, executor=pool, fresh=arguments.fresh)


@contextlib.contextmanager
def workers(settings: ScenarioOptions, ranks: Executor | None) -> Iterator[Executor | None]:
    if ranks is not None and settings["parallel"] > 1 and not settings["mpi"]:
        warn(f"{settings.place('parallel')}: parallel is ignored, since the ranks make the runs.")
    if ranks is None and settings["mpi"]:
        warn(
            f"{settings.place('mpi')}: mpi is set, but there are no other ranks, so all runs are "
            "made on this machine. Start with: mpirun -n N optuna-race run ..."
        )
    with waiting_threads(1 if ranks else settings["parallel"]) as threads:
        yield ranks or threads
