"""The stored results: one line for each tuning, appended as it ends."""

from __future__ import annotations

import csv
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

DEFAULT_PATH = Path(__file__).parents[1] / "results" / "tuning.csv"

# (scenario, tuner, budget) -> seed -> the value in one column
Results = dict[tuple[str, str, int], dict[int, float]]


class Row(NamedTuple):
    scenario: str
    tuner: str
    budget: int
    seed: int
    # The winner's mean cost on the unseen instances.
    cost: float
    # By how many standard errors that exceeds the baseline's, paired by instance.
    over_baseline: float | None = None
    # The tuner's own interval for the winner, and its mean cost on the training instances.
    low: float | None = None
    high: float | None = None
    truth: float | None = None
    # The number of parameters in which the winner differs from the baseline.
    changes: int | None = None


def read(path: Path, column: str = "cost") -> Results:
    results: Results = defaultdict(dict)
    if path.exists():
        with path.open(newline="") as file:
            for row in csv.DictReader(file):
                if row[column]:
                    key = row["scenario"], row["tuner"], int(row["budget"])
                    results[key][int(row["seed"])] = float(row[column])
    return results


def append(path: Path, row: Row) -> None:
    with path.open("a", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        if not file.tell():
            writer.writerow(Row._fields)
        writer.writerow(f"{cell:.6g}" if isinstance(cell, float) else cell for cell in row)
