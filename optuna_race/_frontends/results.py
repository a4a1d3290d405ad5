"""From what `run` did to a run of the study, under either loop."""

from optuna_race._core.runs.table import Run, RunTable, has_cost
from optuna_race._study import stored
from optuna_race._study.problem import Problem
from optuna_race._study.writer import StudyWriter
from optuna_race._workers.failures import FailureLog
from optuna_race._workers.target import Job, Outcome


class Results:
    def __init__(self, problem: Problem, writer: StudyWriter, table: RunTable) -> None:
        self.failures = FailureLog(problem.names)
        self._problem, self._writer, self._table = problem, writer, table
        self._own_unit = stored.read_attrs(writer.store).get(stored.METHOD, {}).get("own_unit")
        self._constraints = next(
            (set(run.constraints) for run in table if run.status == "ok"), None
        )

    def settle(self, job: Job, outcome: Outcome, trial: int, race: int, quietly: bool) -> Run:
        problem, table = self._problem, self._table
        run = problem.settle(job, outcome, trial, race, table.n_objectives)
        if outcome.time is not None and not self._own_unit:
            self._own_unit = True
            self._writer.update(stored.METHOD, {"own_unit": True})
        if outcome.time is None and (problem.cutoff is None or not has_cost(run)):
            run = run._replace(time=self._charge(run))
        if run.status == "ok":
            self._check_constraints(run)
        self.failures.note(run, outcome, quietly)
        return run

    def _charge(self, run: Run) -> float:
        """For a run that gave no time. Seconds will not do where others count something else."""
        table = self._table
        in_seconds = not self._own_unit and self._problem.cutoff is None
        if in_seconds and (has_cost(run) or table.solved):
            return run.time
        return min(table.target_time / max(1, table.n_runs), run.bound or float("inf"))

    def _check_constraints(self, run: Run) -> None:
        if self._constraints is None:
            self._constraints = set(run.constraints)
        if self._constraints != set(run.constraints):
            raise ValueError(
                f"`run` returned the constraints {sorted(run.constraints)}, and earlier runs of "
                f"this study {sorted(self._constraints)}. Return the same ones from every run, or "
                f"start a new study. {stored.WARM_START_ADVICE}"
            )
