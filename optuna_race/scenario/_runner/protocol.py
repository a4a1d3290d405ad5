"""irace's protocol for calling a target runner and reading its answer."""

import contextlib
import json
import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, cast

from optuna_race._core.log import logger
from optuna_race._workers.command import SAT_STATUSES, Command, CommandFailed, status_text
from optuna_race._workers.streams import KEPT_BYTES, Output
from optuna_race._workers.target import Result, RunContext
from optuna_race.mpi._launcher import environment_outside_job
from optuna_race.scenario._files.instances import Instance
from optuna_race.scenario._r.scalars import as_number, plain_number
from optuna_race.scenario._space import ParameterSpace
from optuna_race.scenario._text import split_words

PLACEHOLDER = re.compile(r"\{(\w+)\}")
QUOTED_FIELD = "quoted_"
"""In front of a placeholder's name if it stood in quotes, where all of it is one word."""
_JSON_LINE = re.compile(r'^[^{\n]*+(\{.*"status".*\})', re.MULTILINE)
_NUMBERS = re.compile(r"(?:\s*+[-+]?(?:[\d.]++(?:e[-+]?\d++)?|inf)(?!\S))++\s*+", re.I)
_SEARCHED_LINES = 1000


@dataclass(frozen=True)
class Runner:
    """Calls the runner and the evaluator. `template` is the whole command, with placeholders."""

    space: ParameterSpace
    path: Path
    template: tuple[str, ...]
    folder: Path
    evaluator: Path | None = None
    aclib: bool = False
    retries: int = 0
    timeout: float | None = None
    bound_max: float | None = None
    capping: bool = False
    needs_time: bool = False
    min_time: float = 0.0

    def command(
        self, config: Mapping[str, Any], instance: Instance, seed: int, context: RunContext
    ) -> list[str]:
        bound = context.bound or self.bound_max
        fields = {
            "targetRunner": [str(self.path)],
            "configurationID": [str(configuration_id(context.candidate))],
            "instanceID": [instance.id],
            "seed": [str(seed)],
            "instance": list(instance.words),
            "bound": [plain_number(bound)] if bound else [],
            "targetRunnerArgs": self.arguments(config),
        }
        fields |= {QUOTED_FIELD + name: [" ".join(words)] for name, words in fields.items()}
        return [word for pattern in self.template for word in _filled(pattern, fields)]

    def arguments(self, config: Mapping[str, Any]) -> list[str]:
        if not self.aclib:
            return self.space.arguments(config)
        pairs = self.space._switched(config)
        texts = (f"{self._dash(switch)}{switch} {value}" for switch, value in pairs)
        return [word for text in texts for word in split_words(text)]

    def _dash(self, switch: str) -> str:
        """AClib's options are `-name value`. A switch that is just `-name` gets no second dash."""
        is_complete = self.space._defaults is not None or re.fullmatch(r"-\w[^\s=]*", switch)
        return "" if is_complete else "-"

    def run(
        self, config: Mapping[str, Any], instance: Instance, seed: int, *, context: RunContext
    ) -> Result:
        command = self.command(config, instance, seed, context)
        if self.evaluator is not None:
            return self._call(command, self._read_time)
        result = self._call(command, self._read_aclib if self.aclib else self._read_cost)
        if result.status != "timeout":
            return result
        # AClib also says TIMEOUT of a run that ran out of memory early, so its cost tells nothing.
        if self.capping:
            return Result(
                max(cast(float, result.cost), context.bound or self.bound_max or 0), result.time
            )
        return replace(result, cost=math.inf)

    def evaluate(self, instance: Instance, seed: int, candidate: int, alive: list[int]) -> Result:
        ids = [str(configuration_id(number)) for number in (candidate, *alive)]
        head = [str(self.evaluator), ids[0], instance.id, str(seed), *instance.words]
        return self._call([*head, str(len(alive)), *ids[1:]], self._read_evaluation)

    def _call(self, command: Sequence[str], read: Callable[[str], Result]) -> Result:
        for _ in range(self.retries):
            try:
                return self._call_once(command, read)
            except CommandFailed as error:
                logger.info("Trying again, since %s", error, extra={"series": "retries"})
        return self._call_once(command, read)

    def _call_once(self, words: Sequence[str], read: Callable[[str], Result]) -> Result:
        env = environment_outside_job()
        command = Command(words, self.folder, env, self.timeout, max_output=KEPT_BYTES)
        ended = command.run(partial(self._is_answer, read))
        try:
            if ended.cut_short == "time":
                raise ValueError(f"was ended after targetRunnerTimeout = {self.timeout:g} s")
            if ended.cut_short:
                raise ValueError(f"printed more than {KEPT_BYTES // 2**20} MiB")
            if ended.status and not (self.aclib and ended.status in SAT_STATUSES):
                raise ValueError(f"ended with the status {status_text(ended.status)}")
            return self._answer(read, ended.output)
        except ValueError as error:
            raise command.failure(str(error), ended) from None

    def _answer(self, read: Callable[[str], Result], output: Output) -> Result:
        """irace merges the two streams. What stderr holds beyond an answer is noise."""
        stdout, stderr = output.stdout.strip(), output.stderr.strip()
        if self.aclib and self.evaluator is None:
            return read(stdout if _JSON_LINE.search(stdout) else stderr)
        lines = stderr.splitlines()
        numeric = [line for line in lines[-_SEARCHED_LINES:] if _NUMBERS.fullmatch(line)]
        if not stdout:
            tries = [stderr, " ".join(numeric) if numeric[-1:] == lines[-1:] else ""]
        else:
            merged = f"{stderr} {stdout}" if output.stderr_first else f"{stdout} {stderr}"
            tries = [merged, stdout, " ".join([stdout, *numeric])]
        for text in tries:
            with contextlib.suppress(ValueError):
                return read(text)
        return read(stdout or stderr)

    def _is_answer(self, read: Callable[[str], Result], output: Output) -> bool:
        try:
            self._answer(read, output)
        except ValueError:
            return False
        return True

    def _read_cost(self, output: str) -> Result:
        result = self._read_evaluation(output)
        if self.needs_time and result.time is None and result.status == "ok":
            raise ValueError("must print 'cost time', since maxTime is set")
        return result

    def _read_evaluation(self, output: str) -> Result:
        cost, *times = [as_number(word) for word in output.split()] or [None]
        if cost is None or None in times or len(times) > 1:
            raise ValueError("must print 'cost' or 'cost time' and nothing else on stdout")
        time = self._time(times[0]) if times else None
        return (
            Result(cost, time) if math.isfinite(cost) else Result(math.inf, time, status="rejected")
        )

    def _read_time(self, output: str) -> Result:
        if self.needs_time and as_number(output) is None:
            raise ValueError("must print only its time, since maxTime and targetEvaluator are set")
        time = self._time(as_number(output)) if self.needs_time else None
        return Result(math.nan, time, status="unscored")

    def _read_aclib(self, output: str) -> Result:
        objects = _JSON_LINE.findall(output)
        try:
            reply = json.loads(objects[-1])
            status = reply["status"]
            cost, time = (as_number(reply.get(key)) for key in ("cost", "runtime"))
        except (IndexError, KeyError, TypeError, ValueError):
            raise ValueError("must print a JSON object with status, cost and runtime") from None
        if status not in ("SUCCESS", "SAT", "UNSAT", "TIMEOUT"):
            raise ValueError(f"reported the status {status}")
        if status == "TIMEOUT":
            time = self.bound_max if time is None else self._time(time)
            return Result(cost if cost and math.isfinite(cost) else 0, time, status="timeout")
        if cost is None and time is None:
            raise ValueError("reported neither a cost nor a runtime")
        numbers = (time if cost is None else cost, time)
        return self._read_cost(" ".join(str(x) for x in numbers if x is not None))

    def _time(self, time: float | None) -> float:
        if time is None or not 0 <= time < math.inf:
            raise ValueError(f"printed the time {time}, which must be finite and not negative")
        return max(time, self.min_time)


def _filled(pattern: str, fields: Mapping[str, list[str]]) -> list[str]:
    """The words for one word of the template. What is filled in is never searched again."""
    words = [""]
    for index, part in enumerate(PLACEHOLDER.split(pattern)):
        first, *rest = (fields[part] if index % 2 else [part]) or [""]
        words[-1] += first
        words += rest
    match = PLACEHOLDER.fullmatch(pattern)
    return [] if match and not fields[match[1]] else words


def configuration_id(candidate: int) -> int:
    """The runner gets the same one in all of a candidate's trials, and irace counts from 1."""
    return candidate + 1
