"""Candidates as they are drawn: a coordinate for each parameter that `suggest` asks for."""

import warnings
from collections.abc import Callable, Container, Iterator, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
from scipy.stats import qmc

from optuna_race._core.runs.table import Axis, Point

Chooser = Callable[[str, Axis], float]
"""Answers each ``suggest_*`` call of one trial with a unit coordinate."""
Key = tuple[tuple[str, float], ...]


class Draw(NamedTuple):
    choose: Chooser
    parent: int | None = None


class Configuration(NamedTuple):
    """What ``suggest`` made of a draw. The core only passes it on, and compares its ``key``."""

    params: dict[str, Any]
    distributions: dict[str, Any]
    user_attrs: dict[str, Any]

    @property
    def key(self) -> Key:
        """Equal for equal configurations."""
        return tuple(
            (name, self.distributions[name].to_internal_repr(self.params[name]))
            for name in sorted(self.params)
        )


Locator = Callable[[Configuration], tuple[Point, dict[str, Axis]]]


class SearchSpace(Protocol):
    def realise(self, choose: Chooser) -> Point | None:
        """Where a draw really lies; ``None`` if it is forbidden."""

    def locate(self, configuration: Configuration) -> tuple[Point, dict[str, Axis]]: ...

    def untried(self, taken: Container[Key]) -> list[Configuration] | None:
        """``None`` if the space is too large to list."""

    def draw_new(
        self, draws: Iterator[Draw], taken: Container[Key], rng: np.random.Generator
    ) -> tuple[Configuration, int | None] | None:
        """An allowed configuration that is not taken, and its parent; ``None`` if none turns up."""

    def all_forbidden(self) -> Exception: ...


def at_point(point: Point, rng: np.random.Generator) -> Chooser:
    """Choose ``point``, and uniformly whatever it lacks."""
    return lambda name, axis: point[name] if name in point else rng.random()


def uniform_draws(rng: np.random.Generator) -> Iterator[Draw]:
    while True:
        yield Draw(at_point({}, rng))


def sobol_draws(names: Sequence[str], count: int, rng: np.random.Generator) -> Iterator[Draw]:
    """An even spread of ``count`` at a time. For one at a time it gains nothing on chance."""
    names = sorted(names)[: qmc.Sobol.MAXDIM]
    if count < 2 or not names:
        yield from uniform_draws(rng)
    engine = qmc.Sobol(len(names), rng=rng)
    while True:
        with warnings.catch_warnings():
            # The budget sets the number of points, so it is rarely the power of 2 that SciPy wants.
            warnings.simplefilter("ignore", UserWarning)
            rows = engine.random(count)
        for row in rows.tolist():
            yield Draw(at_point(dict(zip(names, row, strict=True)), rng))
