"""Reading a study's results, finished or not, from either loop."""

import copy
from typing import NamedTuple

import numpy as np
from optuna import Study
from optuna.trial import FrozenTrial, TrialState

from optuna_race._core.lockstep.state import RaceState, TrialRecord
from optuna_race._core.runs.table import Run
from optuna_race._core.statistics.ranks import best_first, mean_ranks, pareto_front
from optuna_race._core.streaming.stream import Stream
from optuna_race._study import stored
from optuna_race._study.reader import StudyReader, measured_values


class RaceSummary(NamedTuple):
    """One race, as :func:`races` lists it.

    ``kind`` is ``"race"``, or ``"pilot"`` for the runs that measure the target's speed, or
    ``"survey"`` for runs that show which instances weigh most or can be solved at all, or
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
    return _runs(StudyReader(study).changed_trials())


def elites(study: Study) -> list[FrozenTrial]:
    """The configurations that the races could not tell from the best, best first.

    Those of a finished study are ordered by their values. While it is under way they are still
    ``RUNNING``, and ordered by rank. The user attribute ``n_failed`` counts a finished elite's
    failed runs.
    """
    reader = StudyReader(study)
    source = reader.race_state() if reader.lock_step else reader.stream()
    return copy.deepcopy(elites_of(reader, source))


def elites_of(reader: StudyReader, source: RaceState | Stream) -> list[FrozenTrial]:
    if isinstance(source, RaceState):
        return _lock_step_elites(reader, source)
    return _streaming_elites(reader, source)


def best_trials(study: Study) -> list[FrozenTrial]:
    """The elites, for a caller that cannot do without."""
    found = elites(study)
    if not found:
        raise ValueError("The study has no elites yet. Run `optuna_race.optimize` on it first.")
    return found


def races(study: Study) -> list[RaceSummary]:
    """Every race of the study, with who took part and who survived."""
    reader = StudyReader(study)
    return lock_step_races(reader.race_state()) if reader.lock_step else _streaming_races(reader)


def _runs(trials: list[TrialRecord]) -> list[Run]:
    # A run that was scored anew in its candidate's later trial is still one run.
    found = {(run.candidate, run.slot): run for trial in trials for run in trial.runs}
    return sorted(found.values(), key=lambda run: (run.trial, run.slot))


def lock_step_races(state: RaceState) -> list[RaceSummary]:
    found = [
        RaceSummary(r.number, r.plan.kind, list(r.members), list(r.slots), list(r.elites))
        for r in state.races
    ]
    for number, plan, members, *_ in state.open_races:
        own = (state.table.runs.get(candidate, {}) for candidate in members)
        begun = {slot for runs in own for slot, run in runs.items() if run.race == number}
        slots = [slot for slot in plan.slots if slot in begun] + sorted(begun - set(plan.slots))
        found.append(RaceSummary(number, plan.kind, list(members), slots, []))
    return found


def _lock_step_elites(reader: StudyReader, state: RaceState) -> list[FrozenTrial]:
    trials = _trials(reader, [state.trial_of[candidate] for candidate in state.elites])
    trials = [trial for trial in trials if trial.state != TrialState.PRUNED]
    if trials and all(trial.state == TrialState.COMPLETE for trial in trials):
        trials.sort(key=lambda trial: trial.number)
        values = np.array([trial.values for trial in trials]) * reader.signs
        return [trials[index] for index in best_first(values)]
    return trials or _trials(reader, [state.trial_of[c] for c in _standings(state)])


def _standings(state: RaceState) -> list[int]:
    """The live candidates of the oldest open race who have run its best attended slot."""
    table, members = state.table, state.open_races[0].members if state.open_races else []
    alive = state.open.keys() & state.allowed(members)
    attendance = (sorted(alive.intersection(ran)) for _, ran in sorted(table.by_slot.items()))
    found = max(attendance, key=len, default=[])
    if not found:
        return []
    return [found[i] for i in best_first(mean_ranks(table.array(table.shared_slots(found), found)))]


def _streaming_elites(reader: StudyReader, stream: Stream) -> list[FrozenTrial]:
    if len(reader.signs) == 1:
        best = [
            stream.completed[c]
            for c in stream.standings(stored.elimination_of(reader.attrs).survivors)
        ]
    elif done := list(stream.completed.values()):
        values = np.array([trial.values for trial in done])
        front = np.flatnonzero(pareto_front(values))
        best = [done[front[index]] for index in best_first(values[front])]
    else:
        best = []
    nearest = [stream.nearest[1]] if stream.nearest else []
    return _trials(reader, [completed.trial for completed in best] or nearest)


def _streaming_races(reader: StudyReader) -> list[RaceSummary]:
    members: dict[int, list[TrialRecord]] = {}
    for trial in reader.changed_trials():
        if number := trial.race or (1 if trial.reports else None):
            members.setdefault(number, []).append(trial)
    return [
        RaceSummary(
            number,
            "race",
            list(dict.fromkeys(trial.candidate for trial in trials)),
            sorted({step for trial in trials for step in trial.reports}),
            list(reader.attrs.get(stored.ROUND.format(number + 1), {}).get("elites", [])),
        )
        for number, trials in sorted(members.items())
    ]


def _trials(reader: StudyReader, numbers: list[int]) -> list[FrozenTrial]:
    found = [copy.copy(trial) for trial in map(reader.store.trial, numbers) if trial is not None]
    for trial in found:
        trial.values = measured_values(trial)
    return found
