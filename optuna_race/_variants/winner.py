"""The one rule for who wins.

The winner is the finalist with the best estimate, after a small price for each change from the
baseline. The published variants take the value on their shared slots for that estimate, unless
runs have failed or there are constraints, which only the model can weigh. `study.optimize` has no
end at which to ask the model, so there the finalists are the trials that ran every slot, by value.
"""

from collections.abc import Sequence
from typing import Any

from optuna_race._core.runs.evidence import Evidence
from optuna_race._core.runs.table import has_cost
from optuna_race._core.runs.values import in_order, trial_values
from optuna_race._core.variant import Finalist
from optuna_race._model.model import Model, can_model, model_of

_MAX_EXACT = 16


def by_value(evidence: Evidence, survivors: list[int]) -> list[Finalist]:
    """Best first."""
    failed = not all(has_cost(run) for c in survivors for run in evidence.runs[c].values())
    if (failed or evidence.constraints) and can_model(evidence):
        model = model_of(evidence, None, survivors)
        rows = model.rows_of(survivors)
        if evidence.constraints or (model.criteria[0].blamed | ~model.eligible)[rows].any():
            return by_model(evidence, None, survivors, model.candidates)
        return _valued(evidence, _sharing(evidence, survivors), model)
    return _valued(evidence, _sharing(evidence, survivors), None)


def by_model(
    evidence: Evidence, settings: Any, survivors: list[int], finalists: Sequence[int]
) -> list[Finalist]:
    """The winner among the ``finalists``, and then the ``survivors`` that are no better."""
    exact = [c for c in evidence.latest_race if c in evidence.points and evidence.is_exact(c)]
    exact = best_measured(evidence, exact)[:_MAX_EXACT]
    pool = [c for c in dict.fromkeys([*survivors, *finalists, *exact]) if evidence.runs.get(c)]
    if not pool or not can_model(evidence):
        return _valued(evidence, _sharing(evidence, survivors), None)
    model = model_of(evidence, settings, pool)
    eligible = {c for c, row in model.row_of.items() if model.eligible[row]}
    # If no finalist is fit to win, those that left earlier may be.
    ranked = model.ranked([c for c in pool if c in eligible] or sorted(eligible) or pool)
    if evidence.n_objectives > 1:
        elites = [c for c in ranked if c in survivors] or ranked[:1]
        return _valued(evidence, _sharing(evidence, elites), model)
    if ranked[0] in exact and ranked[0] in eligible:
        ranked.insert(0, next(c for c in exact if c in eligible))
    winner, others = ranked[0], [c for c in survivors if c in ranked and c != ranked[0]]
    slots = evidence.shared_slots(survivors) if winner in survivors else []
    slots = slots if slots and winner not in exact else list(evidence.runs[winner])
    others = [c for c in others if all(evidence.has(c, slot) for slot in slots)]
    # Optuna goes by values, so those who were luckier than the winner on these slots are left out.
    while (found := _valued(evidence, [winner, *others], model))[0].candidate != winner:
        others.remove(found[0].candidate)
    return found


def best_measured(evidence: Evidence, candidates: list[int]) -> list[int]:
    """Of equals, the one with the fewest changes comes first."""
    origin, terms = evidence.origin.items(), evidence.terms
    candidates = sorted(candidates, key=lambda c: (len(origin - evidence.points[c].items()), c))
    values = trial_values(evidence, candidates, terms.aggregates)
    return in_order(dict(zip(candidates, values, strict=True)), terms.signs)


def _sharing(evidence: Evidence, candidates: list[int]) -> list[int]:
    """A study that ends early may have elites from races that were never compared."""
    if not candidates or evidence.shared_slots(candidates):
        return candidates
    leader = max(candidates, key=lambda c: len(evidence.runs.get(c, ())))
    kept: list[int] = []
    for candidate in candidates:
        if evidence.shared_slots([leader, *kept, candidate]):
            kept.append(candidate)
    return kept or candidates


def _valued(evidence: Evidence, elites: list[int], model: Model | None) -> list[Finalist]:
    unless = set() if all(map(evidence.is_exact, elites)) else set(evidence.picked)
    constraints: dict[int, dict[str, float]] = {candidate: {} for candidate in elites}
    for candidate in elites if model else ():
        assert model is not None
        unless |= model.excused(candidate)
        bounds = model.bounds[model.row_of[candidate]].tolist()
        constraints[candidate] = dict(zip(evidence.constraints, bounds, strict=True))
    values = trial_values(evidence, elites, evidence.terms.aggregates, unless)
    own = dict(zip(elites, values, strict=True))
    return [Finalist(c, own[c], constraints[c]) for c in in_order(own, evidence.signs)]
