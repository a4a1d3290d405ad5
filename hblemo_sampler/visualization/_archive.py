from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike
from optuna import Study
from optuna.study import StudyDirection
from optuna.trial import FrozenTrial

from hblemo_sampler import _records
from hblemo_sampler._algorithm.box import Array
from hblemo_sampler._results import archive
from hblemo_sampler.visualization._style import BLUE, GREY, INK, ORANGE, blank, finish, label

if TYPE_CHECKING:
    from plotly.graph_objects import Figure

MAX_POINTS = 2000
_MARGIN = 0.12


def plot_archive(
    study: Study, front: ArrayLike | None = None, *, objectives: Sequence[int] | None = None
) -> Figure:
    """The archive in the leader's objectives, among the other trials and against a known front.

    Three objectives are drawn in space, and a single one against the trial number. The view starts
    on the archive and the front. Of each kind of trial at most 2,000 are drawn.

    Args:
        study: Run by `HBLEMOSampler`, finished or not.
        front: The true front, a row for each point, such as `problems.load("TP1").front()`.
        objectives: The indices of one to three objectives; by default the first three.
    """
    import plotly.graph_objects as go

    columns = _checked_objectives(study, objectives)
    truth = None if front is None else _checked_front(study, front)[:, columns]
    solutions = archive(study)
    groups = [*_others(study, solutions), ("archive", solutions, {"color": BLUE, "size": 7})]
    if not any(trials for _, trials, _ in groups):
        return blank("The archive")
    figure = go.Figure()
    for name, trials, marker in groups:
        if kept := thinned(trials):
            text = [f"trial {trial.number}" for trial in kept]
            figure.add_trace(_scatter(_points(kept, columns), name, marker, text=text))
    names = [label(name) for name in objective_names(study)]
    axes: list[dict[str, Any]] = [{"title": {"text": names[column]}} for column in columns]
    if len(columns) == 1:
        axes.insert(0, {"title": {"text": "trial"}})
        if truth is not None and truth.size:
            maximised = study.directions[columns[0]] == StudyDirection.MAXIMIZE
            best = truth.max() if maximised else truth.min()
            figure.add_hline(best, line={"color": INK}, name="optimum", showlegend=True)
    else:
        if truth is not None:
            # Points, since a line would bridge the gaps of a front in pieces.
            figure.add_trace(_scatter(truth, "true front", {"color": INK, "size": 2}))
        _focus(axes, _points(solutions, columns), truth)
    layout = {f"{letter}axis": axis for letter, axis in zip("xyz", axes, strict=False)}
    scene = {"aspectmode": "cube", "camera": {"eye": {"x": 1.7, "y": -1.3, "z": 0.7}}}
    if len(columns) == 3:
        walls = {"showbackground": True, "backgroundcolor": "#F5F5F5", "gridcolor": "#CCCCCC"}
        layout = {"scene": {key: axis | walls for key, axis in layout.items()} | scene}
    figure.update_layout(layout)
    n_trials = sum(len(trials) for _, trials, _ in groups)
    note = f"{len(solutions):,} of {n_trials:,} trials are certified, feasible and not dominated."
    figure.update_layout(showlegend=True, legend_itemsizing="constant")
    return finish(figure, "The archive", note, 660 if len(columns) == 3 else 560)


def objective_names(study: Study) -> list[str]:
    return study.metric_names or [f"F{index + 1}" for index in range(len(study.directions))]


def thinned(trials: list[FrozenTrial]) -> list[FrozenTrial]:
    return trials[:: 1 + max(0, len(trials) - 1) // MAX_POINTS]


def _checked_objectives(study: Study, objectives: Sequence[int] | None) -> list[int]:
    known = range(len(study.directions))
    columns = list(known[:3] if objectives is None else objectives)
    if not 1 <= len(columns) <= 3 or any(column not in known for column in columns):
        raise ValueError(
            f"`objectives` must be one to three indices from 0 to {known[-1]}, but is "
            f"{objectives!r}."
        )
    return columns


def _checked_front(study: Study, front: ArrayLike) -> Array:
    points, n = np.asarray(front, dtype=float), len(study.directions)
    points = points.reshape(-1, 1) if n == 1 and points.ndim < 2 else points
    if points.ndim != 2 or points.shape[1] != n:
        raise ValueError(
            f"`front` must have a row for each point and {n} column(s), one for each objective, "
            f"but has shape {points.shape}."
        )
    return points


def _others(
    study: Study, solutions: list[FrozenTrial]
) -> list[tuple[str, list[FrozenTrial], dict[str, Any]]]:
    numbers = {trial.number for trial in solutions}
    dominated: list[FrozenTrial] = []
    invalid: list[FrozenTrial] = []
    evaluated = list(filter(_records.is_evaluated, study.get_trials(deepcopy=False)))
    valid = {trial.number for trial in _records.solutions(evaluated)}
    for trial in evaluated:
        if trial.number not in numbers:
            (dominated if trial.number in valid else invalid).append(trial)
    return [
        ("dominated", dominated, {"color": GREY, "size": 4}),
        ("infeasible or uncertified", invalid, {"color": ORANGE, "size": 4, "symbol": "diamond"}),
    ]


def _points(trials: list[FrozenTrial], columns: list[int]) -> Array:
    values = np.array([[t.values[c] for c in columns] for t in trials]).reshape(-1, len(columns))
    return np.column_stack([[t.number for t in trials], values]) if len(columns) == 1 else values


def _scatter(points: Array, name: str, marker: dict[str, Any], **more: Any) -> dict[str, Any]:
    in_space = points.shape[1] == 3
    return {
        "type": "scatter3d" if in_space else "scatter",
        "mode": "markers",
        "name": name,
        # The same size looks twice as large in space.
        "marker": marker | {"size": marker["size"] * (0.6 if in_space else 1)},
        **dict(zip("xyz", points.T.tolist(), strict=False)),
        **more,
    }


def _focus(axes: list[dict[str, Any]], solutions: Array, truth: Array | None) -> None:
    """Early trials can lie so far off that the front would shrink to a dot."""
    points = solutions if truth is None else np.vstack([solutions, truth])
    points = points[np.isfinite(points).all(axis=1)]
    if len(solutions) and len(points):
        for axis, low, high in zip(axes, points.min(axis=0), points.max(axis=0), strict=True):
            if high > low:
                axis["range"] = [low - _MARGIN * (high - low), high + _MARGIN * (high - low)]
