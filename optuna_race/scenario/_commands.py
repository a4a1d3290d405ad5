"""The commands `optuna-race run` and `optuna-race check`."""

from __future__ import annotations

import argparse
import contextlib
import json
import logging
import shlex
import sys
from collections.abc import Iterator
from concurrent.futures import Executor, ThreadPoolExecutor
from pathlib import Path

import optuna

from optuna_race._analysis.results import elites, runs
from optuna_race._core.log import logger
from optuna_race._frontends.optimize import optimize
from optuna_race.scenario import _printing, _testing
from optuna_race.scenario._dry_run import dry_run
from optuna_race.scenario._files.configurations import read_configurations
from optuna_race.scenario._files.options import OPTIONS, Settings
from optuna_race.scenario._files.scenario import read_settings
from optuna_race.scenario._objective import ScenarioObjective
from optuna_race.scenario._runner.process import ending_all
from optuna_race.scenario._runner.protocol import RunnerError
from optuna_race.scenario._scenario import Scenario, load
from optuna_race.scenario._search import search_for
from optuna_race.scenario._study import open_study
from optuna_race.scenario._testing import Json
from optuna_race.scenario._text import ScenarioError, warn


def run(arguments: argparse.Namespace, ranks: Executor | None) -> None:
    settings = _settings(arguments)
    scenario = load(settings, only_test=arguments.only_test is not None)
    with _verbosity(_log_level(settings)), _workers(settings, ranks) as pool:
        if arguments.only_test is not None:
            _show({"test": _only_test(scenario, arguments.only_test, pool)}, arguments.json)
            return
        journal = _journal(scenario, arguments)
        study = _tune(scenario, arguments, journal, pool)
        summary = _summary(scenario, study, journal)
        try:
            summary["test"] = _testing.of_elites(scenario, study, pool)
        finally:
            # A test phase that breaks must not hide what the tuning found.
            _show(summary, arguments.json)


def check(arguments: argparse.Namespace) -> None:
    scenario = load(_settings(arguments))
    search = search_for(scenario, arguments.variant)
    print(_printing.space(scenario.space), end="\n\n", flush=True)
    with _verbosity(logging.WARNING):
        start = dry_run(scenario, search)
    journal = _journal(scenario, arguments)
    print(_printing.plan(scenario, search, start, journal), end="\n\n")

    runner, (config, instance, seed, context) = scenario.runner, start.first_run
    print(f"Trying: {shlex.join(runner.command(config, instance, seed, context))}", flush=True)
    result = runner.run(config, instance, seed, context=context)
    if runner.evaluator is not None:
        result = runner.evaluate(instance, seed, context.candidate, [context.candidate])
    print(_printing.answer(result), flush=True)


def _settings(arguments: argparse.Namespace) -> Settings:
    if arguments.file and arguments.scenario:
        raise ScenarioError("name the scenario once, with or without --scenario.")
    named = arguments.file or arguments.scenario
    path = named / "scenario.txt" if named and named.is_dir() else named or Path("scenario.txt")
    given = {n: value for n in OPTIONS if (value := getattr(arguments, n, None)) is not None}
    # As with irace, flags alone can make a scenario.
    settings = read_settings(path) if named or path.exists() or not given else Settings(path)
    for name, value in given.items():
        flag = OPTIONS[name].flags.split()[-1]
        settings.set(name, None if value == "NA" else value, flag, Path.cwd())
    return settings


def _journal(scenario: Scenario, arguments: argparse.Namespace) -> Path | None:
    return Path(arguments.journal).absolute() if arguments.journal else scenario.journal


def _tune(
    scenario: Scenario, arguments: argparse.Namespace, journal: Path | None, pool: Executor | None
) -> optuna.Study:
    search = search_for(scenario, arguments.variant)
    if journal is None:
        warn("logFile is empty, so nothing is saved and an interrupted run cannot resume.")
    study = open_study(scenario, search, journal, arguments.study or scenario.settings.path.stem)
    if n_runs := len(runs(study)):
        logger.info(f"Resuming from the {n_runs} runs in {journal}.")
    objective = ScenarioObjective(scenario, scenario.train)
    show_bar = sys.stderr.isatty() and not scenario.settings["quiet"]
    try:
        optimize(study, objective, **search.budget, executor=pool, show_progress_bar=show_bar)
    except RunnerError as error:
        raise RunnerError(f"the tuning cannot go on, since {error}") from None
    except KeyboardInterrupt:
        if journal is not None:
            logger.warning(f"The finished runs are in {journal}. The same command resumes.")
        raise
    return study


def _only_test(scenario: Scenario, path: Path, pool: Executor | None) -> Json:
    configs = read_configurations(path, scenario.space)
    if not configs:
        raise ScenarioError(f"{path} lists no configuration to test.")
    return _testing.of_configurations(scenario, configs, pool)


def _summary(scenario: Scenario, study: optuna.Study, journal: Path | None) -> Json:
    return {
        "study": study.study_name,
        "journal": journal and str(journal),
        "n_runs": len(runs(study)),
        "elites": [
            _testing.described(scenario, trial)
            | {"trial": trial.number, "value": trial.value}
            | {key: trial.user_attrs.get(key) for key in ("n_runs", "n_failed")}
            for trial in elites(study)
        ],
        "test": None,
    }


def _show(summary: Json, as_json: bool) -> None:
    print(json.dumps(summary, indent=2) if as_json else _printing.result(summary), flush=True)


def _log_level(settings: Settings) -> int:
    if settings["debugLevel"] >= 2:
        return logging.DEBUG
    return logging.WARNING if settings["quiet"] else logging.INFO


@contextlib.contextmanager
def _verbosity(level: int) -> Iterator[None]:
    before = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(level)
    try:
        yield
    finally:
        optuna.logging.set_verbosity(before)


@contextlib.contextmanager
def _workers(settings: Settings, ranks: Executor | None) -> Iterator[Executor | None]:
    if ranks is not None and settings["parallel"] > 1 and not settings["mpi"]:
        warn(f"{settings.place('parallel')}: parallel is ignored, since the ranks make the runs.")
    if ranks is None and settings["mpi"]:
        warn(
            f"{settings.place('mpi')}: mpi is set, but there are no other ranks, so all runs are "
            "made on this machine. Start with: mpirun -n N optuna-race run ..."
        )
    if ranks is not None or settings["parallel"] <= 1:
        yield ranks
        return
    # A run is a process of its own, so a thread is enough to wait for it.
    threads = ThreadPoolExecutor(settings["parallel"])
    try:
        yield threads
    finally:
        with ending_all():
            threads.shutdown(cancel_futures=True)
