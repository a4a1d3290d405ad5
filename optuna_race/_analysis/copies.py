"""A plain Optuna study of the estimates."""

import optuna
from optuna import Study
from optuna.storages import BaseStorage

from optuna_race._analysis.estimates import Estimator, warn_if_custom
from optuna_race._analysis.record import StudyRecord
from optuna_race._study.optuna_internals import Store, contains


def copy_estimates(
    study: Study, storage: str | BaseStorage | None = None, study_name: str | None = None
) -> Study:
    """A new study in which every candidate is ``COMPLETE``, with its estimate as its value.

    Optuna's importance, slice and contour plots leave out pruned trials; on this copy they see
    the whole search. It is named ``<name>-estimates`` by default, and is in memory unless
    ``storage`` is given. Each trial has the user attributes ``source_trial``, ``n_runs``, ``low``
    and ``high``. A candidate with a value outside its range is left out, as Optuna refuses it.
    """
    estimator = Estimator(StudyRecord(study))
    warn_if_custom(estimator.record)
    sources, trials = Store(study).trials(), []
    for estimate in sorted(estimator.estimates, key=lambda estimate: estimate.candidate):
        source, value = sources[estimate.trial], estimate.value
        if all(contains(source.distributions[n], own) for n, own in source.params.items()):
            attrs = {name: getattr(estimate, name) for name in ("n_runs", "low", "high")}
            trial = optuna.create_trial(
                params=source.params,
                distributions=source.distributions,
                values=value if isinstance(value, tuple) else [value],
                user_attrs=attrs | {"source_trial": source.number},
            )
            trials.append(trial)
    copy = optuna.create_study(
        storage=storage,
        study_name=study_name or f"{study.study_name}-estimates",
        directions=study.directions,
    )
    if study.metric_names is not None:
        # `set_metric_names` would warn that it is experimental.
        Store(copy).set_study_attr("study:metric_names", study.metric_names)
    for key, value in study.user_attrs.items():
        copy.set_user_attr(key, value)
    copy.add_trials(trials)
    return copy
