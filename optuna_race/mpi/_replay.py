"""A quicker replay of posted records. All use of Optuna's private names for MPI is here.

Every rank replays the records of all, which limits a job before rank 0 does. Optuna copies a
trial for each record. Posted records come in bursts and need no checks, so one copy a burst does.
"""

import copy
from collections.abc import Iterable, Iterator
from functools import lru_cache

from optuna.distributions import json_to_distribution
from optuna.storages.journal._storage import JournalOperation
from optuna.trial import FrozenTrial

from optuna_race._study.journal import Record, RecoveringStorage

# Ends the worker id of a record whose author waits for no answer.
POSTED = "-posted"

_PARAM = int(JournalOperation.SET_TRIAL_PARAM)
_REPORT = int(JournalOperation.SET_TRIAL_INTERMEDIATE_VALUE)
_distribution = lru_cache(maxsize=1024)(json_to_distribution)


class QuickReplayStorage(RecoveringStorage):
    def _replay(self) -> None:
        logs = self._backend.read_logs(self._replay_result.log_number_read)
        self._replay_result.apply_logs(self._apply_posted(logs))

    def _apply_posted(self, logs: Iterable[Record]) -> Iterator[Record]:
        """Apply posted parameters and reports, and pass on the other records in their turn."""
        replay = self._replay_result
        # Copies made during this call, which no caller has seen and so may change in place.
        unseen: dict[int, FrozenTrial] = {}
        for log in logs:
            if log["op_code"] not in (_PARAM, _REPORT) or not log["worker_id"].endswith(POSTED):
                yield log
                continue
            replay.log_number_read += 1
            trial_id = log["trial_id"]
            trial = replay._trials[trial_id]
            if unseen.get(trial_id) is not trial:
                if trial.state.is_finished():
                    continue
                trial = unseen[trial_id] = replay._trials[trial_id] = detached(trial)
            if log["op_code"] == _REPORT:
                trial.intermediate_values[log["step"]] = log["intermediate_value"]
            else:
                name, distribution = log["param_name"], _distribution(log["distribution"])
                trial.params[name] = distribution.to_external_repr(log["param_value_internal"])
                trial.distributions[name] = distribution


def detached(trial: FrozenTrial) -> FrozenTrial:
    """A copy with dictionaries of its own."""
    trial = copy.copy(trial)
    trial.params = dict(trial.params)
    trial.distributions = dict(trial.distributions)
    trial.intermediate_values = dict(trial.intermediate_values)
    trial.user_attrs = dict(trial.user_attrs)
    trial.system_attrs = dict(trial.system_attrs)
    return trial
