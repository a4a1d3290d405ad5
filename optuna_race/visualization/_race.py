"""Who ran which slot, how they placed on it, and when they left."""

import math
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from optuna import Study
from scipy import stats

from optuna_race._analysis.results import RaceSummary
from optuna_race._core.runs.table import minimised
from optuna_race._core.statistics.ranks import Floats
from optuna_race._core.text import counted
from optuna_race.visualization._sheet import (
    INK,
    RED,
    Json,
    NothingToShow,
    Panel,
    Sheet,
    label,
    named_ticks,
    numbers,
    spread,
    titled,
)
from optuna_race.visualization._view import NO_RUNS, Lane, View, plot

if TYPE_CHECKING:
    from plotly.graph_objects import Figure

_MAX_LABELS = 60
_MAX_RACE_TICKS = 20
_BLUES = [[0, "#C6DBEF"], [0.5, "#4292C6"], [1, "#08306B"]]
_HOVER = "trial %{customdata[0]}<br>slot %{customdata[1]}<br>%{customdata[2]}<extra></extra>"


class Room(NamedTuple):
    """How much of a large study is drawn."""

    rows: int = 250
    columns: int = 300
    races: int = 30
    hover: bool = True


class Board(NamedTuple):
    """What is drawn of one race, from the column ``left`` on."""

    race: RaceSummary
    lanes: list[Lane]
    slots: list[int]
    scores: Floats
    """Lanes x slots x objectives: from 0 for the worst on a slot to 100 for the best."""
    left: int


def plot_race(study: Study, race: int | None = None) -> "Figure":
    """Who ran which slot and when they left: a row per candidate, a darker cell for a better run.

    Args:
        study: From either loop, finished or not.
        race: One race from 1, with its trials and instances named. By default the races
            stand side by side; of a long study, an even selection does.
    """
    return plot(draw_race, View(study), race)


def draw_race(view: View, number: int | None = None, room: Room | None = None) -> Sheet:
    room = room or Room()
    races = view.races if number is None else [view.race(number)]
    if not races:
        raise NothingToShow(NO_RUNS)
    boards = _boards(view, races, room)
    sheet, x_axis, y_axis = (
        _one_race(view, boards[0], room) if len(races) == 1 else _side_by_side(view, boards, room)
    )
    for index, objective in enumerate(view.objectives):
        panel = sheet.panel(index, x_axis, y_axis, view.heading(objective))
        for board in boards:
            _draw_cells(panel, board, objective, room, spaced=len(races) == 1)
        _draw_marks(view, panel, boards, room, size=9 if len(races) == 1 else 5)
        if len(races) == 1 and len(boards[0].lanes) <= _MAX_LABELS:
            _write_outcomes(panel, boards[0], room)
    sheet.legend_on_top()
    sheet.layout["coloraxis"] = {
        "colorscale": _BLUES,
        "cmin": 0,
        "cmax": 100,
        "colorbar": {
            "title": {"text": "rank on the slot", "side": "right", "font": {"size": 13}},
            "tickvals": [0, 100],
            "ticktext": ["worst", "best"],
            "thickness": 12,
            "lenmode": "pixels",
            "len": 200,
            "outlinewidth": 0,
        },
    }
    return sheet


def draw_telling_races(view: View, room: Room | None = None) -> Sheet:
    """All races, or where they are many and short, the last closing one."""
    if not view.has_short_races:
        return draw_race(view, None, room)
    long = [race for race in view.races if race.number in view.closing_races]
    if not long:
        raise NothingToShow("The closing race has not begun yet.")
    return draw_race(view, long[-1].number, room)


def _boards(view: View, races: list[RaceSummary], room: Room) -> list[Board]:
    """As many races as fit, evenly spread from the first to the last."""
    chosen = races
    for n in range(min(len(races), room.races), 1, -1):
        chosen = spread(races, n)
        if sum(len(race.slots) + 2 for race in chosen) <= room.columns:
            break
    widest = room.columns // min(2, len(chosen))
    boards, left = [], 0
    for race in chosen:
        boards.append(_board(view, race, race.slots[:widest], left))
        left += len(boards[-1].slots) + 2
    return boards


