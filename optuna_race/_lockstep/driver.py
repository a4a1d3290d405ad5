"""Race after race until the budget is spent, and then the winners."""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

from optuna import Study
from optuna.trial import TrialState

from optuna_race._failures import logger
from optuna_race._lockstep.announce import announce_race, announce_winners
from optuna_race._lockstep.field import Field
from optuna_race._lockstep.heat import Heat, Steward
from optuna_race._lockstep.ledger import Ledger, OpenRace
from optuna_race._lockstep.scheduler import Budget, Scheduler, TimeIsUp
from optuna_race._objective import RaceObjective
from optuna_race._pruners import rule_of, schedule_of
from optuna_race._target import Run
from optuna_race._variants import Settings
from optuna_race._workers.pool import Workers
from optuna_race.race._capping import Capping, ceiling
from optuna_race.race._plan import Outlook, RacePlan, pilot_plan
from optuna_race.race._race import Race
from optuna_race.race._seeds import Purpose, generator

# With only a clock to go by, races are planned as if this many runs were left, or as many as made.
_OPEN_HORIZON = 500
# A pilot would use up a space this small.
_TOO_SMALL_FOR_A_PILOT = 6


class Options(NamedTuple):
    capping: Capping | None
    run_ahead: bool
    on_run: Callable[[Run], None]
    on_race: Callable[[], None]


