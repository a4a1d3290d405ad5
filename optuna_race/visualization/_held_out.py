"""The figures of what ``validate`` and ``ablation`` stored in the study."""

from collections.abc import Sequence
from itertools import pairwise
from typing import TYPE_CHECKING

import numpy as np
from optuna import Study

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


def plot_validation(study: Study) -> "Figure":
    """The elites' gains over the baseline, with intervals, from the last :func:`validate`.

    If that had no baseline, their held-out values are shown.
    """
    return plot(draw_validation, View(study))


def plot_ablation(study: Study) -> "Figure":
    """The path from the baseline to the winner, from the last :func:`ablation`."""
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
        note += f" The intervals hold together with {100 * summary['confidence']:g}% confidence."
    sheet = _sheet("Validation", note, view, len(entries))
    rows = named_ticks([f"trial {entry['trial']}" for entry in entries], downwards=True)
    for index, objective in enumerate(view.objectives):
        name = label(view.cost_names[objective])
        if compared:
            baseline = shown(float(summary["entries"][-1]["value"][objective]))
            axis = titled(f"gain in {name} over the baseline's {baseline} (right is better)")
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
    note = f"From the baseline to trial {summary['trial']}, each step making the best one change."
    sheet = _sheet("Ablation", note, view, len(steps))
    rows = named_ticks(["baseline", *(_change(*pair) for pair in pairwise(steps))], downwards=True)
    for index, objective in enumerate(view.objectives):
        name = label(view.cost_names[objective])
        panel = sheet.panel(index, titled(f"{name} ({view.better(objective)})"), rows)
        panel.line(
            mode="lines+markers",
            x=numbers(column(steps, "value", objective)),
            y=list(range(len(steps))),
            line={"color": BLUE},
            marker={"size": 10},
            hoverinfo="x",
        )
    return sheet


def _change(before: Json, after: Json) -> str:
    name = after["parameter"]
    if name not in after["params"]:
        return label(name, 60)
    old, new = (label(step["params"][name], 20) for step in (before, after))
    return f"{label(name, 30)}: {old} → {new}"


def _sheet(title: str, note: str, view: View, n_rows: int) -> Sheet:
    return Sheet(title, note, n_panels=len(view.objectives), panel_height=max(100, 30 * n_rows))
