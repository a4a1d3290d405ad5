"""Where the elites lie in the search space: Figures 1 to 4 of Trujillo et al. (2020)."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import stats

from optuna_race._core.statistics.ranks import Floats
from optuna_race.visualization._scales import Scale, choice_text, scales_of
from optuna_race.visualization._series import lines_of, note_on_lines
from optuna_race.visualization._sheet import (
    INK,
    Json,
    Panel,
    Sheet,
    label,
    log_axis,
    named_ticks,
    numbers,
    pen,
    titled,
)
from optuna_race.visualization._view import Studies, View, plot, views_of

if TYPE_CHECKING:
    from plotly.graph_objects import Figure

_MAX_DENSITIES = 24
_MAX_SPOKES = 12
_MAX_RUG = 100
_MIN_BANDWIDTH = 0.02
_PATTERNS = ("", "/", ".", "\\", "x")


def plot_elite_density(
    studies: Studies,
    *,
    reference: Mapping[str, Any] | None = None,
    params: Sequence[str] | None = None,
) -> "Figure":
    """For each parameter, how the elites of all races are spread over its range.

    Args:
        studies: A study, a list of them, or a dict from labels to studies.
        reference: A setting to mark, such as the algorithm's defaults.
        params: The parameters to show. By default, the 24 that most elites have.
    """
    return plot(draw_density, views_of(studies), reference, params)


def plot_elite_radar(
    studies: Studies,
    *,
    reference: Mapping[str, Any] | None = None,
    params: Sequence[str] | None = None,
) -> "Figure":
    """Each elite of all races as a ring through its parameters, with a panel for each study.

    The arguments are those of :func:`plot_elite_density`; by default 12 parameters are shown.
    """
    return plot(draw_radar, views_of(studies), reference, params)


def draw_density(
    views: list[tuple[str, View]],
    reference: Mapping[str, Any] | None = None,
    params: Sequence[str] | None = None,
) -> Sheet:
    reference = reference or {}
    scales, cut = scales_of([view for _, view in views], params, reference, _MAX_DENSITIES)
    elites = [trial for _, view in views for trial in view.past_elites]
    sheet = Sheet(
        "Where the elites lie",
        f"The elites of all races, {len(elites):,} in all.{cut}",
        n_panels=len(scales),
        n_columns=2 if len(scales) in (2, 4) else 3,
        panel_height=170,
        gutter=0.09,
    )
    for index, scale in enumerate(scales):
        n_active = sum(scale.name in trial.params for trial in elites)
        title = label(scale.name, 26)
        title += f" (set in {n_active} of {len(elites)})" if n_active < len(elites) else ""
        panel = sheet.panel(index, *_density_axes(scale, title))
        for series, (name, view) in enumerate(views):
            values = [t.params[scale.name] for t in view.past_elites if scale.name in t.params]
            if values:
                legend = f"{name} ({len(view.past_elites)})" if len(views) > 1 else None
                (_draw_bars if scale.choices else _draw_curve)(panel, scale, values, series, legend)
        if scale.name in reference:
            value = reference[scale.name]
            x = scale.choices.index(choice_text(value)) if scale.choices else value
            style = {"line": {"color": INK, "width": 2}, "layer": "above"}
            panel.upright(x, x, **style)
            panel.line("reference", x=[None], y=[None], line=style["line"], legendrank=2000)
    return sheet


def _density_axes(scale: Scale, title: str) -> tuple[Json, Json]:
    if scale.choices:
        ticks = named_ticks([label(choice, 14) for choice in scale.choices])
        return titled(title, **ticks, showgrid=False), titled("share", tickformat=".0%")
    ends = np.log10([scale.low, scale.high]).tolist() if scale.log else [scale.low, scale.high]
    x_axis = titled(title, type="linear", range=ends)
    x_axis |= log_axis(scale.low, scale.high) if scale.log else {}
    return x_axis, titled("density", rangemode="tozero", showticklabels=False)


def _draw_bars(
    panel: Panel, scale: Scale, values: list[Any], series: int, legend: str | None
) -> None:
    counts = Counter(map(choice_text, values))
    pattern = {"shape": _PATTERNS[series % len(_PATTERNS)], "fillmode": "overlay"}
    panel.add(
        "bar",
        legend,
        x=list(range(len(scale.choices))),
        y=[counts[choice] / len(values) for choice in scale.choices],
        marker={"color": pen(series)["color"], "pattern": pattern},
        hoverinfo="y",
    )


def _draw_curve(
    panel: Panel, scale: Scale, values: list[Any], series: int, legend: str | None
) -> None:
    grid = np.linspace(0, 1, 151)
    heights = _density(np.array([scale.position(value) for value in values]), grid)
    line = pen(series)
    panel.line(legend, x=numbers(scale.values(grid)), y=numbers(heights), line=line, hoverinfo="x")
    if len(values) > _MAX_RUG:
        return
    rug = {"symbol": "line-ns", "size": 7, "line": {"color": line["color"], "width": 1}}
    x = numbers(values)
    panel.points(legend, x=x, y=[0] * len(x), marker=rug, hoverinfo="x", cliponaxis=False)


def _density(positions: Floats, grid: Floats) -> Floats:
    """Scott's rule, reflected at both ends so that no mass is lost beyond the range.

    SciPy's own estimator refuses a single elite, and elites that all agree.
    """
    bandwidth = max(_MIN_BANDWIDTH, positions.std() * len(positions) ** -0.2)
    mirrored = np.concatenate([positions, -positions, 2 - positions])
    return np.asarray(3 * stats.norm.pdf(grid[:, None], mirrored, bandwidth).mean(axis=1))


def draw_radar(
    views: list[tuple[str, View]],
    reference: Mapping[str, Any] | None = None,
    params: Sequence[str] | None = None,
) -> Sheet:
    scales, cut = scales_of([view for _, view in views], params, reference or {}, _MAX_SPOKES)
    note = "The elites of all races. A spoke runs over its parameter's range, from the inside out."
    sheet = Sheet(
        "The elites' settings",
        note + cut + note_on_lines(views),
        n_panels=len(views),
        n_columns=3,
        panel_height={1: 380, 2: 280}.get(len(views), 200),
        gap=150,
        gutter=0.16,
    )
    sheet.layout["margin"] |= {"t": sheet.layout["margin"]["t"] + 45, "l": 90, "r": 90}
    sheet.layout["height"] += 45
    angles = np.linspace(0, 360, len(scales), endpoint=False).tolist()
    marked = _ring(scales, reference) if reference else None
    for index, (name, view) in enumerate(views):
        subplot = f"polar{index + 1 if index else ''}"
        sheet.layout[subplot] = _polar_axes(scales, angles) | {"domain": sheet.domain(index)}
        sheet.head(index, name if len(views) > 1 else "", lift=45)
        for line in lines_of(view, lambda trial: _ring(scales, trial.params), marked):
            theta = [*angles, angles[0], None] * line.n_lines
            trace = {"type": "scatterpolar", "subplot": subplot, "theta": theta, "r": line.values}
            sheet.add(trace | line.style, line.legend)
    return sheet


def _ring(scales: list[Scale], params: Mapping[str, Any]) -> list[float]:
    closed = [*scales, scales[0]]
    return [s.position(params[s.name]) if s.name in params else np.nan for s in closed]


def _polar_axes(scales: list[Scale], angles: list[float]) -> Json:
    names = []
    for scale in scales:
        ends = (scale.choices[0], scale.choices[-1]) if scale.choices else (scale.low, scale.high)
        span = " to ".join(label(end, 8) for end in ends) + (", log" if scale.log else "")
        names.append(f"{label(scale.name, 20)}<br><sup>{span}</sup>")
    grid = {"gridcolor": "#DDDDDD", "showline": False}
    return {
        "hole": 0.15,
        "radialaxis": grid
        | {"range": [0, 1.03], "tickvals": [0, 0.5, 1], "showticklabels": False, "ticks": ""},
        "angularaxis": grid
        | {
            "tickvals": angles,
            "ticktext": names,
            "rotation": 90,
            "direction": "clockwise",
            "ticks": "",
        },
    }
