"""Configurations that the user hands in: enqueued trials, the baseline, and other studies' best."""

from collections.abc import Mapping, Sequence
from typing import Any

from optuna.distributions import BaseDistribution
from optuna.trial import FrozenTrial, TrialState

from optuna_race._core.draws import Configuration, Key, at_point
from optuna_race._core.lockstep.entrants import Entrant
from optuna_race._core.lockstep.state import RaceState
from optuna_race._core.log import logger
from optuna_race._core.runs.seeds import Purpose, generator
from optuna_race._core.runs.values import in_order
from optuna_race._core.trials import Exit
from optuna_race._study import stored
from optuna_race._study.optuna_internals import contains
from optuna_race._study.space import Space, fixed, picker
from optuna_race._study.writer import StudyWriter
from optuna_race._workers.target import Forbidden

MAX_HINTS = 5


class Enqueued:
    def __init__(self, writer: StudyWriter, state: RaceState, space: Space, seed: int) -> None:
        self._writer, self._state, self._space, self._seed = writer, state, space, seed
        self._completed: dict[int, Configuration] = {}
        # What a kill or an outage left of a race that was being drawn.
        self._claimed = [
            trial
            for trial in writer.store.trials(TrialState.RUNNING)
            if "fixed_params" in trial.system_attrs
            and stored.entry_of(trial).get("race", state.next_race) >= state.next_race
        ]
        self._claimed_for = state.next_race

    def entrants(self) -> list[Entrant]:
        """Those that wait for a race. A forbidden one is turned away."""
        store = self._writer.store
        claimed = self._claimed if self._state.next_race == self._claimed_for else []
        trials = [t for t in (store.trial(old.number) for old in claimed) if t is not None]
        found = []
        for trial in [*trials, *store.trials(TrialState.WAITING)]:
            if not trial.state.is_finished() and (configuration := self._configuration(trial)):
                found.append(Entrant(configuration, trial=trial.number))
        return found

    def _configuration(self, trial: FrozenTrial) -> Configuration | None:
        """With uniform draws for the parameters that were not given."""
        if trial.number in self._completed:
            return self._completed[trial.number]
        given = trial.system_attrs.get("fixed_params", trial.params)
        rng = generator(self._seed, Purpose.TRIAL_DRAWS, trial.number)
        owner = f"the enqueued trial {trial.number}"
        try:
            found = self._space.attempt(fixed(given, owner, picker(at_point({}, rng))))
        except ValueError as error:
            # A trial cannot be taken off the queue, so it would stop every later call too.
            self._writer.finish_trial(trial.number, "failed", None, (), Exit("invalid"))
            error.add_note("That trial is now marked as failed; enqueue a corrected one.")
            raise
        if found is None:
            logger.warning(f"The enqueued trial {trial.number} is forbidden, and is not run.")
            self._state.turn_away(trial.number, "forbidden")
            return None
        warn_of_misfits(given, found, owner)
        self._completed[trial.number] = found
        return found


def given_configuration(params: object, space: Space, argument: str) -> Configuration:
    """What the user passed as ``argument``."""
    if not isinstance(params, Mapping):
        raise TypeError(
            f"`{argument}` must be a dict like `study.best_params`, but is {params!r:.80}."
        )
    found = space.attempt(fixed(params, f"the {argument}"))
    if found is None:
        raise ValueError(f"`suggest` forbids the {argument}. Give one that it allows.")
    warn_of_misfits(params, found, f"the {argument}")
    return found


def stored_baseline(key: Key | None, space: Space) -> Configuration | None:
    """The baseline of an earlier call, if ``suggest`` still allows it."""
    if key is None:
        return None
    values = dict(key)

    def pick(name: str, distribution: BaseDistribution) -> Any:
        if name not in values:
            raise Forbidden(f"it lacks the parameter {name!r}")
        return distribution.to_external_repr(values[name])

    if (found := space.attempt(pick)) is None:
        logger.warning(
            f"The stored baseline is set aside: {space.last_refusal or 'it is forbidden'}."
        )
    return found


def hinted(
    trials: Sequence[FrozenTrial], signs: Sequence[float], space: Space, seed: int
) -> list[Configuration]:
    """The best of the trials that came from elsewhere, as far as they fit this space."""
    by_number = {trial.number: trial for trial in trials}
    best = in_order({trial.number: trial.values for trial in trials}, signs)[:MAX_HINTS]
    found = (
        space.nearest(by_number[n].params, generator(seed, Purpose.TRIAL_DRAWS, n)) for n in best
    )
    return [configuration for configuration in found if configuration is not None]


def warn_of_misfits(given: Mapping[str, Any], found: Configuration, owner: str) -> None:
    for name, value in given.items():
        if name not in found.params:
            logger.warning(f"`suggest` did not ask for the parameter {name!r} of {owner}.")
        elif not contains(found.distributions[name], value):
            logger.warning(f"The parameter {name!r} of {owner} is outside its range.")
