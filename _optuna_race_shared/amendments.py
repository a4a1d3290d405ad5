"""Turns complete trials into pruned ones with their values kept, for which Optuna has no call.

Optuna and its dashboard take the best complete trial for the answer, so only its state can retire
one that later results have overturned.
"""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from optuna import Study
from optuna.storages import InMemoryStorage, JournalStorage, RDBStorage, _CachedStorage
from optuna.trial import FrozenTrial, TrialState


class Amendment(NamedTuple):
    """A complete trial, and new values for attributes that it has."""

    trial: FrozenTrial
    system_attrs: Mapping[str, Any]
    user_attrs: Mapping[str, Any]


def prune_finished(study: Study, amendments: Sequence[Amendment]) -> bool:
    """In the storage and in this process. False if the storage allows no such change."""
    storage = study._storage
    if isinstance(storage, _CachedStorage):
        _amend_database(storage._backend, amendments)
    elif isinstance(storage, JournalStorage):
        # Optuna's own file backend has the first, and those of optuna_race the second.
        path = vars(storage._backend).get("_file_path") or getattr(storage._backend, "path", None)
        try:
            if path is None or not _amend_journal(path, amendments):
                return False
        except OSError:
            return False
    elif not isinstance(storage, InMemoryStorage):
        return False
    prune_in_this_process(study, amendments)
    return True


def prune_in_this_process(study: Study, amendments: Sequence[Amendment]) -> None:
    """A storage never reads a finished trial again, and these are the objects that it keeps."""
    for trial, system_attrs, user_attrs in amendments:
        trial.system_attrs = {**trial.system_attrs, **system_attrs}
        trial.user_attrs = {**trial.user_attrs, **user_attrs}
        trial.state = TrialState.PRUNED
    if isinstance(storage := study._storage, InMemoryStorage):
        with storage._lock:
            storage._studies[study._study_id].best_trial_id = None
            for trial in study.get_trials(deepcopy=False):
                storage._update_cache(trial._trial_id, study._study_id)


def _amend_database(storage: RDBStorage, amendments: Sequence[Amendment]) -> None:
    from optuna.storages._rdb import models
    from optuna.storages._rdb.storage import _create_scoped_session

    with _create_scoped_session(storage.scoped_session) as session:
        for trial, system_attrs, user_attrs in amendments:
            row = models.TrialModel.find_or_raise_by_id(trial._trial_id, session)
            row.state = TrialState.PRUNED
            for rows, attrs in (
                (row.system_attributes, system_attrs),
                (row.user_attributes, user_attrs),
            ):
                for attr in rows:
                    if attr.key in attrs:
                        attr.value_json = json.dumps(attrs[attr.key])


def _amend_journal(path: str, amendments: Sequence[Amendment]) -> bool:
    """Replay ignores any later record of a finished trial, so its own records are corrected.

    Each keeps its length and place, which leaves valid the offsets that other readers hold.
    """
    by_id = {each.trial._trial_id: each for each in amendments}
    edits, ended, offset = [], set(), 0
    with open(path, "r+b") as file:
        for line in file:
            record = _parsed(line)
            if (amendment := by_id.get(record.get("trial_id", -1))) is not None:
                if "state" in record and record["values"] == amendment.trial.values:
                    ended.add(record["trial_id"])
                if (text := _amended(line.rstrip(b"\r\n"), record, amendment)) is not None:
                    edits.append((offset, text))
            offset += len(line)
        if ended != by_id.keys():  # An MPI rank may have another file at rank 0's path.
            return False
        for offset, text in edits:
            file.seek(offset)
            file.write(text)
    return True


def _parsed(line: bytes) -> dict[str, Any]:
    try:
        return dict(json.loads(line))
    except ValueError:  # A record that is torn, or still being written.
        return {}


def _amended(line: bytes, record: dict[str, Any], amendment: Amendment) -> bytes | None:
    new = dict(record)
    if record.get("state") == TrialState.COMPLETE:
        new["state"] = int(TrialState.PRUNED)
    for field, attrs in (
        ("system_attr", amendment.system_attrs),
        ("user_attr", amendment.user_attrs),
    ):
        if field in record:
            new[field] = {key: attrs.get(key, value) for key, value in record[field].items()}
    # In the writer's own spacing, so that no byte changes but those of the value.
    separators = (", ", ": ") if b'"op_code": ' in line else (",", ":")
    text = json.dumps(new, separators=separators).encode()
    return text.ljust(len(line)) if new != record and len(text) <= len(line) else None
