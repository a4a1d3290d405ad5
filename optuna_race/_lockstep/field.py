"""Filling a race with candidates: first the enqueued ones, then new draws."""

from collections import ChainMap

from optuna.trial import FrozenTrial, TrialState

from optuna_race import _format
from optuna_race._costs import tally
from optuna_race._failures import logger
from optuna_race._lockstep.ledger import Ledger, OpenRace
from optuna_race._optuna import contains
from optuna_race._space import Configuration, Key, Space, fixed, picker
from optuna_race._variants import Variant
from optuna_race.proposals._base import Round
from optuna_race.proposals._uniform import at_point, uniform_draws
from optuna_race.race._plan import Outlook, RacePlan
from optuna_race.race._seeds import Purpose, generator


class Field:
    def __init__(self, ledger: Ledger, space: Space, variant: Variant, seed: int) -> None:
        self._ledger = ledger
        self._space = space
        self._proposal = variant.proposal
        self._revives = variant.revives
        self._seed = seed
        # What a kill left of a race that was being drawn: enqueued trials, and drawn ones.
        self._claimed = [
            trial
            for trial in ledger.store.trials(TrialState.RUNNING)
            if "fixed_params" in trial.system_attrs and self._awaits_race(trial)
        ]
        self._strays = {
            ledger.configurations[candidate].key: candidate
            for candidate in ledger.open - ledger.history.points.keys()
        }

    def enqueued(self) -> list[FrozenTrial]:
        return [*self._claimed, *self._ledger.store.trials(TrialState.WAITING)]

    def begin(
        self, plan: RacePlan, outlook: Outlook, enqueued: list[FrozenTrial]
    ) -> OpenRace | None:
        """Open the planned race; ``None`` if it wants new candidates and there are none."""
        ledger = self._ledger
        newcomers: dict[Key, int] = {}
        model = ledger.races[-1].model if ledger.races else None
        draws = uniform_draws(rng := generator(self._seed, Purpose.RACE_DRAWS, ledger.race_number))
        if plan.kind == "race":
            self._take_enqueued(enqueued[: _room(plan, outlook)] if plan.n_new else [], newcomers)
            round_ = Round(
                outlook.n_done,
                plan.carried,
                plan.n_new,
                plan.progress,
                outlook.n_parameters,
                self._space.realise,
                closing=plan.closing,
            )
            fit_rng = generator(self._seed, Purpose.MODEL, ledger.race_number)
            model = _format.as_stored(self._proposal.fit(ledger.history, round_, model, fit_rng))
            draws = self._proposal.draws(ledger.history, round_, model, rng)
        barred = ledger.raced
        # Revived candidates may need no run at all, so the budget alone would never end the study.
        if self._revives and ledger.n_idle_races < 1:
            barred = {ledger.configurations[c].key: c for c in [*plan.carried, *plan.parked]}
        while len(newcomers) < plan.n_new:
            found = self._space.draw_new(draws, ChainMap(newcomers, barred), rng)
            if found is None:
                break
            key = found[0].key
            stray = self._strays.pop(key, None)
            if key in ledger.raced:
                newcomers[key] = ledger.raced[key]
            else:
                newcomers[key] = stray if stray in ledger.open else ledger.enter(*found)
        if plan.n_new and not newcomers:
            return None
        members = list(dict.fromkeys([*plan.carried, *newcomers.values()]))
        for candidate in members:
            ledger.reopen(candidate)
        return ledger.begin_race(plan, members, model)

    def _awaits_race(self, trial: FrozenTrial) -> bool:
        entry = trial.system_attrs.get(_format.ENTRY)
        return entry is None or (
            entry["race"] == self._ledger.race_number and self._ledger.current is None
        )

    def _take_enqueued(self, trials: list[FrozenTrial], newcomers: dict[Key, int]) -> None:
        ledger, store = self._ledger, self._ledger.store
        for trial in trials:
            configuration = self._completed(trial)
            self._claimed = [other for other in self._claimed if other.number != trial.number]
            if trial.state == TrialState.WAITING:
                store.set_state(trial.number, TrialState.RUNNING)
            if configuration is None:
                logger.warning(f"The enqueued trial {trial.number} is forbidden, and is not run.")
                self._turn_away(trial, "forbidden")
                continue
            twin = ledger.raced.get(key := configuration.key)
            if key in newcomers or (twin in ledger.open and ledger.trial_of[twin] != trial.number):
                self._turn_away(trial, "repeats a running trial")
            else:
                newcomers[key] = ledger.adopt(trial.number, configuration)

    def _completed(self, trial: FrozenTrial) -> Configuration | None:
        """With uniform draws for the parameters that were not given."""
        given = trial.system_attrs.get("fixed_params", trial.params)
        rng = generator(self._seed, Purpose.TRIAL_DRAWS, trial.number)
        owner = f"the enqueued trial {trial.number}"
        try:
            found = self._space.attempt(fixed(given, owner, picker(at_point({}, rng))))
        except ValueError as error:
            # A trial cannot be taken off the queue, so it would stop every later call too.
            self._ledger.store.set_state(trial.number, TrialState.FAIL)
            error.add_note("That trial is now marked as failed; enqueue a corrected one.")
            raise
        for name, value in given.items() if found else ():
            assert found is not None
            if name not in found.params:
                logger.warning(f"`suggest` did not ask for the parameter {name!r} of {owner}.")
            elif not contains(found.distributions[name], value):
                logger.warning(f"The parameter {name!r} of {owner} is outside its range.")
        return found

    def _turn_away(self, trial: FrozenTrial, outcome: str) -> None:
        self._ledger.store.set_user_attrs(trial.number, tally([], outcome))
        self._ledger.store.set_state(trial.number, TrialState.PRUNED)


def _room(plan: RacePlan, outlook: Outlook) -> int | None:
    """Enqueued trials may enlarge a race, as far as all of it can still reach the first test."""
    if outlook.remaining is None:
        return None
    n_slots = min(plan.first_test or plan.max_slots, plan.max_slots)
    return max(plan.n_new, outlook.remaining // n_slots - len(plan.carried))
