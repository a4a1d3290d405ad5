"""What `tune` or `solver` tunes, and timing its baseline."""

import abc
import math
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, NamedTuple

from optuna_race._core.log import logger
from optuna_race._core.runs.table import Run
from optuna_race._frontends.objective import RaceObjective
from optuna_race._study.problem import problem_of
from optuna_race._workers.pool import open_workers, perform_all
from optuna_race._workers.target import Job, RunContext

Json = dict[str, Any]
Phase = Literal["timing", "search", "closing"]

_FEWEST_TIMED, _MOST_TIMED = 3, 20


class BaselineRun(NamedTuple):
    """``instance`` counts the training instances, and ``seconds`` are on the wall clock."""

    instance: int
    status: str
    cost: float | None
    seconds: float
    metrics: dict[str, float]


class Timing(NamedTuple):
    """The time limit of a run, and the baseline's first runs, from which it comes."""

    limit: float
    runs: list[BaselineRun]


@dataclass(kw_only=True)
class Subject(abc.ABC):
    """What a command tunes."""

    name: str
    instances: Sequence[Any]
    baseline: Mapping[str, Any] | None
    identity: Any
    """What gives results their meaning, as JSON. It may hold secrets, so it is not stored."""
    files: Sequence[Path]
    """Their names and contents belong to the identity."""
    longest: float = 3600
    """The time limit of the baseline's first runs, unless the budget needs a lower one."""
    in_process: bool = False
    """A run may crash or hang the process that makes it, so that a thread will not do."""

    @abc.abstractmethod
    def objective(self, instances: Sequence[Any], timing: Timing, phase: Phase) -> RaceObjective:
        """With a cutoff, the search caps runs and the closing comparison gives a speed-up."""

    @abc.abstractmethod
    def conclude(self, params: Mapping[str, Any], out: Path | None) -> tuple[Json, str]:
        """Write the answer to ``out``, and give it for `--json` and as the summary's end."""

    @abc.abstractmethod
    def for_report(self, params: Mapping[str, Any], out: Path | None) -> tuple[str, str]:
        """A sentence, and the answer to show beneath it. They are stored, so hold no secret."""

    def as_run(self, params: Mapping[str, Any]) -> Json:
        """A trial's parameters as the program gets them."""
        return dict(params)

    def timed(self, timing: Timing, instances: Sequence[Any]) -> None:  # noqa: B027
        """Hear of the baseline's first runs, also when they were made before a resume."""

    def reviewed(self, made: Sequence[Run], instances: Sequence[Any]) -> list[Run]:
        """The runs, with those rejected whose answers other runs have since proved wrong."""
        return list(made)

    def baseline_runs(
        self, instances: Sequence[Any], limit: float, seconds: float, where: Json
    ) -> list[BaselineRun]:
        """No run starts after so many ``seconds``. ``where`` are the options for workers."""
        if self.baseline is None:
            return []
        logger.info("Timing the baseline.")
        problem = problem_of(self.objective(instances, Timing(limit, []), "timing"))
        config = problem.space.config(self.baseline, "the baseline", 0)
        n_runs = min(max(len(instances), _FEWEST_TIMED), _MOST_TIMED)
        deadline = time.monotonic() + seconds
        made, errors = [], []
        with open_workers(problem.target, problem.instances, **where) as workers:
            for first in range(0, n_runs, workers.size):
                jobs = [
                    Job(config, s + 1, RunContext(0, s % len(instances), problem.cutoff), s)
                    for s in range(first, min(first + workers.size, n_runs))
                ]
                for job, outcome in perform_all(workers, jobs):
                    run = problem.settle(job, outcome, 0, 0, 1)
                    cost = run.cost if math.isfinite(run.cost) else None
                    made.append(
                        BaselineRun(run.instance, run.status, cost, outcome.elapsed, run.metrics)
                    )
                    if run.status in ("failed", "rejected"):
                        errors.append(outcome.raised.exception() if outcome.raised else run.status)
                if time.monotonic() > deadline:
                    break
        if len(errors) == len(made):
            raise RuntimeError(f"the baseline does not work: {errors[-1]}")
        return made
