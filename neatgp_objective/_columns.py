"""The names of a table's columns. scikit-learn reads and compares them, for any kind of table."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

Names = tuple[str, ...]


def default_names(n_columns: int) -> Names:
    return tuple(f"x{k}" for k in range(n_columns))


def names_of(X: Any) -> Names | None:
    """Return None for an array, and for a DataFrame with pandas' own labels 0, 1..."""
    if not hasattr(X, "columns"):
        return None
    if hasattr(X, "set_axis") and list(X.columns) == list(range(X.shape[1])):
        return None
    names = getattr(_checked(X, None), "feature_names_in_", None)
    return None if names is None else tuple(names)


def check_names(X: Any, names: Names | None, n_columns: int) -> None:
    """Refuse a table whose columns differ from those of the fit, in name or in order."""
    if not hasattr(X, "columns"):
        return
    given, default = names_of(X), default_names(n_columns)
    # Where one side has only numbers for names, just their order can be compared.
    if (given and names) or set(given or default) == set(names or default):
        _checked(X, names or default)


def with_text_labels(X: Any) -> Any:
    """pandas allows any label, where scikit-learn takes only plain strings for names."""
    if not hasattr(X, "set_axis") or not hasattr(X, "columns"):
        return X
    return X.set_axis(_as_text(list(X.columns)), axis=1)


def _as_text(labels: Sequence[object]) -> list[str]:
    if all(isinstance(label, int) and 0 <= label < len(labels) for label in labels):
        return [f"x{label}" for label in labels]
    return [
        "_".join(filter(None, map(str, label))) if isinstance(label, tuple) else str(label)
        for label in labels
    ]


def _checked(X: Any, names: Names | None) -> Any:
    """An estimator that has seen ``X``, after a fit with ``names`` if there are any."""
    # Imported here, since the workers of a race have only arrays and should start fast.
    from sklearn.base import BaseEstimator
    from sklearn.utils.validation import validate_data

    estimator = BaseEstimator()
    if names is not None:
        estimator.feature_names_in_ = np.array(names, dtype=object)
    validate_data(estimator, with_text_labels(X), reset=names is None, skip_check_array=True)
    return estimator
