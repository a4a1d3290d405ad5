"""An objective that compares every answer with the best known, in the driver's process."""

import math
import os
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any

from optuna_race._core.runs.table import Run
from optuna_race._study import stored
from optuna_race._study.optuna_internals import Store
from optuna_race._study.problem import Problem
from optuna_race._workers.target import Job, Outcome, Raised
from optuna_race.solvers._answers import Answers
from optuna_race.solvers._process import SolverFailed
from optuna_race.solvers._space import SolverSpace

_WRONG = "a known solution of {} contradicts its answer there"


@dataclass(frozen=True, kw_only=True)
class CheckedProblem(Problem):
    answers: Answers
    solver_space: SolverSpace
    remembers: bool
    """The next run of a configuration that has proved wrong is rejected too."""
    accepted: set[tuple[int, int]] = field(default_factory=set)
    """Candidates and slots. A repeat of one only asks whether the solver still works."""

    def take_up(self, store: Store) -> None:
        """A resumed study knows all that its runs have found."""
        self.accepted.clear()
        for trial in store.trials():
            for run in stored.runs_of(trial):
                changes = self.solver_space.changes(trial.params)
                self.answers.note(changes, self.instances[run.instance], run.metrics)
                if run.status == "ok":
                    self.accepted.add((run.candidate, run.slot))

    def on(self, instances: list[Any]) -> Problem:
        return replace(self, instances=instances, accepted=set())

    def refuted(self, runs: Iterable[Run]) -> list[Run]:
        return [
            run._replace(status="rejected", cost=math.nan, error=_WRONG.format(model))
            for run in runs
            if run.status != "rejected"
            and self.answers.refutes(model := self.instances[run.instance], run.metrics)
        ]

    def settle(self, job: Job, outcome: Outcome, trial: int, race: int, n_objectives: int) -> Run:
        model, metrics = os.fspath(self.instances[job.context.instance_index]), outcome.metrics
        self.answers.note(job.config, model, metrics or {})
        wrong_on = model if self.answers.refutes(model, metrics or {}) else None
        wrong_on = wrong_on or (self.answers.wrong_on(job.config) if self.remembers else None)
        if wrong_on and (job.context.candidate, job.slot) not in self.accepted:
            error = SolverFailed(_WRONG.format(wrong_on))
            outcome = outcome._replace(status="rejected", costs=None, raised=Raised.of(error))
        run = super().settle(job, outcome, trial, race, n_objectives)
        if run.status == "ok":
            self.accepted.add((run.candidate, run.slot))
        return run
