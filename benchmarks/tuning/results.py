"""The stored results: one line for each tuning, appended as it ends."""

from __future__ import annotations

import csv
from collections import defaultdict
from pathlib import Path

DEFAULT_PATH = Path(__file__).parents[1] / "results" / "tuning.csv"
_FIELDS = ("scenario", "tuner", "budget", "seed", "cost")

# (scenario, tuner, budget) -> seed -> held-out cost
Results = dict[tuple[str, str, int], dict[int, float]]


def read(path: Path) -> Results:
    results: Results = defaultdict(dict)
    if path.exists():
        with path.open(newline="") as file:
            for row in csv.DictReader(file):
                key = row["scenario"], row["tuner"], int(row["budget"])
                results[key][int(row["seed"])] = float(row["cost"])
    return results


def append(path: Path, scenario: str, tuner: str, budget: int, seed: int, cost: float) -> None:
    with path.open("a", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        if not file.tell():
            writer.writerow(_FIELDS)
        writer.writerow((scenario, tuner, budget, seed, f"{cost:.6g}"))
