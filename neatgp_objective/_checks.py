"""Checks of users' input. Compiled code trusts its arguments, so these come first."""

from __future__ import annotations

import numbers
import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from neatgp_objective._engine.breeding import Settings, n_worst
from neatgp_objective._engine.jit import Floats, interpreted
from neatgp_objective._primitives import FUNCTIONS

# A squared error overflows float64 near 1e154, and then no tree is better than another.
_LARGEST_TARGET = 1e150


def _finite_array(name: str, values: ArrayLike) -> Floats:
    try:
        if np.iscomplexobj(np.asarray(values)):
            raise TypeError("it is complex")
        array = np.asarray(values, dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must be a dense array of real numbers: {error}") from error
    if array.size == 0:
        raise ValueError(f"{name} is empty: its shape is {array.shape}.")
    if not np.isfinite([array.min(), array.max()]).all():
        row = np.argwhere(~np.isfinite(np.atleast_1d(array)))[0, 0]
        raise ValueError(
            f"{name} holds NaN or infinity, first in row {row}. Drop or impute such rows."
        )
    return array


def refuse_dates(X: object) -> None:
    """As a number, a date counts whatever unit its column happens to be stored in."""
    schema = getattr(X, "schema", None)
    types = getattr(X, "dtypes", getattr(schema, "types", [getattr(X, "dtype", None)]))
    if any(re.search("date|time|duration", str(kind).lower()) for kind in np.ravel([types])):
        raise ValueError(
            "X holds dates or durations, whose unit a formula cannot know. Turn them into "
            "numbers, such as seconds since 1970."
        )


def checked_inputs(X: ArrayLike, n_inputs: int | None = None) -> Floats:
    refuse_dates(X)
    array = _finite_array("X", X)
    if array.ndim != 2:
        raise ValueError(
            f"X must have the shape (rows, inputs), not {array.shape}. "
            "For a single input, pass X.reshape(-1, 1)."
        )
    if n_inputs is not None and array.shape[1] != n_inputs:
        raise ValueError(f"X has {array.shape[1]} columns, but the tree expects {n_inputs}.")
    return array


def checked_data(X: ArrayLike, y: ArrayLike) -> tuple[Floats, Floats]:
    inputs, target = checked_inputs(X), _finite_array("y", y)
    if target.shape != (len(inputs),):
        raise ValueError(
            f"y must hold one number for each row of X: expected the shape ({len(inputs)},), "
            f"got {target.shape}."
        )
    if np.abs(target).max() > _LARGEST_TARGET:
        raise ValueError(f"y exceeds {_LARGEST_TARGET:g}, so its squares overflow. Rescale it.")
    return inputs, target


def checked_weights(sample_weight: ArrayLike, n_rows: int) -> Floats:
    weights = _finite_array("sample_weight", sample_weight)
    if weights.shape not in ((), (n_rows,)):
        raise ValueError(
            f"sample_weight must hold one number for each row of X: expected the shape "
            f"({n_rows},), got {weights.shape}."
        )
    if weights.min() < 0 or weights.max() == 0:
        raise ValueError("sample_weight must have no negative weight, and not all weights zero.")
    return np.broadcast_to(weights, n_rows)


def checked_seconds(name: str, value: object) -> float:
    if isinstance(value, bool) or not isinstance(value, numbers.Real) or not float(value) > 0:
        raise ValueError(f"{name} must be a positive number of seconds, got {value!r}.")
    return float(value)


def checked_count(name: str, value: object, least: int) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < least:
        raise ValueError(f"{name} must be an integer of at least {least}, got {value!r}.")
    return int(value)


def checked_seed(seed: object) -> int | None:
    return None if seed is None else checked_count("seed", seed, 0)


def _fraction(name: str, value: object) -> float:
    if not isinstance(value, numbers.Real) or not 0 <= float(value) <= 1:
        raise ValueError(f"{name} must be a number from 0 to 1, got {value!r}.")
    return float(value)


def checked_settings(population_size: int, crossover: str, **fractions: object) -> Settings:
    if crossover not in ("subtree", "neat"):
        raise ValueError(f"crossover must be 'subtree' or 'neat', got {crossover!r}.")
    settings = Settings(
        neat_crossover=crossover == "neat",
        **{name: _fraction(name, value) for name, value in fractions.items()},
    )
    n_children = interpreted(n_worst)(settings.p_worst, population_size)
    if not 0 < n_children < population_size:
        raise ValueError(
            f"p_worst={settings.p_worst} replaces {n_children} of {population_size} trees, but a "
            "generation needs a parent and a child. Move p_worst towards 0.5 or add trees."
        )
    return settings


class Options(NamedTuple):
    settings: Settings
    population_size: int
    n_generations: int
    functions: tuple[str, ...]
    linear_scaling: bool
    cache_bytes: int


def checked_options(
    *,
    population_size: int,
    n_generations: int,
    functions: Sequence[str],
    crossover: str,
    linear_scaling: bool,
    cache_mb: int,
    **fractions: object,
) -> Options:
    """Check the keyword arguments of ``evolve``."""
    names = tuple(functions) if isinstance(functions, Sequence | np.ndarray) else ()
    if not names or not all(isinstance(name, str) and name in FUNCTIONS for name in names):
        raise ValueError(
            f"functions must be a list of names from {', '.join(FUNCTIONS)}; got {functions!r}."
        )
    if not isinstance(linear_scaling, bool | np.bool_):
        raise ValueError(f"linear_scaling must be True or False, got {linear_scaling!r}.")
    population_size = checked_count("population_size", population_size, 2)
    return Options(
        checked_settings(population_size, crossover, **fractions),
        population_size,
        checked_count("n_generations", n_generations, 0),
        names,
        bool(linear_scaling),
        checked_count("cache_mb", cache_mb, 0) << 20,
    )
