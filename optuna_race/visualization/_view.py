"""A study as the figures read it: once, however many figures are drawn."""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

from optuna import Study
from optuna.trial import FrozenTrial, TrialState

from optuna_race._analysis.export import cost_columns
from optuna_race._analysis.results import RaceSummary, read_all
from optuna_race._core.checks import check_count
from optuna_race._core.runs import Run, minimised
from optuna_race._core.stream import stand_in
from optuna_race._study import stored
from optuna_race._study.optuna_internals import Store
from optuna_race._study.reader import signs_of
from optuna_race.visualization._sheet import NothingToShow, Sheet, blank, label

if TYPE_CHECKING:
    from plotly.graph_objects import Figure

Studies = Study | Sequence[Study] | Mapping[str, Study]

NO_RUNS = "No race has run a slot yet."
# How the lock-step loop words a trial's outcome.
_EXIT = re.compile(r"(?P<why>.*) in race (?P<race>\d+)(?: after (?P<slots>\d+) slots?)?")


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
        self.signs = signs_of(study)
        self.objectives = list(range(len(self.signs)))
        """Those to draw, each in a panel."""
        self.attrs = stored.read_attrs(Store(study))
        self.setup: dict[str, Any] = self.attrs.get(stored.SETUP, {})
        self.lock_step = self.setup.get("loop") == stored.LOCK_STEP
        self.instance_names: list[str] = [name for name, _ in self.setup.get("instances", [])]
        self.elites, self.all_races, self.runs = read_all(study)
        self.races = [race for race in self.all_races if race.slots]
        """Those that have run some slot."""
        self.trials = Store(study).trials()
        if not self.setup:
            # Without a RaceObjective, the trials' reports or values stand in.
            self.runs = [run for trial in self.trials for run in _stand_ins(trial)]
        self.elite_candidates = [stored.candidate_of(trial) for trial in self.elites]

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

    def heading(self, objective: int) -> str:
        """For figures that have a panel for each objective."""
        return label(self.cost_names[objective]) if len(self.signs) > 1 else ""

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
        members = dict.fromkeys([*elites, *race.candidates])
        lanes = [self._lane(c, race, c in elites) for c in members]
        return sorted(lanes, key=lambda lane: -math.inf if lane.elite else -len(lane.runs))

    def _lane(self, candidate: int, race: RaceSummary, elite: bool) -> Lane:
        trials = self.trials_of[candidate]
        trial = next((t for t in reversed(trials) if _first_race(t) <= race.number), trials[0])
        outcome, slots = str(trial.user_attrs.get("outcome", "")), race.slots
        if self.lock_step:
            # An earlier elite has results for slots beyond the one on which it left.
            found = _EXIT.fullmatch(outcome)
            left = found if found and int(found["race"]) == race.number else None
            outcome = left["why"] if left else ""
            slots = slots[: int(left["slots"])] if left and left["slots"] else slots
        own = self.runs_of.get(candidate, {})
        runs = {slot: own[slot] for slot in slots if slot in own}
        return Lane(candidate, trial.number, runs, "elite" if elite else outcome, elite)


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
