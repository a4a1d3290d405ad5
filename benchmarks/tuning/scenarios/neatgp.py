"""neat-GP on small runs. The cost is the training error over the spread of the target."""

from typing import Any

import numpy as np

from benchmarks.tuning.space import Scenario, real
from neatgp_objective import benchmarks, evolve

PARAMETERS = (
    real("p_crossover", 0, 1),
    real("beta", 0, 1),
    real("h", 0.01, 1),
    real("p_worst", 0.05, 0.95),
)


def make_instance(rng: np.random.Generator) -> Any:
    names = [name for name in benchmarks.EASY if len(benchmarks.load(name)[0]) <= 20]
    return benchmarks.load(str(rng.choice(names)), seed=int(rng.integers(2**31)))[:2]


def solve(settings: Any, instance: Any, seed: int, bound: float) -> float:
    options = dict(zip(settings.dtype.names, settings.item(), strict=True))
    result = evolve(*instance, **options, population_size=20, n_generations=15, seed=seed)
    return float(result.train_rmse / np.std(instance[1]))


SCENARIO = Scenario(PARAMETERS, solve, make_instance)
