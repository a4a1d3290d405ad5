"""One run of a solver. Workers import this module, so it stays light."""

import os
from dataclasses import dataclass

from optuna_race._workers.target import Result, RunContext
from optuna_race.solvers._answers import Answer
from optuna_race.solvers._process import SolverFailed, call
from optuna_race.solvers._space import Settings
from optuna_race.solvers._tasks import Setup

# A solver's limit is on the wall clock, which runs ahead of CPU time on a busy machine.
_WALL_PER_CPU = 1.5
# To start and to read a model, before a solver that ignores its limit is ended.
_SPARE_SECONDS, _BYTES_PER_SECOND = 20, 100_000


class _Violation(SolverFailed):
    status = "rejected"


@dataclass(frozen=True)
class Runner:
    """The cost is the time to solve, on one thread as CPU time, or else the gap at ``limit``."""

    solver: str
    setup: Setup
    limit: float
    for_gap: bool

    def __call__(
        self, changes: Settings, model: str, seed: int, *, context: RunContext | None = None
    ) -> Result:
        bound = (context and context.bound) or self.limit
        limit = min(_WALL_PER_CPU * bound, self.limit)
        patience = 2 * limit + _SPARE_SECONDS + os.path.getsize(model) / _BYTES_PER_SECOND
        task = "solve", self.setup, changes, os.path.abspath(model), seed, limit
        try:
            answer: Answer = call(self.solver, self.setup.threads, *task, timeout=patience)
        except TimeoutError:
            raise SolverFailed("the solver did not stop at its time limit") from None
        if answer.violates_model:
            raise _Violation("the solver's solution violates the model")
        if self.for_gap:
            return Result(answer.gap(), metrics=answer.metrics())
        if not answer.solved:
            return Result(bound, metrics=answer.metrics(), status="timeout")
        seconds = answer.clock.cpu if self.setup.threads == 1 else answer.clock.wall
        # Windows counts CPU time in steps that a quick run does not reach.
        return Result(seconds or answer.clock.wall, metrics=answer.metrics())
