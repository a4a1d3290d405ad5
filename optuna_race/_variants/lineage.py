"""A distribution around each elite, which narrows race by race and passes on to its children."""

from collections.abc import Iterator, Sequence
from statistics import NormalDist
from typing import Any

import numpy as np

from optuna_race._core.draws import Chooser, Draw
from optuna_race._core.runs.table import Axis, RunTable
from optuna_race._core.variant import Round

Lineage = dict[str, Any]
"""Per parameter ``{"centre": ..., "width": ...}``, or a categorical's list of probabilities."""

FIRST_WIDTH = 0.5
_MIN_WIDTH = 1e-12
_NORMAL = NormalDist()


def shrinkage(round_: Round) -> float:
    """The factor on every width that divides the volume searched by the number of draws."""
    return float(max(1, round_.n_new) ** (-1 / max(1, round_.n_parameters)))


def narrowed(table: RunTable, round_: Round, lineages: dict[str, Lineage]) -> dict[str, Lineage]:
    """The elites' lineages, from those of the race before; keyed by text, as JSON has it."""
    result = {}
    for elite in round_.elites:
        inherited = lineages.get(str(elite)) or lineages.get(str(table.parents.get(elite))) or {}
        lineage = dict(inherited)
        for name, coordinate in table.points[elite].items():
            axis = table.axes[name]
            if axis.ordered:
                width = inherited.get(name, {"width": FIRST_WIDTH})["width"] * shrinkage(round_)
                lineage[name] = {"centre": coordinate, "width": width}
            else:
                lineage[name] = _leaning(inherited.get(name), axis, coordinate, round_)
        result[str(elite)] = lineage
    return result


def _leaning(old: list[float] | None, axis: Axis, coordinate: float, round_: Round) -> list[float]:
    shares = np.array(old or [1 / axis.levels] * axis.levels) * (1 - round_.progress)
    shares[axis.level(coordinate)] += round_.progress
    # The ceiling leaves the other levels a chance.
    shares = np.minimum(shares, 0.2 ** (1 / max(1, round_.n_parameters)))
    return [float(share) for share in shares / shares.sum()]


def children(
    elites: Sequence[int],
    weights: Sequence[float],
    lineages: dict[str, Lineage],
    rng: np.random.Generator,
    width: float | None = None,
) -> Iterator[Draw]:
    """Draws around parents chosen by weight; ``width`` replaces the lineages' own."""
    while True:
        parent = elites[_pick(weights, rng)]
        yield Draw(_around(lineages[str(parent)], rng, width), parent)


def _around(lineage: Lineage, rng: np.random.Generator, width: float | None) -> Chooser:
    def choose(name: str, axis: Axis) -> float:
        entry = lineage.get(name)
        if axis.ordered and isinstance(entry, dict):
            return truncated_normal(entry["centre"], width or entry["width"], rng)
        if not axis.ordered and isinstance(entry, list) and len(entry) == axis.levels:
            return axis.centre(_pick(entry, rng))
        return rng.random()

    return choose


def _pick(weights: Sequence[float], rng: np.random.Generator) -> int:
    # Ten times faster than rng.choice on lists this short.
    left = rng.random() * sum(weights)
    for index, weight in enumerate(weights):
        left -= weight
        if left < 0:
            return index
    return len(weights) - 1


def truncated_normal(centre: float, width: float, rng: np.random.Generator) -> float:
    """Within [0, 1]. Clipping instead would pile candidates up on the bounds."""
    width = max(width, _MIN_WIDTH)
    low, high = _NORMAL.cdf(-centre / width), _NORMAL.cdf((1 - centre) / width)
    quantile = min(max(low + rng.random() * (high - low), 1e-16), 1 - 1e-16)
    return min(max(centre + width * _NORMAL.inv_cdf(quantile), 0.0), 1.0)
