"""Candidates from a model of all results so far, the losers' included."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from optuna_race._core.draws import Draw, at_point, uniform_draws
from optuna_race._core.lockstep.plan import RacePlan, RaceRecord, Situation
from optuna_race._core.runs.evidence import Evidence
from optuna_race._core.variant import Finalist, Round, TrialRules, Variant
from optuna_race._model.model import can_model, model_of, relearnt
from optuna_race._variants.guided.closing import Closing
from optuna_race._variants.guided.draw import earlier_optima, first_draws, optima
from optuna_race._variants.guided.roles import Roles
from optuna_race._variants.guided.search import Search
from optuna_race._variants.winner import by_model

_MIN_CANDIDATES, _MIN_STREAMING_CANDIDATES = 4, 10
_MAX_BATCH, _SPARE_DRAWS = 64, 2
# Up to so many candidates, the model of an earlier study may know better than the study's own.
_EARLY_CANDIDATES = 48
# When this many batches were all repeats or forbidden, the model has nothing more to offer.
_SPARE_BATCHES = 3
# Draws stray a little less than the model's doubt allows, and further after each such batch.
_DOUBT, _WIDENING = 0.8, 1.3
# The search pays only a part of the price for a change. The finalists pay these multiples of it.
_SEARCH_PRICE = 0.5
_CLOSING_PRICES = np.array([1, 2, 1, 4])


class Guided(Variant):
    """The stored model holds only settings; the posterior is rebuilt from the runs."""

    name = "guided"
    first_test = 2
    learns_from_earlier = True

    def plan(
        self, situation: Situation, evidence: Evidence, rng: np.random.Generator
    ) -> RacePlan | None:
        latest = situation.open_races or situation.races
        model = model_of(evidence, latest[-1].model) if latest and can_model(evidence) else None
        search, closing = Search(situation, evidence, model), Closing(situation, evidence, model)
        searching = situation.needs_pilot or not closing.fits_whole()
        return (search.plan(rng) if searching else None) or closing.plan()

    def fit(self, evidence: Evidence, round_: Round, model: Any, rng: np.random.Generator) -> Any:
        if not _can_guide(evidence, round_):
            return model
        return relearnt(evidence, model, now=round_.progress >= 1)

    def draws(
        self, evidence: Evidence, round_: Round, model: Any, rng: np.random.Generator
    ) -> Iterator[Draw]:
        wanted = 1 if round_.one_by_one else round_.n_new
        if not _can_guide(evidence, round_):
            yield from first_draws(evidence, wanted, rng)
        fitted, count = model_of(evidence, model), min(wanted, _MAX_BATCH) + _SPARE_DRAWS

        def batches() -> Iterator[np.ndarray]:
            if evidence.earlier and len(evidence.points) <= _EARLY_CANDIDATES:
                yield earlier_optima(fitted, rng)
            if round_.progress >= 1:
                prices = np.resize(_CLOSING_PRICES, count)
                yield optima(fitted, count, rng, doubt=0, n_steps=10, prices=prices)
            for batch in range(wanted // _MAX_BATCH + _SPARE_BATCHES):
                yield optima(
                    fitted,
                    count,
                    rng,
                    doubt=_DOUBT * _WIDENING**batch,
                    n_steps=3,
                    prices=_SEARCH_PRICE,
                )

        for rows in batches():
            yield from (Draw(at_point(fitted.layout.point(row), rng)) for row in rows)
        yield from uniform_draws(rng)

    def elites(self, evidence: Evidence, race: RaceRecord, survivors: list[int]) -> list[int]:
        survivors = [*survivors, *(c for c in race.plan.parked if c in evidence.points)]
        if race.plan.kind != "pilot" and race.slots and can_model(evidence):
            survivors = model_of(evidence, race.model, survivors).ranked(survivors)
        return survivors[: race.plan.max_elites]

    def finalists(self, evidence: Evidence, race: RaceRecord, elites: list[int]) -> list[Finalist]:
        members = race.members if race.plan.closing else []
        finalists = [*members, *([] if evidence.baseline is None else [evidence.baseline])]
        return by_model(
            evidence, race.model, elites, [c for c in finalists if c in evidence.points]
        )

    def trial_rules(self, evidence: Evidence) -> TrialRules:
        return Roles(evidence)


def _can_guide(evidence: Evidence, round_: Round) -> bool:
    needed = _MIN_STREAMING_CANDIDATES if round_.one_by_one else _MIN_CANDIDATES
    enough = len(evidence.latest_race.keys() & evidence.points) >= needed
    return bool(evidence.axes) and enough and can_model(evidence)
