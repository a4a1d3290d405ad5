"""The one reader: from a study of any format, under either loop, to the core's types."""

import math
from collections.abc import Iterator, Mapping, Sequence
from itertools import count
from typing import Any

from optuna import Study
from optuna.study import StudyDirection
from optuna.trial import FrozenTrial, TrialState

from optuna_race._core.draws import Configuration, Key
from optuna_race._core.lockstep.plan import RaceRecord
from optuna_race._core.lockstep.state import RaceState
from optuna_race._core.runs.aggregates import Aggregate, stored_aggregate
from optuna_race._core.runs.evidence import Terms
from optuna_race._core.runs.table import Axis, Point, has_cost
from optuna_race._core.streaming.stream import Stream
from optuna_race._core.trials import Ending, Exit, TrialRecord
from optuna_race._core.variant import Variant
from optuna_race._study import migrations, stored
from optuna_race._study.coordinates import locate
from optuna_race._study.optuna_internals import Store, constraints_of
from optuna_race._study.space import Space, configuration_of
from optuna_race._study.writer import STATES, StudyWriter

_ENDINGS: dict[TrialState, Ending] = {state: ending for ending, state in STATES.items()}


def signs_of(study: Study) -> tuple[float, ...]:
    """The factors that turn the study's values into costs to minimise, and back."""
    return tuple(-1.0 if d == StudyDirection.MAXIMIZE else 1.0 for d in study.directions)


def exit_of(trial: FrozenTrial) -> Exit | None:
    record = migrations.exit_record(trial)
    return None if record is None else Exit(**{n: record[n] for n in Exit._fields if n in record})


def measured_values(trial: FrozenTrial) -> list[float] | None:
    values: list[float] | None = trial.system_attrs.get(stored.EXIT, {}).get("measured")
    return trial.values if values is None else [*map(float, values)]


