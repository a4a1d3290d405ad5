"""How each elite fares on each instance: Figures 5 to 8 of Trujillo et al. (2020)."""

import math
import statistics
from collections import Counter
from collections.abc import Callable, Mapping
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
from optuna.trial import FrozenTrial

from optuna_race._core.runs.table import Run
from optuna_race._core.statistics.ranks import Floats
from optuna_race._study.stored import candidate_of
from optuna_race.visualization._series import drawn_elites, lines_of, note_on_lines
from optuna_race.visualization._sheet import (
    NothingToShow,
    Sheet,
    label,
    log_axis,
    named_ticks,
    titled,
)
from optuna_race.visualization._view import Studies, View, plot, views_of

if TYPE_CHECKING:
    from plotly.graph_objects import Figure

_MAX_INSTANCES = 60
_LOG_ABOVE_RATIO = 50
_RELATIVE_ABOVE_RATIO = 1e4
# Beyond this factor from the bulk, an exact fit or a blow-up would flatten all other lines.
_REACH = 1e3

Medians = dict[int, dict[str, float]]
"""By candidate and then by the instance's name."""


def plot_instances(
    studies: Studies, metric: str | None = None, *, reference: Mapping[str, float] | None = None
) -> "Figure":
    """Parallel coordinates: a line for each elite of all races, across the instances.

    A point is the median of the elite's runs on that instance. If the instances differ in scale
    by many powers of ten, each is divided by its median over all the lines.

    Args:
        studies: A study, a list of them, or a dict from labels to studies.
        metric: The name of a metric that the runs recorded, ``"time"``, or an objective's name
            (``"cost"``; with several, ``"cost_0"`` and so on). By default the first objective.
        reference: A value for each instance's name, drawn as a further line.
    """
    return plot(draw_instances, views_of(studies), metric, reference)


def draw_instances(
    views: list[tuple[str, View]],
    metric: str | None = None,
    reference: Mapping[str, float] | None = None,
) -> Sheet:
    if not any(view.past_elites and view.instance_names for _, view in views):
        raise NothingToShow("There are no elites of a RaceObjective yet.")
    tables = [_medians(view, metric) for _, view in views]
    names, note = _instances([view for _, view in views], tables, reference or {})
    rows = [*(row for table in tables for row in table.values()), reference or {}]
    units = _units(rows, names)
    values = np.array([row[n] / units.get(n, 1) for row in rows for n in names if n in row])
    log, low, high = _range(values[np.isfinite(values)])
    drawn = np.clip(values[np.isfinite(values)], low, high)
    scale = log_axis(drawn.min(), drawn.max()) if log else {"type": "linear"}
    if ((values < low) | (values > high)).any():
        note += " Values far beyond the rest are drawn at the edge."

    def line(row: Mapping[str, float]) -> list[float]:
        scaled = [row.get(name, math.nan) / units.get(name, 1) for name in names]
        return [float(value) for value in np.clip(scaled, low, high)]

    def line_of(table: Medians, trial: FrozenTrial) -> list[float]:
        return line(table[candidate_of(trial)])

    title = label(metric or views[0][1].nouns[0])
    height = 320 if len(views) == 1 else 190
    note = f"A line is an elite of some race, and a point the median of its runs.{note}"
    note += note_on_lines(views)
    sheet = Sheet(f"{title} by instance", note, n_panels=len(views), panel_height=height, gap=40)
    sheet.legend_on_top()
    for index, ((name, view), table) in enumerate(zip(views, tables, strict=True)):
        x_axis = named_ticks([label(name, 20) for name in names])
        x_axis["showticklabels"] = index == len(views) - 1
        y_axis = titled(title + ("<br>/ instance's median" if units else ""))
        y_axis |= scale | {"matches": "y" if index else None}
        panel = sheet.panel(index, x_axis, y_axis, name if len(views) > 1 else "")
        for lines in lines_of(
            view, partial(line_of, table), line(reference) if reference else None
        ):
            x = [*range(len(names)), None] * lines.n_lines
            panel.line(lines.legend, x=x, y=lines.values, **lines.style | {"hoverinfo": "text+y"})
    return sheet


def _reader(view: View, metric: str | None) -> Callable[[Run], float]:
    recorded = {name for run in view.runs for name in run.metrics}
    if metric is not None and metric in recorded:
        return lambda run: run.metrics.get(metric, math.nan)
    if metric == "time":
        return lambda run: run.time
    if metric is None or metric in view.cost_names or not view.runs:
        index = view.cost_names.index(metric) if metric in view.cost_names else 0
        return lambda run: view.signs[index] * view.raced_cost(run, index)
    raise ValueError(
        f"The study {view.study.study_name!r} has no metric {metric!r}. Choose from "
        f"{[*view.cost_names, 'time', *sorted(recorded)]}."
    )


def _medians(view: View, metric: str | None) -> Medians:
    read, table = _reader(view, metric), {}
    for candidate in map(candidate_of, drawn_elites(view)):
        values: dict[str, list[float]] = {}
        for run in view.runs_of.get(candidate, {}).values():
            if math.isfinite(value := read(run)):
                values.setdefault(view.instance_name(run.instance), []).append(value)
        table[candidate] = {name: statistics.median(each) for name, each in values.items()}
    return table


def _instances(
    views: list[View], tables: list[Medians], reference: Mapping[str, float]
) -> tuple[list[str], str]:
    """Those that most elites ran, in the objective's order; and a note on the rest."""
    known = dict.fromkeys(name for view in views for name in view.instance_names)
    for name in reference:
        if name not in known:
            raise ValueError(
                f"`reference` must map instances' names to values, but {name!r} is not among "
                f"{list(known)!r:.200}."
            )
    runs = Counter(name for table in tables for row in table.values() for name in row)
    kept = {name for name, _ in runs.most_common(_MAX_INSTANCES)}
    names = [name for name in known if name in kept]
    if not names:
        raise NothingToShow("The elites have no such value on any instance.")
    cut = f" {len(names)} of the {len(known):,} instances are shown."
    return names, cut if len(names) < len(known) else ""


def _units(rows: list[Mapping[str, float]], names: list[str]) -> dict[str, float]:
    """Each instance's median, if their scales differ too much for one axis; else nothing."""
    columns = {name: [row[name] for row in rows if name in row] for name in names}
    medians = {n: m for n, values in columns.items() if (m := statistics.median(values)) > 0}
    if not medians or min(map(min, columns.values())) < 0:
        return {}
    lower, upper = np.quantile(list(medians.values()), [0.2, 0.8], method="nearest")
    return medians if upper > _RELATIVE_ABOVE_RATIO * lower else {}


def _range(values: Floats) -> tuple[bool, float, float]:
    """Whether the axis is logarithmic, and the values at which lines are clipped."""
    if values.min() < 0 or values.max() <= 0:
        return False, -math.inf, math.inf
    lower, middle, upper = np.quantile(values[values > 0], [0.25, 0.5, 0.9], method="higher")
    if values.max() < _LOG_ABOVE_RATIO * lower:
        return False, -math.inf, math.inf
    return True, max(lower, middle / _REACH) / _REACH, upper * _REACH
