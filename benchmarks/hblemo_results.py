"""The result files of the bilevel benchmarks: one run a line, so that a command can resume."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

Run = dict[str, Any]


def collect(path: Path, cases: Iterable[Run], measure: Callable[..., Run]) -> list[Run]:
    """Measure and append each case that the file lacks; give all the runs in it."""
    runs = [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []
    for case in cases:
        if not any(case.items() <= run.items() for run in runs):
            runs.append(case | measure(**case))
            with path.open("a") as file:
                print(json.dumps(runs[-1]), file=file)
    return runs
