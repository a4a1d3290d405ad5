"""The best candidates' mean ranks, and the gap that the Friedman test can tell from chance."""

import math
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from optuna import Study

from optuna_race._core.checks import check_confidence
from optuna_race._core.runs.table import Run
from optuna_race._core.statistics.friedman import FriedmanResult, friedman_test
from optuna_race._core.text import counted
from optuna_race._study.stored import elimination_of
from optuna_race.visualization._sheet import (
    BLUE,
    ORANGE,
    NothingToShow,
    Panel,
    Sheet,
    named_ticks,
    numbers,
    titled,
)
from optuna_race.visualization._view import View, plot

if TYPE_CHECKING:
    from plotly.graph_objects import Figure

_MAX_CANDIDATES = 12


class Contest(NamedTuple):
    """The leader and its closest rivals, tested on the slots that all of them ran."""

    trials: list[int]
    n_slots: int
    confidence: float
    results: list[FriedmanResult]
    """One for each objective."""


def plot_ranks(
    study: Study, race: int | None = None, *, confidence: float | None = None
) -> "Figure":
    """Mean ranks of the leader and its closest rivals, with the critical difference.

    The rivals are up to 11 of those who ran most of the leader's slots. The test is made anew on
    the slots that they all share, so it is not one of the tests of the race.

    Args:
        study: From either loop, finished or not.
        race: Use only this race from 1.
        confidence: By default the one that the study raced with.
    """
    if confidence is not None:
        check_confidence(confidence)
    return plot(draw_ranks, View(study), race, confidence)


def draw_ranks(view: View, number: int | None = None, confidence: float | None = None) -> Sheet:
    contest = contest_of(view, number, confidence)
    note = f"{len(contest.trials)} candidates on the {counted(contest.n_slots, 'slot')} they share."
    if len(contest.results) == 1:
        note += f" {_verdict(contest.results[0], contest.confidence)}."
    sheet = Sheet(
        "Mean ranks" + (f" in race {number}" if number else " of the leader and its rivals"),
        note,
        n_panels=len(view.objectives),
        panel_height=max(120, 24 * len(contest.trials)),
        gap=100,
    )
    for index, objective in enumerate(view.objectives):
        result = contest.results[objective]
        order = np.argsort(result.mean_ranks, kind="stable")
        rows = named_ticks([view.tag(contest.trials[i]) for i in order], downwards=True)
        columns = titled("mean rank (1 is best)", range=[0.8, len(order) + 0.2])
        heading = view.heading(objective)
        heading += f": {_verdict(result, contest.confidence)}" if heading else ""
        _draw_result(sheet.panel(index, columns, rows, heading), result, order)
    return sheet


def contest_of(view: View, number: int | None = None, confidence: float | None = None) -> Contest:
    field = _field(view, number)
    trials, slots = _closest(field)
    if len(trials) < 2:
        raise NothingToShow("No two candidates have run the same two slots yet.")
    level = confidence or elimination_of(view.attrs).confidence
    results = [
        friedman_test([[view.raced_cost(field[t][s], o) for t in trials] for s in slots], level)
        for o in range(len(view.signs))
    ]
    return Contest(trials, len(slots), level, results)


def _field(view: View, number: int | None) -> dict[int, dict[int, Run]]:
    """Runs by trial and slot, from the leader down as far as an order is known."""
    if number is not None:
        return {lane.trial: lane.runs for lane in view.lanes(view.race(number))}
    field = {c: trial.number for c, trial in zip(view.elite_candidates, view.elites, strict=True)}
    earlier = (candidate for race in reversed(view.races) for candidate in race.elites)
    for candidate in [*earlier, *reversed(view.runs_of)]:
        field.setdefault(candidate, view.trials_of[candidate][-1].number)
    return {trial: view.runs_of.get(candidate, {}) for candidate, trial in field.items()}


def _closest(field: dict[int, dict[int, Run]]) -> tuple[list[int], list[int]]:
    """Add rivals while at least half of the slots that the closest one shares are left."""
    if len(field) < 2:
        return [], []
    leader, *others = field
    shared = set(field[leader])
    overlap = {trial: len(shared.intersection(field[trial])) for trial in others}
    others.sort(key=lambda trial: -overlap[trial])
    least, chosen = max(2, math.ceil(overlap[others[0]] / 2)), [leader]
    for trial in others:
        if len(chosen) < _MAX_CANDIDATES and len(left := shared & field[trial].keys()) >= least:
            chosen.append(trial)
            shared = left
    return chosen, sorted(shared)


def _verdict(result: FriedmanResult, confidence: float) -> str:
    if math.isnan(result.pvalue):
        return "All tie on every slot"
    test = "Signed-rank" if len(result.survivors) == 2 else "Friedman"
    found = f"{test} test: p = {result.pvalue:.2g}"
    if math.isinf(result.critical_difference):
        return f"{found}, not significant at {100 * confidence:g}%"
    if len(result.survivors) == 2:
        return f"{found}, significant at {100 * confidence:g}%"
    return f"{found}, critical difference {result.critical_difference:.2f} at {100 * confidence:g}%"


def _draw_result(panel: Panel, result: FriedmanResult, order: np.ndarray[Any, Any]) -> None:
    ranks, tied = result.mean_ranks[order], result.survivors[order]
    for name, rows, marker in (
        ("cannot be told from the best", tied, {"color": BLUE, "symbol": "circle"}),
        ("worse than the best", ~tied, {"color": ORANGE, "symbol": "diamond"}),
    ):
        if rows.any():
            x, y = numbers(ranks[rows]), np.flatnonzero(rows).tolist()
            panel.points(name, x=x, y=y, marker=marker | {"size": 11}, hoverinfo="x")
    if 0 < result.critical_difference < math.inf:
        best = float(ranks[0])
        band = {"fillcolor": BLUE, "opacity": 0.12, "line": {"width": 0}}
        panel.upright(
            best,
            best + result.critical_difference,
            **band,
            showlegend=True,
            name="critical difference",
        )
