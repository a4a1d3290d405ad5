"""Many short races that feed a model, and a long one among its favourites to close."""

import dataclasses
import math

import numpy as np

from optuna_race.race._history import History
from optuna_race.race._plan import Outlook, RacePlan

_MIN_SIZE, _USUAL_SIZE, _MAX_SIZE = 4, 16, 32
_MAX_CANDIDATES = 1024
# Races lengthen as runs accumulate, so that the model's window holds most of the evidence.
_RUNS_PER_SLOT = 300
_MAX_SLOTS = 64
_CLOSING_SHARE = 0.08
_FINALISTS = 5
# Finalists that are still tied after this many slots are as good as equal.
_MAX_CLOSING_SLOTS = 200
# A space is raced whole if each configuration can have this many runs.
_RUNS_FOR_WHOLE_SPACE = 15
# A deterministic target with so few instances runs them all in every race.
_FEW_INSTANCES = 4
# On two slots a tighter cap would select for luck, and hide heavy tails.
_SLACK = 3.0


def guided_plan(outlook: Outlook, history: History, rng: np.random.Generator) -> RacePlan | None:
    last = outlook.races[-1].plan if outlook.races else None
    races_left = math.inf if outlook.n_races is None else outlook.n_races - outlook.n_done
    closed = last is not None and last.closing
    if races_left < 1 or (outlook.untried == 0 and (closed or _is_tiny(outlook, history))):
        return _tie_break(outlook, history)
    if _is_tiny(outlook, history) or (races_left == 1 and not outlook.n_done):
        return _only_race(outlook, history)
    if races_left > 1 and (plan := _search(outlook, history, races_left)):
        return plan
    if closed and outlook.remaining is not None:
        return _rematch(outlook, history) or _tie_break(outlook, history)
    return _closing(outlook, history) if outlook.n_done else _only_race(outlook, history)


