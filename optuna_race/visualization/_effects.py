"""Which parameters matter, and what each does to the cost."""

from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from optuna import Study
from optuna.distributions import BaseDistribution

from optuna_race._analysis.importances import Curve, curve
from optuna_race._study.coordinates import coordinate_of, value_at, value_at_level
from optuna_race.visualization._sheet import (
    BLUE,
    GREY,
    INK,
    RED,
    Json,
    Panel,
    Sheet,
    cost_scale,
    error_bars,
    faint,
    label,
    log_axis,
    named_ticks,
    numbers,
    titled,
)
from optuna_race.visualization._view import View, plot

if TYPE_CHECKING:
    from plotly.graph_objects import Figure

_MAX_BARS = 20
_MAX_EFFECTS = 9
_POINTS = 25
_MAX_CHOICES = 30
# With this few steps, points say more than a curve.
_MAX_STEPS = 8
EFFECTS_NOTE = (
    "The estimated value as one parameter moves and the others stay as in the best candidate that "
    "has it (the star), with 95% intervals of the change. Grey shows where the search went."
)


class Effect(NamedTuple):
    name: str
    distribution: BaseDistribution
    discrete: bool
    settings: list[Any]
    curve: Curve
    n_tried: list[int]
    """The candidates nearest to each setting."""
    own: Any
    """The anchor's setting."""


def plot_importances(study: Study) -> "Figure":
    """A bar for each parameter's share in :func:`~optuna_race.importances`, by objective."""
    return plot(draw_importances, View(study))


def plot_effects(study: Study, *, params: Sequence[str] | None = None) -> "Figure":
    """The estimated value along each parameter, its uncertainty, and where the search went.

    The other parameters stay as in the best candidate that has this one.

    Args:
        study: From either loop, finished or not.
        params: The parameters to show. By default, the nine most important.
    """
    return plot(draw_effects, View(study), params)


def draw_importances(view: View) -> Sheet:
    n_parameters = len(view.shares[0])
    note = "Each parameter's share of the variation over the search space, from all runs."
    if n_parameters > _MAX_BARS:
        note += f" {_MAX_BARS} of the {n_parameters} parameters are shown."
    changed = _changed(view)
    if changed:
        note += (
            " Blue ones differ in the winner. A grey one may matter and be well set already, so "
            "a share is not a change's gain."
        )
    height = max(80, 24 * min(n_parameters, _MAX_BARS))
    sheet = Sheet("What matters", note, n_panels=len(view.objectives), panel_height=height, gap=100)
    for index, objective in enumerate(view.objectives):
        names, shares = zip(*list(view.shares[objective].items())[:_MAX_BARS], strict=True)
        rows = named_ticks([label(name, 26) for name in names], downwards=True)
        columns = titled("share", tickformat=".0%", range=[0, 1.2 * shares[0]])
        sheet.panel(index, columns, rows | {"showgrid": False}, view.heading(objective)).add(
            "bar",
            orientation="h",
            x=numbers(shares),
            y=list(range(len(names))),
            text=[f"{share:.0%}" for share in shares],
            textposition="outside",
            cliponaxis=False,
            marker={"color": [GREY if changed and n not in changed else BLUE for n in names]},
            hoverinfo="x",
        )
    return sheet


def _changed(view: View) -> set[str]:
    baseline = view.estimator.baseline
    if baseline is None or not view.elites or len(view.signs) > 1:
        return set()
    return {
        name for name, _ in view.elites[0].params.items() - view.trials[baseline].params.items()
    }


def effect_of(view: View, objective: int, name: str) -> Effect:
    table = view.record.table
    distribution = next(t.distributions[name] for t in reversed(view.trials) if name in t.params)
    axis, tried = table.axes[name], [p[name] for p in table.points.values() if name in p]
    discrete = not axis.ordered or 0 < axis.levels <= _MAX_STEPS
    if discrete:
        levels: Sequence[int] = range(axis.levels)
        if axis.levels > _MAX_CHOICES:
            levels = sorted(n for n, _ in Counter(map(axis.level, tried)).most_common(_MAX_CHOICES))
        settings = [value_at_level(distribution, level) for level in levels]
    else:
        found = (value_at(distribution, axis, x) for x in np.linspace(0, 1, _POINTS))
        settings = list(dict.fromkeys(found))
    positions = np.array([coordinate_of(distribution, axis, value) for value in settings])
    if not axis.ordered:
        positions = np.array([axis.centre(level) for level in levels])
    gaps = np.abs(np.array(tried)[:, None] - positions)
    nearest = gaps.argmin(axis=1)[axis.ordered | (gaps.min(axis=1) < 1e-9)]
    n_tried = np.bincount(nearest, minlength=len(positions)).tolist()
    along = curve(view.estimator, objective, name, positions)
    own = view.trials_of[along.anchor][-1].params[name]
    return Effect(name, distribution, discrete, settings, along, n_tried, own)


