"""Finishing the finalists' trials, so that Optuna's best trial is the winner."""

from typing import NamedTuple

import numpy as np

from optuna_race._core.lockstep.departures import Departures
from optuna_race._core.lockstep.hooks import Hooks
from optuna_race._core.lockstep.state import RaceState
from optuna_race._core.runs.evidence import Evidence
from optuna_race._core.runs.values import ahead_of, is_feasible, worst_values
from optuna_race._core.statistics.ranks import pareto_front
from optuna_race._core.trials import Exit
from optuna_race._core.variant import Finalist


class FinalTrials(NamedTuple):
    state: RaceState
    evidence: Evidence
    departures: Departures
    hooks: Hooks

    def reject_refuted(self, finalists: list[Finalist]) -> bool:
        """Whether any has a run that later ones proved wrong, so that the choice is void."""
        state = self.state
        refuted = [run for own in finalists for run in self.hooks.refuted(own.candidate)]
        for run in refuted:
            self.departures.recall(run.candidate)
            state.record(run := run._replace(trial=state.trial_of[run.candidate]))
            self.evidence.add(run)
            self.evidence.memo = None
        return bool(refuted)

    def store(self, finalists: list[Finalist]) -> None:
        state, signs, hooks = self.state, self.state.table.signs, self.hooks
        feasible = [finalist for finalist in finalists if is_feasible(finalist.constraints)]
        winner = feasible[0] if feasible and len(signs) == 1 else None
        finalists = feasible or finalists[:1]
        for candidate, values, constraints in finalists:
            old = state.final_values.get(candidate, ()), state.final_constraints.get(candidate)
            if old != (values, constraints):
                self.departures.recall(candidate)
        if winner is not None:
            # Optuna gives a tie to the trial that is first by number, or first to complete.
            first = state.trial_of[winner.candidate]
            finalists = [
                f
                for f in finalists
                if f.values != winner.values or state.trial_of[f.candidate] >= first
            ]
        elites = [finalist.candidate for finalist in finalists]
        self._retire_rivals(elites, [own.values for own in feasible if own.values])
        if winner is not None and not hooks.agrees([winner.candidate]):
            self.departures.recall(winner.candidate)
        self.departures.keep_only(elites, len(state.races))
        if list(state.races[-1].elites) != elites:
            state.revise_elites(elites)
        for finalist in (own for own in finalists if own.candidate in state.open):
            candidate, values, constraints = finalist
            stored = values
            if finalist is winner and values:
                stored = [ahead_of(values[0], hooks.best_value(), signs[0])]
            elif values and not feasible:
                stored = worst_values(signs)
            why = Exit("elite", measured=None if stored == values else values)
            state.close(candidate, "complete" if values else "failed", stored, why, constraints)
            hooks.trial_closed(candidate)

    def _retire_rivals(self, elites: list[int], values: list[list[float]]) -> None:
        """Those trials of earlier calls that Optuna would count among the best."""
        state, kept = self.state, {self.state.trial_of[c] for c in elites}
        rivals = {
            trial
            for trial, old in state.completed.items()
            if trial not in kept and pareto_front(np.multiply([old, *values], state.table.signs))[0]
        }
        if rivals:
            state.note_retired(self.hooks.retire(rivals))
