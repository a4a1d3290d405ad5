"""Keeping a study's figures in optuna-dashboard up to date."""

import json
import threading
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Self

from optuna import Study
from optuna.trial import FrozenTrial

from optuna_race._core.log import logger
from optuna_race._study.optuna_internals import Store
from optuna_race.visualization._held_out import draw_ablation, draw_validation
from optuna_race.visualization._progress import draw_progress
from optuna_race.visualization._race import Room, draw_race
from optuna_race.visualization._ranks import draw_ranks
from optuna_race.visualization._sheet import NothingToShow, Sheet, blank
from optuna_race.visualization._view import View

# Where the dashboard looks for a figure's first piece. Its own `save_plotly_graph_object` takes a
# second to import, and writes 2 kB at a time, so that a reader or a kill may meet half a figure.
_KEY = "dashboard:plot_data:optuna-race-{}:0"
_FIGURES: dict[str, Callable[[View], Sheet]] = {
    "progress": draw_progress,
    "races": partial(draw_race, room=Room(rows=40, columns=90, races=16, hover=False)),
    "ranks": draw_ranks,
    "validation": draw_validation,
    "ablation": draw_ablation,
}
# MySQL holds 65,535 bytes in an attribute, in which every quote is escaped.
_MAX_FIGURE_BYTES = 50_000

# The page asks every 10 seconds.
_MIN_PAUSE = 5.0
_PAUSE_PER_SECOND_OF_WORK = 50
# A journal keeps every version of a figure. A run takes about 450 bytes in it.
_BYTES_AT_FIRST = 200_000
_BYTES_PER_RUN = 40
_BYTES_PER_SECOND = 20


class DashboardFeed:
    """Shows a study's figures in optuna-dashboard while ``study.optimize`` runs.

    :func:`optuna_race.optimize` does this by itself. Updates are skipped as needed to keep their
    time and their bytes small; leaving the ``with`` block shows the final state. An error in here
    is logged, and never reaches the study.

    Example:
        >>> import optuna
        >>> study = optuna.create_study()
        >>> with DashboardFeed(study) as feed:
        ...     study.optimize(lambda t: t.suggest_float("x", 0, 1), n_trials=5, callbacks=[feed])
    """

    def __init__(self, study: Study) -> None:
        if not isinstance(study, Study):
            raise TypeError(f"Expected an Optuna study, but got {study!r:.80}.")
        self._study = study
        self._lock = threading.Lock()
        self._started = time.monotonic()
        self._due = self._started + _MIN_PAUSE
        self._first_n_runs: int | None = None
        self._written = 0
        self._warned = False

    def __call__(self, study: Study, trial: FrozenTrial | None = None) -> None:
        if self._lock.acquire(blocking=False):
            try:
                if time.monotonic() >= self._due:
                    self._update(final=False)
            finally:
                self._lock.release()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        with self._lock:
            self._update(final=True)

    def _update(self, *, final: bool) -> None:
        start = time.monotonic()
        try:
            view = View(self._study)
            if final or self._written < self._allowance(len(view.runs), start):
                self._write(view)
        except Exception as error:
            if not self._warned:
                logger.warning(f"The dashboard's figures were not updated: {error!r}")
            self._warned = True
        end = time.monotonic()
        self._due = end + max(_MIN_PAUSE, _PAUSE_PER_SECOND_OF_WORK * (end - start))

    def _allowance(self, n_runs: int, now: float) -> float:
        if self._first_n_runs is None:
            self._first_n_runs = n_runs
        earned = _BYTES_PER_RUN * (n_runs - self._first_n_runs)
        return _BYTES_AT_FIRST + earned + _BYTES_PER_SECOND * (now - self._started)

    def _write(self, view: View) -> None:
        store = Store(self._study)
        for name, text in _figures(view):
            if text != view.attrs.get(_KEY.format(name)):
                store.set_study_attr(_KEY.format(name), text)
                self._written += len(text)


def _figures(view: View) -> Iterator[tuple[str, str]]:
    """Names and JSON. The dashboard's cards have a fixed height, with room for one panel."""
    for objective in range(len(view.signs)):
        view.objectives = [objective]
        for name, draw in _FIGURES.items():
            try:
                text = _text(draw(view))
            except NothingToShow:
                continue
            if len(text) > _MAX_FIGURE_BYTES:
                text = _text(blank(f"The figure of the {name} is too large to keep in the study."))
            yield f"{name}-{objective}" if objective else name, text


def _text(sheet: Sheet) -> str:
    del sheet.layout["height"]
    return json.dumps(sheet.json(), separators=(",", ":"), allow_nan=False)
