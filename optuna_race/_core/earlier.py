"""The runs of an earlier study, which stay in that study's own space."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from optuna_race._core.runs.aggregates import Aggregate
from optuna_race._core.runs.table import RunTable
from optuna_race._core.statistics.ranks import Floats


class EarlierStudy(NamedTuple):
    table: RunTable
    """Its candidates are numbered from 0, and 0 is the best."""
    aggregates: Sequence[Aggregate]
    shared: Mapping[str, Floats | None]
    """For each parameter that both studies have, the coordinates there of equal cells here.

    NaN stands for a choice that it lacked, and ``None`` for a parameter that has not changed.
    """

    def translate(self, names: Sequence[str], rows: Floats) -> Floats:
        """Today's rows in its columns. A parameter that is gone has its best candidate's value."""
        best, columns = self.table.points[0], []
        for name in sorted(self.table.axes):
            if name not in self.shared or name not in names:
                columns.append(np.full(len(rows), best.get(name, np.nan)))
                continue
            column = rows[:, names.index(name)]
            if (cells := self.shared[name]) is not None:
                index = (np.fmax(column, 0) * len(cells)).astype(int).clip(max=len(cells) - 1)
                column = np.where(np.isnan(column), np.nan, cells[index])
            columns.append(column)
        return np.column_stack(columns)
