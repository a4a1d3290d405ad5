"""The `optuna-race solver` command."""

import argparse
from collections.abc import Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from optuna_race._cli.log import shown_log
from optuna_race._cli.subject import Json, Phase, Subject, Timing
from optuna_race._cli.tuning import drive, files_in
from optuna_race._core.log import logger
from optuna_race._core.runs.table import Run
from optuna_race._frontends.objective import RaceObjective
from optuna_race.solvers._solver import Solver, needs_gap

# SCIP loads a file named scip.set unasked, and that may well be the user's own.
_OUT = {"cpsat": "cpsat-tuned.params", "highs": "highs-tuned.opt", "scip": "scip-tuned.set"}


def solver(arguments: argparse.Namespace, ranks: Executor | None) -> None:
    name, fixed = arguments.solver, arguments.fixed
    arguments.out = arguments.out or Path(_OUT[name])
    settings = {path.resolve() for path in (fixed, arguments.out) if path}
    files = [
        file
        for file in files_in(arguments.paths, arguments)
        if file in arguments.paths or file.resolve() not in settings
    ]
    with shown_log(arguments.quiet):
        found = Solver(name, files, arguments.paths, fixed, arguments.threads)
    subject = _Solver(
        name=name,
        instances=found.models,
        baseline=found.space.baseline,
        identity=found.identity,
        files=[*map(Path, found.models), *filter(None, [fixed])],
        longest=min(Subject.longest, found.longest),
        solver=found,
    )
    drive(subject, arguments, ranks)


@dataclass(kw_only=True)
class _Solver(Subject):
    solver: Solver
    for_gap: bool = False

    def objective(self, instances: Sequence[str], timing: Timing, phase: Phase) -> RaceObjective:
        return self.solver.objective(instances, timing.limit, self.for_gap, phase == "closing")

    def reviewed(self, made: Sequence[Run], instances: Sequence[str]) -> list[Run]:
        answers = self.solver.answers
        for run in made:
            answers.note(None, instances[run.instance], run.metrics)
        return [
            run._replace(status="rejected")
            if answers.refutes(instances[run.instance], run.metrics)
            else run
            for run in made
        ]

    def timed(self, timing: Timing, instances: Sequence[str]) -> None:
        for run in timing.runs:
            self.solver.answers.note({}, instances[run.instance], run.metrics)
        self.for_gap = needs_gap([run.status for run in timing.runs], timing.limit)

    def as_run(self, params: Mapping[str, Any]) -> Json:
        return self.solver.space.rounded(params)

    def for_report(self, params: Mapping[str, Any], out: Path | None) -> tuple[str, str]:
        assert out is not None
        text = out.read_text(encoding="utf-8")
        return f"The settings file {out} {'holds:' if text else 'is empty.'}", text

    def conclude(self, params: Mapping[str, Any], out: Path | None) -> tuple[Json, str]:
        assert out is not None
        if model := self.solver.answers.wrong_on({}):
            with shown_log(quiet=True):
                logger.warning(f"The defaults themselves gave a wrong answer on {model}.")
        self.solver.write(params, out)
        line, cost = self.solver.loading(out), "gap" if self.for_gap else "time"
        text = "The cost is the gap at the time limit, in percent. " * self.for_gap
        result = {"cost": cost, "settings_file": str(out.absolute()), "load": line}
        return result, f"{text}Wrote {out}. Load it with:\n  {line}"
