"""A lock-step study, opened for tuning: it says which run to make, and takes in what came of it."""

import contextlib
import math
import time
from collections.abc import Callable, Iterator
from typing import Any

from optuna_race._analysis.change_table import estimated_changes
from optuna_race._analysis.estimates import Estimator
from optuna_race._analysis.record import StudyRecord
from optuna_race._core.draws import Configuration
from optuna_race._core.lockstep.capping import Capping
from optuna_race._core.lockstep.dispatch import Request
from optuna_race._core.lockstep.entrants import Entrant
from optuna_race._core.lockstep.scheduler import Computation, RaceSetup, Scheduler, Signal
from optuna_race._core.lockstep.state import RaceState
from optuna_race._core.log import Wording, logger
from optuna_race._core.runs.outage import Outage
from optuna_race._core.runs.seeds import Purpose, generator
from optuna_race._core.runs.table import Run
from optuna_race._frontends.hooks import StudyHooks
from optuna_race._frontends.messages import announce_changes, announce_winners
from optuna_race._frontends.options import Options
from optuna_race._frontends.results import Results
from optuna_race._frontends.rules import method_of, schedule_of
from optuna_race._study import stored
from optuna_race._study.coordinates import axis_of
from optuna_race._study.given import Enqueued, hinted, stored_baseline
from optuna_race._study.joining import join
from optuna_race._study.optuna_internals import Store
from optuna_race._study.problem import Problem
from optuna_race._study.reader import StudyReader
from optuna_race._study.tickets import Ticket, Tickets
from optuna_race._study.warm_start import WarmStart
from optuna_race._study.writer import StudyWriter
from optuna_race._workers.target import Job, Outcome, Retry, RunContext, own_copy
from optuna_race._workers.throttle import Throttle


