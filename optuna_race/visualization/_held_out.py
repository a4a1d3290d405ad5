"""The figures of what ``validate`` and ``ablation`` stored in the study."""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray
from optuna import Study

from optuna_race._analysis.ablation import step_changes
from optuna_race._analysis.summary import Entry, Summary
from optuna_race._core.statistics.ranks import Floats
from optuna_race.visualization._sheet import (
    BLUE,
    GREY,
    INK,
    RED,
    NothingToShow,
    Panel,
    Sheet,
    error_bars,
    faint,
    label,
    named_ticks,
    numbers,
    titled,
)
from optuna_race.visualization._view import View, plot

if TYPE_CHECKING:
    from plotly.graph_objects import Figure

STALE = "Out of date: the study has gone on since."


def plot_validation(study: Study) -> "Figure":
    """The elites' gains over the baseline, with intervals, from the last :func:`validate`.

    If that had no baseline, their held-out values are shown.
    """
    return plot(draw_validation, View(study))


def plot_ablation(study: Study) -> "Figure":
    """The path that the last :func:`ablation` found, with the interval of each change's gain."""
    return plot(draw_ablation, View(study))


def draw_validation(view: View) -> Sheet:
    if (found := view.validation) is None:
        raise NothingToShow("Call optuna_race.validate on the study first.")
    entries, note = found.entries, found.heading
    if found.baseline:
        note += f" Gains are over {found.against}, which scored {found.text(found.baseline.value)}."
        note += f" The intervals hold together with {100 * found.confidence:g}% confidence."
    sheet = _sheet("Validation", note, view, found, len(entries))
    rows = named_ticks([view.tag(entry.trial or 0) for entry in entries], downwards=True)
    for index, objective in enumerate(view.objectives):
        name = _measure(view, found, objective)
        if found.baseline is None:
            panel = sheet.panel(index, titled(f"{name} ({view.better(objective)})"), rows)
            x, y = numbers(_column(entries, "value", objective)), list(range(len(entries)))
            panel.points(x=x, y=y, marker={"color": BLUE, "size": 11}, hoverinfo="x")
            continue
        panel = sheet.panel(index, titled(f"gain in {name}", rangemode="tozero"), rows)
        panel.upright(0, 0, line={"color": INK, "width": 1})
        gain, low, high = (_column(entries, key, objective) for key in ("gain", "low", "high"))
        vetoed = np.array([entry.fails_more for entry in entries])
        kinds = np.select([vetoed, np.isinf(low), low > 0, high < 0], [0, 1, 2, 3], 4)
        for kind, style in enumerate(
            [
                ("fails more often", RED, "x"),
                ("too few runs for an interval", GREY, "square-open"),
                ("better", BLUE, "circle"),
                ("worse", RED, "diamond"),
                ("no clear gain", GREY, "square"),
            ]
        ):
            _mark(panel, np.flatnonzero(kinds == kind), np.array([gain, low, high]), *style)
    return sheet


