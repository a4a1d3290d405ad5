"""Lock-step racing for runs that are made elsewhere: ask for them, and tell their results."""

import contextlib
import threading
import time
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from optuna import Study

from optuna_race._core.checks import check_count
from optuna_race._core.lockstep.capping import Capping
from optuna_race._core.lockstep.scheduler import Computation, Signal
from optuna_race._core.log import logger
from optuna_race._frontends.dashboard import dashboard_feed
from optuna_race._frontends.objective import RaceObjective
from optuna_race._frontends.options import Options
from optuna_race._frontends.tuning import OpenTuning
from optuna_race._study import stored
from optuna_race._study.lock import DriverLock
from optuna_race._study.optuna_internals import Store, stoppable
from optuna_race._study.tickets import Ticket
from optuna_race._workers.target import outcome_of, outcome_of_error


class RunRequest(NamedTuple):
    """A run to make, in plain JSON: ``json.dumps(request._asdict())`` sends it anywhere.

    ``params`` are as in ``study.best_params``. ``bound`` is the time after which the run should
    give up, or ``None`` if the objective has no ``cutoff``.
    """

    id: str
    params: dict[str, Any]
    instance_index: int
    seed: int
    bound: float | None


class Tuner:
    """The race of :func:`optimize`, for runs that you make: in a job queue, a CI system or a lab.

    All that it knows is in the study. Results may come in any order, at any time, and to another
    ``Tuner`` in another process, and the winner is the one that :func:`optimize` finds.

    Example:
        >>> import optuna, optuna_race
        >>> study = optuna.create_study(
        ...     sampler=optuna_race.RaceSampler(), pruner=optuna_race.FriedmanPruner()
        ... )
        >>> objective = RaceObjective(lambda t: t.suggest_float("x", -5, 5), None, [0.9, 1.1])
        >>> tuner = Tuner(study, objective, max_runs=100)
        >>> while not tuner.finished:
        ...     for request in tuner.ask(8):
        ...         instance = objective.instances[request.instance_index]
        ...         tuner.tell(request.id, (request.params["x"] - instance) ** 2)

    The options are those of :func:`optimize`. The objective's ``run`` is never called.
    """

    def __init__(
        self,
        study: Study,
        objective: RaceObjective,
        *,
        max_runs: int | None = None,
        n_races: int | None = None,
        timeout: float | None = None,
        max_target_time: float | None = None,
        capping: bool | Capping = False,
        run_ahead: bool = False,
        callbacks: Iterable[Callable[..., None]] = (),
        dashboard: bool = True,
        n_retries: int = 0,
        baseline: Mapping[str, Any] | None = None,
        warm_start: Study | Iterable[Study] | None = None,
    ) -> None:
        self._options = Options(
            study=study,
            objective=objective,
            max_runs=max_runs,
            n_races=n_races,
            timeout=timeout,
            max_target_time=max_target_time,
            capping=capping,
            run_ahead=run_ahead,
            callbacks=callbacks,
            n_retries=n_retries,
            baseline=baseline,
            warm_start=warm_start,
        )
        self._study, self._store, self._dashboard = study, Store(study), dashboard
        self._lock, self._thread_lock = DriverLock(study), threading.RLock()
        self._stop_requested: Callable[[], bool] = lambda: False
        self._showing = contextlib.ExitStack()
        self._tuning: OpenTuning | None = None
        self._token, self._in_call, self._ended = "", False, False
        self._start()

    def ask(self, n: int = 1) -> list[RunRequest]:
        """At most ``n`` runs to make. There may be none until more results are in."""
        check_count("n", n)
        requests: list[RunRequest] = []
        with self._call() as tuning:
            if (width := len(tuning.tickets.out) + int(n)) > tuning.throttle.width:
                tuning.widen(width)
                tuning.writer.update(stored.TUNER, {"width": width})
            while len(requests) < n and (ticket := self._next(tuning)):
                tuning.send(ticket)
                requests.append(_request_of(tuning, ticket))
        return requests

    def tell(self, id: str, result: Any) -> None:
        """Hand in what ``run`` would return, or the exception that it would raise.

        The same result may be told again. An unknown id or another result for the same id raises
        ``ValueError``. If the target is down, this raises its error, as :func:`optimize` does; the
        failures then count for nothing, and ``ask`` goes on.
        """
        told = outcome_of_error if isinstance(result, BaseException) else outcome_of
        outcome = told(result, 0.0)
        with self._call() as tuning:
            ticket, is_latest = tuning.tickets.find(id)
            if is_latest and ticket.state == "out":
                tuning.take(ticket, outcome._replace(elapsed=max(0.0, time.time() - ticket.at)))
            else:
                tuning.take_late(ticket, outcome, id, is_latest)
            if not tuning.tickets.out:
                self._next(tuning)
            self._show(self._study)

    def pending(self) -> list[RunRequest]:
        """The requests that have had no result yet. Send again any that were lost."""
        with self._call(reading=True) as tuning:
            return [_request_of(tuning, ticket) for ticket in tuning.tickets.out.values()]

    @property
    def finished(self) -> bool:
        """Whether the budget is spent and the winner stands."""
        with self._thread_lock:
            in_callback = self._in_call
            with self._call(reading=True) as tuning:
                if tuning.state.races and not (tuning.tickets.out or in_callback):
                    self._next(tuning)
                return tuning.scheduler.finished

    def _start(self) -> None:
        with self._call():
            self._start_showing()

    def _start_showing(self) -> None:
        self._show = self._showing.enter_context(dashboard_feed(self._study, self._dashboard))
        self._options.listeners.after_race.append(self._show)

    @contextlib.contextmanager
    def _call(self, reading: bool = False) -> Iterator[OpenTuning]:
        """The study is locked only for a call, and read again if another driver has had it."""
        with self._thread_lock:
            if self._in_call:
                if not reading or self._tuning is None:
                    raise RuntimeError("A callback cannot ask or tell. Do so after it returns.")
                yield self._tuning
                return
            with self._lock.held(wait=True), stoppable(self._study) as stop_requested:
                was_stopped = self._stop_requested()
                self._stop_requested = lambda: was_stopped or stop_requested()
                self._in_call = True
                try:
                    last = self._store.study_attrs().get(stored.TUNER) or {}
                    if self._tuning is None or last.get("token") != self._token:
                        self._token = uuid.uuid4().hex
                        self._tuning = self._open(last.get("width", 1), self._token)
                    with self._tuning.ending_outages():
                        yield self._tuning
                except BaseException:
                    self._tuning = None
                    raise
                finally:
                    self._in_call, was_stopped = False, self._stop_requested()
                    self._stop_requested = lambda: was_stopped

    def _open(self, width: int, token: str | None) -> OpenTuning:
        self._ended = False
        return OpenTuning(self._options, lambda: self._stop_requested(), width, token)

    def _next(self, tuning: OpenTuning) -> Ticket | None:
        while isinstance(step := tuning.next(), Computation):
            tuning.scheduler.resume(step.function())
        if step is Signal.DONE:
            self._end(tuning)
        return step if isinstance(step, Ticket) else None

    def _end(self, tuning: OpenTuning, load: str = "") -> None:
        if not self._ended and tuning.scheduler.finished:
            tuning.conclude(load)
        elif not self._ended:
            made = tuning.state.table.n_runs
            logger.info(f"Time is up after {made} runs. The same call goes on from here.{load}")
        self._ended = True
        self._showing.close()


def _request_of(tuning: OpenTuning, ticket: Ticket) -> RunRequest:
    request = ticket.request
    params = tuning.state.configurations[request.candidate].params.items()
    plain = {name: x.item() if isinstance(x, np.generic) else x for name, x in params}
    id = tuning.tickets.id_of(ticket)
    return RunRequest(id, plain, request.instance, request.seed, request.bound)
