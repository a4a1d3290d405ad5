"""How runs are shared out under ``study.optimize``: to many scouts, and now and then a challenger.

A scout feeds the model, and stops early unless it is ahead of everyone. A challenger is the model's
optimum, and goes on until the test drops it.
"""

from collections.abc import Callable, Iterator
from itertools import chain

from optuna_race._core.draws import Draw, Key, at_point
from optuna_race._core.runs.evidence import Evidence
from optuna_race._core.runs.values import priced, values_of
from optuna_race._core.statistics.ranks import Floats, Mask, mean_ranks
from optuna_race._core.variant import DrawSource, Role, Round, TrialRules

SCOUT, CHALLENGER = "scout", "challenger"
# Scouts get this many runs for each one that a challenger may take.
_SCOUTING_RATIO = 2
# Scouts go further as trials accumulate, so that the model's window holds most of the evidence.
_TRIALS_PER_SLOT = 150
# This many scouts are enough to show whether the trials start on different instances.
_FIRST_SCOUTS = 6
_TRIALS_PER_WIN = 20
_LONGEST_GRACE = 10


class Roles(TrialRules):
    """Gives each trial its role, from what the finished ones show of the objective."""

    def __init__(self, evidence: Evidence) -> None:
        self.by_value = any(aggregate.name != "rank" for aggregate in evidence.terms.aggregates)
        self._evidence = evidence
        self._raced: set[Key] = set()
        """The configurations that went further than scouts do."""
        self._n_stopped = 0
        self._common_steps: set[int] | None = None
        self._lengths: set[int] = set()

    def note(self, key: Key, steps: set[int], role: Role | None, pruned: bool) -> None:
        if steps:
            common = self._common_steps
            self._common_steps = steps if common is None else common & steps
        if steps and not pruned:
            self._lengths.add(len(steps))
        if steps and pruned and _is_scout(role):
            self._n_stopped += 1
        else:
            self._raced.add(key)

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
            return Role(CHALLENGER, min(n_slots // 2, _LONGEST_GRACE))
        return Role(SCOUT, quota)

    def draws(
        self, role: Role | None, number: int, round_: Round, source: DrawSource
    ) -> tuple[Iterator[Draw], set[Key] | None]:
        if role is not None and role.name == CHALLENGER:
            # It may be an earlier scout.
            return source.draws(round_._replace(progress=1.0)), self._raced
        if role is None or round_.number == 0:
            return source.draws(round_), None
        # A race's scouts are drawn together, which costs little more than drawing one.
        points = source.shared(round_)
        own = Draw(at_point(points[number % len(points)], source.rng))
        return chain([own], source.draws(round_)), None

    def first_slot(self, role: Role | None, number: int, n_slots: int, block_size: int) -> int:
        # Scouts take turns over the slots, so that the model learns from all of them. Each round
        # is shifted, or the challengers would always take the same slot's turn.
        return (number + number // n_slots) * block_size if _is_scout(role) else 0

    def verdict(
        self, role: Role | None, number: int, costs: Floats, test: Callable[[], Mask]
    ) -> str | None:
        if role is None or not _is_scout(role):
            # A test on ranks must not stop the best by the aggregate.
            signs, aggregates, *_ = self._evidence.terms
            values = signs[0] * values_of(priced(costs[:, :, None]), signs, aggregates)[:, 0]
            if self.by_value and values.argmin() == len(values) - 1:
                return None
            return super().verdict(role, number, costs, test)
        return None if _stays_ahead(costs, role.quota, number) and test()[-1] else "was outranked"


def _is_scout(role: Role | None) -> bool:
    return role is not None and role.name == SCOUT


def _stays_ahead(costs: Floats, quota: int, number: int) -> bool:
    """Whether the scout in the last column may go on.

    It must win each of its first slots, and then lead by rank. The older the study, the more slots
    it must win, since challengers then do better with those runs.
    """
    if len(costs) <= quota + number // _TRIALS_PER_WIN:
        return bool((costs[:, -1] < costs[:, :-1].min(axis=1)).all())
    ranks = mean_ranks(costs)
    return bool(ranks[-1] < ranks[:-1].min())