class StudyReader:
    """With a ``space``, candidates are read as they lie in it today, and may be excluded."""

    def __init__(self, study: Study, space: Space | None = None) -> None:
        self.store = Store(study)
        self.signs = signs_of(study)
        # Before the trials, since another process may be racing on, and races refer to trials.
        self.attrs = stored.read_attrs(self.store)
        self.setup: dict[str, Any] = self.attrs.get(stored.SETUP, {})
        self.method: dict[str, Any] = self.attrs.get(stored.METHOD, {})
        self.excluded = set() if space else stored.set_of(self.attrs.get(stored.EXCLUDED, "0"))
        self.why_excluded = ""
        self.hints: list[FrozenTrial] = []
        """Completed trials that were not raced here, such as those from ``add_trials``."""
        self._space = space
        self._own_tags: dict[str, bool] = {}
        self._n_untagged = self.attrs.get(stored.UNTAGGED, 0)
        if self.attrs.get(stored.FORMAT) == 1:
            self._n_untagged = math.inf
        voids = (self.attrs.get(stored.VOID.format(n)) for n in count())
        self._void = {(t, slot) for void in iter(voids.__next__, None) for t, slot in void}
        self._n_known = 0
        self._unfinished: list[int] = []

    @property
    def lock_step(self) -> bool:
        return bool(self.setup.get("loop") == stored.LOCK_STEP)

    @property
    def aggregates(self) -> list[Aggregate]:
        names = self.method.get("aggregates", ["mean"] * len(self.signs))
        return [stored_aggregate(name) for name in names]

    @property
    def terms(self) -> Terms:
        options = self.setup.get("options", {})
        names = "deterministic", "cutoff", "penalty", "failure_cost"
        own = {name: options[name] for name in names if name in options}
        return Terms(self.signs, self.aggregates, len(self.setup.get("instances", ())), **own)

    @property
    def baseline(self) -> Key | None:
        """The key of the configuration that the user runs today."""
        record = self.attrs.get(stored.BASELINE)
        return None if record is None else tuple(sorted(record.items()))

    def locate(self, configuration: Configuration) -> tuple[Point, dict[str, Axis]]:
        params, distributions, _ = configuration
        return locate(params, distributions, self.setup.get("ordinals", ()))

    def changed_trials(self) -> list[TrialRecord]:
        """The study's own trials: all at first, and then those that were new or unfinished."""
        first = self._n_known == 0
        trials = self.store.trials() if first else [*self._trials(self._unfinished)]
        self._n_known = len(trials) if first else self._n_known
        for trial in self._trials(count(self._n_known)):
            trials.append(trial)
            self._n_known += 1
        self._unfinished = [trial.number for trial in trials if not trial.state.is_finished()]
        own = []
        for trial in trials:
            if self._is_own(trial):
                own.append(self._record(trial, check=first))
            elif trial.state == TrialState.COMPLETE:
                self.hints.append(trial)
        return own

    def races(self) -> Iterator[tuple[RaceRecord, bool]]:
        """Those of a lock-step study, and whether each has ended."""
        for number in count(1):
            if (start := migrations.race_start(self.attrs, number)) is None:
                return
            end = self.attrs.get(stored.RACE_END.format(number))
            yield stored.race_of(number, start, end), end is not None

    def state(self) -> RaceState | Stream:
        return self.race_state() if self.lock_step else self.stream()

    def race_state(self, writer: StudyWriter | None = None) -> RaceState:
        """Of a lock-step study. A ``writer`` also reports runs that a kill left unreported."""
        state = RaceState(self.terms, self.locate, writer or StudyWriter(self.store, self.signs))
        for trial in self.changed_trials():
            state.load_trial(trial)
            for run in trial.runs if writer and trial.ending is None else ():
                if has_cost(run) and run.slot not in trial.reports:
                    writer.report(run)  # type: ignore[union-attr]
        state.excluded = self.excluded
        for race, ended in self.races():
            state.load_race(race, ended)
        return state

    def stream(
        self, variant: Variant | None = None, aggregates: Sequence[Aggregate] | None = None
    ) -> Stream:
        by_steps = self.method.get("by_steps", False)
        terms = self.terms._replace(aggregates=aggregates or self.aggregates)
        stream = Stream(terms, self.locate, variant, by_steps)
        self.update(stream)
        return stream

    def update(self, stream: Stream) -> None:
        for trial in self.changed_trials():
            if trial.ending in ("complete", "pruned"):
                stream.tell(trial, allowed=trial.candidate not in self.excluded)
            elif trial.ending is None and trial.configuration.params:
                stream.taken.add(trial.configuration.key)
        for hint in self.hints:
            stream.note_stored(hint.number, hint.values)

    def _trials(self, numbers: Any) -> Iterator[FrozenTrial]:
        for number in numbers:
            if (trial := self.store.trial(number)) is None:
                return
            yield trial

    def _is_own(self, trial: FrozenTrial) -> bool:
        if not self.setup:
            return True
        entry = stored.entry_of(trial)
        if (tag := entry.get("tag")) is None:
            return bool(trial.number < self._n_untagged and (entry or not self.lock_step))
        if tag not in self._own_tags:
            self._own_tags[tag] = stored.TAG + tag in self.store.study_attrs()
        return self._own_tags[tag]

    def _record(self, trial: FrozenTrial, check: bool) -> TrialRecord:
        entry, ending = stored.entry_of(trial), _ENDINGS.get(trial.state)
        # Without a setup, runs and candidates can only have come along from another study.
        candidate = stored.candidate_of(trial) if self.setup else trial.number
        runs, reports = stored.runs_of(trial) if self.setup else [], trial.intermediate_values
        if self._void and any((trial.number, run.slot) in self._void for run in runs):
            runs = [run for run in runs if (trial.number, run.slot) not in self._void]
            reports = _without(reports, trial.number, self._void)
            ending = ending if runs else "failed"
        # Those that describe this trial must not pass on to its candidate's next one.
        ours = (migrations.exit_record(trial) or {}).get("attrs", [])
        attrs = {
            name: value
            for name, value in trial.user_attrs.items()
            if name not in ours and (name != "race" or value != entry.get("race"))
        }
        configuration = configuration_of(trial)._replace(user_attrs=attrs)
        # A streaming trial that is not done may have only some of its parameters.
        if self._space and check and (self.lock_step or runs) and candidate == trial.number:
            if (today := self._space.today(configuration)) is None:
                self.excluded.add(candidate)
                self.why_excluded = self._space.last_refusal
            configuration = today or configuration
        return TrialRecord(
            number=trial.number,
            candidate=candidate,
            configuration=configuration,
            race=entry.get("race"),
            parent=entry.get("parent") if self.setup or entry.get("tag") is None else None,
            role=stored.role_of(trial),
            runs=runs,
            reports=reports,
            ending=ending,
            values=measured_values(trial),
            stored_values=trial.values,
            constraints=constraints_of(trial),
            doubts=stored.doubts_of(trial, runs) if ending is None else (),
        )


def _without(reports: Mapping[int, float], trial: int, void: set[Any]) -> dict[int, float]:
    return {slot: cost for slot, cost in reports.items() if (trial, slot) not in void}
