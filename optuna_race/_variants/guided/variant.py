"""Candidates from a model of all results so far, the losers' included. See docs/guided.md."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from functools import cache
from typing import Any

import numpy as np
from threadpoolctl import ThreadpoolController

from optuna_race._core.draws import Draw, at_point, sobol_draws, uniform_draws
from optuna_race._core.plan import RacePlan, RaceRecord, Situation
from optuna_race._core.statistics.ranks import Floats, best_first
from optuna_race._core.variant import Evidence, Round, TrialRules, Variant
from optuna_race._variants.guided.evidence import gather, window
from optuna_race._variants.guided.layout import Layout
from optuna_race._variants.guided.plan import ceiling, guided_plan
from optuna_race._variants.guided.process import SCALES, Observations, Process, learn, prior
from optuna_race._variants.guided.roles import Roles
from optuna_race._variants.guided.search import Search

_MIN_CANDIDATES = 4
_MIN_STREAMING_CANDIDATES = 10
# Hyperparameters are learnt again once the candidates have grown by this factor.
_GROWTH = 1.25
_FIRST_STEPS, _LATER_STEPS = 25, 8
_MAX_BATCH = 128
_SPARE_DRAWS = 8
# When this many batches were all repeats or forbidden, the model has nothing more to offer.
_SPARE_BATCHES = 3
_CLOSING_STEPS = 10


class Guided(Variant):
    """The stored model holds only hyperparameters; the posterior is rebuilt from the runs."""

    name = "guided"
    first_test = 2

    def plan(
        self, situation: Situation, evidence: Evidence, rng: np.random.Generator
    ) -> RacePlan | None:
        return guided_plan(situation, evidence)

    def pilot_ceiling(self, situation: Situation) -> float | None:
        return ceiling(situation)

    def elites(
        self, evidence: Evidence, race: RaceRecord, survivors: list[int], last: bool
    ) -> list[int]:
        if race.plan.kind == "race" and race.slots:
            survivors = by_model(evidence, race.model, survivors)
        return survivors[: race.plan.max_elites]

    def trial_rules(self, evidence: Evidence) -> TrialRules:
        return Roles()

    def fit(self, evidence: Evidence, round_: Round, model: Any, rng: np.random.Generator) -> Any:
        size = len(evidence.points)
        if model is not None and size < _GROWTH * model["candidates"] and not round_.closing:
            return model
        candidates = window(evidence, round_.elites)
        if not _can_model(evidence, candidates, round_):
            return model
        n_steps = _FIRST_STEPS if model is None else _LATER_STEPS
        objectives = []
        with _one_thread():
            layout, observations = _prepare(evidence, candidates)
            for objective, observed in enumerate(observations):
                found = learn(layout, observed, _unpack(model, objective, layout), n_steps)
                objectives.append(_pack(found, layout))
        return {"candidates": size, "objectives": objectives}

    def draws(
        self, evidence: Evidence, round_: Round, model: Any, rng: np.random.Generator
    ) -> Iterator[Draw]:
        candidates = window(evidence, round_.elites)
        if not _can_model(evidence, candidates, round_):
            yield from sobol_draws(
                list(evidence.axes), 1 if round_.one_by_one else round_.n_new, rng
            )
        with _one_thread():
            layout, processes = _posterior(evidence, candidates, model)
            search = Search(layout, processes, rng)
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
            with _one_thread():
                rows = search.thompson(min(wanted, _MAX_BATCH) + _SPARE_DRAWS)
            for row in rows:
                yield Draw(at_point(layout.point(row), rng))
        yield from uniform_draws(rng)


def by_model(evidence: Evidence, model: Any, survivors: list[int]) -> list[int]:
    """Order survivors by the posterior mean, which knows far more than a short race does."""
    if not evidence.axes or all(len(evidence.costs[c]) == len(evidence.by_slot) for c in survivors):
        # They have all met every slot there is, so the race's own order stands.
        return survivors
    candidates = window(evidence, survivors)
    with _one_thread():
        _, processes = _posterior(evidence, candidates, model)
    rows = np.searchsorted(candidates, survivors)
    return [survivors[i] for i in best_first(np.column_stack([p.fitted[rows] for p in processes]))]


def _can_model(evidence: Evidence, candidates: Sequence[int], round_: Round) -> bool:
    needed = _MIN_STREAMING_CANDIDATES if round_.one_by_one else _MIN_CANDIDATES
    return bool(evidence.axes) and len(candidates) >= needed


def _prepare(evidence: Evidence, candidates: list[int]) -> tuple[Layout, list[Observations]]:
    points = [evidence.points[candidate] for candidate in candidates]
    return Layout(evidence.axes, points), gather(evidence, candidates)


def _posterior(
    evidence: Evidence, candidates: list[int], model: Any
) -> tuple[Layout, list[Process]]:
    layout, observations = _prepare(evidence, candidates)
    return layout, [
        Process(layout, observed, _unpack(model, objective, layout))
        for objective, observed in enumerate(observations)
    ]


def _pack(hyperparameters: Floats, layout: Layout) -> dict[str, Any]:
    values = hyperparameters.round(3).tolist()
    relevance = dict(zip(layout.names, values[: -len(SCALES)], strict=True))
    return {"relevance": relevance, **dict(zip(SCALES, values[-len(SCALES) :], strict=True))}


def _unpack(model: Any, objective: int, layout: Layout) -> Floats:
    """Parameters that have turned up since the model was stored start at the prior."""
    usual = prior(len(layout.names))
    if model is None:
        return usual
    stored = model["objectives"][objective]
    relevance = [stored["relevance"].get(name, usual[0]) for name in layout.names]
    return np.array([*relevance, *(stored[name] for name in SCALES)])


@cache
def _thread_pools() -> Any:
    return ThreadpoolController()


def _one_thread() -> AbstractContextManager[Any]:
    """The cores belong to the workers, and sums must not depend on the number of threads."""
    limit: AbstractContextManager[Any] = _thread_pools().limit(limits=1, user_api="blas")
    return limit
