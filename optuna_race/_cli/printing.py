"""Results as the commands show them to a person."""

from __future__ import annotations

import json
import shlex
import statistics
import textwrap
from collections.abc import Iterable, Sequence
from typing import Any

from optuna_race._core.text import text_table
from optuna_race.scenario._results import Json
from optuna_race.scenario._space import value_text

_WIDEST_COLUMN = 40
_LINE_WIDTH = 100
_MOST_LISTED_INSTANCES = 30
_SCORES = {"rank": "mean rank", "median": "median cost", "geometric": "geometric mean"}
_VERDICTS = {
    "better": "is better than",
    "worse": "is worse than",
    "fails more often": "fails more often than",
    "no clear gain": "is not clearly better or worse than",
}
FAILURE_NOTE = "In a mean, a failed run counts as much worse than the worst cost on its instance."


def show(summary: Json, as_json: bool) -> None:
    print(json.dumps(summary, indent=2) if as_json else _result(summary), flush=True)


def _result(summary: Json) -> str:
    parts, elites, test = [], summary.get("elites", []), summary["test"]
    if elites:
        where = f" (study {summary['study']!r} in {summary['journal']})" * bool(summary["journal"])
        best = table([*training_rows(summary), [""] * (len(elites) + 1), *parameter_rows(elites)])
        parts.append(f"Best configurations after {summary['n_runs']} runs{where}\n{best}")
    if test:
        parts.append(f"Costs on the test instances\n{_costs(test)}")
    shown = {entry["id"]: shlex.join(entry["arguments"]) for entry in [*elites, *tested(test)]}
    parts.append(f"As command lines\n{table([str(key), line] for key, line in shown.items())}")
    if test and (text := verdict(test)):
        parts.append(textwrap.fill(text, _LINE_WIDTH, break_on_hyphens=False))
    return "\n\n".join(parts)


def training_rows(summary: Json) -> list[list[str]]:
    """A column for each elite, so that a hundred parameters still fit the screen."""
    elites = summary["elites"]
    rows = [["configuration", *(str(elite["id"]) for elite in elites)]]
    score = _SCORES.get(summary["aggregate"])
    # The rank of a lone elite says nothing.
    if score and all(elite["score"] is not None for elite in elites) and len(elites) > 1:
        rows.append([score, *(f"{elite['score']:.4g}" for elite in elites)])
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
    baseline = test and test.get("baseline")
    return f"{entry['id']}{' (baseline)' * bool(baseline and baseline['id'] == entry['id'])}"


def comparison_rows(test: Json, entries: Sequence[Json | None]) -> list[list[str]]:
    """Blank for an entry that was not compared with the baseline."""
    compared = [e if e and e.get("verdict") in _VERDICTS else None for e in entries]
    if not any(compared):
        return []
    return [
        ["gain", *(gain(e["gain"]) if e else "" for e in compared)],
        [_level(test), *(interval(e) if e else "" for e in compared)],
        ["verdict", *(e["verdict"] if e else "" for e in compared)],
    ]


def verdict(test: Json) -> str:
    """Of the first configuration; nothing without a baseline."""
    first, baseline = test["configurations"][0], test.get("baseline")
    if baseline is None:
        return ""
    if first["verdict"] not in _VERDICTS:
        return f"Verdict: configuration {first['id']} is the baseline itself."
    text = f"Verdict: configuration {first['id']} {_VERDICTS[first['verdict']]} the baseline."
    if first["gain"] is not None:
        share = (
            f" ({first['gain'] / baseline['value']:.1%})" if (baseline["value"] or 0) > 0 else ""
        )
        text += f" Its gain in mean cost is {gain(first['gain'])}{share}"
        if first["low"] is None:
            text += ", and one run gives no interval. Use more instances or repeats."
        else:
            text += f", with a {_level(test)} from {interval(first)}."
    pairs = list(zip(_by_instance(first, test), _by_instance(baseline, test), strict=True))
    n_wins = sum(own is not None and (other is None or own < other) for own, other in pairs)
    text += f" It has the lower cost on {n_wins} of {len(pairs)} instances."
    has_failures = None in first["costs"] or None in baseline["costs"]
    return f"{text} {FAILURE_NOTE}" if has_failures else text


def _costs(test: Json) -> str:
    entries = tested(test)
    rows = [["configuration", *(heading(entry, test) for entry in entries)]]
    names = test["instances"][:: test.get("n_repeats", 1)]
    if len(names) <= _MOST_LISTED_INSTANCES:
        columns = [map(number, _by_instance(entry, test)) for entry in entries]
        rows += [list(row) for row in zip(names, *columns, strict=True)]
        rows.append([""] * len(rows[0]))
    return table(rows + _mean_rows(entries) + comparison_rows(test, entries))


def _mean_rows(entries: list[Json]) -> list[list[str]]:
    rows = [
        ["mean cost", *(number(entry["value"]) for entry in entries)],
        ["over runs", *(str(n_averaged(entry)) for entry in entries)],
    ]
    if any(entry.get("n_failed") for entry in entries):
        rows.append(["failed runs", *map(failures, entries)])
    return rows


def n_averaged(entry: Json) -> int:
    return int(entry["n_averaged"] if "n_averaged" in entry else len(entry["costs"]))


def failures(entry: Json) -> str:
    return f"{entry.get('n_failed', 0)} of {entry.get('n_runs') or len(entry['costs'])}"


def _by_instance(entry: Json, test: Json) -> list[float | None]:
    """The mean of an instance's repeats, or `None` if one of them failed."""
    size = test.get("n_repeats", 1)
    groups = (entry["costs"][start : start + size] for start in range(0, len(entry["costs"]), size))
    return [None if None in group else statistics.fmean(group) for group in groups]


def _level(test: Json) -> str:
    return f"{100 * test['confidence']:g}% interval"


def interval(entry: Json) -> str:
    return "none" if entry["low"] is None else f"{gain(entry['low'])} to {gain(entry['high'])}"


def gain(value: float | None) -> str:
    return "none" if value is None else f"{float(f'{value:.4g}') + 0:.12g}"


def number(value: Any) -> str:
    return "failed" if value is None else f"{value:.8g}"


def table(lines: Iterable[Sequence[str]]) -> str:
    return textwrap.indent(text_table(list(lines), widest=_WIDEST_COLUMN), "  ")
