"""Keeping a study's figures in optuna-dashboard up to date."""

import contextlib
import json
import threading
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Self

from optuna import Study
from optuna.trial import FrozenTrial

from optuna_race._core.log import logger
from optuna_race._study import stored
from optuna_race._study.optuna_internals import Store
from optuna_race.visualization._answers import updated
from optuna_race.visualization._comparison import draw_comparison
from optuna_race.visualization._effects import draw_effects, draw_importances
from optuna_race.visualization._front import draw_front
from optuna_race.visualization._held_out import draw_ablation, draw_ablation_table, draw_validation
from optuna_race.visualization._note import note_of, write_note
from optuna_race.visualization._progress import draw_progress
from optuna_race.visualization._race import Room, draw_telling_races
from optuna_race.visualization._ranks import draw_ranks
from optuna_race.visualization._sheet import NothingToShow, Sheet, blank
from optuna_race.visualization._view import View


def _draw_progress(view: View) -> Sheet:
    sheet = draw_progress(view)
    sheet.note += f" {updated(view)}"
    return sheet


def _draw_importances(view: View) -> Sheet:
    sheet = draw_importances(view)
    if view.is_race:
        sheet.note += ' Use this card: "Hyperparameter Importance" sees only the finalists.'
    return sheet


def _draw_ranks(view: View) -> Sheet:
    if view.has_short_races:
        raise NothingToShow("Ranks on a few slots say little.")
    return draw_ranks(view)


def _draw_front(view: View) -> Sheet:
    if len(view.signs) != 2 or view.objectives != [0]:
        raise NothingToShow("A card has room for two objectives, and shows them once.")
    return draw_front(view)


# Where the dashboard looks for a figure's first piece. Its own `save_plotly_graph_object` takes a
# second to import, and writes 2 kB at a time, so that a reader or a kill may meet half a figure.
_KEY = stored.FIGURE + "{}:0"
_FIGURES: dict[str, Callable[[View], Sheet]] = {
    "progress": _draw_progress,
    "importances": _draw_importances,
    "effects": partial(draw_effects, most=2),
    "comparison": partial(draw_comparison, fewest=3),
    "front": _draw_front,
    "races": partial(draw_telling_races, room=Room(rows=40, columns=90, races=16, hover=False)),
    "ranks": _draw_ranks,
    "validation": draw_validation,
    "ablation": partial(draw_ablation, most=8, joint=" "),
    "ablation-table": draw_ablation_table,
}
# MySQL's limit. An attribute is stored as JSON, in which a figure's quotes are escaped.
_MAX_BYTES = 65_535

# The page asks every 10 seconds.
_MIN_PAUSE = 5.0
_PAUSE_PER_SECOND_OF_WORK = 50
# A journal keeps every version of a figure. A run takes about 450 bytes in it.
_BYTES_AT_FIRST = 200_000
_BYTES_PER_RUN = 40
_BYTES_PER_SECOND = 20


class DashboardFeed:
    """Keeps a study's figures and note in optuna-dashboard while ``study.optimize`` runs.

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
        with self._logging_errors():
            # The first run may take long.
            if Store(self._study).trial(0) is None:
                self._write(View(self._study))
        return self

    def __exit__(self, *error: object) -> None:
        with self._lock:
            self._update(final=True)

    def _update(self, *, final: bool) -> None:
        start = time.monotonic()
        with self._logging_errors():
            view = View(self._study)
            if final or self._written < self._allowance(view, start):
                self._write(view)
        end = time.monotonic()
        self._due = end + max(_MIN_PAUSE, _PAUSE_PER_SECOND_OF_WORK * (end - start))

    @contextlib.contextmanager
    def _logging_errors(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if not self._warned:
                logger.warning(f"The dashboard's figures were not updated: {error!r}")
            self._warned = True

    def _allowance(self, view: View, now: float) -> float:
        n_runs = len(view.runs)
        if self._first_n_runs is None:
            self._first_n_runs = n_runs
        earned = _BYTES_PER_RUN * (n_runs - self._first_n_runs)
        return _BYTES_AT_FIRST + earned + _BYTES_PER_SECOND * (now - self._started)

    def _write(self, view: View) -> None:
        store = Store(self._study)
        if view.is_race:
            self._written += write_note(store, note_of(view))
        for name, text in _figures(view):
            if text != view.attrs.get(_KEY.format(name)):
                store.set_study_attr(_KEY.format(name), text)
                self._written += len(text)


def _figures(view: View) -> Iterator[tuple[str, str]]:
    """Names and JSON. The dashboard's cards have a fixed height, with room for one panel."""
    for objective in range(len(view.signs)):
        view.objectives = [objective]
        for name, draw in _FIGURES.items():
            key = f"{name}-{objective}" if objective else name
            try:
                text = _text(draw(view))
            except NothingToShow as reason:
                # A card cannot be removed, and must not go on showing what no longer holds.
                if _KEY.format(key) not in view.attrs:
                    continue
                text = _text(blank(str(reason)))
            if len(json.dumps(text)) > _MAX_BYTES:
                text = _text(blank(f"The figure of the {name} is too large to keep in the study."))
            yield key, text


def _text(sheet: Sheet) -> str:
    figure = sheet.json()
    del figure["layout"]["height"]
    return json.dumps(figure, separators=(",", ":"), allow_nan=False)
