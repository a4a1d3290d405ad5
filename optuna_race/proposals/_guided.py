"""Candidates from a model of all results so far, the losers' included. See docs/guided.md."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from functools import cache
from typing import Any

import numpy as np
from threadpoolctl import ThreadpoolController

from optuna_race.proposals._base import Draw, Round
from optuna_race.proposals._guided_evidence import gather, window
from optuna_race.proposals._guided_layout import Layout
from optuna_race.proposals._guided_process import SCALES, Observations, Process, learn, prior
from optuna_race.proposals._guided_search import Search
from optuna_race.proposals._uniform import at_point, sobol_draws, uniform_draws
from optuna_race.race._history import History
from optuna_race.race._ranks import Floats, best_first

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


class Guided:
    """The stored model holds only hyperparameters; the posterior is rebuilt from the history."""

    def fit(self, history: History, round_: Round, model: Any, rng: np.random.Generator) -> Any:
        size = len(history.points)
        if model is not None and size < _GROWTH * model["candidates"] and not round_.closing:
            return model
        candidates = window(history, round_.elites)
        if not _can_model(history, candidates, round_):
            return model
        n_steps = _FIRST_STEPS if model is None else _LATER_STEPS
        objectives = []
        with _one_thread():
            layout, observations = _prepare(history, candidates)
            for objective, observed in enumerate(observations):
                found = learn(layout, observed, _unpack(model, objective, layout), n_steps)
                objectives.append(_pack(found, layout))
        return {"candidates": size, "objectives": objectives}

    def draws(
        self, history: History, round_: Round, model: Any, rng: np.random.Generator
    ) -> Iterator[Draw]:
        candidates = window(history, round_.elites)
        if not _can_model(history, candidates, round_):
            yield from sobol_draws(history, round_, rng)
        with _one_thread():
            layout, processes = _posterior(history, candidates, model)
            search = Search(layout, processes, rng)
            n_peaks = 2 * history.n_objectives
            peaks = search.peaks(3 * n_peaks, _CLOSING_STEPS) if round_.closing else layout.rows[:0]
        for row in peaks[:n_peaks]:
            yield Draw(at_point(layout.point(row), rng))
        if round_.closing:
            for index in search.ranking[: round_.n_new + len(round_.elites)]:
                if candidates[index] not in round_.elites:
                    yield Draw(at_point(history.points[candidates[index]], rng))
        wanted = 1 if round_.streaming else round_.n_new
        for _ in range(wanted // _MAX_BATCH + _SPARE_BATCHES):
            with _one_thread():
                rows = search.thompson(min(wanted, _MAX_BATCH) + _SPARE_DRAWS)
            for row in rows:
                yield Draw(at_point(layout.point(row), rng))
        yield from uniform_draws(rng)


def by_model(history: History, model: Any, survivors: list[int]) -> list[int]:
    """Order survivors by the posterior mean, which knows far more than a short race does."""
    if not history.axes or all(len(history.costs[c]) == len(history.by_slot) for c in survivors):
        # They have all met every slot there is, so the race's own order stands.
        return survivors
    candidates = window(history, survivors)
    with _one_thread():
        _, processes = _posterior(history, candidates, model)
    rows = np.searchsorted(candidates, survivors)
    return [survivors[i] for i in best_first(np.column_stack([p.fitted[rows] for p in processes]))]


def _can_model(history: History, candidates: Sequence[int], round_: Round) -> bool:
    needed = _MIN_STREAMING_CANDIDATES if round_.streaming else _MIN_CANDIDATES
    return bool(history.axes) and len(candidates) >= needed


def _prepare(history: History, candidates: list[int]) -> tuple[Layout, list[Observations]]:
    points = [history.points[candidate] for candidate in candidates]
    return Layout(history.axes, points), gather(history, candidates)


def _posterior(history: History, candidates: list[int], model: Any) -> tuple[Layout, list[Process]]:
    layout, observations = _prepare(history, candidates)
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
