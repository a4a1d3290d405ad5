"""Races without a test, which learn about instances and not about candidates."""

from collections.abc import Callable

from optuna_race._core.lockstep.plan import RacePlan, Situation
from optuna_race._core.runs.evidence import Evidence
from optuna_race._core.runs.outage import TRIES_OF_AN_INSTANCE

# Second looks take at most this part of the runs.
_LOOKS = 0.05


def survey_plan(now: Situation, candidates: list[int], slots: list[int]) -> RacePlan:
    return RacePlan(
        n_new=0,
        slots=slots,
        max_slots=len(slots),
        n_seen=now.n_seen,
        first_test=None,
        carried=candidates,
        parked=[c for c in now.elites if c not in candidates],
        max_elites=len(now.elites),
        kind="survey",
    )


def second_look(now: Situation, evidence: Evidence, lost: Callable[[int], bool]) -> RacePlan | None:
    """The first candidates, who differ widely, try a slot that the last race has ``lost``.

    Otherwise a search that has settled where an instance fails would take it for a broken one.
    """
    if not now.races or now.races[-1].plan.kind != "race":
        return None
    begun = [*now.races, *now.open_races]
    looks = [r for r in begun if r.plan.kind == "survey" and len(r.plan.slots) == 1]
    if sum(look.most_runs for look in looks) > _LOOKS * now.spent:
        return None
    tried = {evidence.instance_of.get(look.plan.slots[0]) for look in looks}
    first = next(race for race in now.races if race.plan.kind == "race")
    for slot in filter(lost, now.races[-1].slots):
        instance = evidence.instance_of[slot]
        lookers = [
            c
            for c in first.members
            if c in evidence.points
            and all(run.instance != instance for run in evidence.runs[c].values())
        ]
        enough = min(TRIES_OF_AN_INSTANCE, len(first.members) / 2)
        if len(lookers) >= enough and instance not in tried:
            return survey_plan(now, lookers[:TRIES_OF_AN_INSTANCE], [slot])
    return None
