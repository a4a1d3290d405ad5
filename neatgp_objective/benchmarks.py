"""The 31 symbolic regression problems of Trujillo et al. (2020).

They come from McDermott et al. (2012). ``docs/neat-gp.md`` lists where the formulas differ from
the 2020 paper's tables, and how inputs are drawn where a target would be undefined.
"""

from __future__ import annotations

import difflib
import zlib
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy import cos, exp, log, sin, sqrt, tan, tanh

from neatgp_objective._checks import checked_count
from neatgp_objective._engine.jit import Floats

__all__ = ["EASY", "HARD", "load"]


class _Problem(NamedTuple):
    target: Callable[..., Floats]  # of the columns
    n_inputs: int = 1
    low: float = -1.0
    high: float = 1.0
    n_train: int = 20
    n_test: int = 1000
    positive: tuple[int, ...] = ()  # inputs that are drawn from (0, high]
    grid_step: float | None = None  # train on a grid instead of a sample

    def sample(self, n_rows: int, rng: np.random.Generator) -> Floats:
        low = np.full(self.n_inputs, self.low)
        low[list(self.positive)] = 0.0
        X: Floats = self.high - (self.high - low) * rng.random((n_rows, self.n_inputs))
        return X

    def training_inputs(self, rng: np.random.Generator) -> Floats:
        if self.grid_step is None:
            return self.sample(self.n_train, rng)
        axis = np.arange(self.low, self.high + self.grid_step / 2, self.grid_step)
        return np.stack(np.meshgrid(*[axis] * self.n_inputs), axis=-1).reshape(-1, self.n_inputs)


def _unit_square(target: Callable[..., Floats]) -> _Problem:
    return _Problem(target, n_inputs=2, low=0.0, n_train=100)


def _korns(target: Callable[..., Floats], *positive: int) -> _Problem:
    return _Problem(target, 5, -50.0, 50.0, n_train=10_000, n_test=10_000, positive=positive)


_EASY = {
    "Koza-1": _Problem(lambda x: x**4 + x**3 + x**2 + x),
    "Koza-2": _Problem(lambda x: x**5 - 2 * x**3 + x),
    "Koza-3": _Problem(lambda x: x**6 - 2 * x**4 + x**2),
    "Nguyen-1": _Problem(lambda x: x**3 + x**2 + x),
    "Nguyen-2": _Problem(lambda x: x**4 + x**3 + x**2 + x),
    "Nguyen-3": _Problem(lambda x: x**5 + x**4 + x**3 + x**2 + x),
    "Nguyen-4": _Problem(lambda x: x**6 + x**5 + x**4 + x**3 + x**2 + x),
    "Nguyen-5": _Problem(lambda x: sin(x**2) * cos(x) - 1),
    "Nguyen-6": _Problem(lambda x: sin(x) + sin(x + x**2)),
    "Nguyen-7": _Problem(lambda x: log(x + 1) + log(x**2 + 1), low=0.0, high=2.0),
    "Nguyen-8": _Problem(sqrt, low=0.0, high=4.0),
    "Nguyen-9": _unit_square(lambda x, y: sin(x) + sin(y**2)),
    "Nguyen-10": _unit_square(lambda x, y: 2 * sin(x) * cos(y)),
    "Nguyen-11": _unit_square(lambda x, y: x**y),
    "Nguyen-12": _unit_square(lambda x, y: x**4 - x**3 + y**2 / 2 - y),
}
_HARD = {
    "Pagie-1": _Problem(
        lambda x, y: 1 / (1 + x**-4) + 1 / (1 + y**-4), 2, -5.0, 5.0, grid_step=0.4
    ),
    "Korns-1": _korns(lambda x, y, z, v, w: 1.57 + 24.3 * v),
    "Korns-2": _korns(lambda x, y, z, v, w: 0.23 + 14.2 * (v + y) / (3 * w)),
    "Korns-3": _korns(lambda x, y, z, v, w: -5.41 + 4.9 * (v - x + y / w) / (3 * w)),
    "Korns-4": _korns(lambda x, y, z, v, w: -2.3 + 0.13 * sin(z)),
    "Korns-5": _korns(lambda x, y, z, v, w: 3 + 2.13 * log(w), 4),
    "Korns-6": _korns(lambda x, y, z, v, w: 1.3 + 0.13 * sqrt(x), 0),
    "Korns-7": _korns(lambda x, y, z, v, w: 213.80940889 * (1 - exp(-0.54723748542 * x))),
    "Korns-8": _korns(lambda x, y, z, v, w: 6.87 + 11 * sqrt(7.23 * x * v * w), 0, 3, 4),
    "Korns-9": _korns(lambda x, y, z, v, w: sqrt(x) / log(y) * exp(z) / v**2, 0, 1),
    "Korns-10": _korns(
        lambda x, y, z, v, w: 0.81 + 24.3 * (2 * y + 3 * z**2) / (4 * v**3 + 5 * w**4)
    ),
    "Korns-11": _korns(lambda x, y, z, v, w: 6.87 + 11 * cos(7.23 * x**3)),
    "Korns-12": _korns(lambda x, y, z, v, w: 2 - 2.1 * cos(9.8 * x) * sin(1.3 * w)),
    "Korns-13": _korns(lambda x, y, z, v, w: 32 - 3 * tan(x) / tan(y) * tan(z) / tan(v)),
    "Korns-14": _korns(lambda x, y, z, v, w: 22 - 4.2 * (cos(x) - tan(y)) * tanh(z) / sin(v)),
    "Korns-15": _korns(lambda x, y, z, v, w: 12 - 6 * tan(x) / exp(y) * (log(z) - tan(v)), 2),
}
_PROBLEMS = _EASY | _HARD

EASY = tuple(_EASY)
HARD = tuple(_HARD)


def _problem(name: str) -> _Problem:
    if name not in _PROBLEMS:
        close = difflib.get_close_matches(str(name).title(), _PROBLEMS, n=1)
        hint = f"Did you mean {close[0]!r}?" if close else "See benchmarks.EASY and .HARD."
        raise ValueError(f"There is no benchmark {name!r}. {hint}")
    return _PROBLEMS[name]


def load(name: str, seed: int = 0) -> tuple[Floats, Floats, Floats, Floats]:
    """Draw a problem's data: ``X_train, y_train, X_test, y_test``.

    Args:
        name: One of :data:`EASY` or :data:`HARD`, such as ``"Koza-1"``.
        seed: Picks the sample. Different problems get different samples from one seed.
    """
    problem = _problem(name)
    rng = np.random.default_rng([checked_count("seed", seed, 0), zlib.crc32(name.encode())])
    X_train, X_test = problem.training_inputs(rng), problem.sample(problem.n_test, rng)
    return X_train, problem.target(*X_train.T), X_test, problem.target(*X_test.T)
