"""A lock-step study as race state: read from the storage once, then kept in step with it.

Every write leaves a state from which a new process goes on to the same result.
"""

import dataclasses
from collections.abc import Mapping
from typing import Any, NamedTuple

from optuna import Study
from optuna.distributions import BaseDistribution, check_distribution_compatibility
from optuna.trial import FrozenTrial, TrialState

from optuna_race import _format
from optuna_race._coordinates import axis_of, locate
from optuna_race._costs import raced_costs, reported_cost, signs_of, tally
from optuna_race._failures import broke
from optuna_race._optuna import Store
from optuna_race._space import Configuration, Key
from optuna_race._target import Run
from optuna_race.race._history import History
from optuna_race.race._plan import ClosedRace, RacePlan


class OpenRace(NamedTuple):
    plan: RacePlan
    members: list[int]
    model: Any


class Ledger:
    def __init__(
        self, study: Study, surveyed: Mapping[str, BaseDistribution] | None = None
    ) -> None:
        self.store = Store(study)
        self.signs = signs_of(study)
        attrs = _format.read_attrs(self.store)
        self._ordinals = attrs[_format.SETUP]["ordinals"]
        self.history = History(len(self.signs))
        for name, distribution in (surveyed or {}).items():
            self.history.axes[name] = axis_of(name, distribution, self._ordinals)
        self.races: list[ClosedRace] = []
        self.current: OpenRace | None = None
        self.n_done = 0
        self.configurations: dict[int, Configuration] = {}
        self.raced: dict[Key, int] = {}
        self.trial_of: dict[int, int] = {}
        """Each candidate's latest trial."""
        self.open: set[int] = set()
        self.runs: dict[int, dict[int, Run]] = {}
        self.n_runs = 0
        self.target_time = 0.0
        self.target_works = False
        self._last_race_with_runs = 0
        self._parents: dict[int, int | None] = {}
        self._kinds: dict[str, BaseDistribution] = {}
        self._unreported: list[Run] = []
        for trial in self.store.trials():
            if _format.ENTRY in trial.system_attrs:
                self._read_trial(trial)
        self._check_kinds(surveyed or {})
        while start := attrs.get(_format.RACE_START.format(self.race_number)):
            self._begin(OpenRace(RacePlan(**start["plan"]), start["members"], start["model"]))
            end = attrs.get(_format.RACE_END.format(self.race_number))
            if end is None:
                break
            self._end(**end)

    @property
    def race_number(self) -> int:
        """Of the race under way, or the next; from 1."""
        return len(self.races) + 1

    @property
    def elites(self) -> list[int]:
        return [*self.races[-1].elites, *self.races[-1].plan.parked] if self.races else []

    @property
    def n_idle_races(self) -> int:
        """The latest races that only went over results already known."""
        return len(self.races) - self._last_race_with_runs

    def closed_with(self, candidate: int, values: list[float] | None) -> bool:
        """Whether an earlier call has already finished this elite with this very result."""
        trial = self.store.trial(self.trial_of[candidate])
        assert trial is not None
        return trial.state in (TrialState.COMPLETE, TrialState.FAIL) and trial.values == values

    def repair(self) -> None:
        """Report the runs that a kill separated from their intermediate value."""
        for run in self._unreported:
            self._report(run)

    def enter(self, configuration: Configuration, parent: int | None) -> int:
        """Open a trial for a new candidate."""
        self._check_kinds(configuration.distributions)
        number = self._create_trial(configuration, {"parent": parent}, {})
        self._note_trial(number, number, configuration, parent)
        return number

    def adopt(self, number: int, configuration: Configuration) -> int:
        """Make an enqueued trial a candidate, or the latest trial of one that it repeats."""
        candidate = self.raced.get(configuration.key, number)
        self.store.set_params(number, configuration.params, configuration.distributions)
        self.store.set_user_attrs(number, {"race": self.race_number} | configuration.user_attrs)
        for slot, cost in self._reported_costs(candidate).items():
            self.store.report(number, slot, cost)
        self.store.set_attr(
            number, _format.ENTRY, {"race": self.race_number, "candidate": candidate}
        )
        self._note_trial(candidate, number, configuration, None)
        return candidate

    def reopen(self, candidate: int) -> None:
        """A finished trial cannot change, so its candidate goes on in a new one."""
        if candidate not in self.open:
            configuration, old = self.configurations[candidate], self._reported_costs(candidate)
            number = self._create_trial(configuration, {"candidate": candidate}, old)
            self._note_trial(candidate, number, configuration, None)

    def record(self, run: Run) -> None:
        _format.write_run(self.store, run)
        self._note_run(run)
        self._report(run)

    def close(
        self, candidate: int, state: TrialState, values: list[float] | None, outcome: str
    ) -> None:
        number = self.trial_of[candidate]
        self.store.set_user_attrs(number, tally(self.runs[candidate].values(), outcome))
        self.store.set_state(number, state, values)
        self.open.remove(candidate)

    def begin_race(self, plan: RacePlan, members: list[int], model: Any) -> OpenRace:
        record = {"plan": dataclasses.asdict(plan), "members": members, "model": model}
        self.store.set_study_attr(_format.RACE_START.format(self.race_number), record)
        return self._begin(OpenRace(plan, members, model))

    def end_race(self, slots: list[int], elites: list[int], n_runs: int) -> None:
        record: dict[str, Any] = {"slots": slots, "elites": elites, "n_runs": n_runs}
        self.store.set_study_attr(_format.RACE_END.format(self.race_number), record)
        self._end(**record)

    def _begin(self, race: OpenRace) -> OpenRace:
        # Candidates join the history only here: those of a race that was killed while it was being
        # drawn must not influence its second drawing.
        for candidate in race.members:
            if candidate not in self.history.points:
                params, distributions, _ = configuration = self.configurations[candidate]
                point, axes = locate(params, distributions, self._ordinals)
                self.history.add_candidate(candidate, point, axes, self._parents[candidate])
                self.raced[configuration.key] = candidate
        self.current = race
        return race

    def _end(self, slots: list[int], elites: list[int], n_runs: int) -> None:
        assert self.current is not None
        plan, members, model = self.current
        self.races.append(ClosedRace(plan, members, slots, elites, n_runs, model))
        self.n_done += plan.kind == "race"
        self.current = None

    def _read_trial(self, trial: FrozenTrial) -> None:
        candidate = _format.candidate_of(trial)
        parent = trial.system_attrs[_format.ENTRY].get("parent")
        self._note_trial(candidate, trial.number, Configuration.of(trial), parent)
        if trial.state.is_finished():
            self.open.remove(candidate)
        for run in _format.read_runs(trial):
            self._note_run(run)
            if candidate in self.open and run.slot not in trial.intermediate_values:
                self._unreported.append(run)

    def _check_kinds(self, distributions: Mapping[str, BaseDistribution]) -> None:
        """Optuna makes this check in ``suggest_*``, which our trials do not go through."""
        for name, distribution in distributions.items():
            try:
                check_distribution_compatibility(
                    self._kinds.setdefault(name, distribution), distribution
                )
            except ValueError as error:
                raise ValueError(
                    f"The parameter {name!r} must keep its kind, scale and choices throughout a "
                    f"study; give the new version another name. {error}"
                ) from None

    def _create_trial(
        self, configuration: Configuration, entry: dict[str, Any], reported: dict[int, float]
    ) -> int:
        params, distributions, user_attrs = configuration
        own = {k: v for k, v in user_attrs.items() if k not in tally([], "")}
        attrs = {_format.ENTRY: {"race": self.race_number} | entry}
        own["race"] = self.race_number
        return self.store.create_trial(params, distributions, own, attrs, reported)

    def _note_trial(
        self, candidate: int, number: int, configuration: Configuration, parent: int | None
    ) -> None:
        self.configurations.setdefault(candidate, configuration)
        self._kinds.update(configuration.distributions)
        self._parents.setdefault(candidate, parent)
        self.runs.setdefault(candidate, {})
        self.trial_of[candidate] = number
        self.open.add(candidate)

    def _note_run(self, run: Run) -> None:
        runs = self.runs[run.candidate]
        if run.slot not in runs:
            self.n_runs += 1
            self._last_race_with_runs = max(self._last_race_with_runs, run.race)
            self.target_time += run.time
        runs[run.slot] = run
        self.target_works = self.target_works or not broke(run)
        self.history.add_cost(run.candidate, run.slot, raced_costs(run, self.signs))
        if run.status == "capped":
            self.history.capped.add((run.candidate, run.slot))

    def _reported_costs(self, candidate: int) -> dict[int, float]:
        runs = self.runs.get(candidate, {}) if len(self.signs) == 1 else {}
        return {slot: reported_cost(run) for slot, run in runs.items()}

    def _report(self, run: Run) -> None:
        if len(self.signs) == 1:
            self.store.report(run.trial, run.slot, reported_cost(run))
