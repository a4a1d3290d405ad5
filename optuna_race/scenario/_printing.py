"""What the commands show to a person."""

from __future__ import annotations

import shlex
import textwrap
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from optuna_race._core.text import text_table
from optuna_race._workers.target import Result
from optuna_race.scenario._dry_run import DryRun
from optuna_race.scenario._scenario import Scenario
from optuna_race.scenario._search import Search
from optuna_race.scenario._space import ParameterSpace, value_text
from optuna_race.scenario._testing import Json

_WIDEST_COLUMN = 40


def space(parameters: ParameterSpace) -> str:
    n_fixed = len(parameters) - parameters._n_tuned
    rows = [
        [
            p.name,
            f'"{p.switch}"',
            p.type,
            p.domain,
            f"| {p.condition.source}" if p.condition else "",
        ]
        for p in parameters
    ]
    parts = [f"Parameters ({parameters._n_tuned} to tune, {n_fixed} fixed)", _table(rows)]
    if parameters._rules:
        parts += ["Forbidden", _table([rule.source] for rule in parameters._rules)]
    return "\n".join(parts)


def plan(scenario: Scenario, search: Search, start: DryRun, journal: Path | None) -> str:
    settings, budget, race = scenario.settings, search.budget, start.first_race
    limits = {"max_runs": "runs", "max_target_time": "of reported time", "n_races": "races"}
    spend = [f"{value_text(budget[key])} {unit}" for key, unit in limits.items() if budget[key]]
    first = f"{len(race.candidates)} candidates"
    if race.kind == "pilot":
        first += ", to measure the time of a run"
    bound = f"{value_text(settings['boundMax'])}, {'' if scenario.capping else 'no '}capping"
    rows = [
        ["instances", f"{len(scenario.train)} to train on, {len(scenario.test)} to test on"],
        ["initial configurations", str(len(scenario.initial))],
        ["budget", ", at most ".join(spend)],
        ["search", f"{search.variant}, {search.test} at confidence {settings['confidence']}"],
        ["first race", first],
        ["bound", bound if settings["boundMax"] else "none"],
        ["runs at once", str(max(1, settings["parallel"]))],
        ["folder", str(scenario.runner.folder)],
        ["journal", str(journal or "none")],
    ]
    return f"Plan\n{_table(rows)}"


def answer(result: Result) -> str:
    if result.status == "rejected":
        return "The runner works. It answered Inf, which rejects this configuration."
    time = "" if result.time is None else f", time {_number(result.time)}"
    return f"The runner works: cost {_number(result.cost)}{time}."


def result(summary: Json) -> str:
    parts = []
    if elites := summary.get("elites"):
        where = f", stored in {summary['journal']}" if summary["journal"] else ""
        parts.append(f"Best configurations after {summary['n_runs']} runs{where}\n{_best(elites)}")
    tested = summary["test"]["configurations"] if summary["test"] else []
    if tested:
        parts.append(f"Costs on the test instances\n{_costs(summary['test'])}")
    shown = {entry["id"]: shlex.join(entry["arguments"]) for entry in [*(elites or []), *tested]}
    parts.append(f"As command lines\n{_table([str(key), line] for key, line in shown.items())}")
    return "\n\n".join(parts)


def _best(elites: list[Json]) -> str:
    """A column for each elite, so that a hundred parameters still fit the screen."""
    rows = [
        ["configuration", *(str(elite["id"]) for elite in elites)],
        ["Optuna trial", *(str(elite["trial"]) for elite in elites)],
        ["mean cost", *(_number(elite["value"]) for elite in elites)],
        ["runs", *(str(elite["n_runs"]) for elite in elites)],
    ]
    if any(elite["n_failed"] for elite in elites):
        rows.append(["failed runs", *(str(elite["n_failed"]) for elite in elites)])
    rows.append([""] * len(rows[0]))
    for name in dict.fromkeys(name for elite in elites for name in elite["params"]):
        values = (elite["params"].get(name, "NA") for elite in elites)
        rows.append([name, *(value_text(value) or '""' for value in values)])
    return _table(rows)


def _costs(test: Json) -> str:
    entries = test["configurations"]
    rows = [["configuration", *(str(entry["id"]) for entry in entries)]]
    for index, name in enumerate(test["instances"]):
        rows.append([name, *(_number(entry["costs"][index]) for entry in entries)])
    return _table([*rows, ["mean", *(_number(entry["value"]) for entry in entries)]])


def _number(value: Any) -> str:
    return "failed" if value is None else f"{value:.8g}"


def _table(lines: Iterable[Sequence[str]]) -> str:
    return textwrap.indent(text_table(list(lines), widest=_WIDEST_COLUMN), "  ")