def _search(outlook: Outlook, history: History, races_left: float) -> RacePlan | None:
    """``None`` if it would eat into the budget of the closing race."""
    size, length = _size(outlook, history), _length(outlook)
    time_share = None
    if outlook.remaining is not None:
        spare = outlook.remaining - _reserve(outlook, history)
        if races_left < math.inf:
            share = int(spare / (races_left - 1))
            size = outlook.n_candidates or max(size, min(share // length, 8 * _MAX_SIZE))
            length = max(length, _whole(outlook, min(share // size, _MAX_CLOSING_SLOTS)))
        if spare < size * length:
            if 2 * spare < size * length or spare // length < _MIN_SIZE:
                return None
            size = spare // length
        # Under a budget of time `remaining` is a guess, which one hard instance can overturn.
        time_share = (outlook.spent + spare) / (outlook.spent + outlook.remaining)
    n_elites = min((1 if size < 10 else 2) * history.n_objectives**2, max(1, size // 3))
    plan = _race(outlook, history, size, outlook.elites[:n_elites], length)
    return dataclasses.replace(
        plan,
        min_survivors=n_elites,
        max_elites=n_elites,
        ceiling=outlook.ceiling,
        time_share=time_share,
    )


def _closing(outlook: Outlook, history: History) -> RacePlan | None:
    size, length = _n_finalists(outlook, history), outlook.supply.race_length
    if outlook.remaining is not None:
        size = min(size, max(2, outlook.remaining // _shortest(outlook)))
        length = min(outlook.remaining // size, _MAX_CLOSING_SLOTS)
        if length < outlook.supply.available(max(2, outlook.supply.block_size)):
            return _tie_break(outlook, history)
    plan = _race(outlook, history, size, outlook.elites[: size // 2], length)
    # Finalists are close, so early tests would only drop one by chance, and hold up the workers.
    delay = max(0, min(length // 2, 10) - outlook.first_test) // outlook.each_test
    plan = _to_the_end(outlook, plan, outlook.first_test + delay * outlook.each_test)
    # So would capping.
    return dataclasses.replace(plan, slack=None)


def _only_race(outlook: Outlook, history: History) -> RacePlan:
    """For a space, a budget or a number of races too small for a model to help."""
    size = outlook.usual_size
    if outlook.remaining is not None:
        price = outlook.supply.available(
            max(outlook.first_test, math.isqrt(outlook.remaining) // 2)
        )
        size = min(max(1, outlook.remaining // price), outlook.n_candidates or _MAX_CANDIDATES)
    if outlook.untried and _is_tiny(outlook, history):
        size = len(history.points) + outlook.untried
    plan = _race(outlook, history, size, outlook.elites, outlook.supply.race_length)
    plan = _to_the_end(outlook, plan, outlook.first_test)
    return dataclasses.replace(plan, max_elites=_n_finalists(outlook, history))


def _rematch(outlook: Outlook, history: History) -> RacePlan | None:
    """What a closing race left over buys challengers, who must meet its slots."""
    assert outlook.remaining is not None
    slots, elites = outlook.races[-1].slots, outlook.elites
    n_new = min(outlook.remaining // max(1, len(slots)), _FINALISTS)
    if not n_new or not slots:
        return None
    return dataclasses.replace(
        outlook.races[-1].plan,
        n_new=n_new,
        slots=slots,
        max_slots=len(slots),
        n_seen=outlook.n_seen,
        carried=elites,
        protected_slots=len(slots),
        min_slots=len(slots),
        max_elites=_n_finalists(outlook, history),
        kind="race",
    )


def _tie_break(outlook: Outlook, history: History) -> RacePlan | None:
    """Spend what is left on telling the elites apart."""
    elites, n_seen = outlook.elites, outlook.n_seen
    if len(elites) < 2 or (outlook.remaining or 0) < len(elites):
        return None
    old = history.shared_slots(elites)
    length = min(_MAX_CLOSING_SLOTS, len(old) + outlook.supply.available(n_seen + 10**6) - n_seen)
    if len(old) >= length or (outlook.races[-1].slots == old and outlook.races[-1].n_runs == 0):
        return None
    return RacePlan(
        n_new=0,
        slots=old,
        max_slots=length,
        n_seen=n_seen,
        first_test=len(old) + 1,
        each_test=outlook.each_test,
        carried=elites,
        min_survivors=1,
        kind="final",
        closing=True,
        slack=None,
    )


def _race(
    outlook: Outlook, history: History, size: int, carried: list[int], length: int
) -> RacePlan:
    supply, length = outlook.supply, outlook.supply.available(length)
    if outlook.untried is not None:
        size = min(size, len(history.points) + outlook.untried)
    start = outlook.n_seen
    # A slot that was begun and not met has used up one race's time, and would use up this one's.
    while outlook.width == 1 and start in history.by_slot:
        start += supply.block_size
    slots = list(range(start, start + length))
    if supply.limit is not None:
        # There is one pass of slots, so go round it.
        start = next((race.slots[-1] + 1 for race in reversed(outlook.races) if race.slots), 0)
        slots = [(start + step) % supply.limit for step in range(length)]
    total = outlook.spent + (outlook.remaining or 0)
    return RacePlan(
        n_new=max(1, size - len(carried)),
        slots=slots,
        max_slots=length,
        n_seen=outlook.n_seen,
        first_test=min(outlook.first_test, length),
        each_test=outlook.each_test,
        carried=carried,
        progress=outlook.spent / (total + 1),
        slack=_SLACK,
    )


def _to_the_end(outlook: Outlook, plan: RacePlan, first_test: int) -> RacePlan:
    """The runs that losers save go to the others, until one is left or the budget is spent."""
    longest = plan.max_slots if outlook.remaining is None else _MAX_CLOSING_SLOTS
    longest, slots = outlook.supply.available(longest), plan.slots
    if (limit := outlook.supply.limit) is not None:
        slots = [(slots[0] + step) % limit for step in range(longest)]
    return dataclasses.replace(
        plan,
        slots=slots,
        max_slots=longest,
        first_test=min(first_test, longest),
        min_slots=min(plan.max_slots, outlook.supply.race_length),
        min_survivors=1,
        closing=True,
    )


def _size(outlook: Outlook, history: History) -> int:
    if outlook.n_candidates is not None:
        return outlook.n_candidates
    size = min(max(_USUAL_SIZE, outlook.spent // 100), _MAX_SIZE)
    if not outlook.n_done:
        size = max(24, 2 * outlook.n_parameters)
    size = max(size * min(history.n_objectives + 1, 4) // 2, 2 * outlook.width)
    if outlook.remaining is None:
        return size
    total = outlook.spent + outlook.remaining
    return min(size, max(_MIN_SIZE, total // (6 * _shortest(outlook))))


def _length(outlook: Outlook) -> int:
    if outlook.supply.limit is not None and outlook.supply.limit <= _FEW_INSTANCES:
        return outlook.supply.limit
    grown = _whole(outlook, min(outlook.spent // _RUNS_PER_SLOT, _MAX_SLOTS))
    return max(_shortest(outlook), grown)


def _shortest(outlook: Outlook) -> int:
    return outlook.supply.available(outlook.first_test)


def _whole(outlook: Outlook, n_slots: int) -> int:
    block = outlook.supply.block_size
    return outlook.supply.available(n_slots // block * block)


def _n_finalists(outlook: Outlook, history: History) -> int:
    return min(_FINALISTS * history.n_objectives, outlook.n_candidates or _MAX_CANDIDATES)


def _reserve(outlook: Outlook, history: History) -> int:
    total, finalists = outlook.spent + (outlook.remaining or 0), _n_finalists(outlook, history)
    wanted = _CLOSING_SHARE * total * min(history.n_objectives, 2)
    least = min(finalists * (_shortest(outlook) + 2), total / 4)
    return int(min(max(wanted, least), finalists * outlook.supply.available(_MAX_CLOSING_SLOTS)))


def _is_tiny(outlook: Outlook, history: History) -> bool:
    if outlook.untried is None or (outlook.untried and outlook.n_done):
        return False
    size = len(history.points) + outlook.untried
    if outlook.remaining is None:
        return size <= outlook.usual_size
    total = outlook.spent + outlook.remaining
    if size <= _USUAL_SIZE:
        return size * _shortest(outlook) <= total
    return not outlook.n_done and size * outlook.supply.available(_RUNS_FOR_WHOLE_SPACE) <= total
