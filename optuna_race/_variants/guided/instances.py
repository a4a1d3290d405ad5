"""Sending runs to the instances that decide the value."""

import dataclasses
from functools import cached_property

import numpy as np

from optuna_race._core.lockstep.plan import RacePlan, Situation
from optuna_race._core.runs.aggregates import CUSTOM
from optuna_race._core.runs.evidence import Evidence
from optuna_race._core.runs.outage import is_suspect
from optuna_race._core.statistics.ranks import Floats
from optuna_race._model.model import Model
from optuna_race._variants.surveys import second_look, survey_plan

# If a few instances were all that counts, surveys would get this part of the budget.
_SURVEYS, _FIRST_SURVEY, _SHORTEST_SURVEY = 0.2, 24, 4
_PICKS_PER_SLOT = 1.3
# After so many runs an instance is picked a quarter as often, or its whims would be tuned for.
_WELL_KNOWN = 15


class Instances:
    def __init__(self, now: Situation, evidence: Evidence, model: Model | None) -> None:
        self._now, self._evidence, self._model = now, evidence, model

    def second_look(self) -> RacePlan | None:
        """A timeout of all is as suspect as a failure. The slot is then no fair sample."""
        evidence = self._evidence

        def lost(slot: int) -> bool:
            return all(is_suspect(evidence.runs[c][slot]) for c in evidence.by_slot[slot])

        plan = second_look(self._now, evidence, lost) if self._model else None
        return plan and dataclasses.replace(plan, picked=plan.slots)

    def survey(self, total: int, spare: int) -> RacePlan | None:
        """One candidate meets many new instances, the more the less alike they have turned out."""
        now, baseline = self._now, self._evidence.baseline
        latest = [*now.races[-1:], *now.open_races]
        if self._excess is None or not now.elites or any(r.plan.kind != "race" for r in latest):
            return None
        n_done = sum(len(race.plan.slots) for race in now.races if race.plan.kind == "survey")
        count = min(_FIRST_SURVEY, total // 16)
        if n_done:
            wanted = int(_SURVEYS * self._excess.sum() * total)
            count = min(wanted - n_done, max(_FIRST_SURVEY, n_done))
        count = min(count, now.supply.n_instances - now.n_seen, spare)
        if count < _SHORTEST_SURVEY:
            return None
        scout = now.elites[0] if n_done or baseline is None else baseline
        return survey_plan(now, [scout], list(range(now.n_seen, now.n_seen + count)))

    def picked(self, length: int, rng: np.random.Generator) -> list[int]:
        """Earlier slots for a race, as far as some instances move the value more than others."""
        if self._model is None or (excess := self._excess) is None:
            return []
        count = min(int(_PICKS_PER_SLOT * length * excess.sum() + rng.random()), length - 1)
        if count < 1 or length == self._now.supply.limit:
            return []
        sample = self._model.sample
        odds = excess / (1 + np.bincount(sample.instance_of[sample.slot]) / _WELL_KNOWN) ** 2
        busy = {slot for race in self._now.open_races for slot in race.plan.slots}
        picked: list[int] = []
        for instance in rng.choice(sample.instances, count, p=odds / odds.sum()):
            free = sorted(self._evidence.solved[instance] - busy - set(picked))
            picked += rng.choice(free, 1).tolist() if free else []
        return picked

    @cached_property
    def _excess(self) -> Floats | None:
        """By instance, how much more than an equal share it has in the value, if that counts."""
        by_size = any(own.name in ("mean", CUSTOM) for own in self._evidence.terms.aggregates)
        # Under a budget of target time, heavy instances also cost as much more as they weigh.
        free = self._now.supply.block_size == 1 and not self._now.by_target_time
        if self._model is None or not (by_size and free):
            return None
        stakes = np.mean([criterion.stakes() for criterion in self._model.criteria], axis=0)
        return np.asarray((stakes - 1 / len(stakes)).clip(0))
