"""Candidates from a model of all results so far, the losers' included."""

from collections.abc import Iterator
from functools import partial
from itertools import cycle
from typing import Any

import numpy as np

from optuna_race._core.draws import Draw, at_point, sobol_draws, uniform_draws
from optuna_race._core.lockstep.plan import RacePlan, RaceRecord, Situation
from optuna_race._core.statistics.ranks import Floats, Mask, best_first
from optuna_race._core.variant import Evidence, Round, TrialRules, Variant
from optuna_race._variants.guided import plan as planning
from optuna_race._variants.guided.model import Model, model_of, one_thread
from optuna_race._variants.guided.roles import Roles
from optuna_race._variants.guided.search import Search, near
from optuna_race._variants.guided.winner import best_by_value, with_winner_first

_MIN_CANDIDATES = 4
_MIN_STREAMING_CANDIDATES = 10
# Hyperparameters are learnt again once the candidates have grown by this factor.
_GROWTH = 1.25
_MAX_BATCH = 128
_SPARE_DRAWS = 8
# When this many batches were all repeats or forbidden, the model has nothing more to offer.
_SPARE_BATCHES = 3
_CLOSING_STEPS = 10


class Guided(Variant):
    """The stored model holds only hyperparameters; the posterior is rebuilt from the runs."""

    name = "guided"
    first_test = 2
    learns_from_earlier = True

    def plan(
        self, situation: Situation, evidence: Evidence, rng: np.random.Generator
    ) -> RacePlan | None:
        latest = situation.open_races or situation.races
        advice = partial(self._advice, evidence, latest[-1].model if latest else None)
        return planning.Planner(situation, evidence, advice, rng).plan()

    def pilot_ceiling(self, situation: Situation) -> float | None:
        return planning.ceiling(situation)

    def lag(self, situation: Situation) -> int:
        return planning.lag(situation)

    def fit(self, evidence: Evidence, round_: Round, model: Any, rng: np.random.Generator) -> Any:
        size = len(evidence.latest_race)
        if model is not None and size < _GROWTH * model["candidates"] and not round_.closing:
            return model
        if not _can_model(evidence, round_.one_by_one):
            return model
        return Model(evidence, model, round_.elites, learning=True).settings

    def draws(
        self, evidence: Evidence, round_: Round, model: Any, rng: np.random.Generator
    ) -> Iterator[Draw]:
        if round_.explores or not _can_model(evidence, round_.one_by_one):
            yield from _first_draws(evidence, round_, rng)
        fitted = model_of(evidence, model, round_.elites)
        layout, candidates = fitted.layout, fitted.candidates
        with one_thread():
            start = candidates.index(evidence.baseline) if evidence.baseline in candidates else None
            search = Search(layout, fitted.objectives, rng, start, cautious=round_.closing)
            n_peaks = 2 * evidence.n_objectives
            peaks = search.peaks(3 * n_peaks, _CLOSING_STEPS) if round_.closing else layout.rows[:0]
        for row in peaks[:n_peaks]:
            yield Draw(at_point(layout.point(row), rng))
        if round_.closing:
            for index in search.ranking[: round_.n_new + len(round_.elites)]:
                if candidates[index] not in round_.elites:
                    yield Draw(at_point(evidence.points[candidates[index]], rng))
        wanted = 1 if round_.one_by_one else round_.n_new
        for _ in range(wanted // _MAX_BATCH + _SPARE_BATCHES):
            with one_thread():
                rows = search.thompson(min(wanted, _MAX_BATCH) + _SPARE_DRAWS)
            for row in rows:
                yield Draw(at_point(layout.point(row), rng))
        yield from uniform_draws(rng)

    def spared(
        self, plan: RacePlan, alive: list[int], costs: Floats, kept: Mask, evidence: Evidence
    ) -> Mask:
        """Ranks must not remove the best by the aggregate, the favourite or the baseline."""
        if kept.all() or all(aggregate.name == "rank" for aggregate in evidence.aggregates):
            return kept
        spared = kept | best_by_value(costs, evidence)
        if plan.closing and plan.carried:
            favourite = plan.carried[0] if plan.kind == "race" else None
            # Ranks do not show that a slow baseline is the safer one.
            spared |= [candidate in (favourite, evidence.baseline) for candidate in alive]
        return spared

    def elites(
        self, evidence: Evidence, race: RaceRecord, survivors: list[int], last: bool
    ) -> list[int]:
        # Those who have met every slot there is are known better than any model knows them.
        known = all(len(evidence.runs[c]) == len(evidence.by_slot) for c in survivors)
        model = None
        if race.plan.kind != "pilot" and race.slots and not known and _can_model(evidence):
            model = model_of(evidence, race.model, survivors)
            rows = np.searchsorted(model.candidates, survivors)
            survivors = [survivors[index] for index in best_first(model.fitted[rows])]
        if last and race.slots:
            survivors = with_winner_first(evidence, survivors, model)
        return survivors[: race.plan.max_elites]

    def trial_rules(self, evidence: Evidence) -> TrialRules:
        return Roles(evidence)

    def _advice(self, evidence: Evidence, settings: Any) -> planning.Advice:
        if not _can_model(evidence):
            return planning.Advice([], {})
        model = model_of(evidence, settings)
        favourites = [model.candidates[index] for index in best_first(model.fitted)]
        goal = model.objectives[0]
        return planning.Advice(favourites, goal.weights, goal.rare_runs_decide)


def _can_model(evidence: Evidence, one_by_one: bool = False) -> bool:
    needed = _MIN_STREAMING_CANDIDATES if one_by_one else _MIN_CANDIDATES
    return bool(evidence.axes) and len(evidence.latest_race.keys() & evidence.points) >= needed


def _first_draws(evidence: Evidence, round_: Round, rng: np.random.Generator) -> Iterator[Draw]:
    """An even spread, and with a baseline every third draw near that."""
    spread = sobol_draws(list(evidence.axes), 1 if round_.one_by_one else round_.n_new, rng)
    for is_near in cycle((False, False, round_.baseline is not None)):
        yield Draw(near(round_.baseline or {}, rng)) if is_near else next(spread)
