"""Planning a race and finding its candidates: first the given ones, then the variant's draws."""

import dataclasses
from collections import ChainMap
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from optuna_race._core.draws import Configuration, Key, SearchSpace, uniform_draws
from optuna_race._core.lockstep.plan import RacePlan, Situation
from optuna_race._core.runs.evidence import Evidence
from optuna_race._core.runs.seeds import Purpose, generator
from optuna_race._core.variant import Round, SamplerSettings


class Entrant(NamedTuple):
    configuration: Configuration
    parent: int | None = None
    trial: int | None = None
    """If the user enqueued it."""


class Draft(NamedTuple):
    """A race that is ready to begin."""

    plan: RacePlan
    model: Any
    entrants: list[Entrant]


class Drafter(NamedTuple):
    """It only reads, so it can work on another thread while runs go on."""

    settings: SamplerSettings
    space: SearchSpace
    evidence: Evidence
    situation: Situation
    raced: Mapping[Key, int]
    given: Sequence[Entrant]

    def draft(self) -> Draft | None:
        situation = self.situation
        # The second try is for what can be done without new candidates.
        for untried in (situation.untried, 0):
            situation = situation._replace(untried=untried)
            plan = self._plan(situation)
            if plan is None:
                return None
            if plan.n_new and situation.remaining is not None:
                room = situation.remaining - len(plan.carried)
                if room < 1:
                    continue
                plan = dataclasses.replace(plan, n_new=min(plan.n_new, room))
            draft = self._fill(plan, situation)
            if draft.entrants or not plan.n_new:
                return draft
        return None

    @property
    def _number(self) -> int:
        return len(self.situation.races) + len(self.situation.open_races) + 1

    def _plan(self, situation: Situation) -> RacePlan | None:
        rng = generator(self.settings.seed, Purpose.PLAN, self._number)
        return self.settings.variant.plan(situation, self.evidence, rng)

    def _fill(self, plan: RacePlan, situation: Situation) -> Draft:
        variant, _, seed = self.settings
        entrants: dict[Key, Entrant] = {}
        latest = situation.open_races or situation.races
        model = latest[-1].model if latest else None
        draws = uniform_draws(rng := generator(seed, Purpose.RACE_DRAWS, self._number))
        pending = [c for race in situation.open_races for c in race.members]
        if plan.kind == "race":
            for entrant in self.given[: _room(plan, situation)] if plan.n_new else ():
                entrants.setdefault(entrant.configuration.key, entrant)
            round_ = Round.of(plan, situation.n_done, situation.n_parameters, self.space)
            fit_rng = generator(seed, Purpose.MODEL, self._number)
            model = variant.fit(self.evidence, round_, model, fit_rng)
            draws = variant.draws(self.evidence, round_, model, rng)
        barred: Any = self.raced
        # Repeated candidates may need no run at all, so the budget alone would never end the study.
        if plan.repeats and situation.last_made_runs:
            barred = _Racing(self.raced, {*plan.carried, *plan.parked, *pending})
        while len(entrants) < plan.n_new:
            found = self.space.draw_new(draws, ChainMap(entrants, barred), rng)
            if found is None:
                break
            entrants[found[0].key] = Entrant(*found)
        return Draft(plan, model, list(entrants.values()))


class _Racing(NamedTuple):
    """The keys of some candidates."""

    raced: Mapping[Key, int]
    candidates: set[int]

    def __contains__(self, key: Any) -> bool:
        return self.raced.get(key) in self.candidates


def _room(plan: RacePlan, situation: Situation) -> int | None:
    """Given candidates may enlarge a race, as far as all of it can still reach the first test."""
    if situation.remaining is None:
        return None
    n_slots = min(plan.first_test or plan.max_slots, plan.max_slots)
    return max(plan.n_new, situation.remaining // n_slots - len(plan.carried))
