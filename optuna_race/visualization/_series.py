"""The lines that the radar and the parallel coordinates share: elites, winner and reference."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from optuna.trial import FrozenTrial

from optuna_race.visualization._sheet import INK, RED, Json, numbers
from optuna_race.visualization._view import View

MAX_LINES = 300
_ELITE = "#56B4E9"


class Lines(NamedTuple):
    """Several lines as one trace: ``values`` has a gap after each."""

    legend: str
    n_lines: int
    values: list[float | None]
    style: Json


def lines_of(
    view: View,
    values_of: Callable[[FrozenTrial], Sequence[float]],
    reference: Sequence[float] | None,
) -> list[Lines]:
    """In the order of drawing. With several objectives, all the final elites are winners."""
    n_winners = min(1, len(view.elites)) if len(view.signs) == 1 else len(view.elites)
    rows = [(f"trial {t.number}", values_of(t)) for t in view.past_elites[:MAX_LINES]]
    winner = "winner" if len(view.signs) == 1 else "final elites"
    groups = [
        ("elites", rows[n_winners:], {"color": _ELITE, "width": 1}),
        ("reference", [("reference", reference)] if reference else [], {"color": INK, "width": 2}),
        (winner, rows[:n_winners], {"color": RED, "width": 2, "dash": "dash"}),
    ]
    return [_joined(legend, members, line) for legend, members, line in groups if members]


def _joined(legend: str, members: list[tuple[str, Sequence[float]]], line: Json) -> Lines:
    values = numbers(value for _, row in members for value in [*row, math.nan])
    style = {
        # Markers keep a value in view when its neighbours are missing.
        "mode": "lines+markers",
        "line": line,
        "marker": {"size": 2 * line["width"] + 1},
        "opacity": 0.6 if legend == "elites" else 1,
        "text": [name for name, row in members for _ in range(len(row) + 1)],
        "hoverinfo": "text",
    }
    return Lines(legend, len(members), values, style)
