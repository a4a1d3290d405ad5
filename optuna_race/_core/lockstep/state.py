"""A lock-step study's candidates, runs and races, and the writes that keep a study in step.

Every write leaves a state from which a new process goes on to the same result.
"""

from collections.abc import Collection, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Protocol

from optuna_race._core.draws import Configuration, Key, Locator
from optuna_race._core.lockstep.plan import RaceRecord
from optuna_race._core.runs.evidence import Terms
from optuna_race._core.runs.outage import Doubt
from optuna_race._core.runs.table import Run, RunTable
from optuna_race._core.runs.values import in_order
from optuna_race._core.statistics.ranks import best_first, mean_ranks
from optuna_race._core.trials import Ending, Exit, TrialRecord


class Writer(Protocol):
    def uninterrupted(self) -> AbstractContextManager[None]:
        """Holds Ctrl-C back, so that the state and the study change together."""

    def open_trial(
        self,
        configuration: Configuration,
        race: int,
        *,
        parent: int | None = None,
        candidate: int | None = None,
        runs: Collection[Run] = (),
        number: int | None = None,
    ) -> int:
        """``candidate`` and ``runs`` are those that it takes over; ``number``, an enqueued one."""

    def finish_trial(
        self,
        number: int,
        ending: Ending,
        values: list[float] | None,
        runs: Collection[Run],
        why: Exit,
        constraints: Mapping[str, float] = {},
    ) -> None: ...

    def write_run(self, run: Run, doubt: int | None = None) -> None: ...

    def begin_race(self, race: RaceRecord) -> None: ...

    def end_race(self, race: RaceRecord) -> None: ...

    def retract(self, runs: Sequence[Run], begun: Sequence[int], ended: Sequence[int]) -> None:
        """Erase these runs, the beginnings of some races and the ends of others."""


