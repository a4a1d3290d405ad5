"""The `optuna-race tune` command."""

import argparse
import contextlib
import math
import os
import re
import shlex
import shutil
from collections.abc import Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile
from typing import IO, Any

from optuna_race._cli.placeholders import Template
from optuna_race._cli.subject import Json, Phase, Subject, Timing
from optuna_race._cli.tuning import drive, files_in
from optuna_race._core.log import logger
from optuna_race._frontends.objective import RaceObjective
from optuna_race._workers.command import (
    MEASURES_CPU,
    SAT_STATUSES,
    Command,
    CommandFailed,
    Ended,
    status_text,
)
from optuna_race._workers.target import Abort, Result, RunContext
from optuna_race.mpi._launcher import environment_outside_job

_SCRIPTS = (".py", ".sh", ".jar", ".r", ".jl", ".js", ".pl", ".rb")
_MOST_CHECKED_BYTES = 2**30
_LEAST_CHECK_SECONDS = 60
_COLOUR = re.compile(r"\x1b\[[\d;]*[A-Za-z]")
_NUMBER = re.compile(
    r"(?<![\w.])[-+]?(?:(?<!,)\d{1,3}(?:,\d{3})++(?!,?\d)(?:\.\d+)?"
    r"|(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?|(?:nan|inf|infinity)\b)",
    re.IGNORECASE,
)


class _Rejected(CommandFailed):
    status = "rejected"


def tune(arguments: argparse.Namespace, ranks: Executor | None) -> None:
    line = Template(arguments.words, ("instance", "seed"))
    if not line.knobs:
        raise ValueError("there is nothing to tune. Write a value as in --level={level:1..19=3}.")
    if "instance" not in line.used:
        raise ValueError("the command never gets an instance. Write {instance} where it belongs.")
    if arguments.cost == "cpu" and not MEASURES_CPU:
        raise ValueError("this system does not tell a program's CPU time. Use --cost wall.")
    check = None if arguments.check is None else _check_line(arguments.check)
    baseline = {name: knob.present for name, knob in line.knobs.items()}
    if lacking := [name for name, present in baseline.items() if present is None]:
        logger.warning(f"There is no baseline: {', '.join(lacking)} lacks a present value after =.")
    files = files_in(arguments.instances, arguments)
    programs = [file for each in (line, check) if each for file in _program_files(each)]
    subject = _Program(
        name="tune",
        # A name that begins with a dash would be taken for an option.
        instances=[f".{os.sep}" * str(file).startswith("-") + str(file) for file in files],
        baseline=None if lacking else baseline,
        identity=[line.words, arguments.cost, arguments.check],
        files=[*files, *programs],
        runner=_Runner(line, check, arguments.cost),
    )
    drive(subject, arguments, ranks)


def _check_line(text: str) -> Template:
    try:
        check = Template(shlex.split(text) or [""], ("instance", "seed", "output"))
    except ValueError as error:
        raise ValueError(f"--check: {error}") from None
    if check.knobs:
        raise ValueError("--check may hold {instance}, {seed} and {output}, but no parameter.")
    return check


def _program_files(line: Template) -> list[Path]:
    """The program, and the script that it interprets. Results of other ones would not compare."""
    program, *rest = line.words
    found = shutil.which(program)
    if found is None and "{" not in program:
        fix = " Make it executable, and name it with its folder." * os.path.isfile(program)
        raise ValueError(f"there is no program {program!r}.{fix}")
    scripts = [word for word in rest[:2] if word.lower().endswith(_SCRIPTS)]
    return [Path(word) for word in (found, *scripts) if word and os.path.isfile(word)]


def _stamp(path: str) -> float | None:
    return os.path.getmtime(path) if os.path.exists(path) else None


