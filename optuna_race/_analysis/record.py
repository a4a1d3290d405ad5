"""One reading of a study of either loop, for everything that explains its result."""

from collections import Counter
from collections.abc import Sequence
from functools import cached_property
from itertools import accumulate
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from optuna import Study

from optuna_race._analysis.results import elites_of
from optuna_race._core.lockstep.state import RaceState
from optuna_race._core.runs.table import RunTable
from optuna_race._core.runs.values import failure_price
from optuna_race._core.statistics.ranks import Floats
from optuna_race._core.streaming.stream import VALUE_SLOT, Stream
from optuna_race._study.reader import StudyReader
from optuna_race._study.stored import candidate_of

Indices = NDArray[np.intp]


class Costs(NamedTuple):
    """The runs that say something, with failures priced. Indices count from 0, without gaps."""

    candidates: list[int]
    who: Indices
    slot: Indices
    instance_of: Indices
    """By slot."""
    values: Floats
    """Runs x objectives, minimised."""
    capped: NDArray[np.bool_]
    slots: Indices
    """The study's own number of each slot."""
    n_instances: int
    """Including those that no run has met yet."""


class StudyRecord:
    def __init__(self, study: Study) -> None:
        self.reader = reader = StudyReader(study)
        self.source = reader.race_state() if reader.lock_step else reader.stream()
        self.table: RunTable = self.source.table
        self.aggregates = reader.aggregates
        self.elites = elites_of(reader, self.source)
        self.options = reader.setup.get("options", {})
        only_values = set(self.table.by_slot) == {VALUE_SLOT}
        self.deterministic: bool = self.options.get("deterministic", only_values)
        self.baseline = None if reader.baseline is None else self.source.raced.get(reader.baseline)
        """The candidate, if it has been raced."""

    @cached_property
    def standings(self) -> list[tuple[int, list[int]]]:
        """Over time: the runs spent, and the candidates in the lead, best first."""
        if isinstance(self.source, RaceState):
            made = Counter(run.race for run in self.table)
            spent = accumulate(made[race.number] for race in self.source.races)
            past = [(n, list(r.elites)) for n, r in zip(spent, self.source.races, strict=True)]
            past = past if self.source.open_races else past[:-1]
        else:
            past = self._records(self.source)
        return [*past, (self.table.n_runs, [candidate_of(trial) for trial in self.elites])]

    def _records(self, stream: Stream) -> list[tuple[int, list[int]]]:
        """Whenever a trial has the best value so far on an objective, the holders of each."""
        made = Counter(run.trial for run in self.table)
        spent = list(accumulate(made[n] for n in range(max(self.trial_of.values(), default=0) + 1)))
        done, found = stream.completed, []
        holders: list[int] = []
        for candidate in sorted(done, key=lambda c: done[c].trial):
            new = [
                candidate if done[candidate].values[o] < done[holder].values[o] else holder
                for o, holder in enumerate(holders or [candidate] * self.table.n_objectives)
            ]
            if new != holders:
                found.append((spent[done[candidate].trial], holders := new))
        return found

    @cached_property
    def trial_of(self) -> dict[int, int]:
        """The trial that stands for each candidate: its latest, or the one among the elites."""
        if isinstance(self.source, RaceState):
            return self.source.trial_of
        latest = {
            c: max((run.trial for run in own.values()), default=c)
            for c, own in self.table.runs.items()
        }
        return latest | {c: done.trial for c, done in self.source.completed.items()}

    @cached_property
    def costs(self) -> Costs:
        table = self.table
        runs = [
            run
            for candidate in sorted(table.points)
            for _, run in sorted(table.runs[candidate].items())
            if run.instance in table.solved and run.status != "unscored"
        ]
        candidates, who = _numbered([run.candidate for run in runs])
        slots, slot = _numbered([run.slot for run in runs])
        instance_of = _numbered([table.instance_of[number] for number in slots.tolist()])[1]
        values = np.array([table.costs[run.candidate][run.slot] for run in runs], dtype=float)
        values = values.reshape(len(runs), table.n_objectives)
        for row in np.flatnonzero(np.isinf(values).any(axis=1)).tolist():
            values[row] = self._price(runs[row].slot)
        capped = np.array([run.status == "capped" for run in runs], dtype=bool)
        for row in np.flatnonzero(capped).tolist():
            # All that is known is that it takes longer than its bound, not that it times out.
            values[row] = min(2 * (runs[row].bound or runs[row].time), values[row, 0])
        unsolved = set(table.instance_of.values()) - set(table.solved)
        n_instances = len(self.reader.setup.get("instances", ())) - len(unsolved)
        n_instances = max(n_instances, len(table.solved))
        return Costs(
            candidates.tolist(), who, slot, instance_of, values, capped, slots, n_instances
        )

    def _price(self, slot: int) -> Floats:
        if slot not in self._prices:
            table = self.table
            solved = table.solved[table.instance_of[slot]]
            known = [slot] if slot in solved else solved
            costs = np.array([table.costs[c][s] for s in known for c in table.by_slot[s]])
            costs = costs[np.isfinite(costs).all(axis=1)]
            with np.errstate(over="ignore"):
                self._prices[slot] = failure_price(costs.min(axis=0), costs.max(axis=0))
        return self._prices[slot]

    @cached_property
    def _prices(self) -> dict[int, Floats]:
        return {}


def _numbered(labels: Sequence[int]) -> tuple[Indices, Indices]:
    return np.unique(np.array(labels, dtype=np.intp), return_inverse=True)
