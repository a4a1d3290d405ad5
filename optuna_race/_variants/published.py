"""What the variants from the literature share."""

import abc
from dataclasses import replace

import numpy as np

from optuna_race._core.lockstep.capping import Limits
from optuna_race._core.lockstep.plan import RacePlan, RaceRecord, Situation, pilot_plan
from optuna_race._core.runs.evidence import Evidence
from optuna_race._core.variant import Finalist, Variant
from optuna_race._variants.surveys import second_look
from optuna_race._variants.winner import by_value


class Published(Variant):
    def plan(
        self, situation: Situation, evidence: Evidence, rng: np.random.Generator
    ) -> RacePlan | None:
        if situation.needs_pilot:
            return pilot_plan(situation, Limits())
        solved, remaining = evidence.solved, situation.remaining
        look = second_look(situation, evidence, lambda s: evidence.instance_of[s] not in solved)
        if look is not None and (remaining is None or len(look.carried) <= remaining):
            return replace(look, parked=[*situation.elites, *situation.races[-1].plan.parked])
        # The published plans know of no surveys.
        races = [race for race in situation.races if race.plan.kind != "survey"]
        return self.after_pilot(situation._replace(races=races), evidence, rng)

    def elites(self, evidence: Evidence, race: RaceRecord, survivors: list[int]) -> list[int]:
        if race.plan.kind == "survey":
            survivors = [c for c in race.plan.parked if c in evidence.points]
        return super().elites(evidence, race, survivors)

    @abc.abstractmethod
    def after_pilot(
        self, situation: Situation, evidence: Evidence, rng: np.random.Generator
    ) -> RacePlan | None: ...

    def finalists(self, evidence: Evidence, race: RaceRecord, elites: list[int]) -> list[Finalist]:
        return by_value(evidence, elites)
