"""What is in doubt about all candidates' values alike: the instances, and the luck of the runs."""

import numpy as np

from optuna_race._core.statistics.ranks import Floats
from optuna_race._model.criterion import Criterion

# So many instances as bad as the worst are taken to have gone unseen (Jeffreys' prior).
_UNSEEN = 0.5
# The model takes its own settings as known, and the search is drawn to its errors. With this factor
# on its doubt, 95% intervals hold that often on the tuning benchmark's small scenarios.
_MODEL_ERROR = 1.4


def with_common_doubt(criterion: Criterion, values: Floats, n_instances: int) -> Floats:
    """From points x draws. It changes no order, so the search has no use for it."""
    usual, rng = criterion.usual, np.random.default_rng(1)
    if criterion.aggregate.name == "rank":
        return values
    n_met = len(usual.levels)
    costs = criterion.costs(criterion.leading).reshape(-1, n_met)
    unmet = 1 - n_met / max(n_instances, n_met)
    # Similar candidates share their luck on a slot, so it is slots that count and not runs.
    n_telling = max(2, int((np.bincount(criterion.sample.slot) > 1).sum()))
    shifts = np.zeros(values.shape[1])
    for draw in range(len(shifts)):
        others = costs[:, rng.integers(n_met, size=n_met)].ravel()
        others[rng.random(len(others)) < rng.gamma(_UNSEEN) / n_met] = criterion.worst
        rows = rng.integers(len(costs), size=costs.shape)
        luck = np.take_along_axis(costs, rows, axis=0).ravel()
        base, *moved = usual.compress(
            np.array([*map(criterion.value, (costs.ravel(), others, luck))])
        )
        shifts[draw] = np.sqrt([unmet, costs.size / n_telling]) @ (np.array(moved) - base)
    scores = usual.compress(values) + shifts - np.median(shifts)
    centres = np.median(scores, axis=1, keepdims=True)
    return usual.expand(centres + _MODEL_ERROR * (scores - centres))