def varied(view: View, objective: int) -> list[str]:
    """The parameters that some candidate with a cost has, most important first."""
    layout = view.estimator.model.layout
    unused = np.array(layout.names)[np.isnan(layout.rows).all(axis=0)]
    return [name for name in view.shares[objective] if name not in unused]


def draw_effects(
    view: View, params: Sequence[str] | None = None, most: int = _MAX_EFFECTS, n_columns: int = 3
) -> Sheet:
    known = varied(view, 0)
    if isinstance(params, str) or (params is not None and not params):
        raise ValueError(f"`params` must be a list of parameters' names, but is {params!r}.")
    for name in params or ():
        if name not in known:
            raise ValueError(f"The study has not varied {name!r}. Choose from {known}.")
    most = max(1, most // len(view.objectives))
    effects = [
        (objective, effect_of(view, objective, name))
        for objective in view.objectives
        for name in params or varied(view, objective)[:most]
    ]
    note = EFFECTS_NOTE
    if params is None and len(known) > most:
        note += f" {most} of the {len(known)} parameters are shown."
    n_columns = 2 if len(effects) == 4 else n_columns
    sheet = Sheet(
        "Which values are good",
        note,
        n_panels=len(effects),
        n_columns=n_columns,
        panel_height=170,
        gutter=0.1,
    )
    for index, (objective, effect) in enumerate(effects):
        y_axis = shared_axis([other for o, other in effects if o == objective])
        if index % n_columns == 0 or len(view.objectives) > 1:
            y_axis |= titled(label(view.measure(objective), 24))
        draw_effect(view, sheet, index, objective, effect, y_axis)
    return sheet


def shared_axis(effects: Sequence[Effect]) -> Json:
    """On one scale, a parameter that does not matter looks flat."""
    lines = np.concatenate([effect.curve.value for effect in effects])
    bands = np.concatenate([end for e in effects for end in (e.curve.low, e.curve.high)])
    axis = cost_scale(lines)
    if axis["type"] == "log":
        lines, bands = np.log10(lines), np.log10(bands[bands > 0])
    span = np.ptp(lines) or 1.0
    low, high = max(bands.min(), lines.min() - span / 2), min(bands.max(), lines.max() + span / 2)
    return axis | {"range": numbers([low - 0.3 * span, high + 0.05 * span], 10)}


def draw_effect(
    view: View, sheet: Sheet, index: int, objective: int, effect: Effect, y_axis: Json
) -> None:
    _, value, low, high, _ = effect.curve
    x, x_axis = effect.settings, titled(label(effect.name, 30))
    own = effect.own
    if effect.discrete:
        x = list(range(len(x)))
        x_axis |= named_ticks([label(s, 14) for s in effect.settings]) | {"showgrid": False}
        texts = [repr(setting) for setting in effect.settings]
        own = texts.index(repr(own)) if repr(own) in texts else None
    elif getattr(effect.distribution, "log", False):
        x_axis |= log_axis(x[0], x[-1])
    panel = sheet.panel(index, x_axis, y_axis)
    _draw_tried(panel.underlay({"range": [0, 7 * max(1, *effect.n_tried)]}), x, effect)
    if effect.discrete:
        bars = error_bars([value, low, high], BLUE)
        marker = {"color": BLUE, "size": 8}
        panel.points(x=x, y=numbers(value), error_y=bars, marker=marker, hoverinfo="y")
    else:
        panel.band(numbers(x), low, high, BLUE)
        panel.line(x=numbers(x), y=numbers(value), line={"color": BLUE}, hoverinfo="x+y")
    panel.points(
        x=[own],
        y=numbers(view.estimator.of(effect.curve.anchor, objective)[:1]),
        marker={"symbol": "star", "size": 12, "color": RED, "line": {"color": INK, "width": 0.5}},
        text=[view.name_of(effect.curve.anchor)],
        hoverinfo="text",
        cliponaxis=False,
    )


def _draw_tried(panel: Panel, x: list[Any], effect: Effect) -> None:
    style: Json = {
        "x": numbers(x),
        "y": effect.n_tried,
        "hovertemplate": "%{y} tried<extra></extra>",
    }
    colour = faint(GREY, 0.35)
    if effect.discrete:
        panel.add("bar", marker={"color": colour}, width=0.5, **style)
    else:
        panel.line(line={"width": 0, "shape": "hvh"}, fill="tozeroy", fillcolor=colour, **style)
