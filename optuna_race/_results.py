"""Reading a study's results, finished or not, from either loop."""

import copy
from typing import NamedTuple

import numpy as np
from optuna import Study
from optuna.trial import FrozenTrial, TrialState

from optuna_race import _format
from optuna_race._costs import signs_of
from optuna_race._lockstep.ledger import Ledger
from optuna_race._optuna import Store
from optuna_race._streaming.stream import Stream
from optuna_race._target import Run
from optuna_race.race._ranks import best_first, mean_ranks


class RaceSummary(NamedTuple):
    """One race, as :func:`races` lists it.

    ``kind`` is ``"race"``, or ``"pilot"`` for the runs that measure the target's speed, or
    ``"final"`` for a last comparison of elites. ``elites`` are candidates, best first; a race
    under way has none yet.
    """

    number: int
    kind: str
    candidates: list[int]
    slots: list[int]
    elites: list[int]


def runs(study: Study) -> list[Run]:
    """Every run of the study, by trial and then by slot."""
    store = Store(study)
    _format.read_attrs(store)
    found: dict[tuple[int, int], Run] = {}
    for trial in store.trials():
        # A run that was scored anew in its candidate's later trial is still one run.
        found.update(((run.candidate, run.slot), run) for run in _format.read_runs(trial))
    return sorted(found.values(), key=lambda run: (run.trial, run.slot))


def elites(study: Study) -> list[FrozenTrial]:
    """The configurations that the races could not tell from the best, best first.

    Those of a finished study are ordered by their values. While it is under way they are still
    ``RUNNING``, and ordered by rank. The user attribute ``n_failed`` counts a finished elite's
    failed runs.
    """
    trials = _lock_step_elites(Ledger(study)) if _is_lock_step(study) else _streaming_elites(study)
    return _in_order(study, trials)


def _in_order(study: Study, trials: list[FrozenTrial]) -> list[FrozenTrial]:
    if trials and all(trial.state == TrialState.COMPLETE for trial in trials):
        trials.sort(key=lambda trial: trial.number)
        values = np.array([trial.values for trial in trials]) * signs_of(study)
        trials = [trials[index] for index in best_first(values)]
    return copy.deepcopy(trials)


def best_trials(study: Study) -> list[FrozenTrial]:
    """The elites, for a caller that cannot do without."""
    found = elites(study)
    if not found:
        raise ValueError("The study has no elites yet. Run `optuna_race.optimize` on it first.")
    return found


def races(study: Study) -> list[RaceSummary]:
    """Every race of the study, with who took part and who survived."""
    if not _is_lock_step(study):
        return _streaming_races(study)
    return copy.deepcopy(_lock_step_races(Ledger(study)))


def read_all(study: Study) -> tuple[list[FrozenTrial], list[RaceSummary], list[Run]]:
    """The elites, races and runs, from one reading where that saves time. Leave them unchanged."""
    if not _is_lock_step(study):
        # Another process may be racing on, so each is read before those that it refers to.
        return elites(study), races(study), runs(study)
    ledger = Ledger(study)
    made = [run for own in ledger.runs.values() for run in own.values()]
    return _in_order(study, _lock_step_elites(ledger)), _lock_step_races(ledger), made


def _lock_step_races(ledger: Ledger) -> list[RaceSummary]:
    found = [
        RaceSummary(number, race.plan.kind, race.members, race.slots, race.elites)
        for number, race in enumerate(ledger.races, 1)
    ]
    if ledger.current is not None:
        plan, members, _ = ledger.current
        number = ledger.race_number
        begun = {s for c in members for s, run in ledger.runs[c].items() if run.race == number}
        slots = [slot for slot in plan.slots if slot in begun] + sorted(begun - set(plan.slots))
        found.append(RaceSummary(number, plan.kind, members, slots, []))
    return found


def _is_lock_step(study: Study) -> bool:
    setup = _format.read_attrs(Store(study)).get(_format.SETUP, {})
    return bool(setup.get("loop") == _format.LOCK_STEP)


def _lock_step_elites(ledger: Ledger) -> list[FrozenTrial]:
    trials = [ledger.store.trial(ledger.trial_of[candidate]) for candidate in ledger.elites]
    kept = [t for t in trials if t is not None and t.state != TrialState.PRUNED]
    if not kept:
        trials = [ledger.store.trial(ledger.trial_of[c]) for c in _standings(ledger)]
        kept = [trial for trial in trials if trial is not None]
    return kept


def _standings(ledger: Ledger) -> list[int]:
    """The live candidates of the race under way who have run its best attended slot."""
    history = ledger.history
    alive = ledger.open.intersection(ledger.current.members if ledger.current else ())
    fields = (sorted(alive.intersection(ran)) for _, ran in sorted(history.by_slot.items()))
    field = max(fields, key=len, default=[])
    if not field:
        return []
    scores = mean_ranks(history.table(history.shared_slots(field), field))
    return [field[index] for index in best_first(scores)]


def _streaming_elites(study: Study) -> list[FrozenTrial]:
    stream = Stream(study)
    stream.refresh(study)
    if len(stream.signs) > 1:
        return study.best_trials
    trials = {candidate: stream.completed[candidate] for candidate in stream.elites(study)}
    if stream.best is not None:
        trials[_format.candidate_of(stream.best)] = stream.best
    return list(trials.values())


def _streaming_races(study: Study) -> list[RaceSummary]:
    store = Store(study)
    attrs = store.study_attrs()
    members: dict[int, list[FrozenTrial]] = {}
    for trial in store.trials():
        default = 1 if trial.intermediate_values else None
        if number := trial.system_attrs.get(_format.ENTRY, {}).get("race", default):
            members.setdefault(number, []).append(trial)
    return [
        RaceSummary(
            number,
            "race",
            list(dict.fromkeys(map(_format.candidate_of, trials))),
            sorted({step for trial in trials for step in trial.intermediate_values}),
            list(attrs.get(_format.ROUND.format(number + 1), {}).get("elites", [])),
        )
        for number, trials in sorted(members.items())
    ]
