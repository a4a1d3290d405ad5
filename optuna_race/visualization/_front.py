"""The best trade-offs of a study with several objectives, or with values only."""

import json
from itertools import combinations
from typing import Any

import numpy as np
from optuna.distributions import BaseDistribution, IntDistribution, json_to_distribution
from optuna.trial import FrozenTrial, TrialState

from optuna_race._core.statistics.ranks import best_first, pareto_front
from optuna_race._study.coordinates import axis_of, value_at
from optuna_race.visualization._sheet import (
    BLUE,
    GREY,
    ORANGE,
    NothingToShow,
    Sheet,
    error_bars,
    faint,
    label,
    numbers,
    spread,
    titled,
)
from optuna_race.visualization._view import View

_MAX_POINTS = 300
_MAX_PANELS = 6
# What HBLEMOSampler stores: on the study, and on a trial, which may refute earlier ones.
_BILEVEL, _REPLY = "hblemo:problem", "hblemo:reply"


def is_bilevel(view: View) -> bool:
    return _BILEVEL in view.attrs


def solutions(view: View) -> list[FrozenTrial]:
    """The completed trials that keep their constraints."""
    refuted = {n for t in view.trials for n in t.system_attrs.get(_REPLY, {}).get("refutes", ())}
    return [
        trial
        for trial in view.trials
        if trial.state == TrialState.COMPLETE
        and trial.number not in refuted
        and (_REPLY in trial.system_attrs or not is_bilevel(view))
        and all(value <= 0 for value in trial.constraints.values())
    ]


def variables(view: View, trial: FrozenTrial) -> dict[str, tuple[Any, BaseDistribution]]:
    """Its parameters, and the follower's variables even if the leader never asked for them."""
    found = {name: (value, trial.distributions[name]) for name, value in trial.params.items()}
    lower = view.attrs.get(_BILEVEL, {}).get("lower", [])
    point = trial.system_attrs.get(_REPLY, {}).get("x", ())
    for (name, record), x in zip(lower, point, strict=False):
        known = json_to_distribution(json.dumps(record))
        value = value_at(known, axis_of(name, known, ()), x)
        if isinstance(known, IntDistribution) and known.log:
            # H-BLEMO puts a whole number in the middle of its cell.
            value = round((known.low - 0.5) * ((known.high + 0.5) / (known.low - 0.5)) ** x)
        found[f"{name} (follower)"] = found.pop(name, (value, known))
    return found


def front_of(view: View) -> list[FrozenTrial]:
    """Of a study with values only. Its first few span the whole trade-off."""
    trials = solutions(view)
    if not trials:
        return []
    values = np.array([trial.values for trial in trials]) * view.signs
    rows = np.flatnonzero(pareto_front(values))
    return [trials[rows[index]] for index in best_first(values[rows])]


def draw_front(view: View) -> Sheet:
    if len(view.signs) == 1:
        raise NothingToShow("A front needs several objectives.")
    groups = _raced(view) if view.is_race else _valued(view)
    (_, best), (_, rest), *_ = groups
    if not best:
        raise NothingToShow("The study has no front yet.")
    note = "The solutions that no other beats on every objective."
    if view.is_race:
        note = "Estimates over all training instances, with the elites' 95% intervals."
    pairs = list(combinations(range(len(view.signs)), 2))[:_MAX_PANELS]
    sheet = Sheet("The best trade-offs", note, n_panels=len(pairs), panel_height=320)
    for index, pair in enumerate(pairs):
        x_axis, y_axis = (titled(f"{label(view.measure(o), 22)} ({view.better(o)})") for o in pair)
        panel = sheet.panel(index, x_axis, y_axis)
        styles = [(BLUE, "circle", 9), (faint(GREY, 0.45), "circle", 5), (ORANGE, "diamond", 11)]
        for place in (1, 0, 2)[: len(groups)]:
            (legend, members), (colour, symbol, size) = groups[place], styles[place]
            if not members:
                continue
            names = spread(list(members), _MAX_POINTS)
            x, y = (np.array([members[name][o] for name in names]).T for o in pair)
            trace = {"x": numbers(x[0]), "y": numbers(y[0]), "text": names}
            if view.is_race and members is not rest:
                bars = faint(colour, 0.4)
                trace |= {"error_x": error_bars(x, bars), "error_y": error_bars(y, bars)}
            marker = {"color": colour, "symbol": symbol, "size": size}
            panel.points(legend, marker=marker, hoverinfo="text+x+y", **trace)
    return sheet


Group = tuple[str, dict[str, list[tuple[float, ...]]]]
"""A legend, and by name each member's value (and interval) on each objective."""


def _raced(view: View) -> list[Group]:
    estimator, objectives = view.estimator, range(len(view.signs))

    def group(legend: str, candidates: list[int]) -> Group:
        return legend, {
            view.name_of(c): [estimator.of(c, o) for o in objectives] for c in candidates
        }

    others = [candidate for candidate in estimator.row_of if candidate not in estimator.elites]
    baseline = [] if estimator.baseline is None else [estimator.baseline]
    return [group("elites", estimator.elites), group("others", others), group("baseline", baseline)]


def _valued(view: View) -> list[Group]:
    def group(legend: str, trials: list[FrozenTrial]) -> Group:
        return legend, {view.name(t.number): [(value,) for value in t.values] for t in trials}

    front = front_of(view)
    numbers = {trial.number for trial in front}
    others = [trial for trial in solutions(view) if trial.number not in numbers]
    return [group("front", front), group("other solutions", others)]
