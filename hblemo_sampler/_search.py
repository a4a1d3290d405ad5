from __future__ import annotations

from functools import partial
from typing import Any

from optuna import Study
from optuna.trial import FrozenTrial, TrialState

from hblemo_sampler import _private, _records
from hblemo_sampler._algorithm.engine import Engine, Options
from hblemo_sampler._algorithm.frugal import FrugalEngine
from hblemo_sampler._algorithm.members import Reply
from hblemo_sampler._algorithm.published import PublishedEngine
from hblemo_sampler._follower import CheckedFollower
from hblemo_sampler._problem import BilevelProblem

VARIANTS: dict[str, type[FrugalEngine | PublishedEngine]] = {
    "frugal": FrugalEngine,
    "published": PublishedEngine,
}


class Search:
    """An engine kept in step with one study. It is a cache: a new one rebuilds from the trials."""

    def __init__(self, problem: BilevelProblem, variant: str, options: Options) -> None:
        self.follower = CheckedFollower(problem, is_differenced=options.local_search)
        self.engine: Engine = VARIANTS[variant](self.follower.upper.box, self.follower, options)
        self._n_read = 0
        self._unfinished: list[int] = []
        self._n_reported = 0

    def params(self, reply: Reply) -> dict[str, Any]:
        return self.follower.upper.params(reply.y) | self.follower.lower.params(reply.x)

    def propose(self, study: Study, trial: FrozenTrial, upper: dict[str, Any] | None) -> Reply:
        """Choose the trial's point, at the given upper values if any, and record it."""
        if upper is None:
            reply = self.engine.ask(trial.number, partial(self._catch_up, study, trial.number))
        else:
            reply = self.engine.ask_at(self.follower.upper.point(upper), trial.number)
        _records.write_reply(study, trial, reply, self.follower.n_evaluations - self._n_reported)
        self._n_reported = self.follower.n_evaluations
        return reply

    def _catch_up(self, study: Study, n_trials: int) -> None:
        """Tell the engine of the trials that have finished since last time, whoever ran them."""
        numbers = [*self._unfinished, *range(self._n_read, n_trials)]
        trials = [_private.get_trial(study, number) for number in numbers]
        outcomes = [
            _records.read_outcome(trial, study.directions)
            for trial in trials
            if trial.state == TrialState.COMPLETE
        ]
        for outcome in filter(None, outcomes):
            self.engine.tell(outcome)
        self._unfinished = [trial.number for trial in trials if not trial.state.is_finished()]
        self._n_read = max(self._n_read, n_trials)