class Driver:
    def __init__(
        self,
        study: Study,
        objective: RaceObjective,
        settings: Settings,
        ledger: Ledger,
        workers: Workers,
        budget: Budget,
        options: Options,
    ) -> None:
        self._objective = objective
        self._settings = settings
        self._ledger = ledger
        self._budget = budget
        self._options = options
        self._rule = rule_of(study.pruner)
        self._schedule = schedule_of(study, objective._supply.block_size)
        self._width = workers.size if options.run_ahead else 1
        slots = objective._slots(settings.seed)
        for runs in ledger.runs.values():
            for run in runs.values():
                slots.pin(run.slot, run.instance, run.seed)
        self._scheduler = Scheduler(ledger, objective, slots, workers, budget, options.on_run)
        self._steward = Steward(ledger, objective, self._scheduler)
        self._field = Field(ledger, objective._space, settings.variant, settings.seed)
        self._finished_before = bool(ledger.races) and not ledger.open

    def run(self) -> None:
        ledger = self._ledger
        ledger.repair()
        try:
            while race := ledger.current or self._begin_race():
                self._run_race(race)
                if not ledger.races[-1].slots and ledger.n_idle_races:
                    break
            self._scheduler.drain()
            self._finish()
        except TimeIsUp:
            self._scheduler.drain()
            self._steward.dismiss({})
            logger.info(f"Time is up after {ledger.n_runs} runs. The same call goes on from here.")
        except KeyboardInterrupt:
            self._scheduler.salvage()
            raise

    def _begin_race(self) -> OpenRace | None:
        enqueued = self._field.enqueued()
        outlook = self._outlook(len(enqueued))
        plan: RacePlan | None
        # The second try is for what can be done without new candidates.
        for untried in (outlook.untried, 0):
            outlook = outlook._replace(untried=untried)
            if self._needs_pilot(outlook):
                plan = pilot_plan(outlook)
            else:
                rng = generator(self._settings.seed, Purpose.PLAN, self._ledger.race_number)
                plan = self._settings.variant.planner(outlook, self._ledger.history, rng)
            if plan is None:
                break
            if plan.n_new and outlook.remaining is not None:
                room = outlook.remaining - len(plan.carried)
                if room < 1:
                    continue
                plan = dataclasses.replace(plan, n_new=min(plan.n_new, room))
            self._scheduler.check_clock()
            if race := self._field.begin(plan, outlook, enqueued):
                return race
        if not self._ledger.races:
            raise self._objective._space.all_forbidden()
        if waiting := self._field.enqueued():
            logger.warning(f"{len(waiting)} enqueued trial(s) wait for a larger budget.")
        return None

    def _needs_pilot(self, outlook: Outlook) -> bool:
        timed = self._budget.max_target_time is not None or self._options.capping is not None
        roomy = outlook.untried is None or outlook.untried > _TOO_SMALL_FOR_A_PILOT
        return timed and roomy and not outlook.races

    def _outlook(self, n_enqueued: int) -> Outlook:
        ledger, objective = self._ledger, self._objective
        untried = objective._space.untried(ledger.raced)
        return Outlook(
            races=ledger.races,
            n_done=ledger.n_done,
            spent=self._scheduler.spent,
            remaining=self._remaining(),
            n_races=self._budget.n_races,
            n_parameters=objective._n_parameters or max(1, len(ledger.history.axes)),
            untried=None if untried is None else len(untried) + n_enqueued,
            supply=objective._supply,
            n_candidates=self._settings.n_candidates,
            first_test=self._schedule[0],
            each_test=self._schedule[1],
            width=self._width,
            ceiling=self._ceiling(),
        )

    def _ceiling(self) -> float | None:
        capping, budget, cutoff = self._options.capping, self._budget, self._objective._cutoff
        if capping is None or cutoff is None or budget.max_target_time is None:
            return None
        # It rises from race to race, and a set number of races may be too few for that.
        if not self._settings.variant.skims or budget.n_races is not None:
            return None
        return ceiling(capping, self._ledger.target_time, budget.max_target_time, cutoff)

    def _remaining(self) -> int | None:
        budget, ledger, spent = self._budget, self._ledger, self._scheduler.spent
        limits = [] if budget.max_runs is None else [budget.max_runs - spent]
        if budget.max_target_time is not None:
            left = budget.max_target_time - ledger.target_time
            # A run starts only if its cutoff fits.
            usable = left - (self._objective._cutoff or 0)
            if left <= 0 or usable < 0:
                limits.append(0)
            elif ledger.target_time > 0:
                limits.append(1 + int(usable / ledger.target_time * ledger.n_runs))
            else:
                limits.append(_OPEN_HORIZON - spent)
        if not limits:
            return max(_OPEN_HORIZON, spent) if budget.n_races is None else None
        return max(0, min(limits))

    def _run_race(self, open_race: OpenRace) -> None:
        ledger, (plan, members, model) = self._ledger, open_race
        if self._finished_before:
            self._finished_before = False
            logger.warning(
                "Extending a finished study: its elites go on as new trials. From here on trust "
                "optuna_race.elites(study), since study.best_trial may be an earlier winner."
            )
        self._steward.keep_only([*members, *plan.parked], f"outranked in race {len(ledger.races)}")
        race = Race(
            plan,
            members,
            ledger.history,
            self._rule,
            slot_limit=self._objective._supply.limit,
            capping=self._options.capping,
        )
        heat = Heat(race, ledger, self._objective, self._scheduler, self._steward, self._width)
        survivors, order = heat.run(), self._settings.variant.order
        if order is not None and plan.kind == "race" and race.met:
            survivors = order(ledger.history, model, survivors)
        elites = survivors[: plan.max_elites]
        self._steward.keep_only([*elites, *plan.parked], f"outranked in race {ledger.race_number}")
        ledger.end_race(race.met, elites, race.n_runs)
        announce_race(ledger, self._budget.max_runs)
        self._options.on_race()

    def _finish(self) -> None:
        ledger, elites = self._ledger, self._ledger.elites
        self._steward.keep_only(elites, f"outranked in race {len(ledger.races)}")
        valued = dict(zip(elites, self._steward.values(elites), strict=True))
        unsettled = [c for c, values in valued.items() if not ledger.closed_with(c, values)]
        for candidate in unsettled:
            ledger.reopen(candidate)
        # Optuna gives a tie to the trial that is first by number, or first to complete.
        for candidate in sorted(unsettled, key=ledger.trial_of.__getitem__):
            state = TrialState.COMPLETE if valued[candidate] else TrialState.FAIL
            ledger.close(candidate, state, valued[candidate], "elite")
        announce_winners(ledger, valued)
