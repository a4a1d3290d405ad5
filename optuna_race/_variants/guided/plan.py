"""Many short races that feed a model, and a long one among its favourites to close."""

import dataclasses
import math

from optuna_race._core.capping import rounded
from optuna_race._core.plan import RacePlan, Situation
from optuna_race._core.runs import RunTable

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
# The ceiling starts where the time buys this many runs.
_FEWEST_RUNS = 256
# It then stays at this part of the time spent, so it doubles with each race that it cuts short.
_PART_OF_SPENT = 1 / 32


def guided_plan(situation: Situation, table: RunTable) -> RacePlan | None:
    last = situation.races[-1].plan if situation.races else None
    races_left = math.inf if situation.n_races is None else situation.n_races - situation.n_done
    closed = last is not None and last.closing
    if races_left < 1 or (situation.untried == 0 and (closed or _is_tiny(situation, table))):
        return _tie_break(situation, table)
    if _is_tiny(situation, table) or (races_left == 1 and not situation.n_done):
        return _only_race(situation, table)
    if races_left > 1 and (plan := _search(situation, table, races_left)):
        return plan
    if closed and situation.remaining is not None:
        return _rematch(situation, table) or _tie_break(situation, table)
    return _closing(situation, table) if situation.n_done else _only_race(situation, table)


def ceiling(situation: Situation) -> float | None:
    """Under capping, a bound for every run, from the target time; ``None`` at the cutoff.

    Elites set no useful pace until one of them is fast, and finding that one with the whole cutoff
    for each run can take all of a small budget.
    """
    # It rises from race to race, and a set number of races may be too few for that.
    if situation.time_budget is None or situation.n_races is not None:
        return None
    capping, cutoff, spent, total = situation.time_budget
    highest = rounded(capping, max(total / _FEWEST_RUNS, spent * _PART_OF_SPENT) + capping.min_time)
    return highest if highest < cutoff else None


