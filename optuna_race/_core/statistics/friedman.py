"""The Friedman test with Conover's comparison against the best."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import special, stats

from optuna_race._core.checks import check_confidence
from optuna_race._core.statistics.ranks import Floats, Mask, as_costs, ranks, too_few_differences

_EXACT_SIGNED_RANK_BELOW = 50


class FriedmanResult(NamedTuple):
    """The outcome of :func:`friedman_test`.

    ``survivors`` is a mask over the candidates. Two candidates differ when their ``mean_ranks``
    are more than ``critical_difference`` apart, which is infinite unless the test is significant.
    Equal differences on two slots, as with right-or-wrong scores, remove nobody.
    """

    statistic: float
    pvalue: float
    survivors: Mask
    mean_ranks: Floats
    critical_difference: float


def friedman_test(costs: ArrayLike, confidence: float = 0.95) -> FriedmanResult:
    """Find the candidates that cannot be told from the best.

    Example:
        >>> friedman_test([[1, 2, 3], [4, 5, 6], [7, 8, 9]]).survivors.tolist()
        [True, False, False]

    Args:
        costs: A row per slot and a column per candidate. Lower is better; NaN ranks last.
        confidence: The level of the test.

    Two candidates are compared by Wilcoxon's signed-rank test, whose statistic and p-value are
    then the ones returned. Both are NaN when every slot is a tie.
    """
    check_confidence(confidence)
    table = as_costs(costs)
    n, k = table.shape
    alpha = 1 - confidence
    within = ranks(table)
    sums = within.sum(axis=0)
    squares = float(np.square(within).sum())
    spread = squares - n * k * (k + 1) ** 2 / 4
    if spread == 0:
        return FriedmanResult(math.nan, math.nan, np.ones(k, dtype=bool), sums / n, math.inf)
    if k == 2:
        return _signed_rank_test(table, sums / n, alpha)

    statistic = (k - 1) * float(np.square(sums - n * (k + 1) / 2).sum()) / spread
    pvalue = float(special.chdtrc(k - 1, statistic))
    margin = math.inf
    if pvalue < alpha and n > 1:
        df = (n - 1) * (k - 1)
        residual = max(0.0, n * squares - float(np.square(sums).sum()))
        margin = float(special.stdtrit(df, 1 - alpha / 2)) * math.sqrt(2 * residual / df)
    survivors = sums - sums.min() <= margin
    if not survivors.all():
        survivors |= _too_few_differences(table, int(sums.argmin()), confidence)
    return FriedmanResult(statistic, pvalue, survivors, sums / n, margin / n)


def _too_few_differences(table: Floats, leader: int, confidence: float) -> Mask:
    best = table[:, [leader]]
    with np.errstate(over="ignore", invalid="ignore"):
        differences = np.where(table == best, 0, table - best)
    # Ranks need no variance, so here ties matter only while they leave a slot or two to go by.
    few = (differences != 0).sum(axis=0) <= 2
    return np.asarray(few & too_few_differences(differences, confidence))


def _signed_rank_test(table: Floats, mean_ranks: Floats, alpha: float) -> FriedmanResult:
    unequal = table[table[:, 0] != table[:, 1]]
    with np.errstate(over="ignore"):
        differences = unequal[:, 0] - unequal[:, 1]
    # Signed ranks give the same test as the differences, and are finite.
    signed = np.sign(differences) * stats.rankdata(np.abs(differences))
    untied = len(np.unique(np.abs(signed))) == len(table)
    # SciPy's own choice of method would permute tied data, a thousand times more slowly.
    method = "exact" if untied and len(table) < _EXACT_SIGNED_RANK_BELOW else "asymptotic"
    pvalue = float(stats.wilcoxon(signed, correction=True, method=method).pvalue)
    significant = pvalue < alpha
    survivors = np.ones(2, dtype=bool)
    if significant:
        survivors[0 if signed.sum() > 0 else 1] = False
    statistic = float(signed[signed > 0].sum())
    return FriedmanResult(statistic, pvalue, survivors, mean_ranks, 0 if significant else math.inf)


def friedman_wins(costs: Floats, confidence: float) -> Mask:
    """``wins[a, b]``: the test finds ``a`` better than ``b``."""
    result = friedman_test(costs, confidence)
    if costs.shape[1] == 2:
        return np.asarray(result.survivors[:, None] & ~result.survivors[None, :])
    lead = result.mean_ranks[None, :] - result.mean_ranks[:, None]
    wins = lead > result.critical_difference
    for leader in np.flatnonzero(wins.any(axis=1)).tolist():
        wins[leader] &= ~_too_few_differences(costs, leader, confidence)
    return np.asarray(wins)
