"""Paired t-tests against the candidate with the lowest mean."""

from typing import Literal

import numpy as np
from scipy import special

from optuna_race._core.runs.values import priced
from optuna_race._core.statistics.ranks import Floats, Mask, too_few_differences

Correction = Literal["bonferroni", "holm"] | None

_EQUAL_MEANS = 1.5e-8


def mean_costs(costs: Floats) -> Floats:
    return np.asarray(priced(costs).mean(axis=0))


def t_test_survivors(costs: Floats, confidence: float, correction: Correction) -> Mask:
    table = priced(costs)
    return ~_beaten_by(int(table.mean(axis=0).argmin()), table, confidence, correction)


def t_test_wins(costs: Floats, confidence: float, correction: Correction) -> Mask:
    """``wins[a, b]``: the test finds ``a`` better than ``b``."""
    table = priced(costs)
    return np.array([_beaten_by(a, table, confidence, correction) for a in range(table.shape[1])])


def _beaten_by(reference: int, table: Floats, confidence: float, correction: Correction) -> Mask:
    n, k = table.shape
    if n < 2:
        return np.zeros(k, dtype=bool)
    # Scaled, so that squares of huge costs do not overflow.
    table = table / (np.abs(table).max() or 1)
    differences = table - table[:, [reference]]
    gap = differences.mean(axis=0)
    with np.errstate(divide="ignore", invalid="ignore"):
        t = gap * np.sqrt(n) / differences.std(axis=0, ddof=1)
    pvalues = 2 * special.stdtr(n - 1, -np.abs(t))
    # As in irace, never being better is enough.
    pvalues[(differences >= 0).all(axis=0)] = 0
    pvalues[too_few_differences(differences, confidence)] = 1
    pvalues[gap <= _EQUAL_MEANS * abs(table[:, reference].mean())] = 1
    return _adjusted(pvalues, correction) < 1 - confidence


def _adjusted(pvalues: Floats, correction: Correction) -> Floats:
    k = len(pvalues)
    if correction == "bonferroni":
        return pvalues * k
    if correction == "holm":
        order = np.argsort(pvalues)
        pvalues[order] = np.maximum.accumulate(pvalues[order] * np.arange(k, 0, -1))
    return pvalues
