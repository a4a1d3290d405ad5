"""The runs that a decision may rest on, and what the user wants of them."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from optuna_race._core.runs.aggregates import Aggregate
from optuna_race._core.runs.table import Point, Run, RunTable, has_cost
from optuna_race._core.statistics.ranks import Floats


class Terms(NamedTuple):
    """What makes a value of a candidate's runs."""

    signs: Sequence[float]
    """They turn each direction's costs into ones to minimise."""
    aggregates: Sequence[Aggregate]
    n_instances: int = 0
    deterministic: bool = False
    cutoff: float | None = None
    penalty: float = 1.0
    failure_cost: Sequence[float] | None = None

    @property
    def set_price(self) -> Floats | None:
        """The minimised cost of a failed run, unless it follows from the other runs' costs."""
        if self.failure_cost is not None:
            return np.multiply(self.signs, self.failure_cost)
        return None if self.cutoff is None else np.array([self.penalty * self.cutoff])


class Evidence(RunTable):
    def __init__(self, terms: Terms) -> None:
        super().__init__(terms.signs, terms.set_price)
        self.terms = terms
        self.earlier: Sequence[EarlierStudy] = ()
        self.origin: Point = {}
        """Where the baseline lies."""
        self.baseline: int | None = None
        self.leaders: Sequence[int] = ()
        self.picked: set[int] = set()
        """The slots that some race took for their weight, and so are no fair sample."""
        self.constraints: list[str] = []
        self.latest_race: dict[int, int] = {}
        """For each candidate that has run."""
        self.memo: Any = None
        """The model keeps here what it has worked out from these runs."""

    @classmethod
    def of(cls, table: RunTable, terms: Terms) -> "Evidence":
        evidence = cls(terms)
        for candidate, point in table.points.items():
            evidence.add_candidate(candidate, point, table.axes)
        for run in table:
            evidence.add(run)
        return evidence

    def add(self, run: Run) -> None:
        super().add(run)
        self.latest_race[run.candidate] = max(run.race, self.latest_race.get(run.candidate, 0))
        if run.constraints and has_cost(run):
            self.constraints = sorted({*self.constraints, *run.constraints})

    def measures(self, run: Run) -> tuple[float, ...]:
        """Its minimised costs, and then its constraints."""
        own = (run.constraints.get(name, math.nan) for name in self.constraints)
        return (*self.costs[run.candidate][run.slot], *own)

    def is_exact(self, candidate: int) -> bool:
        """Whether it has run all that there is to run."""
        runs, terms = self.runs[candidate], self.terms
        whole = terms.deterministic and len(runs) >= max(1, terms.n_instances)
        return whole and not any(run.status in ("capped", "unscored") for run in runs.values())


class EarlierStudy(NamedTuple):
    """Its runs stay in its own space."""

    evidence: Evidence
    """Its candidates are numbered from 0, and 0 is the best."""
    shared: Mapping[str, Floats | None]
    """For each parameter that both studies have, the coordinates there of equal cells here.

    NaN stands for a choice that it lacked, and ``None`` for a parameter that has not changed.
    """

    def translate(self, names: Sequence[str], rows: Floats) -> Floats:
        """Today's rows in its columns. A parameter that is gone has its best candidate's value."""
        best, columns = self.evidence.points[0], []
        for name in sorted(self.evidence.axes):
            if name not in self.shared or name not in names:
                columns.append(np.full(len(rows), best.get(name, np.nan)))
                continue
            column = rows[:, names.index(name)]
            if (cells := self.shared[name]) is not None:
                index = (np.fmax(column, 0) * len(cells)).astype(int).clip(max=len(cells) - 1)
                column = np.where(np.isnan(column), np.nan, cells[index])
            columns.append(column)
        return np.column_stack(columns)