def _board(view: View, race: RaceSummary, slots: list[int], left: int) -> Board:
    lanes, absent = view.lanes(race), (math.nan,) * len(view.signs)
    grid = [[lane.runs.get(slot) for slot in slots] for lane in lanes]
    costs = np.array([[minimised(r, view.signs) if r else absent for r in row] for row in grid])
    behind = stats.rankdata(costs, axis=0, nan_policy="omit") - 1
    n_rivals = (~np.isnan(costs)).sum(axis=0) - 1
    # A run without a rival is neither the best nor the worst.
    scores = np.where(n_rivals > 0, 100, 50) - 100 * behind / np.maximum(1, n_rivals)
    totals = np.nansum(scores, axis=(1, 2))
    order = sorted(
        range(len(lanes)),
        key=lambda i: (-math.inf, i) if lanes[i].elite else (-len(lanes[i].runs), -totals[i]),
    )
    return Board(race, [lanes[i] for i in order], slots, scores[order], left)


def _one_race(view: View, board: Board, room: Room) -> tuple[Sheet, Json, Json]:
    race, lanes, slots = board.race, board.lanes, board.slots
    n_elites = sum(lane.elite for lane in lanes)
    end = f"left {counted(n_elites, 'elite')}" if n_elites else "so far"
    note = f"{counted(len(lanes), 'candidate')} on {counted(len(race.slots), 'slot')} {end}."
    note += " A darker cell is a better run."
    if race.kind == "survey":
        note = f"One candidate ran {counted(len(race.slots), 'new instance')} to show which weigh "
        note += "most. Nobody is compared or leaves."
    x_axis = titled("slots, in the order run", range=[-0.5, len(slots) + 0.5], showgrid=False)
    y_axis = _rows_axis(min(len(lanes), room.rows))
    height = 400
    if len(slots) <= _MAX_LABELS:
        instance_on = {slot: run.instance for lane in lanes for slot, run in lane.runs.items()}
        names = [view.instance_name(instance_on[s]) if s in instance_on else "" for s in slots]
        x_axis = named_ticks([label(name, 20) for name in names]) | x_axis
    if len(lanes) <= _MAX_LABELS:
        trials = named_ticks(
            [view.tag(lane.trial).partition(" ")[2] for lane in lanes[: room.rows]], downwards=True
        )
        y_axis = trials | titled("trial", showgrid=False, tickfont={"size": 11})
        # On a phone, the reason why one left takes a third of the width.
        longest = max((len(lane.runs) for lane in lanes if not lane.elite), default=0)
        x_axis["range"] = [-0.5, max(len(slots), 1.5 * longest) + 0.5]
        height = max(200, 15 * min(len(lanes), room.rows))
    sheet = Sheet(
        f"Race {race.number}" + ("" if race.kind == "race" else f" ({race.kind})"),
        note + _cuts([board], room),
        n_panels=len(view.objectives),
        panel_height=height,
        gap=130,
    )
    return sheet, x_axis, y_axis


def _side_by_side(view: View, boards: list[Board], room: Room) -> tuple[Sheet, Json, Json]:
    note = "A row is a candidate, up to where it left. A column is a slot. Darker is better."
    if any(board.race.kind == "survey" for board in boards):
        note += " A survey tries instances, and tests nobody."
    if len(boards) < len(view.races):
        note += f" {len(boards)} of the {len(view.races):,} races are shown."
    sheet = Sheet("The races", note + _cuts(boards, room), n_panels=len(view.objectives))
    ticked = boards[::-1][:: math.ceil(len(boards) / _MAX_RACE_TICKS)][::-1]
    x_axis = titled(
        "race",
        tickvals=[board.left + (len(board.slots) - 1) / 2 for board in ticked],
        ticktext=[str(b.race.number) if b.race.kind == "race" else b.race.kind for b in ticked],
        range=[-1, boards[-1].left + len(boards[-1].slots) + 1],
        showgrid=False,
    )
    return sheet, x_axis, _rows_axis(min(room.rows, max(len(board.lanes) for board in boards)))


