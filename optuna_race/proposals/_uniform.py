"""Candidates that ignore all results."""

import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy.stats import qmc

from optuna_race.proposals._base import Chooser, Draw, Round
from optuna_race.race._history import History, Point


class Uniform:
    def fit(self, history: History, round_: Round, model: Any, rng: np.random.Generator) -> None:
        return None

    def draws(
        self, history: History, round_: Round, model: Any, rng: np.random.Generator
    ) -> Iterator[Draw]:
        return uniform_draws(rng)


def at_point(point: Point, rng: np.random.Generator) -> Chooser:
    """Choose ``point``, and uniformly whatever it lacks."""
    return lambda name, axis: point[name] if name in point else rng.random()


def uniform_draws(rng: np.random.Generator) -> Iterator[Draw]:
    while True:
        yield Draw(at_point({}, rng))


def sobol_draws(history: History, round_: Round, rng: np.random.Generator) -> Iterator[Draw]:
    """An even start. Streaming trials draw one by one, where Sobol gains nothing on chance."""
    names = sorted(history.axes)[: qmc.Sobol.MAXDIM]
    if round_.streaming or not names:
        yield from uniform_draws(rng)
    engine = qmc.Sobol(len(names), rng=rng)
    while True:
        with warnings.catch_warnings():
            # The budget sets the number of points, so it is rarely the power of 2 that SciPy wants.
            warnings.simplefilter("ignore", UserWarning)
            rows = engine.random(max(1, round_.n_new))
        for row in rows.tolist():
            yield Draw(at_point(dict(zip(names, row, strict=True)), rng))
