"""Reading a study's results, finished or not, from either loop."""

import copy
from typing import NamedTuple

from optuna import Study
from optuna.trial import FrozenTrial

from optuna_race._core.lockstep.state import RaceState
from optuna_race._core.runs.table import Run
from optuna_race._core.streaming.stream import Stream
from optuna_race._core.trials import TrialRecord
from optuna_race._study import migrations, stored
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
    trials = StudyReader(study).changed_trials()
    # A run that was scored anew in its candidate's later trial is still one run.
    found = {(run.candidate, run.slot): run for trial in trials for run in trial.runs}
    return sorted(found.values(), key=lambda run: (run.trial, run.slot))


def elites(study: Study) -> list[FrozenTrial]:
    """The configurations that the races could not tell from the best, best first.

    Those of a finished study are ordered by their values. While it is under way they are still
    ``RUNNING``, and ordered by rank. The user attribute ``n_failed`` counts a finished elite's
    failed runs.
    """
    reader = StudyReader(study)
    return copy.deepcopy(elites_of(reader, reader.state()))


def elites_of(reader: StudyReader, source: RaceState | Stream) -> list[FrozenTrial]:
    """Their trials, with the values that they measured."""
    if isinstance(source, RaceState):
        numbers = [source.trial_of[candidate] for candidate in source.standings()]
    else:
        best = source.standings(stored.elimination_of(reader.attrs).survivors)
        numbers = [source.completed[candidate].trial for candidate in best]
        numbers = numbers or ([source.nearest[1]] if source.nearest else [])
    found = [copy.copy(trial) for trial in map(reader.store.trial, numbers) if trial is not None]
    for trial in found:
        trial.values = measured_values(trial)
    return found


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


def _streaming_races(reader: StudyReader) -> list[RaceSummary]:
    members: dict[int, list[TrialRecord]] = {}
    for trial in reader.changed_trials():
        if number := trial.race or (1 if trial.reports else None):
            members.setdefault(number, []).append(trial)
    found = []
    for number, trials in sorted(members.items()):
        candidates = list(dict.fromkeys(trial.candidate for trial in trials))
        slots = sorted({step for trial in trials for step in trial.reports})
        # Its elites are those that the next race carries.
        start = migrations.race_start(reader.attrs, number + 1)
        carried = stored.race_of(number + 1, start).plan.carried if start else []
        found.append(RaceSummary(number, "race", candidates, slots, list(carried)))
    return found
