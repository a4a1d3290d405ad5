"""Figures as plain JSON. Plotly's own classes check every attribute, which costs more than a small
race does, so they come in only when a figure is handed to the user.
"""

import html
import math
import textwrap
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from optuna_race._core.text import shown

if TYPE_CHECKING:
    from plotly.graph_objects import Figure

Json = dict[str, Any]
_T = TypeVar("_T")

# Okabe and Ito's colours, which colour-blind readers can tell apart.
BLUE, ORANGE, GREEN, RED = "#0072B2", "#E69F00", "#009E73", "#D55E00"
INK, GREY = "#222222", "#8C8C8C"
_COLOURS = (BLUE, ORANGE, GREEN, "#CC79A7", "#56B4E9", RED)
_DASHES = ("solid", "dash", "dot", "dashdot", "longdash")

_AXIS = {
    "gridcolor": "#EBEBEB",
    "linecolor": "#BBBBBB",
    "zeroline": False,
    "ticks": "",
    "ticklabelstandoff": 4,
    "automargin": True,
    "exponentformat": "e",
    "title": {"standoff": 8, "font": {"size": 14}},
}
_TEMPLATE = {
    "layout": {
        "font": {"family": "Helvetica, Arial, sans-serif", "size": 13, "color": INK},
        "paper_bgcolor": "white",
        "plot_bgcolor": "white",
        "hovermode": "closest",
        "xaxis": _AXIS,
        "yaxis": _AXIS,
    }
}
_NOTE_WIDTH = 80
_TOP, _BOTTOM = 85, 90
_LOG_ABOVE_RATIO = 8


class NothingToShow(Exception):
    """The study holds no data for a figure. The message says what would supply it."""


