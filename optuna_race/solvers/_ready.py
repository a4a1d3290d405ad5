"""The solvers for use from Python."""

import math
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from optuna_race._core.checks import check_optional_positive
from optuna_race._core.log import logger
from optuna_race._study.files import files_beneath
from optuna_race.solvers._process import SolverFailed
from optuna_race.solvers._solver import Solver, StrPath, needs_gap

Files = StrPath | Iterable[StrPath]

_LONGEST_SECONDS = 64
_MOST_TIMED = 10


class ReadySolver:
    """Pass ``objective`` and ``baseline`` to :func:`optuna_race.optimize`."""

    def __init__(
        self, name: str, files: Files, time_limit: float | None, fixed: StrPath | None, threads: int
    ) -> None:
        check_optional_positive("time_limit", time_limit)
        named = [Path(files)] if isinstance(files, str | os.PathLike) else [*map(Path, files)]
        found = [path / name for path in named if path.is_dir() for name in files_beneath(path)]
        found += [path for path in named if not path.is_dir()]
        self._solver = solver = Solver(name, sorted(set(found)), named, fixed, threads)
        limit, for_gap = self._time_baseline(time_limit)
        self.objective = solver.objective(solver.models, limit, for_gap)
        self.baseline = dict(solver.space.baseline)

    def write(self, params: Mapping[str, Any], path: StrPath) -> None:
        """Write the solver's settings file: the fixed settings, and what ``params`` change."""
        changes = self._solver.space.changes(params)
        if changes and (model := self._solver.answers.wrong_on(changes)):
            raise ValueError(
                f"These parameters gave a wrong answer on {model}, as a later run has shown. Take "
                "the next of `optuna_race.elites(study)`, or go on with a larger budget."
            )
        self._solver.write(params, path)

    def _time_baseline(self, given: float | None) -> tuple[float, bool]:
        solver = self._solver
        limit = min(given or _LONGEST_SECONDS, solver.longest)
        logger.info("Timing the baseline.")
        statuses, slowest, failure = [], 0.0, None
        for model in solver.models[:: math.ceil(len(solver.models) / _MOST_TIMED)]:
            try:
                result = solver.runner(limit)({}, model, 1)
            except SolverFailed as error:
                failure = f"The baseline does not work on {model}: {error}."
                continue
            solver.answers.note({}, model, result.metrics or {})
            statuses.append(result.status)
            slowest = max(slowest, float(result.cost))  # type: ignore[arg-type]
        if not statuses:
            raise RuntimeError(failure)
        # A power of two mostly comes out the same when a study is resumed.
        limit = limit if given else min(limit, 2 ** math.ceil(math.log2(max(5 * slowest, 1))))
        return limit, needs_gap(statuses, limit)


def cpsat(
    files: Files, *, time_limit: float | None = None, fixed: StrPath | None = None, threads: int = 1
) -> ReadySolver:
    """CP-SAT on your models, ready to tune. The baseline is timed at once.

    Example::

        solver = optuna_race.solvers.cpsat("models/")
        optuna_race.optimize(study, solver.objective, baseline=solver.baseline, timeout=600)
        solver.write(study.best_params, "tuned.params")

    Args:
        files: Model files, or folders of them.
        time_limit: Seconds for a run. By default it comes from the baseline's times. If the
            baseline leaves most models unsolved, the cost is the gap in percent.
        fixed: A settings file of the solver. Its settings stay, and are part of the baseline.
        threads: For each run. On one thread the cost is CPU time, and on more it is wall time.
    """
    return ReadySolver("cpsat", files, time_limit, fixed, threads)


def highs(
    files: Files, *, time_limit: float | None = None, fixed: StrPath | None = None, threads: int = 1
) -> ReadySolver:
    """HiGHS on your models, ready to tune. The arguments are those of :func:`cpsat`."""
    return ReadySolver("highs", files, time_limit, fixed, threads)


def scip(
    files: Files, *, time_limit: float | None = None, fixed: StrPath | None = None, threads: int = 1
) -> ReadySolver:
    """SCIP on your models, ready to tune. The arguments are those of :func:`cpsat`."""
    return ReadySolver("scip", files, time_limit, fixed, threads)
