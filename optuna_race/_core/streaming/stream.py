"""Racing under ``study.optimize``, where each trial runs to its end before the next is judged.

Only finished trials count, so those of dead workers hold nothing up and skew nothing.
"""

import math
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from itertools import compress
from typing import Any, NamedTuple

import numpy as np

from optuna_race._core.draws import Configuration, Key, Locator
from optuna_race._core.runs.evidence import Evidence, Terms
from optuna_race._core.runs.table import Run, has_cost
from optuna_race._core.runs.values import (
    ahead_of,
    comparable,
    in_order,
    mean_rank,
    trial_values,
    values_of,
)
from optuna_race._core.statistics.ranks import Floats, Mask, best_first, mean_ranks, pareto_front
from optuna_race._core.trials import TrialRecord
from optuna_race._core.variant import Role, TrialRules, Variant

VALUE_SLOT = -1
"""The one slot of a trial that has only a value."""

# More rivals make the test no sharper, and every step dearer.
_RIVALS_PER_OBJECTIVE = 5


class Completed(NamedTuple):
    trial: int
    values: tuple[float, ...]
    """Minimised."""


class Stream:
    """``by_steps`` says that an ordinary objective's steps name instances, and are not epochs."""

    def __init__(
        self,
        terms: Terms,
        locate: Locator,
        variant: Variant | None,
        by_steps: bool,
    ) -> None:
        self.table = Evidence(terms)
        self.rules = TrialRules() if variant is None else variant.trial_rules(self.table)
        self.n_finished = 0
        self.rivals: list[int] = []
        """The best candidates that ran to the end, best first."""
        self.completed: dict[int, Completed] = {}
        self.configurations: dict[int, Configuration] = {}
        """Of those that completed."""
        self.raced: dict[Key, int] = {}
        """The candidates whose runs a trial with the same configuration takes over."""
        self.taken: set[Key] = set()
        self._locate = locate
        self._by_steps = by_steps
        self.best: int | None = None
        self.nearest: tuple[float, int] | None = None
        """The least breach of a constraint by a complete trial, and that trial."""
        self.n_failures = Counter[int]()
        """By unsolved instance, the candidates that have failed there."""
        self._stored_best: Completed | None = None
        self._left_out: dict[int, set[int]] = {}
        """By unsolved instance, the completed candidates whose values leave it out."""

    def tell(self, trial: TrialRecord, allowed: bool = True) -> None:
        """Take in a finished trial. One that is not ``allowed`` has left the search space."""
        candidate, key = trial.candidate, trial.configuration.key
        self.n_finished += 1
        self.rules.note(key, set(trial.reports), trial.role, trial.ending == "pruned")
        if candidate == trial.number and allowed:
            self.table.add_candidate(candidate, *self._locate(trial.configuration), trial.parent)
            self.taken.add(key)
            if trial.runs:
                self.raced.setdefault(key, candidate)
        for run in trial.runs or (self._stand_ins(trial) if candidate == trial.number else ()):
            self.add(run)
        self.n_failures.update(self.unsolved(candidate))
        if trial.ending != "complete":
            return
        if trial.feasible:
            self.note_stored(trial.number, trial.stored_values)
        if candidate in self.table.points and trial.feasible:
            self._complete(trial)
        elif candidate in self.table.points:
            own = max(trial.constraints.values()), trial.number
            self.nearest = min(self.nearest or own, own)

    def note_stored(self, trial: int, values: Sequence[float] | None) -> None:
        """Any complete trial, from here or elsewhere, may be the one that Optuna calls best."""
        done = Completed(trial, self._minimised(values))
        self._stored_best = min(self._stored_best or done, done, key=lambda own: own[::-1])

    @property
    def overshadowed(self) -> bool:
        """Whether Optuna's best trial has a value that no longer holds, or does not compare."""
        if self.best is None or self._stored_best is None or self.table.n_objectives > 1:
            return False
        best = self.completed[self.best]
        return best.trial != self._stored_best.trial and best.values < (math.inf,)

    def add(self, run: Run) -> None:
        self.table.add(run)
        if has_cost(run) and run.instance in self._left_out:
            self._revalue(self._left_out.pop(run.instance))

    def verdict(
        self,
        role: Role | None,
        number: int,
        reports: Mapping[int, float],
        first_test: int,
        survivors: Callable[[Floats], Mask],
    ) -> str | None:
        """Why a trial with these costs should stop here; ``None`` if it should go on."""
        if not self.rivals or (role is not None and len(reports) < role.quota):
            return None
        costs = self.table.costs
        steps = sorted(reports.keys() & costs[self.rivals[0]].keys())
        at_end = len(steps) == len(costs[self.rivals[0]])
        steps = [step for step in steps if self._tells_apart(step, reports[step])]
        if len(steps) < first_test:
            return None
        rivals = [c for c in self.rivals if all(step in costs[c] for step in steps)]
        own = np.array([self.table.signs[0] * reports[step] for step in steps])
        own[~np.isfinite(own)] = np.inf
        both = np.column_stack([self.table.array(steps, rivals)[:, :, 0], own])
        return self.rules.verdict(None if at_end else role, number, both, lambda: survivors(both))

    def _tells_apart(self, step: int, cost: float) -> bool:
        """Not if the trial has failed or timed out there just as all its rivals did."""
        table = self.table
        own = table.signs[0] * cost if math.isfinite(cost) else math.inf
        runs = [run for c in self.rivals if (run := table.runs[c].get(step))]
        return any(run.status == "ok" or own != table.costs[run.candidate][step][0] for run in runs)

    def values(self, candidate: int, excused: Collection[int]) -> list[float] | None:
        """Of a trial that has run every slot, and failed on the ``excused`` by chance."""
        table, aggregates = self.table, self.table.terms.aggregates
        # Leaving such a slot out would flatter the trial if the instance is a large one.
        likely = {slot: self._likely_cost(candidate, slot) for slot in excused}
        likely = {slot: cost for slot, cost in likely.items() if cost is not None}
        (values,) = trial_values(table, [candidate], aggregates, likely)
        if values is None:
            return None
        slots, costs = comparable(table, [candidate])
        filled = [[likely.get(slot, own)] for slot, (own,) in zip(slots, costs, strict=True)]
        (whole,) = values_of(np.array(filled), table.signs, aggregates).tolist()
        return [
            values[objective] * self._rank_scale(objective) if aggregate.name == "rank" else value
            for objective, (aggregate, value) in enumerate(zip(aggregates, whole, strict=True))
        ]

    def _likely_cost(self, candidate: int, slot: int) -> Sequence[float] | None:
        """Its own on that instance, or else a rival's, unless it has failed there repeatedly."""
        table, own = self.table, self.table.runs[candidate]
        alike = [s for s, run in own.items() if run.instance == own[slot].instance]
        pairs = [(candidate, s) for s in alike]
        pairs += [(c, slot) for c in self.rivals if len(alike) == 1 and table.has(c, slot)]
        return next((table.costs[c][s] for c, s in pairs if has_cost(table.runs[c][s])), None)

    def to_store(self, candidate: int, values: list[float]) -> list[float]:
        """The best trial gets a value that makes it Optuna's best too."""
        table = self.table
        if table.n_objectives > 1 or self._stored_best is None:
            return values
        leads = self.best is None or self._minimised(values) < self.completed[self.best].values
        if leads or (candidate == self.best and self.overshadowed):
            return [
                ahead_of(values[0], table.signs[0] * self._stored_best.values[0], table.signs[0])
            ]
        return values

    def flatters(self, reports: Collection[float]) -> bool:
        """Whether a trial that returned the mean of these reports would be taken for the best."""
        if self.best is None:
            return False
        costs, (value,) = (
            self.table.signs[0] * np.array([*reports]),
            self.completed[self.best].values,
        )
        whole = [own[0] for own in self.table.costs[self.best].values()]
        by_median = math.isclose(float(np.median(whole)), value)
        return bool(costs.mean() <= value or (by_median and np.median(costs) <= value))

    def elites(self, survivors: Callable[[Floats], Mask]) -> list[int]:
        """The rivals that the test cannot tell from the best, best first."""
        slots = self.table.shared_slots(self.rivals) if self.rivals else []
        if len(slots) < 2:
            return list(self.rivals)
        keep = survivors(self.table.array(slots, self.rivals)[:, :, 0])
        return [candidate for candidate, kept in zip(self.rivals, keep, strict=True) if kept]

    def by_value(self) -> list[int]:
        """The candidates that completed, best first."""
        done = sorted(self.completed, key=lambda c: self.completed[c].trial)
        return in_order({c: self.completed[c].values for c in done}, [1.0])

    def standings(self, survivors: Callable[[Floats], Mask]) -> list[int]:
        """The completed elites, best first. With several objectives they are the front."""
        done, table = self.completed, self.table
        if table.n_objectives > 1 and done:
            front = compress(done, pareto_front(np.array([own.values for own in done.values()])))
            return in_order({c: done[c].values for c in front}, [1.0])
        if done and not self.rivals:
            # None has a finite value, so they are compared on the instances that were solved.
            values = trial_values(table, list(done), table.terms.aggregates)
            found = {c: self._minimised(own) for c, own in zip(done, values, strict=True)}
            return in_order(found, [1.0])[:_RIVALS_PER_OBJECTIVE]
        kept = {*self.elites(survivors), self.best}
        return sorted((c for c in done if c in kept), key=self._place)

    def _place(self, candidate: int) -> Any:
        """Optuna gives a tie to the first trial."""
        return self.completed[candidate][::-1]

    def _rank_scale(self, objective: int) -> float:
        """Ranks worsen as the company grows, so they are scaled as the leader's was in its day."""
        if not self.completed:
            return 1.0
        leader = min(self.completed, key=lambda c: self.completed[c].values[objective])
        then = self.completed[leader].values[objective]
        now = mean_rank(self.table, leader, list(self.table.runs[leader]), objective)
        return then / now if math.isfinite(then) else 1.0

    def unsolved(self, candidate: int) -> set[int]:
        runs = self.table.runs.get(candidate, {}).values()
        return {run.instance for run in runs if run.instance not in self.table.solved}

    def _complete(self, trial: TrialRecord) -> None:
        candidate = trial.candidate
        done = Completed(trial.number, self._minimised(trial.values))
        again = trial.stored_values != trial.values
        if (
            candidate in self.completed
            and done.values >= self.completed[candidate].values
            and not again
        ):
            return
        self.completed[candidate], self.configurations[candidate] = done, trial.configuration
        if self.best is None or done.values < self.completed[self.best].values:
            self.best = candidate
        if trial.runs:
            for instance in self.unsolved(candidate):
                self._left_out.setdefault(instance, set()).add(candidate)
        # One without a finite value must not stop a trial that could have one.
        if candidate not in self.rivals and not (trial.runs and math.inf in done.values):
            self._admit(candidate)

    def _revalue(self, candidates: set[int]) -> None:
        """An instance that these failed on has been solved, so their stored values flatter."""
        for candidate in candidates:
            (values,) = trial_values(self.table, [candidate], self.table.terms.aggregates)
            done = self.completed[candidate]
            self.completed[candidate] = done._replace(
                values=max(done.values, self._minimised(values))
            )
        self.best = min(self.completed, key=self._place)

    def _minimised(self, values: Sequence[float] | None) -> tuple[float, ...]:
        signs = self.table.signs
        if values is None:
            return (math.inf,) * len(signs)
        return tuple(sign * value for sign, value in zip(signs, values, strict=True))

    def _stand_ins(self, trial: TrialRecord) -> list[Run]:
        """What an ordinary objective has in place of runs."""
        single, signs = self.table.n_objectives == 1, self.table.signs
        if single and self._by_steps and trial.reports:
            return [stand_in(trial.number, step, [cost]) for step, cost in trial.reports.items()]
        costs = trial.values if trial.ending == "complete" and trial.feasible else None
        if single and trial.ending == "pruned" and trial.reports and self.best is not None:
            # Its last report tells a near miss from a hopeless trial. One that beats the best
            # value is on another scale, and says nothing.
            last = trial.reports[max(trial.reports)]
            costs = [last] if signs[0] * last > self.completed[self.best].values[0] else None
        return [stand_in(trial.number, VALUE_SLOT, costs or [math.nan] * len(signs))]

    def _admit(self, candidate: int) -> None:
        costs, pool = self.table.costs, [*self.rivals, candidate]
        # An objective written for WilcoxonPruner completes even the trials that it stops early.
        longest = max(len(costs[c]) for c in pool)
        pool = [c for c in pool if len(costs[c]) == longest]
        slots = self.table.shared_slots(pool)
        if 2 * len(slots) > longest and not self.rules.by_value:
            scores = mean_ranks(self.table.array(slots, pool))
        else:
            scores = np.array([self.completed[c].values for c in pool])
        size = _RIVALS_PER_OBJECTIVE * self.table.n_objectives
        self.rivals = [pool[index] for index in best_first(scores)[:size]]


def stand_in(trial: int, step: int, costs: Sequence[float]) -> Run:
    """A report or a value of an ordinary objective, as a run."""
    cost = costs[0] if len(costs) == 1 else tuple(costs)
    run = Run(trial, trial, step, 0, cost, 0.0, "ok", step, 1, {}, None, None)
    return run if has_cost(run) else run._replace(status="failed")
