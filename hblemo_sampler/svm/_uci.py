"""The reader for two UCI files as they are published: an optional id, features, then a class."""

from __future__ import annotations

import math
import os
from pathlib import Path
from typing import NamedTuple

import numpy as np

from hblemo_sampler.svm._kernels import Floats, Ints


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
    advice = f"Download {layout.file_name} from the UCI repository, and pass it unchanged."
    if not file.exists():
        raise FileNotFoundError(f"{file} does not exist. {advice}")

    def number(cell: str) -> float:
        return math.nan if cell == layout.missing else int(cell)

    try:
        table = np.loadtxt(file, delimiter=",", converters=number, ndmin=2, encoding="utf-8-sig")
    except ValueError as error:
        raise ValueError(f"Cannot read {file}: {error} {advice}") from None
    width = layout.has_id + layout.n_features + 1
    if table.shape[1] != width or not np.isin(table[:, -1], layout.labels).all():
        raise ValueError(
            f"{file} must have {width} columns, the last a class of {layout.labels}. {advice}"
        )
    if drop_missing:
        table = table[~np.isnan(table).any(axis=1)]
    return table[:, layout.has_id : -1], (table[:, -1] == layout.labels[1]).astype(np.int64)