class OpenTuning:
    """The caller holds the study's lock. One that will give it up between calls passes a ``token``:
    the study has that until another driver opens it, and it keeps the requests."""

    def __init__(
        self,
        options: Options,
        stop_requested: Callable[[], bool],
        n_workers: int,
        token: str | None,
    ) -> None:
        study, problem, terms = options.study, options.problem, options.terms
        self.problem, self.writer = problem, StudyWriter(Store(study), terms.signs)
        self._study, self._configs = study, dict[int, Any]()
        settings = options.sampler._settings
        setup = problem.setup(stored.LOCK_STEP, settings.variant.name, settings.seed, terms)
        if (seed := join(self.writer, problem, setup)) != settings.seed and options.sampler._seeded:
            logger.warning(f"This study goes on with its own seed {seed}, not {settings.seed}.")
        settings = settings._replace(seed=seed)
        if token or self.writer.store.study_attrs().get(stored.TUNER):
            self.writer.set(stored.TUNER, token and {"token": token, "width": n_workers})
        method = method_of(study, terms.aggregates)
        self._budget = stored.budget_record(options.budget)
        self._clock_only = options.budget.clock_only
        self.writer.update(stored.METHOD, method | {"budget": self._budget})
        self._read_state(seed)
        state, reader = self.state, self._reader
        self.results = Results(problem, self.writer, state.table)
        if options.present is not None and options.present.key != reader.baseline:
            self.writer.set(stored.BASELINE, dict(options.present.key))
        self._enqueued = Enqueued(self.writer, state, problem.space, seed)
        self._baseline = baseline = options.present or _earlier_baseline(reader, state, problem)
        problem.space.baseline = baseline.params if baseline else {}
        warm = WarmStart(self.writer, problem.space, settings, baseline)
        warm.take_over(options.earlier_studies)
        foreign = hinted(reader.hints, terms.signs, problem.space, seed) + warm.best()
        self._hooks = StudyHooks(
            study,
            state,
            problem,
            options.listeners,
            given=lambda: self._enqueued.entrants() + [Entrant(found) for found in foreign],
            stop_requested=stop_requested,
            forget=lambda candidate: self._configs.pop(candidate, None),
            max_runs=options.max_runs,
        )
        first_test, each_test = schedule_of(study, settings, problem.supply.block_size)
        capping = options.capping
        tuning = RaceSetup(
            settings=settings,
            space=problem.space,
            supply=problem.supply,
            slots=problem.slots(seed),
            terms=terms,
            rule=options.rule,
            first_test=first_test,
            each_test=each_test,
            budget=options.budget,
            capping=capping if isinstance(capping, Capping) else Capping() if capping else None,
            baseline=baseline,
            earlier=warm.earlier(),
            n_parameters=problem.n_parameters,
            n_workers=n_workers,
            run_ahead=options.run_ahead,
            exclusive=problem.exclusive,
            spent=reader.method.get("spent") == self._spending() and not self._hooks.given(),
        )
        self._n_runs_before, self._n_retries = state.table.n_runs, options.n_retries
        self.tickets = tickets = Tickets(self.writer, state, keep=token is not None)
        self.scheduler = Scheduler(state, tuning, self._hooks, [t.request for t in tickets.open])
        self._watch = self.scheduler.watch
        self._watch.n_failed_probes = tickets.n_failed_probes
        refusals = [t.n_refused for t in tickets.open if t.began == self._watch.clock]
        # A pause for one request must not stop a caller who has other places to send the rest.
        self.throttle = Throttle(fewest=int(token is not None), n_rounds=max(refusals, default=0))
        self.throttle.width = n_workers

    def widen(self, n_workers: int) -> None:
        self.throttle.width = n_workers
        self.scheduler.widen(n_workers)

    def next(self) -> Ticket | Computation | Signal:
        """The same ticket, until it is sent."""
        tickets = self.tickets
        if tickets.waiting and self.scheduler.halted():
            for ticket in [t for t in tickets.waiting.values() if not t.request.probe]:
                self._withdraw(ticket)
        if (tickets.out or tickets.waiting) and self.throttle.next_start(len(tickets.out)):
            return Signal.WAIT
        if tickets.waiting and self.next_start() <= time.time():
            return min(tickets.waiting.values(), key=lambda ticket: ticket.at)
        step = self.scheduler.ask()
        return tickets.add(step, self._watch.n_failed_probes) if isinstance(step, Request) else step

    def next_start(self) -> float:
        """The time at which a waiting ticket may be sent."""
        due = min((ticket.at for ticket in self.tickets.waiting.values()), default=math.inf)
        return max(due, self.throttle.next_start(len(self.tickets.out)))

    def send(self, ticket: Ticket) -> None:
        ticket.n_refused *= ticket.began == self._watch.clock
        ticket.n_sent, ticket.at, ticket.began = ticket.n_sent + 1, time.time(), self._watch.clock
        self.tickets.move(ticket, "out")

    def take(self, ticket: Ticket, outcome: Outcome) -> Run | None:
        """The run, if the study has gained one."""
        request, tickets = ticket.request, self.tickets
        if ticket.began is None and not outcome.succeeded and not outcome.fatal:
            self._withdraw(ticket)
            return None
        if outcome.refused:
            ticket.n_refused += 1
            tickets.move(ticket, "waiting", store=False)
            ticket.at = self.throttle.refused(outcome, sent=ticket.at)
            tickets.move(ticket, "waiting")
            return None
        self.throttle.answered()
        raised = outcome.raised and outcome.status == "failed" and not outcome.fatal
        if raised and ticket.n_failed < self._n_retries:
            ticket.n_failed, ticket.at = ticket.n_failed + 1, 0.0
            tickets.move(ticket, "waiting")
            return None
        run = self.run_of(request, outcome)
        tickets.move(ticket, "closed", store=False)  # The stored run says so.
        self.scheduler.tell(run, ticket.began or 0)
        if request.probe:
            ticket.n_failed_probes = self._watch.n_failed_probes
            tickets.move(ticket, "closed")
        return None if request.probe else run

    def take_late(self, ticket: Ticket, outcome: Outcome, id: str, is_latest: bool) -> None:
        """For a sending that has had its answer, or was withdrawn."""
        request, table = ticket.request, self.state.table
        if request.probe or outcome.refused or outcome.status == "unscored":
            return
        if table.has(request.candidate, request.slot):
            old, job = table.runs[request.candidate][request.slot], self.job(request)
            new = self.problem.settle(job, outcome, old.trial, old.race, table.n_objectives)
            told = stored.run_record(new._replace(time=old.time) if outcome.time is None else new)
            if (is_latest or outcome.succeeded) and told != (known := stored.run_record(old)):
                name = next(key for key in known | told if known.get(key) != told.get(key))
                raise ValueError(
                    f"The request {id!r} already has another result: its {name} is "
                    f"{known.get(name)!r:.80}, not {told.get(name)!r:.80}. The first one stands."
                )
        elif outcome.succeeded and (ticket.state != "closed" or self.scheduler.take_on(request)):
            self.take(ticket, outcome)
        elif outcome.succeeded:
            logger.warning(f"The request {id!r} was withdrawn, and its result is not needed now.")

    def _withdraw(self, ticket: Ticket) -> None:
        self.tickets.move(ticket, "closed")
        self.scheduler.abandon(ticket.request)

    def retract(self) -> list[int]:
        """Take back the failures that no success has followed, and open the study anew after that.

        Returns the races that are gone.
        """
        tickets, doubted = self.tickets, self._watch.in_doubt
        pairs = {(run.candidate, run.slot) for run in doubted}
        for ticket in tickets.kept.values():
            if ticket.request[:2] in pairs or ticket.state != "closed" or ticket.n_failed_probes:
                ticket.began, ticket.n_refused, ticket.n_failed_probes = None, 0, 0
                stays = ticket.state == "out" and not ticket.request.probe
                tickets.move(ticket, "out" if stays else "closed")
        return self.state.retract(doubted)

    @contextlib.contextmanager
    def ending_outages(self) -> Iterator[None]:
        try:
            yield
            return
        except Outage as outage:
            error = self.results.failures.outage_error(outage)
        except Retry as refusal:
            error = refusal
        self.retract()
        raise error from error.__cause__ or error.__context__

    def job(self, request: Request) -> Job:
        candidate = request.candidate
        if candidate not in self._configs:
            params = self.state.configurations[candidate].params
            config = self.problem.space.config(params, f"trial {candidate}", candidate)
            # `suggest` may return one object again and again, and refill it.
            self._configs[candidate] = own_copy(config)
        context = RunContext(candidate, request.instance, request.bound)
        return Job(self._configs[candidate], request.seed, context, request.slot)

    def run_of(self, request: Request, outcome: Outcome) -> Run:
        job, trial = self.job(request), self.state.trial_of[request.candidate]
        return self.results.settle(job, outcome, trial, request.race, quietly=request.probe)

    def conclude(self, load: str = "") -> None:
        """Say how the study has ended."""
        state, has_run = self.state, self.state.table.n_runs > self._n_runs_before
        if state.excluded and not state.elites:
            raise ValueError(
                "`suggest` no longer allows any of this study's elites "
                f"({self._reader.why_excluded}), and the budget leaves no room for another race. "
                "Raise the budget, or undo the change."
            )
        if n_waiting := len(self._enqueued.entrants()):
            what = Wording("enqueued trial(s)", "configuration(s) of configurationsFile")
            logger.warning("%d %s wait for a larger budget.", n_waiting, what)
        if not (self.scheduler.halted() or self._clock_only):
            self.writer.update(stored.METHOD, {"spent": self._spending()})
        self._hooks.cautions.check(self.scheduler.evidence, ending=has_run)
        explained = lambda: estimated_changes(Estimator(StudyRecord(self._study)))  # noqa: E731
        announce_winners(state, self._baseline, load, explained)

    def _spending(self) -> list[Any]:
        """While it stays the same, naming the winner must not make room for another race."""
        return [self._budget, self.state.next_race, self.state.elites]

    def _read_state(self, seed: int) -> None:
        space, writer = self.problem.space, self.writer
        space.forget()
        self._reader = reader = StudyReader(self._study, space)
        self.state = state = reader.race_state(writer)
        for configuration in state.configurations.values():
            writer.check_kinds(configuration.distributions)
        surveyed = space.survey(generator(seed, Purpose.SURVEY))
        writer.check_kinds(surveyed)
        state.table.axes |= {n: axis_of(n, found, space.ordinals) for n, found in surveyed.items()}
        announce_changes(reader)
        writer.set_excluded(reader.excluded)
        writer.claim_trials()


def _earlier_baseline(
    reader: StudyReader, state: RaceState, problem: Problem
) -> Configuration | None:
    lost = {state.configurations[candidate].key for candidate in state.excluded}
    if reader.baseline in lost and reader.baseline not in state.raced:
        logger.warning("The stored baseline is set aside: it has left the search space.")
        return None
    return stored_baseline(reader.baseline, problem.space)
