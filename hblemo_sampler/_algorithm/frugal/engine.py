"""H-BLEMO rearranged to spare the leader: a reply is certified before it is evaluated."""

from __future__ import annotations

from collections.abc import Callable, Collection
from functools import partial

import numpy as np

from hblemo_sampler._algorithm.box import Array, Box
from hblemo_sampler._algorithm.descent import Point
from hblemo_sampler._algorithm.engine import Engine, Options, Task
from hblemo_sampler._algorithm.follower import Follower
from hblemo_sampler._algorithm.frugal.offspring import Breeder, Child
from hblemo_sampler._algorithm.frugal.pieces import Pieces
from hblemo_sampler._algorithm.frugal.referee import Referee
from hblemo_sampler._algorithm.frugal.replies import ReplySearch
from hblemo_sampler._algorithm.frugal.restarts import Restarts
from hblemo_sampler._algorithm.frugal.unaided import UnaidedSearch
from hblemo_sampler._algorithm.members import Members, Outcome, Reply, Review
from hblemo_sampler._algorithm.ranking import best_first
from hblemo_sampler._algorithm.variation import latin_hypercube

MAX_POPULATION = 40
MAX_GENERATION = 16
#: While pieces promise a record, they get this many children for each one that is bred.
N_PIECE_CHILDREN = 4
#: The replies to one `y` that the leader gets to see at once.
N_REPLIES = 3
#: With several objectives, the generations that a restart has to improve the front.
RESTART_GENERATIONS = 3


