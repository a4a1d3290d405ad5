"""What the variants from the literature share."""

import abc

import numpy as np

from optuna_race._core.lockstep.capping import Limits
from optuna_race._core.lockstep.plan import RacePlan, RaceRecord, Situation, pilot_plan
from optuna_race._core.runs.evidence import Evidence
from optuna_race._core.variant import Finalist, Variant
from optuna_race._variants.winner import by_value


class Published(Variant):
    def plan(
        self, situation: Situation, evidence: Evidence, rng: np.random.Generator
    ) -> RacePlan | None:
        if situation.needs_pilot:
            return pilot_plan(situation, Limits())
        return self.after_pilot(situation, evidence, rng)

    @abc.abstractmethod
    def after_pilot(
        self, situation: Situation, evidence: Evidence, rng: np.random.Generator
    ) -> RacePlan | None: ...

    def finalists(self, evidence: Evidence, race: RaceRecord, elites: list[int]) -> list[Finalist]:
        return by_value(evidence, elites)
