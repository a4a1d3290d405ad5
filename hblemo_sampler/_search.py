from __future__ import annotations

from collections.abc import Collection, Sequence
from functools import partial
from typing import Any

import numpy as np
from optuna import Study
from optuna.trial import FrozenTrial

from hblemo_sampler import _private, _records
from hblemo_sampler._algorithm.engine import Engine, Options
from hblemo_sampler._algorithm.frugal import FrugalEngine
from hblemo_sampler._algorithm.members import Reply, Review
from hblemo_sampler._algorithm.published import PublishedEngine
from hblemo_sampler._follower import CheckedFollower
from hblemo_sampler._problem import BilevelProblem
from hblemo_sampler._turn import Turn

VARIANTS: dict[str, type[FrugalEngine | PublishedEngine]] = {
    "frugal": FrugalEngine,
    "published": PublishedEngine,
}


class Search:
    """An engine kept in step with one study. It is a cache: a new one rebuilds from the trials."""

    def __init__(
        self,
        problem: BilevelProblem,
        variant: str,
        options: Options,
        budget: int | None = None,
        turn: Turn | None = None,
    ) -> None:
        self.follower = CheckedFollower(problem, is_differenced=options.local_search, turn=turn)
        self.engine: Engine = VARIANTS[variant](self.follower.upper.box, self.follower, options)
        #: Whether the storage still has refuted trials as solutions, since it cannot be corrected.
        self.has_stale_trials = False
        self._budget = budget
        self._n_read = 0
        self._unfinished: list[int] = []
        self._n_reported = 0
        # The follower evaluations that other samplers have recorded, by trial and in all.
        self._spent_elsewhere: dict[int, int] = {}
        self._n_spent_elsewhere = 0
        self._own: set[int] = set()
        self._refuted: set[int] = set()

    def params(self, reply: Reply) -> dict[str, Any]:
        return self.follower.params(reply)

    def propose(self, study: Study, trial: FrozenTrial, upper: dict[str, Any] | None) -> Reply:
        """Choose the trial's point, at the given upper values if any, and record it."""
        catch_up = partial(self._catch_up, study, trial.number)
        if self._budget is not None:
            catch_up()
        self._own.add(trial.number)
        reply = None
        try:
            if upper is None:
                found = self.engine.ask(trial.number, catch_up)
            else:
                found = self.engine.ask_at(self.follower.enqueued(upper), trial.number)
            self.follower.check_defined(np.random.default_rng(trial.number))
            reply = found
        finally:
            _records.write_reply(study, trial, reply, self._newly_spent())
        return reply

    def review(self, study: Study, trial: FrozenTrial, values: Sequence[float]) -> Review:
        """Challenge a trial's reply before it finishes. If that fails, it is left uncertified."""
        outcome = _records.read_outcome(trial, values, study.directions)
        review = None
        try:
            catch_up = partial(self._catch_up, study, trial.number)
            review = Review() if outcome is None else self.engine.review(outcome, catch_up)
        finally:
            _records.write_review(study, trial, review, self._newly_spent())
        self._withdraw(study, review.refuted)
        return review

    def _newly_spent(self) -> int:
        before, self._n_reported = self._n_reported, self.follower.n_evaluations
        return self._n_reported - before

    def _withdraw(self, study: Study, numbers: Collection[int]) -> None:
        if new := set(numbers) - self._refuted:
            self._refuted |= new
            self.engine.withdraw(new)
            self.has_stale_trials |= not _records.prune_refuted(study, new)

    def _catch_up(self, study: Study, n_trials: int) -> None:
        """Tell the engine of the trials that have finished since last time, whoever ran them."""
        numbers = [*self._unfinished, *range(self._n_read, n_trials)]
        trials = [_private.get_trial(study, number) for number in numbers]
        self._withdraw(study, _records.refuted_numbers(trials))
        for trial in trials:
            if _records.is_evaluated(trial) and trial.number not in self._refuted:
                outcome = _records.read_outcome(trial, trial.values, study.directions)
                if outcome is not None:
                    self.engine.tell(outcome)
            if self._budget is not None and trial.number not in self._own:
                spent = _records.follower_evaluations(trial)
                self._n_spent_elsewhere += spent - self._spent_elsewhere.get(trial.number, 0)
                self._spent_elsewhere[trial.number] = spent
        if self._budget is not None:
            self.follower.max_evaluations = self._budget - self._n_spent_elsewhere
        self._unfinished = [trial.number for trial in trials if not trial.state.is_finished()]
        self._n_read = max(self._n_read, n_trials)
