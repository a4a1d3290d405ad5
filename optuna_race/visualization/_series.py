"""The lines that the radar and the parallel coordinates share: elites, winner and reference."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from optuna.trial import FrozenTrial

from optuna_race.visualization._sheet import INK, RED, Json, numbers, spread
from optuna_race.visualization._view import View

MAX_LINES = 500


class Lines(NamedTuple):
    """Several lines as one trace: ``values`` has a gap after each."""

    legend: str
    n_lines: int
    values: list[float | None]
    style: Json


def _n_winners(view: View) -> int:
    """With several objectives, all the final elites are winners."""
    return min(len(view.elites), 1 if len(view.signs) == 1 else MAX_LINES)


def drawn_elites(view: View) -> list[FrozenTrial]:
    n = _n_winners(view)
    return view.past_elites[:n] + spread(view.past_elites[n:], MAX_LINES - n)


def note_on_lines(views: list[tuple[str, View]]) -> str:
    cut = any(len(view.past_elites) > MAX_LINES for _, view in views)
    return f" At most {MAX_LINES} of a study's elites are drawn." if cut else ""


def lines_of(
    view: View,
    values_of: Callable[[FrozenTrial], Sequence[float]],
    reference: Sequence[float] | None,
) -> list[Lines]:
    """In the order of drawing."""
    n_winners = _n_winners(view)
    rows = [(view.tag(t.number), values_of(t)) for t in drawn_elites(view)]
    winner = "winner" if len(view.signs) == 1 else "final elites"
    # The more lines, the fainter, so that a crowd still shows where it is densest.
    faint = f"rgba(70,160,220,{min(0.8, 3.5 / math.sqrt(1 + len(rows))):.2f})"
    groups = [
        ("elites", rows[n_winners:], {"color": faint, "width": 1}),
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
        "text": [name for name, row in members for _ in range(len(row) + 1)],
        "hoverinfo": "text",
    }
    return Lines(legend, len(members), values, style)