def _rows_axis(n_rows: int) -> Json:
    margin = max(0.5, n_rows / 100)
    step = next(s for s in (1, 2, 5, 10, 20, 50) if n_rows <= 8 * s or s == 50)
    places = sorted({1, *range(step, n_rows + 1, step)})
    ticks = {"tickvals": [place - 1 for place in places], "ticktext": list(map(str, places))}
    return titled("candidates, by how long they stayed", range=[n_rows - 0.5, -margin], **ticks)


def _cuts(boards: list[Board], room: Room) -> str:
    note = ""
    if any(len(board.lanes) > room.rows for board in boards):
        note += f" Only the {room.rows} who stayed longest are drawn."
    if cut := [board for board in boards if len(board.slots) < len(board.race.slots)]:
        note += f" A race is cut off after {len(cut[0].slots)} slots."
    return note


def _draw_cells(panel: Panel, board: Board, objective: int, room: Room, *, spaced: bool) -> None:
    lanes, scores = board.lanes[: room.rows], board.scores[: room.rows, :, objective]
    trace: dict[str, Any] = {"hoverinfo": "skip"}
    if room.hover:
        details = [[_details(lane, slot, objective) for slot in board.slots] for lane in lanes]
        trace = {
            "customdata": details,
            "hovertemplate": _HOVER,
            "hoverongaps": False,
        }
    if spaced and max(scores.shape) <= _MAX_LABELS:
        trace |= {"xgap": 1, "ygap": 1}
    z = [[None if math.isnan(p) else round(p) for p in row] for row in scores.tolist()]
    panel.add("heatmap", z=z, x0=board.left, dx=1, coloraxis="coloraxis", **trace)


def _details(lane: Lane, slot: int, objective: int) -> list[float | None]:
    run = lane.runs.get(slot)
    return [lane.trial, slot, *numbers([run.costs[objective]], 4)] if run else []


def _draw_marks(view: View, panel: Panel, boards: list[Board], room: Room, size: int) -> None:
    rows = [(b, y, lane) for b in boards for y, lane in enumerate(b.lanes[: room.rows])]
    failed = [
        (board.left + x, y, label(f"{run.status}: {run.error}" if run.error else run.status, 80))
        for board, y, lane in rows
        for x, slot in enumerate(board.slots)
        if (run := lane.runs.get(slot)) and run.status != "ok"
    ]
    capped = [mark for mark in failed if mark[2] == "capped"]
    failed = [mark for mark in failed if mark[2] != "capped"]
    elites = [(b.left + len(b.slots), y, view.tag(lane.trial)) for b, y, lane in rows if lane.elite]
    cross = {"symbol": "x-thin", "size": size - 1, "line": {"color": RED, "width": size / 5}}
    star = {"symbol": "star", "size": size + 1, "color": INK}
    ring = {"symbol": "circle-open", "size": size - 1, "color": RED}
    for name, marks, marker in (
        ("elite", elites, star),
        ("run did not succeed", failed, cross),
        ("capped", capped, ring),
    ):
        if marks:
            x, y, text = map(list, zip(*marks, strict=True))
            hover = {"text": text, "hoverinfo": "text"} if room.hover else {"hoverinfo": "skip"}
            panel.points(name, x=x, y=y, marker=marker, cliponaxis=False, **hover)


def _write_outcomes(panel: Panel, board: Board, room: Room) -> None:
    rows = [
        (y, lane)
        for y, lane in enumerate(board.lanes[: room.rows])
        if not lane.elite and lane.outcome
    ]
    ends = [
        max((x + 1 for x, s in enumerate(board.slots) if s in lane.runs), default=0)
        for _, lane in rows
    ]
    panel.line(
        mode="text",
        x=[end - 0.5 for end in ends],
        y=[y for y, _ in rows],
        text=[f"  {label(lane.outcome)}" for _, lane in rows],
        textposition="middle right",
        textfont={"size": 11, "color": "#666666"},
        cliponaxis=False,
        hoverinfo="skip",
    )