class RaceState:
    def __init__(self, terms: Terms, locate: Locator, writer: Writer) -> None:
        self.table = RunTable(terms.signs, terms.set_price)
        self.races: list[RaceRecord] = []
        """Those that have ended. They end in the order in which they began."""
        self.open_races: list[RaceRecord] = []
        self.n_done = 0
        """Without pilots and finals."""
        self.configurations: dict[int, Configuration] = {}
        self.raced: dict[Key, int] = {}
        self.excluded: set[int] = set()
        """Candidates that the search space has lost since they were drawn."""
        self.trial_of: dict[int, int] = {}
        """Each candidate's latest trial."""
        self.open: dict[int, int] = {}
        """The candidates whose trial is open, with the race that it was opened for."""
        self.final_values: dict[int, list[float] | None] = {}
        """Of the candidates whose latest trial was finished as an elite."""
        self.final_constraints: dict[int, Mapping[str, float]] = {}
        self.completed: dict[int, list[float]] = {}
        """By trial that an earlier call completed, the values that Optuna goes by."""
        self.doubts: list[Doubt] = []
        """The failures that no success had followed when the study was read."""
        self._parents: dict[int, int | None] = {}
        self._locate = locate
        self._writer = writer

    @property
    def next_race(self) -> int:
        return len(self.races) + len(self.open_races) + 1

    @property
    def elites(self) -> list[int]:
        if not self.races:
            return []
        # A race that was stopped before its first slot hands on elites who may also be parked.
        return self.allowed([*dict.fromkeys([*self.races[-1].elites, *self.races[-1].plan.parked])])

    def standings(self) -> list[int]:
        """The elites, best first. Until there are any, those who lead the oldest open race."""
        values = self.final_values
        elites = [c for c in self.elites if c in self.open or c in values]
        if elites and all(map(values.get, elites)):
            elites.sort(key=lambda c: self.trial_of[c])
            return in_order({c: values[c] for c in elites}, self.table.signs)
        if elites or not self.open_races:
            return elites
        table, alive = self.table, self.open.keys() & self.allowed(self.open_races[0].members)
        attendance = (sorted(alive.intersection(ran)) for _, ran in sorted(table.by_slot.items()))
        if not (found := max(attendance, key=len, default=[])):
            return []
        ranks = mean_ranks(table.array(table.shared_slots(found), found))
        return [found[index] for index in best_first(ranks)]

    def allowed(self, candidates: Sequence[int]) -> list[int]:
        return [candidate for candidate in candidates if candidate not in self.excluded]

    def load_trial(self, trial: TrialRecord) -> None:
        self._note_trial(trial.candidate, trial.number, trial.configuration, trial.parent)
        self.open[trial.candidate] = trial.race or 0
        if trial.ending is not None:
            self._note_finish(trial.candidate, trial.ending, trial.values)
        if trial.ending == "complete" and trial.stored_values:
            self.completed[trial.number] = trial.stored_values
        self.doubts += trial.doubts
        self.final_constraints[trial.candidate] = trial.constraints
        for run in trial.runs:
            self.table.add(run)

    def load_race(self, race: RaceRecord, ended: bool) -> None:
        # Candidates get their points only here: those of a race that was killed while it was being
        # drawn must not influence its second drawing.
        for candidate in self.allowed(race.members):
            if candidate not in self.table.points:
                configuration = self.configurations[candidate]
                point, axes = self._locate(configuration)
                self.table.add_candidate(candidate, point, axes, self._parents[candidate])
                self.raced[configuration.key] = candidate
        self.n_done += race.plan.kind == "race"
        (self.races if ended else self.open_races).append(race)

    def enter(self, configuration: Configuration, parent: int | None) -> int:
        """Open a trial for a new candidate."""
        number = self._writer.open_trial(configuration, self.next_race, parent=parent)
        self._note_trial(number, number, configuration, parent)
        return number

    def reopen(self, candidate: int, enqueued: int | None = None) -> None:
        """A finished trial cannot change, so its candidate goes on in a new or an enqueued one."""
        if candidate not in self.open or enqueued is not None:
            configuration, runs = self.configurations[candidate], self.table.runs.get(candidate, {})
            number = self._writer.open_trial(
                configuration,
                self.next_race,
                candidate=candidate,
                runs=runs.values(),
                number=enqueued,
            )
            self._note_trial(candidate, number, configuration, None)

    def adopt(self, number: int, configuration: Configuration) -> int:
        """Make an enqueued trial a candidate, or the latest trial of one that it repeats."""
        candidate = self.raced.get(configuration.key, number)
        self.configurations[candidate] = configuration
        self.reopen(candidate, number)
        return candidate

    def turn_away(self, number: int, reason: str) -> None:
        """For an enqueued trial that never becomes a candidate."""
        self._writer.finish_trial(number, "pruned", None, (), Exit(reason))

    def record(self, run: Run, doubt: int | None = None) -> None:
        """A failure in ``doubt`` is stored as such, so that a kill cannot make it real."""
        self._writer.write_run(run, doubt)
        self.table.add(run)

    def confirm(self, run: Run) -> None:
        self._writer.write_run(self.table.runs[run.candidate][run.slot])

    def close(
        self,
        candidate: int,
        ending: Ending,
        values: list[float] | None,
        why: Exit,
        constraints: Mapping[str, float] = {},
    ) -> None:
        number, runs = self.trial_of[candidate], self.table.runs.get(candidate, {}).values()
        with self._writer.uninterrupted():
            self._writer.finish_trial(number, ending, values, runs, why, constraints)
            self._note_finish(candidate, ending, why.measured or values)
            self.final_constraints[candidate] = constraints

    def begin_race(self, race: RaceRecord) -> None:
        with self._writer.uninterrupted():
            self._writer.begin_race(race)
            self.load_race(race, ended=False)

    def end_race(self, race: RaceRecord) -> None:
        with self._writer.uninterrupted():
            self._writer.end_race(race)
            del self.open_races[0]
            self.races.append(race)

    def revise_elites(self, elites: list[int]) -> None:
        with self._writer.uninterrupted():
            self.races[-1] = self.races[-1]._replace(elites=elites)
            self._writer.end_race(self.races[-1])

    def note_retired(self, trials: set[int]) -> None:
        """They were complete, and are now pruned."""
        for candidate in [c for c in self.final_values if self.trial_of[c] in trials]:
            del self.final_values[candidate]

    def retract(self, runs: Sequence[Run]) -> list[int]:
        """Take these runs out of the study, with all that was decided on them.

        Returns the races that are gone. The state is out of date afterwards: read it again.
        """
        if not runs:
            return []
        first = min(run.race for run in runs)
        begun = [r.number for r in [*self.races, *self.open_races] if r.n_known >= first]
        self._writer.retract(runs, begun, [race.number for race in self.races[first - 1 :]])
        return begun

    def _note_trial(
        self, candidate: int, number: int, configuration: Configuration, parent: int | None
    ) -> None:
        self.configurations.setdefault(candidate, configuration)
        self._parents.setdefault(candidate, parent)
        self.trial_of[candidate] = number
        self.open[candidate] = self.next_race
        self.final_values.pop(candidate, None)

    def _note_finish(self, candidate: int, ending: Ending, values: list[float] | None) -> None:
        del self.open[candidate]
        if ending != "pruned":
            self.final_values[candidate] = values
