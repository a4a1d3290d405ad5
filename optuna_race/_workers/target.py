"""One run of the user's algorithm. Workers import this module, so it stays light."""

import asyncio
import copy
import inspect
import math
import pickle
import time
import traceback
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, get_args

import cloudpickle

from optuna_race._core.runs.table import Status
from optuna_race._workers.event_loop import Calls

_MAX_TEXT_LENGTH = 2000
_IMMUTABLE = frozenset([bool, int, float, str, type(None)])


class Forbidden(Exception):
    """Raise this in ``suggest`` to reject a configuration; another is drawn in its place."""


class RunFailed(Exception):
    """A failure whose message says it all, so that it is logged without a traceback."""

    status: Status = "failed"


class Abort(Exception):
    """Raised from another exception, it ends the race with that one."""


class _BadPause(ValueError, Abort):
    """It is raised inside ``run``, and is no fault of the configuration."""


class Retry(Exception):
    """Raise this in ``run`` when the target refuses a call through no fault of the configuration.

    The run is made again, ``after`` so many seconds or else after a pause that grows. It costs no
    budget, and fewer calls are sent for a while. A ``Retry-After`` header's digits will do.
    """

    def __init__(self, after: float | str | None = None) -> None:
        super().__init__(*([] if after is None else [after]))
        try:
            self.after = None if after is None else float(after)
        except (TypeError, ValueError):
            self.after = math.nan
        if self.after is not None and not 0 <= self.after < math.inf:
            raise _BadPause(f"`after` must be None or seconds, at least 0, but is {after!r:.80}.")


@dataclass(frozen=True)
class Result:
    """What ``run`` may return in place of a bare cost.

    Args:
        cost: A number, or one for each direction of the study.
        time: The time that the run took, in the unit of ``max_target_time``. By default it is the
            cost if the objective has a ``cutoff``, and else the seconds measured.
        metrics: Further numbers to record. They play no part in the race.
        status: ``"failed"`` ranks the run last on its slot, ``"rejected"`` also takes the
            candidate out of the race, and ``"timeout"`` says that the run reached its bound.
        constraints: Numbers by name, the same names in every run. The winner keeps the mean of
            each over the instances at or below 0.
        text: A note to keep with the run, such as a solver's status or a model's answer. It is cut
            to 2,000 characters.
    """

    cost: float | Sequence[float]
    time: float | None = None
    metrics: Mapping[str, float] | None = None
    status: Status = "ok"
    constraints: Mapping[str, float] | None = None
    text: str | None = None


@dataclass(frozen=True)
class RunContext:
    """Passed to a ``run`` that declares a keyword-only ``context``.

    ``candidate`` is the number of the configuration's first trial. ``bound`` is the time after
    which the run should give up, or ``None`` if the objective has no ``cutoff``.
    """

    candidate: int
    instance_index: int
    bound: float | None = None


class Job(NamedTuple):
    config: Any
    seed: int
    context: RunContext
    slot: int


class Raised:
    """An exception on its way from a worker, which pickling would strip of its traceback."""

    def __init__(self, exception: BaseException | None, summary: str, trace: str) -> None:
        self._exception = exception
        self.summary = summary
        self.trace = trace

    @classmethod
    def of(cls, exception: BaseException) -> "Raised":
        summary = f"{type(exception).__name__}: {exception}"
        if isinstance(exception, RunFailed):
            # Only the summary is stored, and further lines may show a secret.
            summary, _, details = summary.partition("\n")
            return cls(exception, summary, details)
        return cls(exception, summary, "".join(traceback.format_exception(exception)).rstrip())

    @property
    def explains_itself(self) -> bool:
        """Its ``trace`` is the rest of its message, and no traceback."""
        return isinstance(self._exception, RunFailed)

    def exception(self) -> BaseException:
        exception = self._exception or RuntimeError(self.summary)
        if exception.__traceback__ is None and self.trace and not self.explains_itself:
            exception.add_note(f"On the worker:\n{self.trace}")
        return exception

    def __reduce__(self) -> tuple[Any, ...]:
        try:
            blob = cloudpickle.dumps(self._exception)
        except Exception:
            blob = b""
        return _unpickle_raised, (blob, self.summary, self.trace)


def _unpickle_raised(blob: bytes, summary: str, trace: str) -> Raised:
    try:
        return Raised(pickle.loads(blob), summary, trace)
    except Exception:
        return Raised(None, summary, trace)


class Outcome(NamedTuple):
    """A run as it ended. ``fatal`` marks a mistake in the program, which no race should hide."""

    costs: tuple[float, ...] | None
    elapsed: float
    status: Status = "ok"
    time: float | None = None
    metrics: dict[str, float] | None = None
    raised: Raised | None = None
    fatal: bool = False
    constraints: dict[str, float] | None = None
    text: str | None = None
    refused: bool = False
    """It is to be made again, perhaps ``after`` so many seconds."""
    after: float | None = None

    @property
    def succeeded(self) -> bool:
        return self.status in ("ok", "unscored") and all(map(math.isfinite, self.costs or ()))


