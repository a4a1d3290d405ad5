"""How good the leader was, against the runs spent."""

import math
from collections import Counter
from itertools import accumulate
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from optuna import Study
from optuna.trial import TrialState

from optuna_race.visualization._sheet import (
    BLUE,
    GREY,
    NothingToShow,
    Sheet,
    label,
    numbers,
    spread,
    titled,
)
from optuna_race.visualization._view import View, plot

if TYPE_CHECKING:
    from plotly.graph_objects import Figure

_MAX_POINTS = 150
_LOG_ABOVE_RATIO = 100


class Lead(NamedTuple):
    """A trial takes the lead once ``spent`` runs are made."""

    spent: int
    trial: int
    measured: float
    corrected: float


def plot_progress(study: Study) -> "Figure":
    """The leader's cost against the runs spent, with a panel for each objective.

    Under ``study.optimize`` this is the best value so far. In lock-step it is the mean of all the
    leader's successful runs, those made later included. Leaders meet different instances, so each
    mean is also shown corrected by how all the leaders fared on its instances.
    """
    return plot(draw_progress, View(study))


def draw_progress(view: View) -> Sheet:
    find = _lock_step_leads if view.lock_step else _streaming_leads
    series = [spread(find(view, objective), _MAX_POINTS) for objective in view.objectives]
    if not all(series):
        raise NothingToShow("The study has no leader yet.")
    note = "The best value so far."
    if view.lock_step:
        note = "The mean of the leader's successful runs. A marker is a change of leader."
    sheet = Sheet("The leader's progress", note, n_panels=len(series), panel_height=280)
    total = max(len(view.runs), *(leads[-1].spent for leads in series))
    for index, (objective, leads) in enumerate(zip(view.objectives, series, strict=True)):
        spent, trials, measured, corrected = map(list, zip(*leads, strict=True))
        narrow = min(measured + corrected) > max(measured + corrected) / _LOG_ABOVE_RATIO
        y_axis = titled(f"{label(view.cost_names[objective])} ({view.better(objective)})")
        y_axis["type"] = "linear" if narrow or min(measured + corrected) <= 0 else "log"
        panel = sheet.panel(index, titled("runs spent", range=[0, 1.02 * total]), y_axis)
        hover = {"customdata": trials, "hovertemplate": "trial %{customdata}: %{y}<extra></extra>"}
        differs = not np.allclose(measured, corrected, atol=0)
        if differs:
            marker = {"color": GREY, "symbol": "circle-open", "size": 7}
            panel.points("as measured", x=spent, y=numbers(measured), marker=marker, **hover)
        panel.line(
            "corrected for the instances it ran" if differs else None,
            mode="lines+markers",
            x=[*spent, total],
            y=numbers([*corrected, corrected[-1]]),
            line={"color": BLUE, "shape": "hv"},
            marker={"size": [7] * len(spent) + [0], "opacity": 1},
            **hover | {"customdata": [*trials, trials[-1]]},
        )
    return sheet


def _streaming_leads(view: View, objective: int) -> list[Lead]:
    made, sign = Counter(run.trial for run in view.runs), view.signs[objective]
    leads: list[Lead] = []
    totals = accumulate(made[trial.number] for trial in view.trials)
    for trial, spent in zip(view.trials, totals, strict=True):
        if trial.state != TrialState.COMPLETE or any(v > 0 for v in trial.constraints.values()):
            continue
        value = trial.values[objective]
        if math.isfinite(value) and (not leads or sign * value < sign * leads[-1].measured):
            leads.append(Lead(spent, trial.number, value, value))
    return leads


def _lock_step_leads(view: View, objective: int) -> list[Lead]:
    made = Counter(run.race for run in view.runs)
    spent = list(accumulate(made[number] for number in range(max(made, default=0) + 1)))
    standings = [(spent[min(r.number, len(spent) - 1)], r.elites) for r in view.races[:-1]]
    standings.append((len(view.runs), view.elite_candidates))
    changes: list[tuple[int, int]] = []
    for n_runs, elites in standings:
        leader = _leader(view, elites, objective)
        if leader is not None and (not changes or changes[-1][1] != leader):
            changes.append((n_runs, leader))
    means = _means(view, {leader for _, leader in changes}, objective)
    return [Lead(n, view.trials_of[c][-1].number, *means[c]) for n, c in changes if c in means]


def _leader(view: View, elites: list[int], objective: int) -> int | None:
    """With several objectives, the elite that is best on this one."""
    elites = [candidate for candidate in elites if candidate in view.runs_of]
    if len(view.signs) == 1 or not elites:
        return next(iter(elites), None)
    slots = set.intersection(*(set(view.runs_of[candidate]) for candidate in elites))
    return min(
        elites, key=lambda c: sum(view.raced_cost(view.runs_of[c][s], objective) for s in slots)
    )


def _means(view: View, leaders: set[int], objective: int) -> dict[int, tuple[float, float]]:
    """Each leader's mean cost, and that mean had it run every instance that any of them ran.

    Chaining each leader to the one that it beat would show progress even in pure noise, as every
    change of leader is a win. Comparing with all of them errs towards too little instead.
    """
    rows = [
        (candidate, run.instance, run.costs[objective])
        for candidate in sorted(leaders)
        for run in view.runs_of[candidate].values()
        if math.isfinite(view.raced_cost(run, objective))
    ]
    if not rows:
        return {}
    owners, instances, costs = map(np.array, zip(*rows, strict=True))
    groups = np.unique(instances, return_inverse=True)[1]
    usual = np.bincount(groups, costs) / np.bincount(groups)
    found = {}
    for candidate in set(owners.tolist()):
        own, peers = costs[owners == candidate].mean(), usual[groups[owners == candidate]].mean()
        # Positive costs tend to differ between instances by a factor.
        by_ratio = costs.min() >= 0 and peers > 0
        corrected = own / peers * usual.mean() if by_ratio else own - peers + usual.mean()
        found[candidate] = float(own), float(corrected)
    return found
