"""A study as the figures read it: once, however many figures are drawn."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from optuna import Study
from optuna.trial import FrozenTrial, TrialState

from optuna_race._analysis.ablation import Ablation
from optuna_race._analysis.change_table import estimated_changes
from optuna_race._analysis.estimates import TAILS, Estimator
from optuna_race._analysis.export import cost_columns
from optuna_race._analysis.importances import shares
from optuna_race._analysis.record import StudyRecord
from optuna_race._analysis.results import RaceSummary, lock_step_races, races, runs
from optuna_race._analysis.summary import Summary
from optuna_race._analysis.validate import Validation
from optuna_race._core.checks import check_count
from optuna_race._core.lockstep.state import RaceState
from optuna_race._core.runs.aggregates import title_of
from optuna_race._core.runs.table import Run, minimised
from optuna_race._core.streaming.stream import stand_in
from optuna_race._core.trials import Exit
from optuna_race._study import stored
from optuna_race._study.optuna_internals import Store
from optuna_race._study.reader import exit_of
from optuna_race.visualization._sheet import NothingToShow, Sheet, blank, label

if TYPE_CHECKING:
    from plotly.graph_objects import Figure

Studies = Study | Sequence[Study] | Mapping[str, Study]

NO_RUNS = "No race has run a slot yet."


class Lane(NamedTuple):
    """One candidate's part in one race."""

    candidate: int
    trial: int
    runs: dict[int, Run]
    """By slot, up to where it left."""
    outcome: str
    elite: bool


