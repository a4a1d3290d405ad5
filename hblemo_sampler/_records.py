"""What the sampler keeps in a study. docs/bilevel.md describes the format."""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import Any

import numpy as np
from optuna import Study
from optuna.distributions import distribution_to_json, json_to_distribution
from optuna.study import StudyDirection
from optuna.trial import FrozenTrial

from hblemo_sampler import _private
from hblemo_sampler._algorithm.members import HUGE, Outcome, Reply
from hblemo_sampler._problem import BilevelProblem

VERSION = 1
PROBLEM_KEY = "hblemo:problem"
REPLY_KEY = "hblemo:reply"
#: The constraint by which an uncertified trial is infeasible.
MARK = "hblemo:uncertified"
# The dashboard reads only the list that Optuna used before constraints had names.
OLD_CONSTRAINTS_KEY = "constraints"
CONSTRAINT_PREFIX = "constraints:"


def _checked(record: dict[str, Any] | None) -> dict[str, Any] | None:
    if record is not None and record["version"] > VERSION:
        raise ValueError(
            f"This study holds H-BLEMO records of version {record['version']}, but this release "
            f"reads up to version {VERSION}. Upgrade optuna-race."
        )
    return record


def read_problem(study: Study) -> dict[str, Any] | None:
    return _checked(_private.get_study_attr(study, PROBLEM_KEY))


def register_problem(study: Study, problem: BilevelProblem) -> None:
    """Store the variables, or check them: stored points mean nothing in other ranges."""
    levels = {"upper": problem.upper, "lower": problem.lower}
    has_solver = problem.solver is not None
    stored = read_problem(study)
    if stored is None:
        record = {
            level: [[name, json.loads(distribution_to_json(d))] for name, d in variables.items()]
            for level, variables in levels.items()
        }
        header = {"version": VERSION, "solver": has_solver}
        _private.set_study_attr(study, PROBLEM_KEY, {**header, **record})
        return
    if stored["solver"] != has_solver:
        raise ValueError(
            f"Study {study.study_name!r} was started {'without' if has_solver else 'with'} a "
            "`solver`, and the two kinds of reply cannot be mixed. Start a new study."
        )
    for level, variables in levels.items():
        before = [(name, json_to_distribution(json.dumps(d))) for name, d in stored[level]]
        if before != list(variables.items()):
            raise ValueError(
                f"Study {study.study_name!r} was started with {level}={dict(before)}, but the "
                f"problem has {variables}. Use the same variables in the same order, or start a "
                "new study."
            )


def write_reply(study: Study, trial: FrozenTrial, reply: Reply, n_evaluations: int) -> None:
    record = {
        "version": VERSION,
        "y": reply.y.tolist(),
        "x": reply.x.tolist(),
        "f": reply.f.tolist(),
        "follower_violation": reply.follower_violation,
        "subpopulation_size": reply.subpopulation_size,
        "follower_evaluations": n_evaluations,
    }
    _private.set_trial_attr(study, trial, REPLY_KEY, record)
    write_mark(study, trial, certified=reply.certified)


def write_mark(study: Study, trial: FrozenTrial, *, certified: bool) -> None:
    _private.set_trial_attr(study, trial, CONSTRAINT_PREFIX + MARK, float(not certified))


def disown_reply(study: Study, trial: FrozenTrial) -> None:
    """Note that the leader evaluated another point than the recorded one, or none was recorded."""
    write_mark(study, trial, certified=False)
    if (record := read_record(trial)) is not None:
        _private.set_trial_attr(study, trial, REPLY_KEY, {**record, "overridden": True})


def write_old_constraints(study: Study, trial: FrozenTrial) -> None:
    values = [v for key, v in trial.system_attrs.items() if key.startswith(CONSTRAINT_PREFIX)]
    _private.set_trial_attr(study, trial, OLD_CONSTRAINTS_KEY, values)


def read_record(trial: FrozenTrial) -> dict[str, Any] | None:
    return _checked(trial.system_attrs.get(REPLY_KEY))


def is_certified(trial: FrozenTrial) -> bool:
    return bool(trial.system_attrs.get(CONSTRAINT_PREFIX + MARK) == 0)


def leader_violation(trial: FrozenTrial) -> float:
    return sum(
        min(max(float(value), 0.0), HUGE)
        for key, value in trial.system_attrs.items()
        if key.startswith(CONSTRAINT_PREFIX) and key != CONSTRAINT_PREFIX + MARK
    )


def minimised(values: Sequence[float], directions: Sequence[StudyDirection]) -> list[float]:
    return [
        -value if direction == StudyDirection.MAXIMIZE else value
        for value, direction in zip(values, directions, strict=True)
    ]


def read_reply(trial: FrozenTrial) -> Reply | None:
    record = read_record(trial)
    if record is None or record.get("overridden"):
        return None
    y, x, f = (np.array(record[key], dtype=float) for key in ("y", "x", "f"))
    return Reply(
        y, x, f, record["follower_violation"], is_certified(trial), record["subpopulation_size"]
    )


def read_outcome(trial: FrozenTrial, directions: Sequence[StudyDirection]) -> Outcome | None:
    """What a complete trial teaches the algorithm, if anything."""
    reply = read_reply(trial)
    if reply is None:
        return None
    return Outcome(reply, minimised(trial.values, directions), leader_violation(trial))
