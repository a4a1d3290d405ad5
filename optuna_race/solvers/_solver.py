"""A solver with the user's models and settings: all that the command and Python share."""

import hashlib
import os
from collections.abc import Iterable, Mapping, Sequence
from importlib import metadata
from pathlib import Path
from typing import Any

from optuna_race._core.checks import check_count
from optuna_race._core.log import logger
from optuna_race._frontends.objective import RaceObjective
from optuna_race.solvers._answers import Answers
from optuna_race.solvers._files import suffix_of
from optuna_race.solvers._objective import CheckedProblem
from optuna_race.solvers._process import PACKAGES, SolverFailed, call
from optuna_race.solvers._run import Runner
from optuna_race.solvers._space import SolverSpace
from optuna_race.solvers._tasks import Description, Setup

StrPath = str | os.PathLike[str]

# Fewer models are permuted, or the winner would suit only the order of their rows and columns.
_ENOUGH_MODELS = 10
_PENALTY = 10


class Solver:
    """``files`` were found under ``named``. Those that were not named must look like models."""

    def __init__(
        self,
        name: str,
        files: Iterable[Path],
        named: Sequence[Path],
        fixed: StrPath | None,
        threads: int,
    ) -> None:
        check_count("threads", threads)
        self.name, self._threads = name, threads
        try:
            text = "" if fixed is None else Path(fixed).read_text(encoding="utf-8-sig")
            about: Description = self._call("describe", text)
        except (SolverFailed, UnicodeError) as error:
            raise ValueError(f"cannot use the settings in {fixed}: {error}.") from None
        threads = _threads(about, threads, fixed)
        self.longest = about.time_limit
        self.models = _models(files, named, about.suffixes)
        self._kinds = self._read_all(about.suffixes)
        kinds = self._kinds | ({"threads"} if threads > 1 else set())
        # The options for linear programs would mean something else to a MIP.
        kinds -= {"continuous"} if "integer" in kinds else set()
        knobs = {
            n: k for kind in about.knobs if kind in kinds for n, k in about.knobs[kind].items()
        }
        self.space = SolverSpace(knobs, about.present, about.fixed)
        if not self.space.baseline:
            raise ValueError(f"{fixed} fixes every parameter. Keep only your own changes in it.")
        self._setup = Setup(text, about.fixed, threads, len(self.models) < _ENOUGH_MODELS)
        self.answers = Answers()
        self.identity = {
            "solver": f"{PACKAGES[name]} {metadata.version(PACKAGES[name])}",
            "threads": threads,
            "fixed": hashlib.sha256(text.encode()).hexdigest()[:8],
        }

    def runner(self, limit: float, for_gap: bool = False, closing: bool = False) -> Runner:
        setup = self._setup._replace(permute=self._setup.permute and not closing)
        return Runner(self.name, setup, min(limit, self.longest), for_gap)

    def objective(
        self, models: Sequence[str], limit: float, for_gap: bool, closing: bool = False
    ) -> RaceObjective:
        """The ``closing`` one takes the models as they are, and a timeout as the time it took."""
        objective = RaceObjective(
            self.space.suggest,
            self.runner(limit, for_gap, closing),
            models,
            aggregate="mean" if for_gap else "geometric",
            cutoff=None if for_gap else limit,
            penalty=1 if for_gap or closing else _PENALTY,
        )
        objective._problem = objective._problem.extended(
            CheckedProblem,
            fixed_options={"time_limit": limit, **self.identity},
            answers=self.answers,
            solver_space=self.space,
            remembers=not closing,
        )
        return objective

    def write(self, params: Mapping[str, Any], path: StrPath) -> None:
        try:
            text = self._call("settings_text", self._setup, self.space.changes(params))
        except SolverFailed as error:
            raise ValueError(f"the solver does not take these settings: {error}.") from None
        Path(path).write_text(text, encoding="utf-8")

    def loading(self, path: StrPath) -> str:
        """The line of Python that loads a settings file, with the threads that it was tuned for."""
        return str(self._call("loading", self._setup, os.fspath(path), self._kinds))

    def _read_all(self, suffixes: Sequence[str]) -> set[str]:
        kinds: dict[str, set[str]] = {}
        errors = []
        for model in self.models:
            try:
                kinds[model] = self._call("kinds", os.path.abspath(model))
            except SolverFailed as error:
                hint = f" A model's name ends in one of {', '.join(suffixes)}."
                hint *= suffix_of(model) not in suffixes
                errors.append(f"cannot read the model {model}: {error}.{hint}")
        if errors:
            raise ValueError("\n".join(errors))
        if rounded := [model for model in kinds if "rounded" in kinds[model]]:
            logger.warning(
                f"{len(rounded)} model(s), such as {rounded[0]}, have continuous variables. CP-SAT "
                "makes them discrete, so under any settings it may miss the true optimum."
            )
        return set().union(*kinds.values())

    def _call(self, task: str, *args: Any) -> Any:
        return call(self.name, self._threads, task, *args)


def needs_gap(statuses: Sequence[str], limit: float) -> bool:
    """Whether to tune for the gap, given how the baseline's first runs ended."""
    if for_gap := 2 * statuses.count("timeout") > len(statuses):
        logger.warning(
            f"The defaults left {statuses.count('timeout')} of {len(statuses)} runs unsolved after "
            f"{limit:g} s. Tuning for the gap that is left then, in percent."
        )
    return for_gap


def _threads(about: Description, given: int, fixed: StrPath | None) -> int:
    if given > 1 and not about.has_threads:
        raise ValueError("this solver works on one thread. Make several runs at once instead.")
    if about.threads is None:
        return given
    if given not in (1, about.threads):
        raise ValueError(f"{fixed} sets {about.threads} thread(s), so do not ask for {given}.")
    return about.threads or os.cpu_count() or 1


def _models(files: Iterable[Path], named: Sequence[Path], suffixes: Sequence[str]) -> list[str]:
    models = {str(file): file in named or suffix_of(file) in suffixes for file in files}
    if not any(models.values()):
        where = " ".join(map(str, named)) or "an empty list"
        raise ValueError(f"there is no model ({', '.join(suffixes)}) in {where}.")
    if others := [name for name, is_model in models.items() if not is_model]:
        logger.warning(f"Passing over {len(others)} file(s) of other kinds, such as {others[0]}.")
    return [name for name, is_model in models.items() if is_model]