class View:
    def __init__(self, study: Study) -> None:
        if not isinstance(study, Study):
            raise TypeError(f"Expected an Optuna study, but got {study!r:.80}.")
        self.study = study
        self.record = record = StudyRecord(study)
        self.signs, self.attrs, self.setup = (
            record.table.signs,
            record.reader.attrs,
            record.reader.setup,
        )
        self.objectives = list(range(len(self.signs)))
        """Those to draw, each in a panel."""
        self.lock_step = record.reader.lock_step
        self.budget: dict[str, float] = record.reader.method.get("budget", {})
        self.instance_names: list[str] = [name for name, _ in self.setup.get("instances", [])]
        self.elites = record.elites
        self.closing_races: set[int] = set()
        # Another process may be racing on, so each is read before those that it refers to.
        if isinstance(record.source, RaceState):
            self.all_races, self.runs = lock_step_races(record.source), list(record.table)
            begun = [*record.source.races, *record.source.open_races]
            self.closing_races = {race.number for race in begun if race.plan.closing}
        else:
            self.all_races, self.runs = races(study), runs(study)
        self.races = [race for race in self.all_races if race.slots]
        """Those that have run some slot."""
        self.trials = Store(study).trials()
        if not self.setup:
            # Without a RaceObjective, the trials' reports or values stand in.
            self.runs = [run for trial in self.trials for run in _stand_ins(trial)]
        self.elite_candidates = [stored.candidate_of(trial) for trial in self.elites]

    @cached_property
    def estimator(self) -> Estimator:
        estimator = Estimator(self.record)
        if not estimator.row_of:
            raise NothingToShow("No candidate has a cost yet.")
        return estimator

    @cached_property
    def shares(self) -> list[dict[str, float]]:
        """The parameters' importances, by objective."""
        found = shares(self.estimator)
        if not found[0]:
            raise NothingToShow("No parameter has varied yet.")
        return found

    @property
    def is_race(self) -> bool:
        """Otherwise its trials have values only."""
        return bool(self.setup or self.races)

    @property
    def finished(self) -> bool:
        return bool(self.elites) and all(trial.state.is_finished() for trial in self.elites)

    @property
    def has_short_races(self) -> bool:
        """Side by side they would show nothing."""
        return self.setup.get("variant") == "guided" and self.closing_races != {1}

    def name(self, trial: int) -> str:
        """What every figure and sentence calls a trial's configuration."""
        return f"trial {trial}"

    def tag(self, trial: int) -> str:
        """The name in a list of configurations, where the baseline must stand out."""
        is_baseline = stored.candidate_of(self.trials[trial]) == self.record.baseline
        return self.name(trial) + " (baseline)" * is_baseline

    def name_of(self, candidate: int) -> str:
        return self.name(self.record.trial_of[candidate])

    def measure(self, objective: int) -> str:
        """What the estimates are of. It holds users' text as it is."""
        name, aggregate = self.nouns[objective], self.record.aggregates[objective].name
        if not self.is_race:
            return name
        return f"{title_of(aggregate)}{' by' * (aggregate == 'rank')} {name}"

    @cached_property
    def validation(self) -> Validation | None:
        return Validation.stored_in(self.attrs)

    @cached_property
    def ablation(self) -> Ablation | None:
        return Ablation.stored_in(self.attrs)

    @cached_property
    def answer(self) -> dict[str, Any]:
        """What `optuna-race solver` or `tune` printed, unless the study has gone on since."""
        found = self.attrs.get(stored.ANSWER, {})
        return dict(found) if found.get("n_trials") == len(self.trials) else {}

    @cached_property
    def changes(self) -> Sequence[Any] | None:
        """The heading, the table and the conclusion of the winner's changes to the baseline."""
        if self.answer or len(self.signs) > 1:
            return self.answer.get("changes")
        found = estimated_changes(self.estimator)
        return (found.heading, found.table(), found.conclusion) if found else None

    def constraints_of(self, candidate: int) -> dict[str, tuple[float, float, float]]:
        """Each constraint's mean and its interval, from the model that judged it."""
        model, names = self.record.model, self.record.evidence.constraints
        if model is None or candidate not in model.row_of:
            return {}
        draws = model.values[model.row_of[candidate], :, len(self.signs) :]
        ends = np.quantile(draws, [0.5, *TAILS], axis=0).T.tolist()
        return {name: tuple(own) for name, own in zip(names, ends, strict=True)}

    @property
    def current_validation(self) -> Validation | None:
        return None if not self.validation or self.is_stale(self.validation) else self.validation

    def is_stale(self, found: Summary) -> bool:
        return found.is_stale(len(self.trials), self.elites[0].number if self.elites else None)

    @cached_property
    def runs_of(self) -> dict[int, dict[int, Run]]:
        """By candidate and then by slot."""
        found: dict[int, dict[int, Run]] = {}
        for run in self.runs:
            found.setdefault(run.candidate, {})[run.slot] = run
        return found

    @cached_property
    def trials_of(self) -> dict[int, list[FrozenTrial]]:
        found: dict[int, list[FrozenTrial]] = {}
        for trial in self.trials:
            found.setdefault(stored.candidate_of(trial), []).append(trial)
        return found

    @cached_property
    def past_elites(self) -> list[FrozenTrial]:
        """The elites of every race, with today's first."""
        earlier = (c for race in self.all_races if race.kind == "race" for c in race.elites)
        found = dict(zip(self.elite_candidates, self.elites, strict=True))
        return list(
            (found | {c: self.trials_of[c][-1] for c in earlier if c not in found}).values()
        )

    @cached_property
    def cost_names(self) -> list[str]:
        return list(self.study.metric_names or cost_columns(self.study))

    @cached_property
    def nouns(self) -> list[str]:
        """What text calls each objective. Only what a race minimises is a cost."""
        return self.study.metric_names or [
            name.replace("cost", ("cost" if sign > 0 else "score") if self.is_race else "objective")
            for name, sign in zip(self.cost_names, self.signs, strict=True)
        ]

    def heading(self, objective: int) -> str:
        """For figures that have a panel for each objective."""
        return label(self.nouns[objective]) if len(self.signs) > 1 else ""

    def better(self, objective: int) -> str:
        return "lower is better" if self.signs[objective] > 0 else "higher is better"

    def instance_name(self, index: int) -> str:
        return self.instance_names[index] if self.instance_names else f"step {index}"

    def raced_cost(self, run: Run, objective: int) -> float:
        return minimised(run, self.signs)[objective]

    def race(self, number: int) -> RaceSummary:
        check_count("race", number)
        if not self.races:
            raise NothingToShow(NO_RUNS)
        for race in self.races:
            if race.number == number:
                return race
        raise ValueError(f"Race {number} has no runs. Choose from 1 to {self.races[-1].number}.")

    def lanes(self, race: RaceSummary) -> list[Lane]:
        """The elites, best first, and then the others by how long they stayed."""
        elites = race.elites
        if race is self.races[-1] and not (self.lock_step and not elites):
            # The study's last word, which the user's aggregate has put in order.
            known = [c for c in self.elite_candidates if c in elites or not self.lock_step]
            elites = list(dict.fromkeys([*known, *elites]))
        if race.kind == "survey":
            elites = []
        members = dict.fromkeys([*elites, *race.candidates])
        lanes = [self._lane(c, race, c in elites) for c in members]
        return sorted(lanes, key=lambda lane: -math.inf if lane.elite else -len(lane.runs))

    @cached_property
    def _last_race(self) -> dict[int, int]:
        """By trial."""
        members = ((c, race) for race in self.all_races for c in race.candidates)
        return {self._trial_in(c, race).number: race.number for c, race in members}

    def _trial_in(self, candidate: int, race: RaceSummary) -> FrozenTrial:
        trials = self.trials_of[candidate]
        return next((t for t in reversed(trials) if _first_race(t) <= race.number), trials[0])

    def _lane(self, candidate: int, race: RaceSummary, elite: bool) -> Lane:
        trial = self._trial_in(candidate, race)
        own = self.runs_of.get(candidate, {})
        runs = {slot: own[slot] for slot in race.slots if slot in own}
        left = not self.lock_step or self._last_race.get(trial.number) == race.number
        why = (exit_of(trial) if left else None) or Exit("")
        # An earlier elite brings results for slots beyond the one on which it left.
        if self.lock_step and why.n_slots:
            runs = {slot: runs[slot] for slot in race.slots[: why.n_slots] if slot in runs}
        return Lane(candidate, trial.number, runs, "elite" if elite else why.reason, elite)


def _first_race(trial: FrozenTrial) -> float:
    return float(trial.system_attrs.get(stored.ENTRY, {}).get("race", math.inf))


def _stand_ins(trial: FrozenTrial) -> list[Run]:
    costs = {step: [cost] for step, cost in trial.intermediate_values.items()}
    if not costs and trial.state == TrialState.COMPLETE:
        costs = {0: trial.values}
    return [stand_in(trial.number, step, own) for step, own in sorted(costs.items())]


def views_of(studies: Studies) -> list[tuple[str, View]]:
    """Each study under its label."""
    if isinstance(studies, Mapping):
        views = [(label(name), View(study)) for name, study in studies.items()]
    else:
        listed: Sequence[Any] = studies if isinstance(studies, list | tuple) else [studies]
        views = [(label(view.study.study_name), view) for view in map(View, listed)]
    if not views:
        raise ValueError("`studies` is empty. Give a study, a list of them, or a dict by label.")
    return views


def plot(draw: Callable[..., Sheet], *arguments: Any) -> "Figure":
    try:
        return draw(*arguments).figure()
    except NothingToShow as reason:
        return blank(str(reason)).figure()
