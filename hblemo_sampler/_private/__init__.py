"""Every use of Optuna's private attributes in this package."""

from __future__ import annotations

from typing import Any

from optuna import Study
from optuna.trial import FrozenTrial

# Written directly, since `Study.set_metric_names` warns that it is experimental.
METRIC_NAMES_KEY = "study:metric_names"


def get_trial(study: Study, number: int) -> FrozenTrial:
    """The storage's own object, not to be changed, at a cost that does not grow with the study."""
    storage = study._storage
    return storage.get_trial(
        storage.get_trial_id_from_study_id_trial_number(study._study_id, number)
    )


def set_trial_attr(study: Study, trial: FrozenTrial, key: str, value: Any) -> None:
    study._storage.set_trial_system_attr(trial._trial_id, key, value)


def set_trial_user_attr(study: Study, trial: FrozenTrial, key: str, value: Any) -> None:
    study._storage.set_trial_user_attr(trial._trial_id, key, value)


def get_study_attrs(study: Study) -> dict[str, Any]:
    return study._storage.get_study_system_attrs(study._study_id)


def get_study_attr(study: Study, key: str) -> Any:
    return get_study_attrs(study).get(key)


def set_study_attr(study: Study, key: str, value: Any) -> None:
    study._storage.set_study_system_attr(study._study_id, key, value)


def is_in_optimize(study: Study) -> bool:
    """Whether `study.stop()` may be called; under ask and tell it raises."""
    return bool(study._thread_local.in_optimize_loop)
