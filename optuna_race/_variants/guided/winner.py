"""Picking the winner among a closing race's survivors."""

import numpy as np

from optuna_race._core.runs.values import comparable, priced, values_of
from optuna_race._core.statistics.interval import margin_of_error
from optuna_race._core.statistics.ranks import Floats, Mask
from optuna_race._core.variant import Evidence
from optuna_race._variants.guided.model import Model, one_thread

# On this many slots the finalists' own values say more than the model does.
_DECISIVE_SLOTS = 100
_CONFIDENCE = 0.99
_LIKELY, _SURE = 0.9, 0.95
# A study whose closing race is this short has met too few rare runs for "likely" to be enough.
_FEW_SLOTS = 12


def best_by_value(costs: Floats, evidence: Evidence) -> Mask:
    """The candidates (columns) that have the best value so far on some objective."""
    values = values_of(priced(costs), evidence.signs, evidence.aggregates) * evidence.signs
    best = np.zeros(len(values), dtype=bool)
    best[np.nan_to_num(values, nan=np.inf).argmin(axis=0)] = True
    return best


def with_winner_first(evidence: Evidence, survivors: list[int], model: Model | None) -> list[int]:
    """``survivors`` are in the ``model``'s order, which knows far more than one race does.

    Its favourite wins, unless the race shows another to be clearly better. Optuna goes by values,
    so those who were luckier than the winner on these slots are left out.
    """
    slots, costs = comparable(evidence, survivors)
    if evidence.n_objectives > 1 or len(survivors) < 2 or not slots:
        return survivors

    def values(rows: np.ndarray) -> Floats:
        found = values_of(costs[rows], evidence.signs, evidence.aggregates) * evidence.signs
        return np.asarray(np.nan_to_num(found[:, 0], nan=np.inf))

    own, rng = values(np.arange(len(slots))), np.random.default_rng(0)
    n_failed = [sum(evidence.runs[c][s].status != "ok" for s in slots) for c in survivors]
    winner = best = int(own.argmin())
    if model is not None and len(slots) < _DECISIVE_SLOTS and n_failed[0] <= n_failed[best]:
        gap = lambda rows: values(rows)[[0, best]] @ np.array([[1.0], [-1.0]])  # noqa: E731
        margin = margin_of_error(gap, np.array(slots), _CONFIDENCE, rng) if best else 0
        winner = best if own[0] - own[best] > margin else 0
    if evidence.baseline in survivors:
        baseline = survivors.index(evidence.baseline)
        pair = [survivors[winner], survivors[baseline]]
        # A short race says little where rare runs or rare instances decide.
        too_short = model and len(slots) < _DECISIVE_SLOTS and model.objectives[0].rare_runs_decide
        doubt = (_SURE if len(slots) < _FEW_SLOTS else _LIKELY) if too_short else 0
        needed = _SURE if own[baseline] <= own[winner] else doubt
        if needed and (model is None or _chance_of_better(model, pair, rng) < needed):
            winner = baseline
    # Optuna gives a tie to the first trial, which may not be the baseline's.
    tie_stays = survivors[winner] != evidence.baseline
    rest = [i for i in np.argsort(own, kind="stable").tolist() if i != winner]
    rest = [i for i in rest if own[i] > own[winner] or (tie_stays and own[i] == own[winner])]
    return [survivors[index] for index in [winner, *rest]]


def _chance_of_better(model: Model, pair: list[int], rng: np.random.Generator) -> float:
    """That the first is better than the second."""
    rows = model.layout.rows[np.searchsorted(model.candidates, pair)]
    with one_thread():
        return model.objectives[0].chance_of_better(model.layout.features(rows), rng)
