"""The one writer: from the core's types to a study, under either loop."""

import math
import uuid
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from itertools import count
from typing import Any

from optuna.distributions import BaseDistribution
from optuna.trial import TrialState

from optuna_race._core.draws import Configuration
from optuna_race._core.lockstep.plan import RaceRecord
from optuna_race._core.runs.table import Point, Run, has_cost
from optuna_race._core.trials import Ending, Exit
from optuna_race._study import stored
from optuna_race._study.interrupts import deferred_interrupts
from optuna_race._study.migrations import race_start
from optuna_race._study.optuna_internals import Store
from optuna_race._study.space import check_kind

STATES: dict[Ending, TrialState] = {
    "complete": TrialState.COMPLETE,
    "pruned": TrialState.PRUNED,
    "failed": TrialState.FAIL,
}


def reported_cost(run: Run) -> float:
    """The intermediate value. Pruners read it, so a failure must not look like a cost."""
    return float(run.cost) if has_cost(run) else math.nan


class StudyWriter:
    def __init__(self, store: Store, signs: Sequence[float]) -> None:
        self.store = store
        self._reports = len(signs) == 1
        """Optuna has no intermediate values in a study with several directions."""
        self.tag: str | None = None
        self._upgraded = False
        self._kinds: dict[str, BaseDistribution] = {}

    def uninterrupted(self) -> AbstractContextManager[None]:
        return deferred_interrupts()

    def around_runs(self) -> AbstractContextManager[None]:
        """In memory a run's writes are single assignments, too cheap to guard."""
        return nullcontext() if self.store.in_memory() else deferred_interrupts()

    def set(self, key: str, value: Any) -> None:
        stored.write_attr(self.store, key, value, upgraded=self._upgraded)
        self._upgraded = True

    def update(self, key: str, changes: Mapping[str, Any]) -> None:
        old = stored.read_attrs(self.store).get(key, {})
        if (new := old | changes) != old:
            self.set(key, new)

    def set_excluded(self, candidates: Collection[int]) -> None:
        record = stored.set_record({*candidates})
        if record != stored.read_attrs(self.store).get(stored.EXCLUDED, "0"):
            self.set(stored.EXCLUDED, record)

    def claim_trials(self) -> None:
        """Tag the trials from here on, which tells them from those copied out of other studies.

        Processes that start together may each make a tag, so a study can have several.
        """
        tags = [key for key in self.store.study_attrs() if key.startswith(stored.TAG)]
        self.tag = tags[0].removeprefix(stored.TAG) if tags else uuid.uuid4().hex[:8]
        if not tags:
            self.set(stored.TAG + self.tag, True)

    def check_kinds(self, distributions: Mapping[str, BaseDistribution]) -> None:
        for name, distribution in distributions.items():
            if self._kinds.setdefault(name, distribution) is not distribution:
                check_kind(name, self._kinds[name], distribution)

    def entry(self, race: int, **fields: Any) -> dict[str, Any]:
        entry = {"race": race, "tag": self.tag} | fields
        return {name: value for name, value in entry.items() if value is not None}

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
        params, distributions, user_attrs = configuration
        self.check_kinds(distributions)
        own = {"race": race} | user_attrs
        entry = self.entry(race, parent=parent, candidate=candidate)
        reports = {run.slot: reported_cost(run) for run in runs} if self._reports else {}
        with deferred_interrupts():
            if number is None:
                attrs = {stored.ENTRY: entry}
                return self.store.create_trial(params, distributions, own, attrs, reports)
            self._start(number)
            self.store.set_params(number, params, distributions)
            self.add_user_attrs(number, own)
            for slot, cost in reports.items():
                self.store.report(number, slot, cost)
            self.store.set_attr(number, stored.ENTRY, entry)
            return number

    def finish_trial(
        self,
        number: int,
        ending: Ending,
        values: list[float] | None,
        runs: Collection[Run],
        why: Exit,
        constraints: Mapping[str, float] = {},
    ) -> None:
        with deferred_interrupts():
            if not runs:
                self._start(number)
            # Failures are reported only now, since a report cannot be taken back after an outage.
            for run in runs:
                if not has_cost(run):
                    self.report(run._replace(trial=number))
            self.write_exit(number, runs, why, constraints)
            self.store.set_state(number, STATES[ending], values)

    def write_exit(
        self, number: int, runs: Collection[Run], why: Exit, constraints: Mapping[str, float] = {}
    ) -> None:
        """With user attributes, which the dashboard shows as columns. The user's own come first."""
        trial, n_failed = self.store.trial(number), sum(run.status != "ok" for run in runs)
        assert trial is not None
        taken = trial.user_attrs.keys() - trial.system_attrs.get(stored.EXIT, {}).get("attrs", ())
        attrs: dict[str, Any] = {"n_runs": len(runs), "n_failed": n_failed, "outcome": str(why)}
        record = why._asdict()
        if why.measured is not None:
            record["measured"] = stored.to_json_numbers(tuple(why.measured))
            attrs["measured_value"] = record["measured"][0]
        attrs = {name: value for name, value in attrs.items() if name not in taken}
        with deferred_interrupts():
            self.store.set_attr(number, stored.EXIT, record | {"attrs": list(attrs)})
            self.store.set_user_attrs(number, attrs)
            self.store.set_constraints(number, constraints)

    def add_user_attrs(self, number: int, attrs: Mapping[str, Any]) -> None:
        taken = trial.user_attrs if (trial := self.store.trial(number)) else {}
        self.store.set_user_attrs(number, {k: v for k, v in attrs.items() if k not in taken})

    def write_run(self, run: Run, doubt: int | None = None, report: bool = True) -> None:
        record = stored.run_record(run) | ({} if doubt is None else {"doubt": doubt})
        with self.around_runs():
            self.store.set_attr(run.trial, f"{stored.RUN}{run.slot}", record)
            if report and has_cost(run) and doubt is None:
                self.report(run)

    def report(self, run: Run) -> None:
        if self._reports:
            self.store.report(run.trial, run.slot, reported_cost(run))

    def begin_race(self, race: RaceRecord) -> None:
        self.set(stored.RACE_START.format(race.number), stored.start_record(race))

    def end_race(self, race: RaceRecord) -> None:
        self.set(stored.RACE_END.format(race.number), stored.end_record(race))

    def retract(self, runs: Sequence[Run], begun: Sequence[int], ended: Sequence[int]) -> None:
        """Latest first, so that a kill in between leaves a study that was once whole."""
        with deferred_interrupts():
            for number in reversed(ended):
                self.set(stored.RACE_END.format(number), None)
            for number in reversed(begun):
                self.set(stored.RACE_START.format(number), None)
            for run in reversed(runs):
                self.store.set_attr(run.trial, f"{stored.RUN}{run.slot}", None)

    def void(self, runs: Sequence[Run]) -> None:
        """Take back runs whose trials may have finished, and so cannot change."""
        attrs = self.store.study_attrs()
        key = next(key for key in map(stored.VOID.format, count()) if key not in attrs)
        self.set(key, [[run.trial, run.slot] for run in runs])

    def races(self, last: int) -> Iterator[RaceRecord]:
        attrs = stored.read_attrs(self.store)
        for number in range(last, 0, -1):
            if start := race_start(attrs, number):
                yield stored.race_of(number, start)

    def points(self, race: int) -> list[Point] | None:
        record = stored.read_attrs(self.store).get(stored.SHARED_POINTS)
        return list(record["points"]) if record and record["race"] == race else None

    def write_points(self, race: int, points: list[Point]) -> None:
        """Each race overwrites the last, so that the study's attributes stay small."""
        self.set(stored.SHARED_POINTS, {"race": race, "points": points})

    def _start(self, number: int) -> None:
        trial = self.store.trial(number)
        if trial is not None and trial.state == TrialState.WAITING:
            self.store.set_state(number, TrialState.RUNNING)
