"""When a study's figures are kept for optuna-dashboard."""

import contextlib
import functools
from collections.abc import Callable
from importlib.util import find_spec
from typing import Any, TypeVar, cast

from optuna import Study

from optuna_race._analysis import ablation as _ablation
from optuna_race._analysis import validate as _validate
from optuna_race._study import stored
from optuna_race._study.optuna_internals import Store

_Function = TypeVar("_Function", bound=Callable[..., Any])


def dashboard_feed(
    study: Study, wanted: bool
) -> contextlib.AbstractContextManager[Callable[[Study], None]]:
    if not wanted or Store(study).in_memory() or find_spec("optuna_dashboard") is None:
        return contextlib.nullcontext(lambda study: None)
    from optuna_race.visualization import DashboardFeed

    return DashboardFeed(study)


def show_results(study: Study) -> None:
    """A study that has figures in the dashboard gets those of its latest results too."""
    if any(key.startswith(stored.FIGURE) for key in Store(study).study_attrs()):
        from optuna_race.visualization import DashboardFeed

        with DashboardFeed(study):
            pass


def _then_shown(function: _Function) -> _Function:
    @functools.wraps(function)
    def call(study: Study, *arguments: Any, **options: Any) -> Any:
        result = function(study, *arguments, **options)
        show_results(study)
        return result

    # Pickle looks a function up under this name.
    call.__module__ = __name__
    return cast(_Function, call)


validate = _then_shown(_validate.validate)
ablation = _then_shown(_ablation.ablation)
