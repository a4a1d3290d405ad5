"""How many calls a target gets after it has refused some, and when to give up on it."""

import math
import time

from optuna_race._workers.target import Outcome

_MAX_ROUNDS = 60
# The pauses of that many rounds add up to a good minute, which is how long most quotas last.
_FIRST_PAUSE, _GROWTH = 0.009, 1.12
# A target that names its own pause is believed, but not asked again and again without one.
_SHARE_IF_NAMED = 1 / 6
_KEPT = 0.7


class Throttle:
    """Each refusal takes away one place for a call, and answers slowly give the places back.

    Refusals come in rounds, which last as long as the first one's pause. A quota refuses everything
    until it is renewed, so the end of a round gives most of its places back at once.
    """

    def __init__(self, fewest: int = 0, n_rounds: int = 0) -> None:
        self.width = 1
        """The places that there are without refusals."""
        self._fewest = fewest
        self._n_rounds = n_rounds
        self._n_answers = 0
        self._lost = self._lost_after_round = 0.0
        self._round_start = self._round_end = 0.0

    def next_start(self, n_out: int) -> float:
        """The time from which another call may start; infinite if it must wait for an answer."""
        if self._round_end and time.time() >= self._round_end:
            self._round_end, self._lost = 0.0, min(self._lost, self._lost_after_round)
        places = max(self.width - self._lost, self._fewest if self._round_end else 1)
        return 0.0 if n_out + 1 <= places else self._round_end or math.inf

    def answered(self) -> None:
        self._n_rounds = 0
        self._n_answers += 1
        self._lost = max(0.0, self._lost - min(1.0, 0.05 + 0.01 * self._n_answers))

    def refused(self, outcome: Outcome, sent: float) -> float:
        """When to make that run again. Raises its ``Retry`` if the target refuses for ever."""
        now, pause = time.time(), _FIRST_PAUSE * _GROWTH**self._n_rounds
        if outcome.after is not None:
            pause = max(outcome.after, _SHARE_IF_NAMED * pause)
        if sent >= self._round_start and now >= self._round_end:
            self._n_rounds += 1
            self._round_start, self._round_end = now, now + pause
            self._lost_after_round = self.width - _KEPT * (self.width - self._lost)
        self._n_answers, self._lost = 0, min(self._lost + 1, self.width)
        if self._n_rounds >= _MAX_ROUNDS:
            assert outcome.raised is not None
            error = outcome.raised.exception()
            error.add_note(
                f"The target refused {_MAX_ROUNDS} times in a row, so the runs stopped. Refusals "
                "cost no budget. Once the target works again, the same call goes on."
            )
            raise error
        return now + pause
