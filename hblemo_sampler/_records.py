"""What the sampler keeps in a study. docs/bilevel.md describes the format."""

from __future__ import annotations

import json
from collections.abc import Collection, Iterable, Sequence
from typing import Any

import numpy as np
from optuna import Study
from optuna.distributions import distribution_to_json, json_to_distribution
from optuna.study import StudyDirection
from optuna.trial import FrozenTrial, TrialState

from _optuna_race_shared.amendments import Amendment, prune_finished, prune_in_this_process
from hblemo_sampler import _dashboard, _private
from hblemo_sampler._algorithm.members import Outcome, Reply, Review
from hblemo_sampler._private import pruning
from hblemo_sampler._problem import BilevelProblem

# Each kind of record has its own version.
PROBLEM_VERSION, REPLY_VERSION = 1, 2
PROBLEM_KEY = "hblemo:problem"
REPLY_KEY = "hblemo:reply"
#: The constraint by which an uncertified trial is infeasible.
MARK = "hblemo:uncertified"
# The dashboard reads only the list that Optuna used before constraints had names.
OLD_CONSTRAINTS_KEY = "constraints"
CONSTRAINT_PREFIX = "constraints:"


def _checked(record: dict[str, Any] | None, newest: int) -> dict[str, Any] | None:
    if record is not None and record["version"] > newest:
        raise ValueError(
            f"This study holds H-BLEMO records of version {record['version']}, but this release "
            f"reads up to version {newest}. Upgrade optuna-race."
        )
    return record


def read_problem(study: Study) -> dict[str, Any] | None:
    return _checked(_private.get_study_attr(study, PROBLEM_KEY), PROBLEM_VERSION)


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
        header = {"version": PROBLEM_VERSION, "solver": has_solver}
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


def write_reply(study: Study, trial: FrozenTrial, reply: Reply | None, n_evaluations: int) -> None:
    """With no reply, because the follower raised or its budget is spent, record the cost alone."""
    record: dict[str, Any] = {"version": REPLY_VERSION, "follower_evaluations": n_evaluations}
    if reply is not None:
        record |= {
            "y": reply.y.tolist(),
            "x": reply.x.tolist(),
            "f": reply.f.tolist(),
            "follower_violation": reply.follower_violation,
            "subpopulation_size": reply.subpopulation_size,
        }
    _private.set_trial_attr(study, trial, REPLY_KEY, record)
    write_mark(study, trial, certified=reply is not None and reply.certified)


def write_review(
    study: Study, trial: FrozenTrial, review: Review | None, n_evaluations: int
) -> None:
    """`review` is None if it was cut short."""
    if review is None or trial.number in review.refuted:
        write_mark(study, trial, certified=False)
    record = read_record(trial)
    if record is None or not (n_evaluations or (review and review != Review())):
        return
    record = {**record, "follower_evaluations": record["follower_evaluations"] + n_evaluations}
    if review is not None:
        record |= {"searched": review.is_searched, "refutes": list(review.refuted)}
    _private.set_trial_attr(study, trial, REPLY_KEY, record)


def refuted_numbers(trials: Iterable[FrozenTrial]) -> set[int]:
    """The trials that these have refuted."""
    records = filter(None, map(read_record, trials))
    return {number for record in records for number in record.get("refutes", ())}


def prune_refuted(study: Study, numbers: Collection[int]) -> bool:
    """Correct trials that finished as solutions. False if the storage could not be corrected."""
    amendments = []
    for trial in study.get_trials(deepcopy=False, states=(TrialState.COMPLETE,)):
        if trial.number in numbers:
            attrs: dict[str, Any] = {CONSTRAINT_PREFIX + MARK: 1.0}
            attrs[OLD_CONSTRAINTS_KEY] = _constraint_list(trial.system_attrs | attrs)
            amendments.append(Amendment(trial, attrs, {_dashboard.STATUS_KEY: "refuted"}))
    if amendments and not prune_finished(study, amendments):
        prune_in_this_process(study, amendments)
        return False
    return True


