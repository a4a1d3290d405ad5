"""The Gaussian variant of Trujillo et al. (2020): perturbed copies of uniformly chosen elites."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from optuna_race.proposals._base import Draw, Round
from optuna_race.proposals._lineage import FIRST_WIDTH, children, narrowed, shrinkage
from optuna_race.proposals._uniform import uniform_draws
from optuna_race.race._history import History


class Gaussian:
    def fit(self, history: History, round_: Round, model: Any, rng: np.random.Generator) -> Any:
        if round_.number == 0 or not round_.elites:
            return None
        model = model or {"width": FIRST_WIDTH, "lineages": {}}
        return {
            "width": model["width"] * shrinkage(round_),
            "lineages": narrowed(history, round_, model["lineages"]),
        }

    def draws(
        self, history: History, round_: Round, model: Any, rng: np.random.Generator
    ) -> Iterator[Draw]:
        if model is None:
            return uniform_draws(rng)
        weights = [1.0] * len(round_.elites)
        return children(round_.elites, weights, model["lineages"], rng, model["width"])
