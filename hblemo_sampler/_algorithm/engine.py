from __future__ import annotations

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Collection
from typing import NamedTuple

import moocore
import numpy as np

from hblemo_sampler._algorithm.box import Array, Box
from hblemo_sampler._algorithm.follower import Follower
from hblemo_sampler._algorithm.members import Members, Outcome, Reply, Review, no_members
from hblemo_sampler._algorithm.ranking import thin
from hblemo_sampler._algorithm.stopping import WINDOW, HypervolumeRule

UPPER_TOLERANCE = 1e-4
LOWER_TOLERANCE = 0.1
MIN_SUBPOPULATION = 4
#: After this many subpopulations in a row with nothing new, as many are made at random `y`.
#: If those fail too, the leader gets a repeated or uncertified reply.
MAX_REJECTIONS = 10

#: A piece of the follower's work, usually one subpopulation. It is done when its replies are due.
Task = Callable[[np.random.Generator], list[Reply]]


class Options(NamedTuple):
    seed: int
    local_search: bool = True
    max_follower_generations: int = 200
    population_size: int | None = None
    subpopulation_size: int | None = None


class Engine(ABC):
    """The ask/tell loop, the archive and the upper stopping rule, which all variants share.

    `ask` never waits: a generation is bred from whatever has been told by then. Outcomes may come
    late, never, or from other engines, and a new engine that is told them carries on the search.
    """

    archive_limit: int

    def __init__(self, upper: Box, follower: Follower, options: Options) -> None:
        self.upper, self.follower, self.options = upper, follower, options
        #: The paper's N_u.
        self.nominal_size = options.population_size or 20 * max(
            1, upper.size + follower.n_variables
        )
        #: Certified, feasible and mutually non-dominated members, least crowded first.
        self.archive = no_members(upper.size, follower.n_variables)
        self.population = self.archive
        #: Set when the upper stopping rule is met. Asking on is allowed.
        self.converged = False
        self._rule = HypervolumeRule(UPPER_TOLERANCE)
        self._tasks: deque[Task] = deque()
        self._replies: deque[Reply] = deque()
        self._told: list[Outcome] = []
        self._seen: set[bytes] = set()
        # The numbers of this engine's own trials.
        self._asked: list[int] = []

    def ask(self, number: int, catch_up: Callable[[], None] | None = None) -> Reply:
        """The next point for the leader.

        `number` is unique to the call and seeds its draws. `catch_up` is called before a
        generation is bred, as the last moment to `tell`.
        """
        rng = self._rng(number)
        self._asked.append(number)
        rejected: list[Reply] = []
        while not self._replies and len(rejected) < 2 * MAX_REJECTIONS:
            if len(rejected) < MAX_REJECTIONS:
                replies = self._next_task(rng, catch_up)(rng)
            else:
                replies = self._answer(self.upper.snap(rng.random(self.upper.size)), rng)
            self._replies.extend(filter(self._claim, replies))
            rejected += replies[:1]
        if self._replies:
            return self._replies.popleft()
        return min(rejected, key=lambda reply: (reply.follower_violation, not reply.certified))

    def ask_at(self, y: Array, number: int) -> Reply:
        """A reply to a `y` of the caller's choice."""
        self._asked.append(number)
        replies = self._answer(self.upper.snap(y), self._rng(number))
        return max(replies, key=lambda reply: reply.certified)

    def tell(self, outcome: Outcome) -> None:
        self._seen.add(outcome.reply.fingerprint())
        self._told.append(outcome)

    def review(self, outcome: Outcome, catch_up: Callable[[], None] | None = None) -> Review:
        """Test a reply further, now that its worth to the leader is known; before `tell`."""
        return Review()

    def withdraw(self, numbers: Collection[int]) -> None:
        """Forget outcomes whose replies have been refuted."""
        self._told = [outcome for outcome in self._told if outcome.number not in numbers]
        self.archive, self.population = (
            members.without(numbers) for members in (self.archive, self.population)
        )

    def rearm(self) -> None:
        """Forget that the stopping rule was met; it needs a whole new window to be met again."""
        self.converged = False
        self._rule = HypervolumeRule(UPPER_TOLERANCE)

    def why_converged(self) -> str:
        """The evidence on which `converged` was set, as a clause."""
        front = (
            "the front's hypervolume" if self.population.values.shape[1] > 1 else "the best value"
        )
        return f"{front} has stood still for {WINDOW} generations"

    @abstractmethod
    def _plan(self, rng: np.random.Generator) -> list[Task]:
        """The follower's next batch of work."""

    @abstractmethod
    def _merge(self, new: Members) -> None:
        """Take newly told members into the population."""

    @abstractmethod
    def _answer(self, y: Array, rng: np.random.Generator) -> list[Reply]:
        """At least one reply to `y`, searched from scratch."""

    def _is_worth_a_trial(self, reply: Reply) -> bool:
        return True

    def _rng(self, number: int) -> np.random.Generator:
        return np.random.default_rng([self.options.seed, number])

    def _next_task(self, rng: np.random.Generator, catch_up: Callable[[], None] | None) -> Task:
        while not self._tasks:
            if catch_up is not None:
                catch_up()
            self._absorb()
            self._tasks.extend(self._plan(rng))
        return self._tasks.popleft()

    def _claim(self, reply: Reply) -> bool:
        fingerprint = reply.fingerprint()
        if fingerprint in self._seen or not self._is_worth_a_trial(reply):
            return False
        self._seen.add(fingerprint)
        return True

    def _absorb(self) -> None:
        """Step 4, the archive, and step 5, the merge."""
        if not self._told:
            return
        new = Members.of(self._told)
        self._told = []
        self._admit(new.take(new.certified & (new.violation <= 0)))
        self._merge(new)

    def _admit(self, solutions: Members) -> None:
        if solutions.size:
            both = self.archive.join(solutions)
            front = both.take(moocore.is_nondominated(both.values))
            self.archive = front.take(thin(front.values, self.archive_limit))

    def _archive_share(self) -> float:
        """The paper's chance that parents come from the archive."""
        return self.archive.size / (self.archive.size + self.population.size)

    def _exact_replies(self, y: Array) -> list[Reply]:
        """All that the solver knows; where that is nothing, one infeasible reply."""
        replies = [Reply(y, x, np.zeros(0), 0.0, True) for x in self.follower.solve(y)]
        return replies or [
            Reply(y, np.full(self.follower.n_variables, 0.5), np.zeros(0), 1.0, False)
        ]