def draw_ablation(view: View, most: int = 40, joint: str = "<br>") -> Sheet:
    """Each change is a bar from the value before it to the value after it.

    ``joint`` stands between a parameter and its values: a phone lacks width, and a card height.
    """
    if (found := view.ablation) is None:
        raise NothingToShow("Call optuna_race.ablation on the study first.")
    steps = found.steps[: most + 1]
    note = f"From {found.against}, on {found.where}. Whiskers: each change's {found.level}."
    names = [label(steps[0].label, 22), *(_change(*pair, joint) for pair in pairwise(steps))]
    if n_more := len(found.steps) - len(steps):
        steps, names = [*steps, found.steps[-1]], [*names, f"{n_more} more"]
    sheet = _sheet("Ablation", note, view, found, 1.3 * len(steps))
    for index, objective in enumerate(view.objectives):
        axis = titled(f"{_measure(view, found, objective)} ({view.better(objective)})")
        panel = sheet.panel(index, axis, named_ticks(names, downwards=True) | {"showgrid": False})
        values, low, high = (_column(steps, k, objective) for k in ("value", "own_low", "own_high"))
        path = {"color": GREY, "width": 1, "shape": "vh"}
        panel.line(x=numbers(values), y=list(range(len(steps))), line=path, hoverinfo="skip")
        moves = np.diff(values, prepend=values[0])
        # Older studies stored whether a change is clear, but not its interval.
        clear = np.where(np.isnan(low), [step.clear for step in steps], (low > 0) | (high < 0))
        kinds = np.where(clear, np.where(moves * view.signs[objective] < 0, 1, 2), 3)
        before = values - moves
        whiskers = before - view.signs[objective] * np.array([low, high])
        intervals, kinds[0] = np.array([values, *np.sort(whiskers, axis=0)]), 0
        if n_more:
            intervals[1:, -1], kinds[-1] = math.nan, 0
        for kind, (legend, colour, symbol) in enumerate(
            [
                (None, INK, "circle"),
                ("gains", BLUE, "circle"),
                ("loses", RED, "diamond"),
                ("no clear change", GREY, "square"),
            ]
        ):
            rows = np.flatnonzero(kinds == kind)
            ends = [x for row in rows for x in (before[row], values[row], math.nan)]
            bar = {"color": faint(colour, 0.35), "width": 12}
            panel.line(x=numbers(ends), y=rows.repeat(3).tolist(), line=bar, hoverinfo="skip")
            _mark(panel, rows, intervals, legend, colour, symbol)
    return sheet


def draw_ablation_table(view: View) -> Sheet:
    """For the dashboard, whose cards are figures."""
    if (found := view.ablation) is None or view.objectives != [0]:
        raise NothingToShow("Call optuna_race.ablation on the study first.")
    # The gain so far would leave the intervals no room.
    header, *rows = ([label(cell, 44) for cell in row[:2] + row[3:]] for row in found.table())
    columns = list(zip(*rows, strict=True))
    sheet = _sheet("What each change brings", found.conclusion, view, found, len(rows))
    sheet.layout["margin"] |= {"l": 10, "r": 10, "b": 10}
    style = {"align": "left", "font": {"size": 11}, "line": {"color": "#EBEBEB"}, "height": 24}
    sheet.add(
        {
            "type": "table",
            "columnwidth": [max(9, *map(len, column)) + 3 for column in columns],
            "header": style | {"values": header, "fill": {"color": "#F5F5F5"}},
            "cells": style | {"values": columns, "fill": {"color": "white"}},
        }
    )
    return sheet


def _mark(
    panel: Panel,
    rows: NDArray[np.intp],
    intervals: Floats,
    legend: str | None,
    colour: str,
    symbol: str,
) -> None:
    if len(rows):
        panel.points(
            legend,
            x=numbers(intervals[0, rows]),
            y=rows.tolist(),
            error_x=error_bars(intervals[:, rows], colour),
            marker={"color": colour, "symbol": symbol, "size": 9},
            hoverinfo="x",
        )


def _measure(view: View, found: Summary, objective: int) -> str:
    return found.measure if len(view.signs) == 1 else label(view.nouns[objective])


def _column(entries: Sequence[Entry], key: str, objective: int) -> Floats:
    found = (getattr(entry, key) for entry in entries)
    return np.array([x[objective] if isinstance(x, tuple) else x for x in found], dtype=float)


def _change(before: Entry, after: Entry, joint: str) -> str:
    name, _, change = step_changes(before, after)[0].rpartition(": ")
    return f"{label(name, 22)}:{joint}{label(change.replace(' -> ', ' → '), 22)}"


def _sheet(title: str, note: str, view: View, found: Summary, n_rows: float) -> Sheet:
    if view.is_stale(found):
        title, note = f"{title} (stale)", f"{STALE} {note}"
    height = max(100, int(30 * n_rows))
    return Sheet(title, label(note, 600), n_panels=len(view.objectives), panel_height=height)