class Sheet:
    """A figure with panels in a grid, filled row by row. Heights and gaps are in pixels."""

    def __init__(
        self,
        title: str,
        note: str = "",
        *,
        n_panels: int = 1,
        n_columns: int = 1,
        panel_height: int = 320,
        gap: int = 80,
        gutter: float = 0.07,
    ) -> None:
        self.title, self.note = title, note
        self._n_columns = min(n_columns, n_panels)
        n_rows = math.ceil(n_panels / self._n_columns)
        self._height = n_rows * panel_height + (n_rows - 1) * gap
        self._step = panel_height + gap
        self._panel_height = panel_height
        self._gutter = gutter
        self._in_legend: set[str] = set()
        self.data: list[Json] = []
        self.layout: Json = {
            "template": _TEMPLATE,
            "height": _TOP + self._height + _BOTTOM,
            "margin": {"t": _TOP, "b": _BOTTOM, "l": 70, "r": 40},
            "title": {
                "text": title,
                "x": 0.015,
                "y": 1,
                "yanchor": "top",
                "pad": {"t": 26},
            },
            "legend": {"orientation": "h", "x": 0, "y": 0.005, "yref": "container"},
            "showlegend": False,
            # This button uploads the figure to Plotly's servers.
            "modebar": {"remove": ["sendChartToCloud"]},
            "annotations": [],
            "shapes": [],
        }

    def domain(self, index: int) -> Json:
        row, column = divmod(index, self._n_columns)
        pitch = (1 + self._gutter) / self._n_columns
        top = self._height - row * self._step
        x = [column * pitch, (column + 1) * pitch - self._gutter]
        y = [(top - self._panel_height) / self._height, top / self._height]
        return {"x": [round(end, 4) for end in x], "y": [round(end, 4) for end in y]}

    def panel(self, index: int, x_axis: Json, y_axis: Json, heading: str = "") -> "Panel":
        suffix, domain = str(index + 1) if index else "", self.domain(index)
        self.layout[f"xaxis{suffix}"] = x_axis | {"domain": domain["x"], "anchor": f"y{suffix}"}
        self.layout[f"yaxis{suffix}"] = y_axis | {"domain": domain["y"], "anchor": f"x{suffix}"}
        self.head(index, heading)
        return Panel(self, f"x{suffix}", f"y{suffix}")

    def head(self, index: int, heading: str, lift: int = 2) -> None:
        if heading:
            domain = self.domain(index)
            place = {"x": sum(domain["x"]) / 2, "y": domain["y"][1], "yshift": lift}
            anchors = {"xanchor": "center", "yanchor": "bottom"}
            self.write(f"<b>{heading}</b>", **place, **anchors, xref="paper", yref="paper")

    def write(self, text: str, **place: Any) -> None:
        self.layout["annotations"].append({"text": text, "showarrow": False} | place)

    def add(self, trace: Json, legend: str | None = None) -> None:
        """Traces with the same ``legend`` share one entry."""
        if legend is not None:
            trace = trace | {"name": legend, "legendgroup": legend}
            self.layout["showlegend"] = True
        self.data.append(trace | {"showlegend": not (legend is None or legend in self._in_legend)})
        if legend is not None:
            self._in_legend.add(legend)

    def legend_on_top(self) -> None:
        """For a short legend above long tick labels."""
        place = {"x": 1, "y": 1, "xanchor": "right", "yanchor": "bottom"}
        self.layout["legend"] = {"orientation": "h", "bgcolor": "rgba(0,0,0,0)"} | place
        self.layout["margin"] |= {"t": self.layout["margin"]["t"] + 15, "b": _BOTTOM - 15}

    def json(self) -> Json:
        lines, layout = textwrap.wrap(self.note, _NOTE_WIDTH), dict(self.layout)
        subtitle = {"text": "<br>".join(lines), "font": {"size": 13, "color": "#555555"}}
        layout["title"] = layout["title"] | {"subtitle": subtitle}
        layout["margin"] = layout["margin"] | {"t": layout["margin"]["t"] + 17 * len(lines)}
        return {
            "data": self.data,
            "layout": layout | {"height": layout["height"] + 17 * len(lines)},
        }

    def bare(self) -> Json:
        """For a page that sets the title and the note itself, at any width."""
        layout = {name: value for name, value in self.layout.items() if name != "title"}
        top = 30 if layout["showlegend"] or layout["annotations"] else 10
        layout |= {
            "height": top + self._height + 60,
            "margin": {"t": top, "b": 60, "l": 10, "r": 12},
            "legend": {"orientation": "h", "x": 1, "xanchor": "right", "y": 1, "yanchor": "bottom"},
            # On a phone, dragging must scroll the page.
            "dragmode": False,
        }
        if "coloraxis" in layout:
            layout["coloraxis"] = layout["coloraxis"] | {"showscale": False}
        return {"data": self.data, "layout": layout}

    def figure(self) -> "Figure":
        from plotly.graph_objects import Figure

        return Figure(self.json())


class Panel:
    def __init__(self, sheet: Sheet, x: str, y: str) -> None:
        self._sheet, self._x, self._y = sheet, x, y

    def add(self, kind: str, legend: str | None = None, **trace: Any) -> None:
        self._sheet.add({"type": kind, "xaxis": self._x, "yaxis": self._y} | trace, legend)

    def points(self, legend: str | None = None, **trace: Any) -> None:
        self.add("scatter", legend, mode="markers", **trace)

    def line(self, legend: str | None = None, **trace: Any) -> None:
        self.add("scatter", legend, **{"mode": "lines"} | trace)

    def band(
        self,
        x: Sequence[Any],
        low: Iterable[float],
        high: Iterable[float],
        colour: str,
        **line: Any,
    ) -> None:
        style: Json = {"x": x, "line": line | {"width": 0}, "hoverinfo": "skip"}
        self.line(y=numbers(low, 4), **style)
        self.line(y=numbers(high, 4), fill="tonexty", fillcolor=faint(colour), **style)

    def underlay(self, y_axis: Json) -> "Panel":
        """The same place, with a hidden vertical axis of its own."""
        suffix = 100 + int(self._y[1:] or 1)
        hidden = {"overlaying": self._y, "anchor": self._x, "visible": False, "fixedrange": True}
        self._sheet.layout[f"yaxis{suffix}"] = y_axis | hidden
        return Panel(self._sheet, self._x, f"y{suffix}")

    def upright(self, left: float, right: float, **style: Any) -> None:
        """A band over the panel's whole height, or a line if it has no width."""
        ends = {"x0": left, "x1": right, "y0": 0, "y1": 1, "yref": f"{self._y} domain"}
        kind = "line" if left == right else "rect"
        shape = {"type": kind, "xref": self._x, "layer": "below"}
        self._sheet.layout["shapes"].append(shape | ends | style)

    def write(self, text: str, x: float, y: float, **style: Any) -> None:
        self._sheet.write(text, x=x, y=y, xref=self._x, yref=self._y, **style)


