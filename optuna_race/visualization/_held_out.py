"""The figures of what ``validate`` and ``ablation`` stored in the study."""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import TYPE_CHECKING

import numpy as np
from optuna import Study

from optuna_race._analysis.ablation import Ablation, Step
from optuna_race._analysis.held_out import one_or_all
from optuna_race._analysis.validate import Entry
from optuna_race._core.statistics.ranks import Floats
from optuna_race._core.text import shown
from optuna_race._study import stored
from optuna_race.visualization._sheet import (
    BLUE,
    GREY,
    INK,
    RED,
    Json,
    NothingToShow,
    Panel,
    Sheet,
    counted,
    label,
    named_ticks,
    numbers,
    titled,
)
from optuna_race.visualization._view import View, plot

if TYPE_CHECKING:
    from plotly.graph_objects import Figure

STALE = "Out of date: the study has gone on since."
_RIM = {"color": BLUE, "width": 2}


def plot_validation(study: Study) -> "Figure":
    """The elites' gains over the baseline, with intervals, from the last :func:`validate`.

    If that had no baseline, their held-out values are shown.
    """
    return plot(draw_validation, View(study))


def plot_ablation(study: Study) -> "Figure":
    """The path that the last :func:`ablation` found, with the intervals of its gains."""
    return plot(draw_ablation, View(study))


def column(records: Sequence[Json], key: str, objective: int) -> Floats:
    return np.array([float(record[key][objective]) for record in records])


def draw_validation(view: View) -> Sheet:
    summary = view.attrs.get(stored.VALIDATION)
    if summary is None:
        raise NothingToShow("Call optuna_race.validate on the study first.")
    entries = [entry for entry in summary["entries"] if entry["trial"] is not None]
    compared = len(entries) < len(summary["entries"])
    note = f"{counted(summary['n_slots'], 'run')} each, "
    note += f"on {counted(summary['n_instances'], 'instance')}."
    if compared:
        note += f" Gains are over the baseline's {shown(entries_of(summary)[-1].value)}."
        note += f" The intervals hold together with {100 * summary['confidence']:g}% confidence."
    sheet = _sheet("Validation", note, view, len(entries), validation_is_stale(view))
    rows = named_ticks([view.name(entry["trial"]) for entry in entries], downwards=True)
    for index, objective in enumerate(view.objectives):
        name = label(view.cost_names[objective])
        if compared:
            axis = titled(f"gain in {name}")
            panel = sheet.panel(index, axis | {"rangemode": "tozero"}, rows)
            _draw_gains(panel, *(column(entries, k, objective) for k in ("gain", "low", "high")))
        else:
            panel = sheet.panel(index, titled(f"{name} ({view.better(objective)})"), rows)
            x, y = numbers(column(entries, "value", objective)), list(range(len(entries)))
            panel.points(x=x, y=y, marker={"color": BLUE, "size": 11}, hoverinfo="x")
    return sheet


def _draw_gains(panel: Panel, gain: Floats, low: Floats, high: Floats) -> None:
    panel.upright(0, 0, line={"color": INK, "width": 1})
    bounded = np.isfinite(low) & np.isfinite(high)
    for name, rows, colour, symbol in (
        ("better", low > 0, BLUE, "circle"),
        ("no clear gain", bounded & (low <= 0) & (high >= 0), GREY, "square"),
        ("worse", high < 0, RED, "diamond"),
        ("too few runs for an interval", ~bounded, GREY, "square-open"),
    ):
        if rows.any():
            panel.points(
                name,
                x=numbers(gain[rows]),
                y=np.flatnonzero(rows).tolist(),
                error_x={"array": numbers(high[rows] - gain[rows]), "color": colour},
                marker={"color": colour, "symbol": symbol, "size": 11},
                hoverinfo="x",
            )


def draw_ablation(view: View) -> Sheet:
    summary = view.attrs.get(stored.ABLATION)
    if summary is None:
        raise NothingToShow("Call optuna_race.ablation on the study first.")
    steps = summary["steps"]
    # The command says what it was asked to walk between.
    start, end = summary.get("start", "the baseline"), summary.get("end", "the target")
    end = end if summary["trial"] is None else view.name(summary["trial"])
    note = f"From the baseline to {end}, each step making the one change that gains most."
    has_intervals = steps[-1].get("low") is not None
    if has_intervals:
        note += " Bars are 95% intervals of the gain over the baseline, from "
        note += f"{counted(summary['n_instances'], 'instance')}. {ablation_of(summary).caution}"
    note = note.strip().replace("the baseline", label(start, 80))
    sheet = _sheet("Ablation", note, view, 1.3 * len(steps), ablation_is_stale(view))
    first = label(start.removeprefix("the "), 24)
    rows = named_ticks([first, *(_change(*pair) for pair in pairwise(steps))], downwards=True)
    for index, objective in enumerate(view.objectives):
        name = label(view.cost_names[objective])
        panel = sheet.panel(index, titled(f"{name} ({view.better(objective)})"), rows)
        values = column(steps, "value", objective)
        bars: Json = {}
        if has_intervals:
            margins = column(steps[1:], "high", objective) - column(steps[1:], "gain", objective)
            bars = {"error_x": {"array": numbers([math.nan, *margins]), "color": BLUE}}
        clear = [step.get("clear", True) or step["parameter"] is None for step in steps]
        if math.isfinite(origin := float(values[0])):
            panel.upright(origin, origin, line={"color": GREY, "width": 1, "dash": "dash"})
        panel.line(
            mode="lines+markers",
            x=numbers(values),
            y=list(range(len(steps))),
            line={"color": BLUE, "width": 1},
            marker={"size": 10, "color": [BLUE if c else "white" for c in clear], "line": _RIM},
            hoverinfo="x",
            **bars,
        )
        if not all(clear):
            hollow = {"size": 10, "color": "white", "line": _RIM}
            panel.points("this step could be chance", x=[None], y=[None], marker=hollow)
    return sheet


def ablation_of(summary: Json) -> Ablation:
    return Ablation([Step(s["parameter"], s["params"], **_numbers_of(s)) for s in summary["steps"]])


def entries_of(summary: Json) -> list[Entry]:
    """Of a validation. The baseline's, if there is one, is last."""
    records = summary["entries"]
    entries = [
        Entry(r["trial"], {}, n_failed=r["n_failed"], runs=[], **_numbers_of(r)) for r in records
    ]
    return [e._replace(fails_more=e.n_failed > entries[-1].n_failed) for e in entries]


def validation_is_stale(view: View) -> bool:
    summary = view.attrs[stored.VALIDATION]
    return view.is_stale(summary, [entry["trial"] for entry in summary["entries"]])


def ablation_is_stale(view: View) -> bool:
    """One to a target of the user's choice stays true."""
    summary = view.attrs[stored.ABLATION]
    return summary.get("to_winner", True) and view.is_stale(summary, [summary["trial"]])


def _numbers_of(record: Json) -> Json:
    names = ("value", "gain", "low", "high")
    return {name: one_or_all(record[name]) for name in names if record.get(name) is not None}


def _change(before: Json, after: Json) -> str:
    name = after["parameter"]
    if name not in after["params"]:
        return label(name, 24)
    old, new = (label(step["params"][name], 10) for step in (before, after))
    return f"{label(name, 24)}:<br>{old} → {new}"


def _sheet(title: str, note: str, view: View, n_rows: float, stale: bool) -> Sheet:
    if stale:
        title, note = f"{title} (stale)", f"{STALE} {note}"
    height = max(100, int(30 * n_rows))
    return Sheet(title, note, n_panels=len(view.objectives), panel_height=height)
