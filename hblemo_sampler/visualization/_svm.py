from __future__ import annotations

import math
import warnings
from collections.abc import Sequence
from itertools import combinations
from typing import TYPE_CHECKING, Any

import numpy as np
from optuna import Study

from hblemo_sampler._algorithm.box import Array
from hblemo_sampler._results import archive
from hblemo_sampler.visualization._archive import MAX_POINTS
from hblemo_sampler.visualization._style import BLUE, COLOURS, INK, blank, finish, label

if TYPE_CHECKING:
    from plotly.graph_objects import Figure

    from hblemo_sampler.svm import SVMClassifier, SVMObjective
    from hblemo_sampler.svm._data import Data

_LOSSES = ("hinge loss", "1 - F1", "1 - negative F1")
_SYMBOLS = ("circle", "square", "diamond", "triangle-up", "triangle-down")
_COLUMNS = 3


def plot_svm_front(study: Study) -> Figure:
    """The archive of an `SVMObjective`, seen from each pair of its three validation losses."""
    from plotly.subplots import make_subplots

    _check_is_svm(study)
    trials = archive(study, max_size=MAX_POINTS)
    if not trials:
        return blank("The front of SVMs")
    values = np.array([trial.values for trial in trials])
    names = [label(name) for name in study.metric_names or _LOSSES]
    marker: dict[str, Any] = {"size": 9, "color": BLUE, "line": {"color": INK, "width": 0.5}}
    colorbar = {"title": {"text": "C"}, "thickness": 12, "outlinewidth": 0}
    if all("C" in trial.params for trial in trials):
        shades = [math.log10(trial.params["C"]) for trial in trials]
        marker |= {"color": shades, "coloraxis": "coloraxis"}
        colorbar |= _log_ticks(min(shades), max(shades))
    text = [f"trial {trial.number}" for trial in trials]
    figure = make_subplots(rows=1, cols=3, horizontal_spacing=0.11)
    for column, (x, y) in enumerate(combinations(range(3), 2), start=1):
        trace = {"x": values[:, x].tolist(), "y": values[:, y].tolist(), "text": text, "name": ""}
        figure.add_scatter(**trace, mode="markers", marker=marker, row=1, col=column)
        figure.update_xaxes(title_text=names[x], col=column)
        figure.update_yaxes(title={"text": names[y], "standoff": 6}, col=column)
    figure.update_layout(
        showlegend=False, coloraxis={"colorscale": "Viridis", "colorbar": colorbar}
    )
    note = "A point is an SVM of the archive. Lower is better on every axis."
    return finish(figure, "The front of SVMs", note, 430)


def plot_decision_boundaries(
    study: Study, objective: SVMObjective, *, features: Sequence[int] = (0, 1), max_size: int = 6
) -> Figure:
    """The classes that SVMs from across the archive predict, over two features.

    The other features are held at their means, so a row may be classified correctly and still lie
    on the wrong side of the picture. A ring marks each row that is really misclassified.

    Args:
        study: Run by `HBLEMOSampler` on `objective`.
        objective: Supplies the rows, of which at most 2,000 are drawn, and the classifiers.
        features: The indices of two columns of `X`.
        max_size: The most classifiers to show, each in a panel.
    """
    from plotly.subplots import make_subplots

    _check_is_svm(study)
    data = objective._data
    if len(features) != 2 or len(set(features) & set(range(data.X.shape[1]))) != 2:
        raise ValueError(
            f"`features` must be the indices of two of the {data.X.shape[1]} column(s) of X, but "
            f"is {features!r}."
        )
    # Equal values nearly always mean equal pictures.
    distinct = {tuple(trial.values): trial for trial in archive(study, max_size=max_size)}
    trials = [distinct[values] for values in sorted(distinct)]
    if not trials:
        return blank("Decision boundaries")
    n_rows, n_columns = math.ceil(len(trials) / _COLUMNS), min(_COLUMNS, len(trials))
    titles = [
        f"trial {t.number}: {', '.join(f'{value:.3f}' for value in t.values)}" for t in trials
    ]
    figure = make_subplots(
        n_rows,
        n_columns,
        shared_xaxes="all",
        shared_yaxes="all",
        subplot_titles=titles,
        horizontal_spacing=0.03,
        vertical_spacing=0.16 / n_rows,
    )
    for index, trial in enumerate(trials):
        classifier = objective.classifier(trial)
        row, column = divmod(index, _COLUMNS)
        for trace in _regions(classifier, data, features):
            figure.add_trace(trace, row + 1, column + 1)
        for trace in _rows(classifier, data, features):
            legend = {"legendgroup": trace["name"], "showlegend": index == 0}
            figure.add_trace(trace | legend, row + 1, column + 1)
    names = data.feature_names
    x_name, y_name = (f"feature {i}" if names is None else label(names[i]) for i in features)
    figure.update_xaxes(title_text=x_name, row=n_rows).update_yaxes(title_text=y_name, col=1)
    figure.update_xaxes(range=_span(data.X[:, features[0]]), showgrid=False)
    figure.update_yaxes(range=_span(data.X[:, features[1]]), showgrid=False)
    figure.update_annotations(font_size=13)
    note = f"Above each panel: {', '.join(map(label, study.metric_names or _LOSSES))}."
    note += " The other features are at their means." if data.X.shape[1] > 2 else ""
    return finish(figure, "Decision boundaries", note, 200 + 270 * n_rows)


