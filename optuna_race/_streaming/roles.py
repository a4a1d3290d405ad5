"""How a variant with a model shares out its runs: to many scouts, and now and then a challenger.

A scout feeds the model, and stops early unless it is ahead of everyone. A challenger is the model's
optimum, and goes on until the test drops it.
"""

from typing import Literal, NamedTuple

from optuna.trial import FrozenTrial, TrialState

from optuna_race import _format
from optuna_race._space import Configuration, Key
from optuna_race.race._ranks import Floats, mean_ranks

# Scouts get this many runs for each one that a challenger may take.
_SCOUTING_RATIO = 2
# Scouts go further as trials accumulate, so that the model's window holds most of the evidence.
_TRIALS_PER_SLOT = 150
# This many scouts are enough to show whether the trials start on different instances.
_FIRST_SCOUTS = 6
_TRIALS_PER_WIN = 20
_LONGEST_GRACE = 10


class Role(NamedTuple):
    name: Literal["scout", "challenger"]
    quota: int
    """The slots that it is sure to get."""


def role_of(trial: FrozenTrial) -> Role | None:
    stored = trial.system_attrs.get(_format.ENTRY, {}).get("role")
    return Role(**stored) if stored else None


def is_scout(trial: FrozenTrial) -> bool:
    return (role := role_of(trial)) is not None and role.name == "scout"


class Casting:
    """Gives each trial its role, from what the finished ones show of the objective."""

    def __init__(self) -> None:
        self.raced: set[Key] = set()
        """The configurations that went further than scouts do."""
        self._n_stopped = 0
        self._common_steps: set[int] | None = None
        self._lengths: set[int] = set()

    def note(self, trial: FrozenTrial) -> None:
        if steps := set(trial.intermediate_values):
            common = self._common_steps
            self._common_steps = steps if common is None else common & steps
        if trial.state == TrialState.COMPLETE and steps:
            self._lengths.add(len(steps))
        if trial.state == TrialState.PRUNED and steps and is_scout(trial):
            self._n_stopped += 1
        else:
            self.raced.add(Configuration.of(trial).key)

    def role(self, number: int, n_finished: int, first_test: int, block_size: int) -> Role | None:
        # An objective that completes the trials it stops would let a lucky scout be the best trial.
        if len(self._lengths) != 1:
            return None
        # If all trials start on the same instances, scouts would tune for those alone.
        if self._common_steps and self._n_stopped >= _FIRST_SCOUTS:
            return None
        (n_slots,) = self._lengths
        quota = max(first_test, n_finished // _TRIALS_PER_SLOT // block_size * block_size)
        if 2 * quota > n_slots:
            return None
        if (number + 1) % (_SCOUTING_RATIO * n_slots // quota) == 0:
            # It is close to its rivals, so an early test would only drop it by chance.
            return Role("challenger", min(n_slots // 2, _LONGEST_GRACE))
        return Role("scout", quota)


def stays_ahead(costs: Floats, quota: int, number: int) -> bool:
    """Whether the scout in the last column may go on.

    It must win each of its first slots, and then lead by rank. The older the study, the more slots
    it must win, since challengers then do better with those runs.
    """
    if len(costs) <= quota + number // _TRIALS_PER_WIN:
        return bool((costs[:, -1] < costs[:, :-1].min(axis=1)).all())
    ranks = mean_ranks(costs)
    return bool(ranks[-1] < ranks[:-1].min())
