"""The `optuna-race export` command."""

import argparse
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

import optuna

from optuna_race._analysis.export import run_columns, write_csv
from optuna_race._analysis.summary import gain_cells
from optuna_race._cli import markup, printing, setting_up
from optuna_race._cli.log import logging_for
from optuna_race._study.stored import candidate_of
from optuna_race.scenario._files.configurations import configurations_text
from optuna_race.scenario._files.options import OPTIONS
from optuna_race.scenario._runner.protocol import configuration_id
from optuna_race.scenario._scenario import Scenario
from optuna_race.scenario._study import testing
from optuna_race.scenario._study.results import Json
from optuna_race.scenario._text import ScenarioError

_STDOUT = Path("-")


def export(arguments: argparse.Namespace) -> None:
    scenario = setting_up.scenario_of(arguments)
    with logging_for(scenario.settings):
        scenario, study, summary = setting_up.tuned(scenario, arguments)
        summary["test"] = testing.latest(scenario, study)
    flags = ("elites", "markdown", "latex", "csv")
    wanted = {flag: path for flag in flags if (path := getattr(arguments, flag))}
    _check_targets(wanted, scenario, Path(summary["journal"]))
    for flag, path in (wanted or {"markdown": _STDOUT}).items():
        if flag == "csv":
            write_csv(_run_columns(study, summary["test"]), path)
        elif flag == "elites":
            # Older studies may have elites that round to one configuration.
            configs = {tuple(elite["arguments"]): elite["params"] for elite in summary["elites"]}
            _write(configurations_text(list(configs.values()), scenario.parameters), path)
        else:
            _write(getattr(markup, flag)(_result_rows(summary)), path)
        if path != _STDOUT:
            print(path)


def _check_targets(wanted: dict[str, Path], scenario: Scenario, journal: Path) -> None:
    settings = scenario.settings
    paths = [name for name, option in OPTIONS.items() if option.kind == "path" and settings[name]]
    inputs = {name: settings.base(name) / settings[name] for name in paths}
    inputs |= {"journal": journal, "own file": settings.path}
    for flag, path in wanted.items():
        if path == _STDOUT and flag == "csv":
            raise ScenarioError("--csv needs the name of a file.")
        if (
            path != _STDOUT
            and [other.resolve() for other in wanted.values()].count(path.resolve()) > 1
        ):
            raise ScenarioError(f"{path} is named twice. Give each export a file of its own.")
        for name, other in inputs.items():
            if path.is_file() and other.exists() and path.samefile(other):
                raise ScenarioError(
                    f"--{flag}: {path} is the scenario's {name}. Name another file."
                )


def _write(text: str, path: Path) -> None:
    if path == _STDOUT:
        print(text, end="")
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, encoding="utf-8", errors="backslashreplace")


def _result_rows(summary: Json) -> list[list[str]]:
    """A column for each elite and each other configuration that was tested."""
    test = summary["test"]
    phases = {
        "training": {entry["id"]: entry for entry in summary["elites"]},
        "test": {entry["id"]: entry for entry in printing.tested(test)},
    }
    everyone = phases["training"] | phases["test"] | phases["training"]
    rows = [["trial", *(printing.heading(entry, test) for entry in everyone.values())]]
    for phase, by_id in phases.items():
        entries = [by_id.get(key) for key in everyone]
        measure = (
            test["measure"].replace("rank", "cost") if test and phase == "test" else "mean cost"
        )
        cells: dict[str, Callable[[Json], str]] = {
            f"{measure}, {phase}": lambda entry: printing.number(entry["value"]),
            f"runs, {phase}": lambda entry: str(entry["n_averaged"]),
        }
        if any(entry.get("n_failed") for entry in by_id.values()):
            cells[f"failed runs, {phase}"] = printing.failures
        for title, cell in cells.items() if by_id else ():
            rows.append([title, *(cell(entry) if entry else "" for entry in entries)])
    if test and test.found.baseline:
        found = test.found
        compared = {
            configuration_id(e.candidate): [*gain_cells(e.gain, e.low, e.high), found.verdict_on(e)]
            for e in found.entries
        }
        titles = [f"gain in {found.measure}", found.level, "verdict"]
        rows += map(list, zip(titles, *(compared.get(k, [""] * 3) for k in everyone), strict=True))
    return rows + printing.parameter_rows(list(everyone.values()))


def _run_columns(study: optuna.Study, test: Json | None) -> dict[str, list[Any]]:
    training = run_columns(study)
    candidates = training.pop("candidate")
    del training["instance"]
    # All runs of a configuration stand under the number of its latest trial.
    latest = {candidate_of(trial): trial.number for trial in study.get_trials(deepcopy=False)}
    training["trial"] = [latest[candidate] for candidate in candidates]
    training["configuration"] = list(map(configuration_id, candidates))
    rows = [
        {"phase": "training", **dict(zip(training, row, strict=True))}
        for row in zip(*training.values(), strict=True)
    ]
    names = dict.fromkeys(["phase", "trial", "instance_name", *training])
    for entry in printing.tested(test):
        assert test is not None
        params = {f"params_{name}": value for name, value in entry["params"].items()}
        for slot, cost in enumerate(entry["costs"]):
            rows.append(
                {
                    "phase": "test",
                    "trial": latest.get(entry["id"] - 1),
                    "configuration": entry["id"],
                    "slot": slot,
                    "instance_name": test["instances"][slot],
                    "seed": test["seeds"][slot],
                    "cost": math.nan if cost is None else cost,
                    "time": entry["times"][slot],
                    "status": entry["statuses"][slot],
                    **params,
                }
            )
    return {name: [row.get(name) for row in rows] for name in names}
