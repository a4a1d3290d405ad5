"""The reader for UCI tables: an optional id, numeric features, then a class."""

from __future__ import annotations

import csv
import math
import os
import warnings
from pathlib import Path
from typing import NamedTuple

import numpy as np

from hblemo_sampler.svm._kernels import Floats, Ints

_MAX_BYTES = 10 * 2**20
_DELIMITERS = ",;\t| "
_MISSING = {"?", "", "na", "n/a", "nan"}


class Layout(NamedTuple):
    file_name: str
    n_features: int
    labels: tuple[int, int]
    has_id: bool = False
    missing: str | None = None  # how the published file marks a missing value, if it has any


def read_table(
    path: str | os.PathLike[str], layout: Layout, *, drop_missing: bool = True
) -> tuple[Floats, Ints]:
    """The features, with NaN where one is missing, and each class's index in ``layout.labels``."""
    file = Path(path).expanduser()
    if file.is_dir():
        file /= layout.file_name
    rows: list[list[float]] = []
    unexpected: list[int] = []
    for number, cells in enumerate(_cells_by_line(file, layout), start=1):
        is_heading = not rows and not any(map(_is_number, cells))
        if not cells or is_heading:
            continue
        try:
            rows.append(_parse(cells, layout))
        except ValueError as error:
            raise ValueError(f"{file}, line {number}: {error}") from None
        if any(not _is_number(c) and c != layout.missing for c in cells[layout.has_id :]):
            unexpected.append(number)
    if not rows:
        raise ValueError(f"{file} has no rows of numbers. Is it UCI's {layout.file_name}?")
    table = np.array(rows)
    if drop_missing:
        table = table[~np.isnan(table).any(axis=1)]
        if unexpected:
            warnings.warn(
                f"{file}: dropped {len(unexpected)} row(s) with a missing value, the first on line "
                f"{unexpected[0]}. Fill those cells in to keep the rows.",
                stacklevel=3,
            )
    return table[:, :-1], table[:, -1].astype(np.int64)


def _cells_by_line(file: Path, layout: Layout) -> list[list[str]]:
    if not file.exists():
        raise FileNotFoundError(
            f"{file} does not exist. Download {layout.file_name} from the UCI Machine Learning "
            "Repository, and pass its path or its folder."
        )
    if file.stat().st_size > _MAX_BYTES:
        raise ValueError(f"{file} is over 10 MB, far too large to be UCI's {layout.file_name}.")
    try:
        text = file.read_text(encoding="utf-8-sig")
        # The last line is data, whatever titles stand above it.
        dialect = csv.Sniffer().sniff(text.rstrip().rpartition("\n")[2], _DELIMITERS)
        table = list(
            csv.reader(text.splitlines(), delimiter=dialect.delimiter, skipinitialspace=True)
        )
    except (UnicodeDecodeError, csv.Error) as error:
        raise ValueError(f"{file} is not a text table ({error}). Save it as UTF-8 CSV.") from None
    for cells in table:
        cells[:] = [cell.strip() for cell in cells]
        while cells and not cells[-1]:
            cells.pop()
    return table


def _parse(cells: list[str], layout: Layout) -> list[float]:
    width = layout.has_id + layout.n_features + 1
    if len(cells) != width:
        raise ValueError(f"{len(cells)} columns, where UCI's {layout.file_name} has {width}.")
    *features, label = cells[layout.has_id :]
    for cell in features:
        if not _is_number(cell) and cell.lower() not in _MISSING:
            raise ValueError(f"{cell!r} is not a number. Write ? for a missing value.")
    if not _is_number(label) or float(label) not in layout.labels:
        raise ValueError(f"the last column is the class, one of {layout.labels}, not {label!r}.")
    values = [float(cell) if _is_number(cell) else math.nan for cell in features]
    return [*values, float(float(label) == layout.labels[1])]


def _is_number(cell: str) -> bool:
    try:
        return math.isfinite(float(cell))
    except ValueError:
        return False
