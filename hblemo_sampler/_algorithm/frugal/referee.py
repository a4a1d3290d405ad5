"""Which replies must stand a search of the follower's whole range, and when.

A finished trial cannot be changed, so a reply is challenged after the leader has evaluated it
and before its trial ends. Only those that would lead the archive are worth that cost.
"""

from __future__ import annotations

from collections.abc import Callable, Collection
from itertools import count

import moocore
import numpy as np

from hblemo_sampler._algorithm.box import HUGE, Array, Box
from hblemo_sampler._algorithm.descent import Point
from hblemo_sampler._algorithm.frugal.replies import ReplySearch
from hblemo_sampler._algorithm.members import Members, Outcome, Reply, Review
from hblemo_sampler._algorithm.ranking import dominates

#: Every trial earns one new sample of the follower's range. They are spent on the next reply that
#: leads, which gets at least the smaller number, or on an old one once the larger is reached.
MIN_SAMPLES, MAX_SAMPLES = 4, 128
#: The members of the front, nearest first, that must face a newly found basin.
N_SUSPECTS = 16
MAX_ROUNDS_OF_NEWS = 8


class Referee:
    def __init__(self, upper: Box, search: ReplySearch, no_members: Members) -> None:
        self._upper, self._search = upper, search
        # All certified, feasible outcomes: any of them may lead once others have been refuted.
        self._solutions = no_members
        self._new: list[Outcome] = []
        self._front_values: Array | None = None
        self._passed: set[bytes] = set()
        self._has_suspects = False
        self._n_samples = 0
        #: The better and the equal replies that challenges have found, for the leader to try.
        self.offers: list[tuple[Array, list[Point]]] = []
        #: Refuted trials that no review has reported yet, since an error cut it short.
        self._refuted: list[int] = []

    def note(self, outcome: Outcome) -> None:
        if outcome.reply.certified and outcome.violation <= 0:
            self._new.append(outcome)
            if outcome.is_searched:
                self._passed.add(outcome.reply.fingerprint())
            if self._leads(outcome):
                self._add_to_front(outcome)
                self._has_suspects |= not outcome.is_searched

    def note_searched(self, replies: list[Reply]) -> None:
        """With several objectives a search aims at one reply, and vouches for no other."""
        self._passed.update(reply.fingerprint() for reply in replies if len(reply.f) == 1)

    def demand_audit(self) -> None:
        """Have the next review search the range for the best reply once more, with full effort."""
        self._n_samples = MAX_SAMPLES
        self._search.doubt()

    def withdraw(self, numbers: Collection[int]) -> None:
        remaining = self._all().without(numbers)
        if remaining.size < self._solutions.size:
            self._solutions, self._has_suspects = remaining, True
        front = self.front()
        self._front_values = front.values if front.size else None

    def front(self) -> Members:
        members = self._all()
        if not members.size:
            return members
        return members.take(moocore.is_nondominated(members.values, keep_weakly=True))

    def review(
        self, outcome: Outcome, rng: np.random.Generator, catch_up: Callable[[], None] | None
    ) -> Review:
        self._n_samples += 1
        reply, is_searched = outcome.reply, False
        is_open = reply.certified and outcome.violation <= 0
        # Refuting an old leader can make this one lead, and its search can refute old ones.
        for number in count():
            if is_open and self._leads(outcome):
                is_open = False
                is_searched = reply.fingerprint() in self._passed or self._stands(reply, rng, True)
                if not is_searched:
                    self._refuted.append(outcome.number)
            is_audit = self._n_samples >= MAX_SAMPLES
            # A rugged follower has news without end, so some may wait for the next trial.
            if self._search.news and number < MAX_ROUNDS_OF_NEWS:
                self._has_suspects = True
            if not (self._has_suspects or is_audit):
                break
            if catch_up is not None:
                catch_up()
            if number < MAX_ROUNDS_OF_NEWS:
                self._void_passes()
            self._challenge_front(rng, is_audit)
        if is_searched:
            self._add_to_front(outcome)
        refuted, self._refuted = tuple(self._refuted), []
        return Review(is_searched, refuted)

    def _void_passes(self) -> None:
        """A pass given before a basin was found is void near it, and for all that do not lead."""
        news, self._search.news = self._search.news, []
        if news:
            front = self.front()
            fingerprints = [front.reply(row).fingerprint() for row in range(front.size)]
            self._passed &= set(fingerprints)
            for y in news:
                nearest = self._upper.distances(front.y, y).argsort()[:N_SUSPECTS]
                self._passed -= {fingerprints[row] for row in nearest}

    def _challenge_front(self, rng: np.random.Generator, is_audit: bool) -> None:
        """Challenge the members that have no pass, until one of them is refuted."""
        front = self.front()
        replies = [front.reply(row) for row in range(front.size)]
        audited = rng.integers(max(front.size, 1)) if is_audit else None
        self._has_suspects = True
        for row, reply in enumerate(replies):
            is_due = row == audited or reply.fingerprint() not in self._passed
            if is_due and not self._stands(reply, rng, row == audited):
                self._refuted.append(int(front.number[row]))
                self.withdraw([front.number[row]])
                return
        self._has_suspects = False
        self._n_samples %= MAX_SAMPLES

    def _stands(self, reply: Reply, rng: np.random.Generator, may_sample: bool) -> bool:
        n_samples = min(max(self._n_samples, MIN_SAMPLES), MAX_SAMPLES) * may_sample
        self._n_samples = max(self._n_samples - n_samples, 0)
        stands, others = self._search.challenge(reply, n_samples, rng)
        self._passed.discard(reply.fingerprint())
        if stands:
            self._passed.add(reply.fingerprint())
        self.note_searched([point.reply(reply.y) for point in others])
        self.offers.append((reply.y, others))
        return stands

    def _leads(self, outcome: Outcome) -> bool:
        values = np.clip(outcome.values, -HUGE, HUGE)
        return self._front_values is None or not dominates(self._front_values, values).any()

    def _add_to_front(self, outcome: Outcome) -> None:
        values = np.clip(outcome.values, -HUGE, HUGE)
        front = values[None] if self._front_values is None else self._front_values
        self._front_values = np.vstack([front[~(values <= front).all(axis=1)], values])

    def _all(self) -> Members:
        if self._new:
            self._solutions, self._new = self._solutions.join(Members.of(self._new)), []
        return self._solutions