def _log_ticks(low: float, high: float) -> dict[str, Any]:
    """Whole values, such as 0.02, as the labels of a scale that runs between two logarithms."""
    powers = range(math.floor(low), math.ceil(high) + 1)
    steps = (1,) if high - low > 3 else (1, 2, 5)
    ticks = [p + math.log10(step) for p in powers for step in steps]
    ticks = [tick for tick in ticks if low <= tick <= high]
    ticks = ticks if len(ticks) > 1 else sorted({low, high})
    return {"tickvals": ticks, "ticktext": [f"{10**tick:.3g}" for tick in ticks]}


def _check_is_svm(study: Study) -> None:
    if len(study.directions) != len(_LOSSES):
        raise ValueError(
            f"The study of an SVMObjective has three objectives, but this one has "
            f"{len(study.directions)}. Use `plot_archive`."
        )


def _span(values: Array) -> tuple[float, float]:
    margin = 0.06 * float(np.ptp(values)) or 1.0
    return values.min() - margin, values.max() + margin


def _leads(classifier: SVMClassifier, X: Array) -> Array:
    """Classes x rows: positive for the predicted class, and zero on its boundary."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "X does not have valid feature names")
        scores = classifier.decision_function(X).T
    if scores.ndim == 1:
        return np.array([-scores, scores])
    second, first = np.sort(scores, axis=0)[-2:]
    return np.asarray(scores - np.where(scores == first, second, first))


def _regions(
    classifier: SVMClassifier, data: Data, features: Sequence[int]
) -> list[dict[str, Any]]:
    # Votes jump at a boundary, so with three classes or more it cannot be interpolated.
    size = 70 if len(data.classes) == 2 else 160
    x, y = (np.linspace(*_span(data.X[:, feature]), num=size) for feature in features)
    grid = np.tile(data.X.mean(axis=0), (size**2, 1))
    grid[:, list(features)] = np.column_stack([axis.ravel() for axis in np.meshgrid(x, y)])
    return [
        {
            "type": "contour",
            "x": x,
            "y": y,
            "z": lead.reshape(size, size).astype(np.float32),
            # Plotly shades where the constraint does not hold.
            "contours": {"type": "constraint", "operation": "<", "value": 0},
            "fillcolor": _pale(COLOURS[code % len(COLOURS)]),
            "line": {"color": INK, "width": 1},
            "showlegend": False,
            "hoverinfo": "skip",
        }
        for code, lead in enumerate(_leads(classifier, grid))
        if (lead > 0).any()
    ]


def _pale(colour: str) -> str:
    return "rgba({}, {}, {}, 0.15)".format(*bytes.fromhex(colour.removeprefix("#")))


def _rows(classifier: SVMClassifier, data: Data, features: Sequence[int]) -> list[dict[str, Any]]:
    kept = np.random.default_rng(0).permutation(len(data.X))[:MAX_POINTS]
    X, codes = data.X[kept], data.codes[kept]

    def trace(name: str, rows: Any, **marker: Any) -> dict[str, Any]:
        x, y = X[rows][:, list(features)].T.tolist()
        return {
            "type": "scatter",
            "mode": "markers",
            "x": x,
            "y": y,
            "name": name,
            "marker": marker,
        }

    classes = [
        trace(
            f"class {label(name)}",
            codes == code,
            color=COLOURS[code % len(COLOURS)],
            symbol=_SYMBOLS[code % len(_SYMBOLS)],
            size=6,
        )
        for code, name in enumerate(data.classes)
    ]
    wrong = _leads(classifier, X).argmax(axis=0) != codes
    return [*classes, trace("misclassified", wrong, symbol="circle-open", color=INK, size=12)]
