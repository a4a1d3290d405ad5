"""How good the leader was, against the runs spent."""

from typing import TYPE_CHECKING

from optuna import Study

from optuna_race.visualization._sheet import (
    BLUE,
    ORANGE,
    NothingToShow,
    Panel,
    Sheet,
    cost_scale,
    label,
    numbers,
    spread,
    titled,
)
from optuna_race.visualization._view import View, plot

if TYPE_CHECKING:
    from plotly.graph_objects import Figure

_MAX_POINTS = 150


def plot_progress(study: Study) -> "Figure":
    """The leader's estimated value against the runs spent, with a panel for each objective.

    Each leader is valued as by :func:`~optuna_race.estimates`, with all that is known now, so the
    line can rise where a leader was only lucky. The band is its 95% interval. The axis runs to the
    budget, and a line marks the baseline.
    """
    return plot(draw_progress, View(study))


def draw_progress(view: View) -> Sheet:
    estimator, baseline = view.estimator, view.estimator.baseline
    series = [spread(estimator.leaders(objective), _MAX_POINTS) for objective in view.objectives]
    if not all(series):
        raise NothingToShow("The study has no leader yet.")
    spent = view.record.table.n_runs
    total = max(spent, int(view.budget.get("max_runs", 0)))
    note = "The best value so far."
    if view.is_race:
        note = "Each leader's value over all training instances, as estimated now, with its 95% "
        note += f"interval. After {spent:,}{f' of {total:,}' * (total > spent)} runs"
        note += f" {view.name_of(series[0][-1][1])} leads." if len(series) == 1 else "."
    sheet = Sheet("The leader's progress", note, n_panels=len(series), panel_height=280)
    x_axis = titled("runs" if view.is_race else "trials", range=[0, 1.02 * total])
    for index, (objective, leads) in enumerate(zip(view.objectives, series, strict=True)):
        x = [*(n_runs for n_runs, _ in leads), spent]
        leaders = [*(leader for _, leader in leads), leads[-1][1]]
        value, low, high = zip(*(estimator.of(c, objective) for c in leaders), strict=True)
        level = () if baseline is None else estimator.of(baseline, objective)[:1]
        y_axis = titled(label(view.measure(objective), 30)) | cost_scale([*low, *high, *level])
        panel = sheet.panel(index, x_axis, y_axis)
        panel.band(x, low, high, BLUE, shape="hv")
        if level:
            _draw_baseline(panel, total, *level)
        panel.line(
            f"leader ({view.better(objective)})",
            mode="lines+markers",
            x=x,
            y=numbers(value),
            line={"color": BLUE, "shape": "hv"},
            marker={"size": [7] * len(leads) + [0], "opacity": 1},
            customdata=[view.record.trial_of[candidate] for candidate in leaders],
            text=[view.name_of(candidate) for candidate in leaders],
            hovertemplate="%{text}: %{y}<extra></extra>",
        )
    return sheet


def _draw_baseline(panel: Panel, total: int, value: float) -> None:
    line = {"color": ORANGE, "dash": "dash"}
    panel.line("baseline", x=[0, total], y=numbers([value] * 2), line=line, hoverinfo="y")
