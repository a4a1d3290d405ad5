"""irace's sampling model: a Sobol start, parents by rank, and soft restarts."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np
from scipy.spatial import KDTree

from optuna_race.proposals._base import Draw, Round
from optuna_race.proposals._lineage import FIRST_WIDTH, Lineage, children, narrowed, shrinkage
from optuna_race.proposals._uniform import sobol_draws
from optuna_race.race._history import History


@dataclass(frozen=True, kw_only=True)
class IraceModel:
    """Lineages widen again when two candidates come within ``threshold`` on every parameter."""

    soft_restart: bool = True
    threshold: float = 1e-4

    def fit(self, history: History, round_: Round, model: Any, rng: np.random.Generator) -> Any:
        if round_.number == 0 or not round_.elites:
            return None
        lineages = narrowed(history, round_, model or {})
        if self.soft_restart:
            for elite in self._collapsed(history, round_, lineages, rng):
                lineages[str(elite)] = _widened(lineages[str(elite)], shrinkage(round_))
        return lineages

    def draws(
        self, history: History, round_: Round, model: Any, rng: np.random.Generator
    ) -> Iterator[Draw]:
        if model is None:
            return sobol_draws(history, round_, rng)
        return children(round_.elites, range(len(round_.elites), 0, -1), model, rng)

    def _collapsed(
        self, history: History, round_: Round, model: Any, rng: np.random.Generator
    ) -> set[int]:
        """The elites whose lineage repeats itself in a trial draw of the whole race."""
        if round_.realise is None or not history.axes:
            return set()
        owners = list(round_.elites)
        points = [history.points[elite] for elite in owners]
        for draw in islice(self.draws(history, round_, model, rng), round_.n_new):
            point = round_.realise(draw.choose)
            if point is not None and draw.parent is not None:
                owners.append(draw.parent)
                points.append(point)
        rows = [[point.get(name, -1.0) for name in history.axes] for point in points]
        pairs = KDTree(rows).query_pairs(self.threshold, p=np.inf)
        return {owners[index] for pair in pairs for index in pair}


def _widened(lineage: Lineage, shrink: float) -> Lineage:
    result: Lineage = {}
    for name, entry in lineage.items():
        if isinstance(entry, dict):
            result[name] = {**entry, "width": min(entry["width"] / shrink**2, FIRST_WIDTH * shrink)}
        else:
            shares = [0.9 * share + 0.1 * max(entry) for share in entry]
            result[name] = [share / sum(shares) for share in shares]
    return result