class Target:
    """The user's ``run``, called so that whatever it does becomes an :class:`Outcome`."""

    def __init__(self, run: Callable[..., Any] | None) -> None:
        self._run = run
        self._wants_context = run is not None and _wants_context(run)
        inner = run.func if isinstance(run, partial) else run
        self.is_async = any(map(inspect.iscoroutinefunction, (inner, type(inner).__call__)))

    def check(self) -> None:
        if self._run is None:
            raise TypeError(
                "This objective's `run` is None, so only a `Tuner` can use it. Give it a function."
            )

    def __call__(self, job: Job, instance: Any) -> Outcome:
        call, start = self._call(job, instance), time.perf_counter()
        try:
            returned = call()
        except Exception as error:
            return outcome_of_error(error, time.perf_counter() - start)
        if inspect.isawaitable(returned):
            with Calls() as calls:
                return calls.start(_awaited(lambda: returned, None)).result()
        return _checked(returned, time.perf_counter() - start)

    async def awaited(self, job: Job, instance: Any, limit: float | None) -> Outcome:
        return await _awaited(self._call(job, instance), limit)

    def _call(self, job: Job, instance: Any) -> Callable[[], Any]:
        assert self._run is not None
        extra = {"context": job.context} if self._wants_context else {}
        return partial(self._run, own_copy(job.config), instance, job.seed, **extra)


async def _awaited(call: Callable[[], Awaitable[Any]], limit: float | None) -> Outcome:
    start = time.perf_counter()
    try:
        async with asyncio.timeout(limit) as timeout:
            returned = await call()
        outcome = _checked(returned, time.perf_counter() - start)
    except (Exception, asyncio.CancelledError) as error:
        outcome = outcome_of_error(error, time.perf_counter() - start)
    except BaseException as error:  # Such as SystemExit, which would end the loop's thread.
        return _fatal(error)
    return timed_out(limit) if limit and timeout.expired() else outcome


def _checked(returned: Any, elapsed: float) -> Outcome:
    try:
        return outcome_of(returned, elapsed)
    except (TypeError, ValueError) as error:
        return _fatal(error)


def own_copy(config: Any) -> Any:
    """As a worker process would get it, so that no run can change the next run's.

    What cannot be copied, such as a lock or an open file, is shared.
    """
    # Most configurations are flat, and a deep copy would take longer than the rest of a run's way.
    parts = config.values() if type(config) is dict else config if type(config) is list else None
    if parts is not None and _IMMUTABLE.issuperset(map(type, parts)):
        return config.copy()
    try:
        return copy.deepcopy(config)
    except Exception:
        if type(config) is dict:
            return {key: own_copy(part) for key, part in config.items()}
        return type(config)(map(own_copy, config)) if type(config) in (list, tuple) else config


def _wants_context(run: Callable[..., Any]) -> bool:
    try:
        signature = inspect.signature(run)
    except (TypeError, ValueError):
        return False
    context = signature.parameters.get("context")
    wanted = context is not None and context.kind is context.KEYWORD_ONLY
    try:
        signature.bind(None, None, None, **({"context": None} if wanted else {}))
    except TypeError as error:
        raise TypeError(
            "`run` must take (config, instance, seed), and may add `*, context`, but its "
            f"signature is {signature}: {error}."
        ) from None
    return wanted


def outcome_of(returned: Any, elapsed: float) -> Outcome:
    result = returned if isinstance(returned, Result) else Result(returned)
    if result.status not in get_args(Status):
        raise ValueError(
            f"`run` returned the status {result.status!r}; "
            'use "ok", "failed", "timeout" or "rejected".'
        )
    reported = None if result.time is None else _number(result.time, "a time")
    if reported is not None and not 0 <= reported < math.inf:
        raise ValueError(f"`run` returned the time {reported}; it must be finite and at least 0.")
    costs = None if result.cost is None and result.status != "ok" else _costs(result.cost)
    metrics, limits = _named(result.metrics, "metric"), _named(result.constraints, "constraint")
    text = None if result.text is None else _text(result.text)
    return Outcome(costs, elapsed, result.status, reported, metrics, constraints=limits, text=text)


def outcome_of_error(error: BaseException, elapsed: float) -> Outcome:
    # A task group wraps what its tasks raise.
    while isinstance(error, ExceptionGroup) and error.split(Retry)[1] is None:
        error = error.exceptions[0]
    if isinstance(error, Abort):
        return _fatal(error.__cause__ or error)
    status = error.status if isinstance(error, RunFailed) else "failed"
    outcome = Outcome(None, elapsed, status, raised=Raised.of(error))
    return (
        outcome._replace(refused=True, after=error.after) if isinstance(error, Retry) else outcome
    )


def timed_out(limit: float) -> Outcome:
    error = TimeoutError(f"the run was ended after run_timeout={limit:g} seconds")
    return Outcome(None, limit, "timeout", raised=Raised.of(error))


def _fatal(error: BaseException) -> Outcome:
    return Outcome(None, 0.0, "failed", raised=Raised.of(error), fatal=True)


def _text(text: object) -> str:
    if not isinstance(text, str):
        raise TypeError(f"`run` returned {text!r:.80} as its text; return a string.")
    short = text if len(text) <= _MAX_TEXT_LENGTH else text[: _MAX_TEXT_LENGTH - 3] + "..."
    # Half of a surrogate pair could not be written to any file.
    return short.encode(errors="replace").decode()


def _named(numbers: Mapping[str, float] | None, kind: str) -> dict[str, float]:
    if not isinstance(numbers, Mapping | None):
        raise TypeError(f"`run` returned {numbers!r:.80} as {kind}s; return a dict by name.")
    return {str(k): _number(v, f"the {kind} {k!r}") for k, v in (numbers or {}).items()}


def _costs(cost: Any) -> tuple[float, ...]:
    if cost is None:
        raise TypeError(
            "`run` returned None. Return the run's cost: a number, or an optuna_race.Result."
        )
    several = isinstance(cost, list | tuple) or getattr(cost, "ndim", 0) == 1
    return tuple(_number(value, "a cost") for value in (cost if several else [cost]))


def _number(value: Any, what: str) -> float:
    try:
        if not isinstance(value, str | bytes):
            return float(value)
    except (TypeError, ValueError):
        pass
    raise TypeError(f"`run` returned {value!r:.80} as {what}; return a number.")