def blank(reason: str) -> Sheet:
    sheet = Sheet("Nothing to show", reason, panel_height=20)
    sheet.panel(0, {"visible": False}, {"visible": False})
    return sheet


def label(value: Any, width: int = 40) -> str:
    """A user's text, made inert: Plotly reads tags, ``$`` for TeX and ``%{}`` in hover texts."""
    text = "".join(c if c.isprintable() else " " for c in shown(value))
    if len(text) > width:
        text = f"{text[: width // 3]}…{text[width // 3 + 1 - width :]}"
    return html.escape(text, quote=False).replace("$", "&#36;").replace("%{", "&#37;{")


def numbers(values: Iterable[float], digits: int = 6) -> list[float | None]:
    """Short, and with a gap for what JSON cannot hold."""
    return [float(f"{v:.{digits}g}") if math.isfinite(v) else None for v in values]


def error_bars(intervals: Iterable[ArrayLike], colour: str) -> Json:
    value, low, high = intervals
    above, below = numbers(np.subtract(high, value)), numbers(np.subtract(value, low))
    return {"array": above, "arrayminus": below, "color": colour, "thickness": 1.5, "width": 3}


def faint(colour: str, opacity: float = 0.18) -> str:
    return f"rgba({','.join(str(part) for part in bytes.fromhex(colour[1:]))},{opacity})"


def cost_scale(values: ArrayLike) -> Json:
    """Logarithmic where the largest would flatten the rest."""
    low, high = np.min(values), np.max(values)
    if low <= 0 or high < _LOG_ABOVE_RATIO * low:
        return {"type": "linear"}
    return log_axis(low, high)


def log_axis(low: float, high: float) -> Json:
    """Its ticks are spelt out, since the dashboard's Plotly would write 0.02 as "2"."""
    decades = math.log10(high) - math.log10(low)
    leading = range(1, 10) if decades < 0.8 else (1, 2, 5) if decades < 2 else (1,)
    powers = range(math.floor(math.log10(low)) - 1, math.ceil(math.log10(high)) + 1)
    ticks = [float(f"{n}e{p}") for p in powers[:: math.ceil(decades / 4) or 1] for n in leading]
    if sum(low <= tick <= high for tick in ticks) < 2:
        ticks = [float(f"{end:.3g}") for end in np.geomspace(low, high, 7)[1::2]]
    return {"type": "log", "tickvals": ticks, "ticktext": [f"{tick:g}" for tick in ticks]}


def titled(text: str, **axis: Any) -> Json:
    return {"title": {"text": text}} | axis


def named_ticks(labels: Sequence[str], *, downwards: bool = False) -> Json:
    """A label at 0, 1, 2 and so on. Unlike on a category axis, labels may repeat."""
    ends = [-0.5, len(labels) - 0.5]
    return {
        "type": "linear",
        "tickvals": list(range(len(labels))),
        "ticktext": list(labels),
        "range": ends[::-1] if downwards else ends,
    }


def pen(index: int) -> Json:
    """Series differ in dashes as well as in colour."""
    return {"color": _COLOURS[index % len(_COLOURS)], "dash": _DASHES[index % len(_DASHES)]}


def spread(items: Sequence[_T], most: int) -> list[_T]:
    """At most so many, evenly spaced from the first to the last."""
    places = np.linspace(0, len(items) - 1, min(len(items), most)).round().astype(int)
    return [items[place] for place in places]