def follower_evaluations(trial: FrozenTrial) -> int:
    record = read_record(trial)
    return 0 if record is None else int(record["follower_evaluations"])


def write_mark(study: Study, trial: FrozenTrial, *, certified: bool) -> None:
    _private.set_trial_attr(study, trial, CONSTRAINT_PREFIX + MARK, float(not certified))


def disown_reply(study: Study, trial: FrozenTrial) -> None:
    """Note that the leader evaluated another point than the recorded one, or none was recorded."""
    write_mark(study, trial, certified=False)
    if (record := read_record(trial)) is not None:
        _private.set_trial_attr(study, trial, REPLY_KEY, {**record, "overridden": True})


def write_verdict(study: Study, trial: FrozenTrial, *, is_complete: bool) -> None:
    """Put the verdict on a trial in the forms that the dashboard shows. Only solutions complete."""
    _private.set_trial_attr(study, trial, OLD_CONSTRAINTS_KEY, _constraint_list(trial.system_attrs))
    if not is_complete:
        return
    if is_certified(trial):
        status = "solution" if is_feasible(trial) else "infeasible"
    else:
        status = "refuted" if trial.number in refuted_numbers([trial]) else "uncertified"
    _private.set_trial_user_attr(study, trial, _dashboard.STATUS_KEY, status)
    if status != "solution":
        pruning.prune_when_told(study, trial)


def is_evaluated(trial: FrozenTrial) -> bool:
    """Whether the trial has ended with the leader's values, as a solution or not."""
    if trial.state == TrialState.PRUNED:
        return _dashboard.STATUS_KEY in trial.user_attrs and trial.values is not None
    return trial.state == TrialState.COMPLETE


def _constraint_list(attrs: dict[str, Any]) -> list[float]:
    return [value for key, value in attrs.items() if key.startswith(CONSTRAINT_PREFIX)]


def read_record(trial: FrozenTrial) -> dict[str, Any] | None:
    return _checked(trial.system_attrs.get(REPLY_KEY), REPLY_VERSION)


def is_certified(trial: FrozenTrial) -> bool:
    return bool(trial.system_attrs.get(CONSTRAINT_PREFIX + MARK) == 0)


def leader_constraints(trial: FrozenTrial) -> dict[str, float]:
    return {
        key: float(value)
        for key, value in trial.system_attrs.items()
        if key.startswith(CONSTRAINT_PREFIX) and key != CONSTRAINT_PREFIX + MARK
    }


def is_feasible(trial: FrozenTrial) -> bool:
    return all(value <= 0 for value in leader_constraints(trial).values())


def solutions(trials: Sequence[FrozenTrial]) -> list[FrozenTrial]:
    """Of all a study's trials, the complete ones that are certified, feasible and not refuted."""
    refuted = refuted_numbers(trials)
    return [
        trial
        for trial in trials
        if trial.state == TrialState.COMPLETE
        and read_record(trial)
        and is_certified(trial)
        and is_feasible(trial)
        and trial.number not in refuted
    ]


def minimised(values: Sequence[float], directions: Sequence[StudyDirection]) -> list[float]:
    return [
        -value if direction == StudyDirection.MAXIMIZE else value
        for value, direction in zip(values, directions, strict=True)
    ]


def read_reply(trial: FrozenTrial) -> Reply | None:
    record = read_record(trial)
    if record is None or "y" not in record or record.get("overridden"):
        return None
    y, x, f = (np.array(record[key], dtype=float) for key in ("y", "x", "f"))
    return Reply(
        y, x, f, record["follower_violation"], is_certified(trial), record["subpopulation_size"]
    )


def read_outcome(
    trial: FrozenTrial, values: Sequence[float], directions: Sequence[StudyDirection]
) -> Outcome | None:
    """What a trial with these values teaches the algorithm, if anything."""
    reply = read_reply(trial)
    if reply is None:
        return None
    is_searched = trial.system_attrs[REPLY_KEY].get("searched", False)
    constraints = leader_constraints(trial)
    return Outcome(reply, minimised(values, directions), constraints, trial.number, is_searched)
