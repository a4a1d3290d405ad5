"""Ends a trial as PRUNED, with its values kept, where Optuna offers no way to.

The dashboard picks its best trials from the COMPLETE ones and ignores constraints, so only the
state can keep a trial that is no solution out of them.
"""

from __future__ import annotations

import threading
from collections.abc import Sequence

from optuna import Study
from optuna.storages import BaseStorage
from optuna.trial import FrozenTrial, TrialState

_lock = threading.Lock()


def prune_when_told(study: Study, trial: FrozenTrial) -> None:
    """For `after_trial`, on whose return Optuna stores the state that it had chosen before."""
    storage = study._storage
    with _lock:
        store = storage.set_trial_state_values
        stand_in = store if isinstance(store, _StandIn) else _StandIn(storage)
        stand_in.trial_ids.add(trial._trial_id)
        vars(storage)["set_trial_state_values"] = stand_in


class _StandIn:
    """Takes the place of a storage's `set_trial_state_values` until its trials have ended."""

    def __init__(self, storage: BaseStorage) -> None:
        self._storage, self._store = storage, storage.set_trial_state_values
        self.trial_ids: set[int] = set()

    def __call__(
        self, trial_id: int, state: TrialState, values: Sequence[float] | None = None
    ) -> bool:
        with _lock:
            if trial_id in self.trial_ids:
                state = TrialState.PRUNED
                self.trial_ids.remove(trial_id)
                if not self.trial_ids:
                    del vars(self._storage)["set_trial_state_values"]
        return self._store(trial_id, state, values)