@dataclass(frozen=True)
class _Runner:
    line: Template
    check: Template | None
    cost: str
    limit: float = math.inf
    successes: tuple[int, ...] = (0, *SAT_STATUSES)

    def __call__(
        self, config: Mapping[str, Any], instance: str, seed: int, *, context: RunContext
    ) -> Result:
        values = {"instance": instance, "seed": seed}
        bound = context.bound or self.limit
        with TemporaryFile(buffering=0) if self.check else contextlib.nullcontext() as output:
            command = Command(
                self.line.filled({**config, **values}),
                env=environment_outside_job(),
                timeout=bound if self.cost == "wall" else self.limit,
                cpu_limit=bound if self.cost == "cpu" else None,
                max_output=_MOST_CHECKED_BYTES if self.check else math.inf,
                copy_to=output,
            )
            before, ended = _stamp(instance), command.run()
            if _stamp(instance) != before:
                cause = f"the program changed or removed {instance}. Make it write elsewhere."
                raise Abort from ValueError(cause)
            if ended.cut_short == "time" and self.cost != "output":
                return Result(bound, status="timeout")
            cost = self._cost(command, ended)
            if output is not None:
                self._check(values, output)
        return Result(cost, metrics={"exit_status": ended.status} if ended.status else None)

    def _cost(self, command: Command, ended: Ended) -> float:
        if ended.cut_short == "time":
            raise command.failure(f"was ended after the time limit of {self.limit:g} s", ended)
        if ended.cut_short:
            raise command.failure("printed more than the 1 GiB that --check can get", ended)
        if ended.status not in self.successes:
            raise command.failure(f"ended with the status {status_text(ended.status)}", ended)
        if self.cost != "output":
            return max(ended.cpu if self.cost == "cpu" else ended.wall, 1e-6)
        numbers = _NUMBER.findall(_COLOUR.sub("", ended.output.stdout))
        if not numbers or not math.isfinite(cost := float(numbers[-1].replace(",", ""))):
            raise command.failure("did not end its stdout with a finite number", ended)
        return cost

    def _check(self, values: Mapping[str, Any], output: IO[bytes]) -> None:
        assert self.check is not None
        output.seek(0)
        with TemporaryDirectory() as folder:
            path = Path(folder, "output")
            if "output" in self.check.used:
                with path.open("wb") as copy:
                    shutil.copyfileobj(output, copy)
                output.seek(0)
            command = Command(
                self.check.filled({**values, "output": path}),
                env=environment_outside_job(),
                timeout=max(self.limit, _LEAST_CHECK_SECONDS),
                stdin=output,
            )
            ended = command.run()
        if ended.cut_short:
            raise command.failure(f"of --check was ended after {command.timeout:g} s", ended)
        if ended.status:
            raise _Rejected(*command.failure("of --check rejected the output", ended).args)


@dataclass(kw_only=True)
class _Program(Subject):
    runner: _Runner

    def objective(self, instances: Sequence[str], timing: Timing, phase: Phase) -> RaceObjective:
        runner, is_time = replace(self.runner, limit=timing.limit), self.runner.cost != "output"
        if timing.runs and all(run.status == "timeout" for run in timing.runs):
            raise ValueError(
                f"the baseline never ended within {timing.limit:g} s. Raise --time or "
                "--time-limit, or give smaller instances."
            )
        # To a SAT solver 0 means that it gave up, and to another program 10 means an error.
        if seen := {run.metrics.get("exit_status", 0) for run in timing.runs if run.status == "ok"}:
            successes = (0,) * (0 in seen) + SAT_STATUSES * (seen != {0})
            runner = replace(runner, successes=successes)
        return RaceObjective(
            runner.line.suggest,
            runner,
            instances,
            names=instances,
            aggregate="geometric" if is_time else "mean",
            cutoff=timing.limit if is_time else None,
            ordinals=runner.line.ordinals,
        )

    def as_run(self, params: Mapping[str, Any]) -> Json:
        return self.runner.line.rounded(params)

    def for_report(self, params: Mapping[str, Any], out: Path | None) -> tuple[str, str]:
        caption = "The command line. Words that are not tuned may be secret, so they are left out:"
        return caption, self.runner.line.outline(params)

    def conclude(self, params: Mapping[str, Any], out: Path | None) -> tuple[Json, str]:
        words = self.runner.line.filled({**params, "instance": self.instances[0], "seed": 1})
        if out is not None:
            out.write_bytes(os.fsencode(shlex.join(words) + "\n"))
        return {"command": words}, shlex.join(words)
