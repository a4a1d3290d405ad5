"""The winner against the baseline, instance by instance."""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from optuna import Study

from optuna_race._core.runs.values import comparable
from optuna_race._core.statistics.ranks import Floats
from optuna_race._core.text import counted, shown
from optuna_race.visualization._sheet import (
    BLUE,
    GREY,
    RED,
    NothingToShow,
    Sheet,
    label,
    named_ticks,
    numbers,
    spread,
    titled,
)
from optuna_race.visualization._view import View, plot

if TYPE_CHECKING:
    from plotly.graph_objects import Figure

_MAX_NAMES = 20
_MAX_BARS = 150


class Comparison(NamedTuple):
    trial: int
    names: list[str]
    costs: Floats
    """Instances x the winner and the baseline x objectives, in the study's directions."""
    against: str
    source: str


def plot_comparison(study: Study) -> "Figure":
    """How much better or worse the winner is than the baseline on each instance.

    It uses the last :func:`~optuna_race.validate` if that is current, and otherwise the instances
    that both ran in the study. Positive costs are compared in percent of the larger one.
    """
    return plot(draw_comparison, View(study))


def draw_comparison(view: View, fewest: int = 1) -> Sheet:
    found = _validated(view) or _raced(view)
    if len(found.names) < fewest:
        raise NothingToShow("The winner and the baseline share too few instances yet.")
    name, n = view.name(found.trial), len(found.names)
    gains = (found.costs[:, 1] - found.costs[:, 0]) * view.signs
    note = found.source
    if len(view.objectives) == 1:
        own = gains[:, view.objectives[0]]
        note += f" It is better on {(own > 0).sum()} and worse on {(own < 0).sum()}."
    title = f"{name.capitalize()} against {found.against.partition(' (')[0]}"
    sheet = Sheet(label(title, 80), note, n_panels=len(view.objectives), panel_height=260, gap=130)
    for index, objective in enumerate(view.objectives):
        costs, gain = found.costs[:, :, objective], gains[:, objective]
        y_axis = titled(f"gain in {label(view.nouns[objective], 20)}", zeroline=True)
        if costs.min() > 0:
            gain = gain / costs.max(axis=1)
            y_axis |= {"tickformat": "+.3~%"}
            y_axis["title"]["text"] += ", of the larger"
        order = np.array(spread(np.argsort(-gain, kind="stable").tolist(), _MAX_BARS))
        x_axis = titled("instances, by gain", showticklabels=False, showgrid=False)
        if n <= _MAX_NAMES:
            x_axis = named_ticks([label(found.names[i], 16) for i in order]) | {"showgrid": False}
            x_axis["tickangle"] = -45 if sum(map(len, found.names)) > 25 else 0
        panel = sheet.panel(index, x_axis, y_axis | {"zerolinecolor": GREY})
        for legend, rows, colour in (
            ("better or equal", gain[order] >= 0, BLUE),
            ("worse", gain[order] < 0, RED),
        ):
            if rows.any():
                panel.add(
                    "bar",
                    legend,
                    x=np.flatnonzero(rows).tolist(),
                    y=numbers(gain[order[rows]]),
                    width=0.8,
                    marker={"color": colour},
                    hovertext=[_hover(found.names[i], *costs[i].tolist()) for i in order[rows]],
                    hoverinfo="text",
                )
    sheet.legend_on_top()
    return sheet


def _hover(name: str, own: float, baseline: float) -> str:
    return f"{label(name)}: {shown(own)} against {shown(baseline)}"


def _validated(view: View) -> Comparison | None:
    if (found := view.current_validation) is None or not found.by_instance:
        return None
    names = [row[0] for row in found.by_instance]
    costs = np.array([row[1:] for row in found.by_instance], dtype=float)
    source = f"From the validation, on {found.where}."
    return Comparison(found.rows[0].trial or 0, names, costs, found.against, source)


def _raced(view: View) -> Comparison:
    estimator, table = view.estimator, view.record.table
    if estimator.baseline is None or not estimator.elites:
        raise NothingToShow("Give `optimize` or `validate` a baseline first.")
    if estimator.baseline == estimator.elites[0]:
        raise NothingToShow("Nothing has beaten the baseline yet.")
    slots, costs = comparable(table, [estimator.elites[0], estimator.baseline])
    instance_of = np.array([table.instance_of[slot] for slot in slots])
    shared = np.unique(instance_of).tolist()
    means = [costs[instance_of == instance].mean(axis=0) for instance in shared]
    return Comparison(
        view.record.trial_of[estimator.elites[0]],
        [view.instance_name(instance) for instance in shared],
        np.reshape(means, (len(shared), 2, len(view.signs))) * view.signs,
        "the baseline",
        f"From the {counted(len(shared), 'instance')} that both ran while tuning, which flatters "
        "the winner.",
    )
