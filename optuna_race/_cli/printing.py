"""Results as the commands show them to a person."""

import json
import shlex
import statistics
import textwrap
from collections.abc import Iterable, Sequence
from typing import Any

from optuna_race._core.runs.aggregates import measure_of
from optuna_race._core.text import rounded, text_table
from optuna_race.scenario._space import value_text
from optuna_race.scenario._study.results import Json

_WIDEST_COLUMN = 40
_MOST_LISTED_INSTANCES = 30


def show(summary: Json, as_json: bool, changes: str = "") -> None:
    print(json.dumps(summary, indent=2) if as_json else _result(summary, changes), flush=True)


def _result(summary: Json, changes: str) -> str:
    parts, elites, test = [], summary.get("elites", []), summary["test"]
    if elites:
        where = f" (study {summary['study']!r} in {summary['journal']})" * bool(summary["journal"])
        best = table([*training_rows(summary), [""] * (len(elites) + 1), *parameter_rows(elites)])
        parts.append(f"Best configurations after {summary['n_runs']} runs{where}\n{best}")
    if changes:
        parts.append(changes)
    if test and test.found.n_instances <= _MOST_LISTED_INSTANCES:
        parts.append(f"Costs on the test instances\n{_costs(test)}")
    entries = {entry["id"]: entry for entry in [*elites, *tested(test), *elites]}.values()
    lines = ([heading(entry, test), shlex.join(entry["arguments"])] for entry in entries)
    parts.append(f"As command lines\n{table(lines)}")
    if test:
        parts.append(str(test.found))
    return "\n\n".join(parts)


def training_rows(summary: Json) -> list[list[str]]:
    """A column for each elite, so that a hundred parameters still fit the screen."""
    elites = summary["elites"]
    rows = [["trial", *(heading(elite, None) for elite in elites)]]
    has_scores = summary["aggregate"] != "mean" and all(e["score"] is not None for e in elites)
    # The rank of a lone elite says nothing.
    if has_scores and len(elites) > 1:
        rows.append(
            [measure_of(summary["aggregate"]), *(f"{elite['score']:.4g}" for elite in elites)]
        )
    return rows + _mean_rows(elites)


def parameter_rows(entries: list[Json]) -> list[list[str]]:
    names = dict.fromkeys(name for entry in entries for name in entry["params"])
    return [
        [name, *(value_text(entry["params"].get(name, "NA")) or '""' for entry in entries)]
        for name in names
    ]


def tested(test: Json | None) -> list[Json]:
    """Each configuration once, with the baseline last unless it is an elite."""
    if test is None:
        return []
    entries, baseline = test["configurations"], test.get("baseline")
    if baseline and all(entry["id"] != baseline["id"] for entry in entries):
        return [*entries, baseline]
    return list(entries)


def heading(entry: Json, test: Json | None) -> str:
    baseline = test and test["baseline"]
    is_baseline = baseline["id"] == entry["id"] if baseline else entry.get("is_baseline")
    if entry["trial"] is None:
        return "baseline"
    return f"{entry['trial']}{' (baseline)' * bool(is_baseline)}"


def _costs(test: Json) -> str:
    entries = tested(test)
    rows = [["trial", *(heading(entry, test) for entry in entries)]]
    names = test["instances"][:: test["n_repeats"]]
    columns = [map(number, _by_instance(entry, test)) for entry in entries]
    return table([*rows, *zip(names, *columns, strict=True)])


def _mean_rows(entries: list[Json]) -> list[list[str]]:
    rows = [
        ["mean cost", *(number(entry["value"]) for entry in entries)],
        ["over runs", *(str(entry["n_averaged"]) for entry in entries)],
    ]
    if any(entry.get("n_failed") for entry in entries):
        rows.append(["failed runs", *map(failures, entries)])
    return rows


def failures(entry: Json) -> str:
    return f"{entry.get('n_failed', 0)} of {entry.get('n_runs') or len(entry['costs'])}"


def _by_instance(entry: Json, test: Json) -> list[float | None]:
    """The mean of an instance's repeats, or `None` if one of them failed."""
    size = test["n_repeats"]
    groups = (entry["costs"][start : start + size] for start in range(0, len(entry["costs"]), size))
    return [None if None in group else statistics.fmean(group) for group in groups]


def number(value: Any) -> str:
    return "failed" if value is None else rounded(value)


def table(lines: Iterable[Sequence[str]]) -> str:
    return textwrap.indent(text_table(list(lines), widest=_WIDEST_COLUMN), "  ")
