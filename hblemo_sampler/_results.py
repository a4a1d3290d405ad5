from __future__ import annotations

import copy

import moocore
import numpy as np
import optuna
from optuna import Study
from optuna.storages import BaseStorage
from optuna.trial import FrozenTrial

from hblemo_sampler import _dashboard, _private, _records
from hblemo_sampler._algorithm.box import HUGE
from hblemo_sampler._algorithm.ranking import thin


def archive(study: Study, *, max_size: int | None = None) -> list[FrozenTrial]:
    """The solutions: certified, feasible trials that no other such trial dominates.

    Trials whose replies were refuted later are left out. The rest come in the order of their
    numbers. Above `max_size`, the most crowded are left out.
    """
    if max_size is not None and max_size < 1:
        raise ValueError(f"`max_size` must be at least 1 or None, but got {max_size!r}.")
    evaluated = list(filter(_records.is_evaluated, study.get_trials(deepcopy=False)))
    is_ours = _records.read_problem(study) or any(map(_records.read_record, evaluated))
    if evaluated and not is_ours:
        raise ValueError(
            f"Study {study.study_name!r} was not run by HBLEMOSampler, so no reply in it is "
            "certified. Its Pareto front is `study.best_trials`."
        )
    trials = _records.solutions(evaluated)
    if not trials:
        return []
    directions = study.directions
    values = np.clip([_records.minimised(t.values, directions) for t in trials], -HUGE, HUGE)
    rows = np.flatnonzero(moocore.is_nondominated(values, keep_weakly=True))
    if max_size is not None:
        rows = np.sort(rows[thin(values[rows], max_size)])
    return [copy.deepcopy(trials[row]) for row in rows]


def copy_archive(
    study: Study,
    storage: str | BaseStorage | None = None,
    *,
    study_name: str | None = None,
    max_size: int | None = 2000,
) -> Study:
    """Copy the archive into a new study that is small enough for the dashboard.

    The new study is named `<name>-archive` by default, and is in memory unless `storage` is
    given. Each trial has its number in `study` as the user attribute `source_trial`.
    """
    trials = archive(study, max_size=max_size)
    small = optuna.create_study(
        storage=storage,
        study_name=study_name or f"{study.study_name}-archive",
        directions=study.directions,
    )
    if study.metric_names is not None:
        _private.set_study_attr(small, _private.METRIC_NAMES_KEY, study.metric_names)
    for key, value in study.user_attrs.items():
        if key != _dashboard.STOP_KEY:
            small.set_user_attr(key, value)
    if (problem := _records.read_problem(study)) is not None:
        _private.set_study_attr(small, _records.PROBLEM_KEY, problem)
    for trial in trials:
        trial.set_user_attr("source_trial", trial.number)
        # These numbers would name other trials in the copy.
        trial.system_attrs[_records.REPLY_KEY].pop("refutes", None)
    small.add_trials(trials)
    return small


def follower_evaluations(study: Study) -> int:
    """How many points the follower has evaluated for this study, in all processes.

    Local search and its finite differences are included. A call of `solver` counts as one.
    """
    return sum(map(_records.follower_evaluations, study.get_trials(deepcopy=False)))