class FrugalEngine(Engine):
    """Children inherit a predicted reply, which local search corrects."""

    archive_limit = 500

    def __init__(self, upper: Box, follower: Follower, options: Options) -> None:
        super().__init__(upper, follower, options)
        size = options.subpopulation_size or min(max(4 * follower.n_variables, 20), 40)
        self._search = ReplySearch(upper, follower, size, options.max_follower_generations)
        self._unaided = UnaidedSearch(follower, size, options.max_follower_generations)
        self._is_aided = options.local_search and not follower.is_exact
        self._referee = Referee(upper, self._search, self.archive)
        self._breeder = Breeder(upper, self.archive)
        self._restarts = Restarts(upper)
        self._pieces = Pieces(upper)
        self._n_initial = 2 * upper.size + 6
        self._has_started = False
        self._n_told = 0
        self._n_closed = 0
        # The outcomes that the population has been offered since the latest restart.
        self._n_recent = 0
        self._has_restarted = False
        # With several objectives, the generation at which the current restart ends.
        self._restart_end: int | None = None

    def tell(self, outcome: Outcome) -> None:
        super().tell(outcome)
        self._breeder.note_constraints(outcome)
        self._pieces.note(outcome)
        if self._is_aided:
            self._referee.note(outcome)

    def review(self, outcome: Outcome, catch_up: Callable[[], None] | None = None) -> Review:
        if outcome.reply.certified and outcome.violation <= 0:
            self._restarts.note(outcome.values[0])
        is_last = self._restarts.agree() and not self.converged
        if not self._is_aided:
            self.converged |= is_last
            return Review()
        rng = self._rng(outcome.number).spawn(1)[0]
        if is_last:
            self._referee.demand_audit()
        review = self._referee.review(outcome, rng, catch_up)
        self.converged |= is_last and not review.refuted
        while self._referee.offers:
            self._replies.extend(filter(self._claim, self._offer(*self._referee.offers.pop())))
        return review

    def withdraw(self, numbers: Collection[int]) -> None:
        self._referee.withdraw(numbers)
        was_leading = np.isin(self.archive.number, list(numbers)).any()
        super().withdraw(numbers)
        self._breeder.withdraw(numbers)
        self._pieces.withdraw(numbers)
        if was_leading:
            self._restarts.forget()
            self._admit(self._referee.front())

    def rearm(self) -> None:
        super().rearm()
        self._restarts.rearm()

    def why_converged(self) -> str:
        if self.archive.values.shape[1] > 1:
            return f"{super().why_converged()}, and a restart has not moved it"
        n_optima = self._restarts.n_optima
        ends = "the same value" if n_optima == 1 else f"{n_optima} different values"
        return (
            f"{self._restarts.n_fruitless} restarts in a row have found nothing better, and all "
            f"{self._restarts.count} attempts have ended at {ends}"
        )

    def _is_worth_a_trial(self, reply: Reply) -> bool:
        return reply.certified

    def _merge(self, new: Members) -> None:
        self._n_told += new.size
        self._breeder.note(new.take(new.certified))
        if self._has_restarted:
            # Earlier trials, and other workers', would pull a restart back to the old optimum.
            new = new.take(np.isin(new.number, self._asked[-1000:]))
        self._n_recent += new.size
        merged = self.population.join(new)
        violation = merged.total_violation()
        violation += ~merged.certified * (1 + violation[merged.certified].max(initial=0.0))
        size = min(max(self._n_recent // 8, 8), self.options.population_size or MAX_POPULATION)
        self.population = merged.take(best_first(merged.values, violation)[:size])
        if new.values.shape[1] == 1:
            self._watch_attempt()
        # The hypervolume rule keeps the paper's clock: a generation is N_u evaluations.
        elif self._n_told // self.nominal_size > self._n_closed:
            self._n_closed = self._n_told // self.nominal_size
            self._watch_front()

    def _watch_attempt(self) -> None:
        if not self.population.size:
            return
        n_genes = self.upper.size
        if self._has_choice():
            n_genes += int(self._breeder.independent().sum())
        is_due = self._restarts.is_due(self.population, self._n_recent, n_genes)
        if is_due and not self._pieces.is_busy:
            self._restarts.restart(self.population, self._n_recent, n_genes)
            self._restart()

    def _watch_front(self) -> None:
        """The rule alone cannot tell a local front, so a fresh start must fail to break it."""
        self._rule.record(self.archive.values)
        if self._restart_end is None:
            if self._rule.is_met():
                self._restart_end = self._n_closed + RESTART_GENERATIONS
                self._restart()
        elif self._n_closed >= self._restart_end:
            self._restart_end = None
            self._has_restarted = False
            self.converged |= self._rule.is_met()

    def _restart(self) -> None:
        self.population = self.population.take(slice(0))
        self._n_recent, self._has_restarted = 0, True
        del self._asked[:-1]
        self._has_started = False

    def _has_choice(self) -> bool:
        if self.follower.is_exact:
            return self.follower.has_several_replies
        return not self._is_aided or self._search.has_choice(self.population.y[0])

    def _plan(self, rng: np.random.Generator) -> list[Task]:
        has_started, self._has_started = self._has_started, True
        if self.population.size < 2 or (not has_started and self._n_recent < self._n_initial):
            return self._plan_start(rng)
        archive = self.archive.take(slice(0)) if self._has_restarted else self.archive
        count = int(np.clip(self._n_recent // 16, 4, MAX_GENERATION))
        has_choice = self._has_choice()
        children = self._pieces.propose(N_PIECE_CHILDREN, has_choice, rng)
        count = 1 if self._pieces.is_busy else count
        children += self._breeder.breed(archive, self.population, has_choice, count, rng)
        return [partial(self._answer_child, child) for child in children]

    def _plan_start(self, rng: np.random.Generator) -> list[Task]:
        count = self._n_initial * (1 + self._restarts.count % 3)
        starts = self.upper.snap(latin_hypercube(count, self.upper.size, rng))
        if self._restarts.count:
            # Followers are often indifferent at a bound or a round number, and only exactly there.
            starts[:3] = self.upper.rounded(starts[:3])
            # Each pair of restarts has opposite corners, the first the lowest and the highest.
            pair, side = divmod(self._restarts.count - 1, 2)
            corner = np.random.default_rng([self.options.seed, pair]).integers(
                2, size=len(starts[3])
            )
            starts[3] = corner * (pair > 0) != side
            starts[4] = self.upper.nearest_to_zero()
            starts = self.upper.snap(starts)
        return [partial(self._answer_start, y, 1 < row < 5) for row, y in enumerate(starts)]

    def _answer(self, y: Array, rng: np.random.Generator) -> list[Reply]:
        if self.follower.is_exact:
            replies = self._exact_replies(y)
            return [replies[row] for row in rng.permutation(len(replies))[:N_REPLIES]]
        if not self._is_aided:
            return self._unaided.from_scratch(y, rng)[:N_REPLIES]
        return self._searched(y, None, rng)

    def _answer_start(self, y: Array, is_special: bool, rng: np.random.Generator) -> list[Reply]:
        """Where the follower has no reply, move towards a `y` at which it had one."""
        known = self._breeder.recent
        if not known.size:
            if self._search.is_charted():
                return self._reply_from(y, self._search.latest_reply(), False, rng)
            return self._answer(y, rng)
        target = known.y[rng.integers(known.size)]
        for attempt in range(6):
            if not self._is_aided:
                replies = self._answer(y, rng)
            else:
                if is_special:
                    is_new = not self._search.n_searches(y)
                else:
                    share = 0.5 if self._search.is_doubtful() else 0.1
                    is_new = rng.random() < share and self._search.is_far(y)
                    is_new &= not self._search.is_charted()
                start = self._breeder.predict(y)
                replies = self._reply_from(y, start, is_new and not attempt, rng)
            if replies[0].certified:
                break
            y = self.upper.snap(target + rng.uniform(0.4, 0.8) * (y - target))
        return replies

    def _answer_child(self, child: Child, rng: np.random.Generator) -> list[Reply]:
        replies = self._reply_to_child(child, rng)
        if replies[0].certified:
            return replies
        # The leader's optimum often lies where the follower's feasible set is about to vanish.
        y = self.upper.snap(child.parent + rng.uniform(0.1, 0.6) * (child.y - child.parent))
        x = self._breeder.model.carry(child.x, child.y, y)
        return self._reply_to_child(child._replace(y=y, x=x, is_special=False), rng)

    def _reply_to_child(self, child: Child, rng: np.random.Generator) -> list[Reply]:
        y = child.y
        if self.follower.is_exact:
            return [self._nearest_new(self._exact_replies(y), child.x)]
        if not self._is_aided:
            replies = self._unaided.for_child(child, self._breeder.model, rng)
            return [self._nearest_new(replies, child.x), replies[0]]
        start = child.x if self._search.has_choice(y) else self._breeder.predict(y)
        return self._reply_from(y, start, child.is_special and not self._search.n_searches(y), rng)

    def _reply_from(
        self, y: Array, start: Array, is_thorough: bool, rng: np.random.Generator
    ) -> list[Reply]:
        if not is_thorough and self._search.is_quick_enough():
            point = self._search.quick(y, start, rng)
            if not (point.certified and self._search.has_found_a_plateau(y)):
                return [point.reply(y)]
        return self._searched(y, start, rng)

    def _searched(self, y: Array, start: Array | None, rng: np.random.Generator) -> list[Reply]:
        replies = self._offer(y, self._search.search(y, rng, start))
        self._referee.note_searched(replies)
        return replies

    def _offer(self, y: Array, optima: list[Point]) -> list[Reply]:
        """New replies first. Ties may differ vastly, so the leader sees more of them."""
        replies = [point.reply(y) for point in optima]
        replies.sort(key=lambda reply: reply.fingerprint() in self._seen)
        return replies[: N_REPLIES if replies and len(replies[0].f) > 1 else 3 * N_REPLIES]

    def _nearest_new(self, replies: list[Reply], x: Array) -> Reply:
        distances = np.linalg.norm(np.array([reply.x for reply in replies]) - x, axis=1)
        nearest_first = [replies[row] for row in distances.argsort()]
        return next((r for r in nearest_first if r.fingerprint() not in self._seen), replies[0])