def _search(situation: Situation, table: RunTable, races_left: float) -> RacePlan | None:
    """``None`` if it would eat into the budget of the closing race."""
    size, length = _size(situation, table), _length(situation)
    time_share = None
    if situation.remaining is not None:
        spare = situation.remaining - _reserve(situation, table)
        if races_left < math.inf:
            share = int(spare / (races_left - 1))
            size = situation.n_candidates or max(size, min(share // length, 8 * _MAX_SIZE))
            length = max(length, _whole(situation, min(share // size, _MAX_CLOSING_SLOTS)))
        if spare < size * length:
            if 2 * spare < size * length or spare // length < _MIN_SIZE:
                return None
            size = spare // length
        # Under a budget of time `remaining` is a guess, which one hard instance can overturn.
        time_share = (situation.spent + spare) / (situation.spent + situation.remaining)
    n_elites = min((1 if size < 10 else 2) * table.n_objectives**2, max(1, size // 3))
    plan = _race(situation, table, size, situation.elites[:n_elites], length)
    return dataclasses.replace(
        plan,
        min_survivors=n_elites,
        max_elites=n_elites,
        ceiling=ceiling(situation),
        time_share=time_share,
    )


def _closing(situation: Situation, table: RunTable) -> RacePlan | None:
    size, length = _n_finalists(situation, table), situation.supply.race_length
    if situation.remaining is not None:
        size = min(size, max(2, situation.remaining // _shortest(situation)))
        length = min(situation.remaining // size, _MAX_CLOSING_SLOTS)
        if length < situation.supply.available(max(2, situation.supply.block_size)):
            return _tie_break(situation, table)
    plan = _race(situation, table, size, situation.elites[: size // 2], length)
    # Finalists are close, so early tests would only drop one by chance, and hold up the workers.
    delay = max(0, min(length // 2, 10) - situation.first_test) // situation.each_test
    plan = _to_the_end(situation, plan, situation.first_test + delay * situation.each_test)
    # So would capping.
    return dataclasses.replace(plan, slack=None)


def _only_race(situation: Situation, table: RunTable) -> RacePlan:
    """For a space, a budget or a number of races too small for a model to help."""
    size = situation.usual_size
    if situation.remaining is not None:
        price = situation.supply.available(
            max(situation.first_test, math.isqrt(situation.remaining) // 2)
        )
        size = min(max(1, situation.remaining // price), situation.n_candidates or _MAX_CANDIDATES)
    if situation.untried and _is_tiny(situation, table):
        size = len(table.points) + situation.untried
    plan = _race(situation, table, size, situation.elites, situation.supply.race_length)
    plan = _to_the_end(situation, plan, situation.first_test)
    return dataclasses.replace(plan, max_elites=_n_finalists(situation, table))


def _rematch(situation: Situation, table: RunTable) -> RacePlan | None:
    """What a closing race left over buys challengers, who must meet its slots."""
    assert situation.remaining is not None
    slots, elites = list(situation.races[-1].slots), situation.elites
    n_new = min(situation.remaining // max(1, len(slots)), _FINALISTS)
    if not n_new or not slots:
        return None
    return dataclasses.replace(
        situation.races[-1].plan,
        n_new=n_new,
        slots=slots,
        max_slots=len(slots),
        n_seen=situation.n_seen,
        carried=elites,
        protected_slots=len(slots),
        min_slots=len(slots),
        max_elites=_n_finalists(situation, table),
        kind="race",
        repeats=True,
    )


def _tie_break(situation: Situation, table: RunTable) -> RacePlan | None:
    """Spend what is left on telling the elites apart."""
    elites, n_seen = situation.elites, situation.n_seen
    if len(elites) < 2 or (situation.remaining or 0) < len(elites):
        return None
    old = table.shared_slots(elites)
    length = min(_MAX_CLOSING_SLOTS, len(old) + situation.supply.available(n_seen + 10**6) - n_seen)
    if len(old) >= length or (situation.races[-1].slots == old and situation.races[-1].n_runs == 0):
        return None
    return RacePlan(
        n_new=0,
        slots=old,
        max_slots=length,
        n_seen=n_seen,
        first_test=len(old) + 1,
        each_test=situation.each_test,
        carried=elites,
        min_survivors=1,
        kind="final",
        closing=True,
        slack=None,
    )


def _race(
    situation: Situation, table: RunTable, size: int, carried: list[int], length: int
) -> RacePlan:
    supply, length = situation.supply, situation.supply.available(length)
    if situation.untried is not None:
        size = min(size, len(table.points) + situation.untried)
    start = situation.n_seen
    # A slot that was begun and not met has used up one race's time, and would use up this one's.
    while situation.width == 1 and start in table.by_slot:
        start += supply.block_size
    slots = list(range(start, start + length))
    if supply.limit is not None:
        # There is one pass of slots, so go round it.
        start = next((race.slots[-1] + 1 for race in reversed(situation.races) if race.slots), 0)
        slots = [(start + step) % supply.limit for step in range(length)]
    total = situation.spent + (situation.remaining or 0)
    return RacePlan(
        n_new=max(1, size - len(carried)),
        slots=slots,
        max_slots=length,
        n_seen=situation.n_seen,
        first_test=min(situation.first_test, length),
        each_test=situation.each_test,
        carried=carried,
        progress=situation.spent / (total + 1),
        slack=_SLACK,
        leads_on=True,
        repeats=True,
    )


def _to_the_end(situation: Situation, plan: RacePlan, first_test: int) -> RacePlan:
    """The runs that losers save go to the others, until one is left or the budget is spent."""
    longest = plan.max_slots if situation.remaining is None else _MAX_CLOSING_SLOTS
    longest, slots = situation.supply.available(longest), plan.slots
    if (limit := situation.supply.limit) is not None:
        slots = [(slots[0] + step) % limit for step in range(longest)]
    return dataclasses.replace(
        plan,
        slots=slots,
        max_slots=longest,
        first_test=min(first_test, longest),
        min_slots=min(plan.max_slots, situation.supply.race_length),
        min_survivors=1,
        closing=True,
    )


def _size(situation: Situation, table: RunTable) -> int:
    if situation.n_candidates is not None:
        return situation.n_candidates
    size = min(max(_USUAL_SIZE, situation.spent // 100), _MAX_SIZE)
    if not situation.n_done:
        size = max(24, 2 * situation.n_parameters)
    size = max(size * min(table.n_objectives + 1, 4) // 2, 2 * situation.width)
    if situation.remaining is None:
        return size
    total = situation.spent + situation.remaining
    return min(size, max(_MIN_SIZE, total // (6 * _shortest(situation))))


def _length(situation: Situation) -> int:
    if situation.supply.limit is not None and situation.supply.limit <= _FEW_INSTANCES:
        return situation.supply.limit
    grown = _whole(situation, min(situation.spent // _RUNS_PER_SLOT, _MAX_SLOTS))
    return max(_shortest(situation), grown)


def _shortest(situation: Situation) -> int:
    return situation.supply.available(situation.first_test)


def _whole(situation: Situation, n_slots: int) -> int:
    block = situation.supply.block_size
    return situation.supply.available(n_slots // block * block)


def _n_finalists(situation: Situation, table: RunTable) -> int:
    return min(_FINALISTS * table.n_objectives, situation.n_candidates or _MAX_CANDIDATES)


def _reserve(situation: Situation, table: RunTable) -> int:
    total, finalists = situation.spent + (situation.remaining or 0), _n_finalists(situation, table)
    wanted = _CLOSING_SHARE * total * min(table.n_objectives, 2)
    least = min(finalists * (_shortest(situation) + 2), total / 4)
    return int(min(max(wanted, least), finalists * situation.supply.available(_MAX_CLOSING_SLOTS)))


def _is_tiny(situation: Situation, table: RunTable) -> bool:
    if situation.untried is None or (situation.untried and situation.n_done):
        return False
    size = len(table.points) + situation.untried
    if situation.remaining is None:
        return size <= situation.usual_size
    total = situation.spent + situation.remaining
    if size <= _USUAL_SIZE:
        return size * _shortest(situation) <= total
    return (
        not situation.n_done and size * situation.supply.available(_RUNS_FOR_WHOLE_SPACE) <= total
    )
