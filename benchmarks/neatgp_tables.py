"""Real tables that come with scikit-learn and statsmodels."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
from sklearn import datasets
from statsmodels import datasets as more

from neatgp_objective._engine.jit import Floats

Table = tuple[str, Floats, Floats]


def _from_columns(name: str, data: Floats, target: int, n_inputs: int | None = None) -> Table:
    return name, np.delete(data, target, axis=1)[:, :n_inputs], data[:, target]


def _from_statsmodels(name: str, target: str, *dropped: str) -> Table:
    table = getattr(more, name).load_pandas().data.select_dtypes("number").dropna()
    return (
        name,
        table.drop(columns=[target, *dropped]).to_numpy(float),
        table[target].to_numpy(float),
    )


def design_tables() -> Iterator[Table]:
    """These may shape the regressor."""
    yield "diabetes", *datasets.load_diabetes(return_X_y=True)
    yield _from_columns("breast cancer", datasets.load_breast_cancer().data, 26, 20)
    yield _from_statsmodels("fair", "affairs")
    yield _from_statsmodels("statecrime", "murder")
    yield _from_statsmodels("ccard", "AVGEXP")
    yield _from_statsmodels("grunfeld", "invest")


def held_out_tables() -> Iterator[Table]:
    yield _from_columns("wine", datasets.load_wine().data, 0)
    yield _from_columns("iris", datasets.load_iris().data, 3)
    yield _from_columns("digits", datasets.load_digits().data, 36)
    yield _from_statsmodels("randhie", "mdvis")
    yield _from_statsmodels("engel", "foodexp")
    yield _from_statsmodels("anes96", "PID")
    yield _from_statsmodels("macrodata", "unemp")
    yield _from_statsmodels("star98", "NABOVE", "NBELOW")
