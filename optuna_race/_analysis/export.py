"""The runs as a table."""

import csv
import math
import os
import re
from pathlib import Path
from typing import TYPE_CHECKING, Any

from optuna import Study

from optuna_race._analysis.results import runs
from optuna_race._study import stored
from optuna_race._study.optuna_internals import Store

if TYPE_CHECKING:
    import pandas as pd

# What a spreadsheet would take for a formula: at the start of a cell, or where one that splits
# at semicolons or tabs would start a cell.
_FORMULA = re.compile(r"(^|[;\t\r\n])(?=[ \"]*[=+\-@＝＋－＠])|^(?=[\t\r\n])")  # noqa: RUF001


def runs_dataframe(study: Study) -> "pd.DataFrame":
    """A pandas ``DataFrame`` with a row for each run.

    The columns are the fields of :class:`Run`, ``instance_name``, and ``constraints_*``,
    ``metrics_*`` and ``params_*``; ``text`` is there if any run has one. With several directions,
    ``cost`` becomes ``cost_0``, ``cost_1`` and so on.
    """
    try:
        import pandas as pd
    except ImportError as error:
        raise ImportError(
            "`runs_dataframe` needs pandas. Install it, or use `export_csv` or `runs`."
        ) from error
    return pd.DataFrame(run_columns(study))


def export_csv(study: Study, path: str | os.PathLike[str]) -> None:
    """Write the table of :func:`runs_dataframe` as CSV that is safe to open in a spreadsheet.

    Text that would be taken for a formula gets a ``'`` in front. The file is UTF-8 with a byte
    order mark, without which Excel misreads it.
    """
    write_csv(run_columns(study), path)


def write_csv(columns: dict[str, list[Any]], path: str | os.PathLike[str]) -> None:
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    with open(path, "w", newline="", encoding="utf-8-sig", errors="backslashreplace") as file:
        writer = csv.writer(file)
        writer.writerow(map(_cell, columns))
        writer.writerows(map(_cell, row) for row in zip(*columns.values(), strict=True))


def run_columns(study: Study) -> dict[str, list[Any]]:
    found, store = runs(study), Store(study)
    instances = stored.read_attrs(store).get(stored.SETUP, {}).get("instances", [])
    params = {trial.number: trial.params for trial in store.trials()}

    def fields(*names: str) -> dict[str, list[Any]]:
        return {name: [getattr(run, name) for run in found] for name in names}

    columns = fields("trial", "candidate", "race", "slot", "instance")
    columns["instance_name"] = [instances[run.instance][0] for run in found]
    columns |= fields("seed")
    for index, name in enumerate(cost_columns(study)):
        columns[name] = [run.costs[index] for run in found]
    columns |= fields("time", "status", "bound", "error")
    if any(run.text is not None for run in found):
        columns |= fields("text")
    for kind, numbers in fields("constraints", "metrics").items():
        for name in sorted({name for own in numbers for name in own}):
            columns[f"{kind}_{name}"] = [own.get(name, math.nan) for own in numbers]
    for name in sorted({name for own in params.values() for name in own}):
        columns[f"params_{name}"] = [params[run.trial].get(name) for run in found]
    return columns


def cost_columns(study: Study) -> list[str]:
    n = len(study.directions)
    return ["cost"] if n == 1 else [f"cost_{index}" for index in range(n)]


def _cell(value: Any) -> Any:
    if isinstance(value, str):
        return _FORMULA.sub(lambda found: f"{found[0]}'", value)
    return None if isinstance(value, float) and math.isnan(value) else value
