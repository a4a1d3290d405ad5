from __future__ import annotations

import html
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from plotly.graph_objects import Figure

# Okabe and Ito's colours, which colour-blind readers can tell apart.
BLUE, ORANGE = "#0072B2", "#E69F00"
COLOURS = (BLUE, ORANGE, "#009E73", "#CC79A7", "#56B4E9", "#D55E00")
INK, GREY = "#222222", "#AAAAAA"


def label(text: Any) -> str:
    """A user's text, made inert: Plotly reads tags, and `$` for TeX."""
    printable = "".join(c if c.isprintable() else " " for c in str(text))
    return html.escape(printable, quote=False).replace("$", "&#36;")


def finish(figure: Figure, title: str, note: str, height: int) -> Figure:
    axes = {"gridcolor": "#EBEBEB", "zeroline": False, "automargin": True, "exponentformat": "e"}
    font = {"family": "Helvetica, Arial, sans-serif", "size": 13, "color": INK}
    figure.layout.template = {"layout": {"font": font, "xaxis": axes, "yaxis": axes}}
    return figure.update_layout(
        title={"text": title, "subtitle": {"text": note}, "x": 0.015},
        legend={"orientation": "h", "x": 0, "y": 0.005, "yref": "container"},
        margin={"t": 110, "b": 90, "l": 70, "r": 40},
        height=height,
        modebar={"remove": ["sendChartToCloud"]},
    )


def blank(title: str) -> Figure:
    from plotly.graph_objects import Figure

    figure = Figure(layout={"xaxis": {"visible": False}, "yaxis": {"visible": False}})
    return finish(figure, title, "The archive is empty so far.", 220)
