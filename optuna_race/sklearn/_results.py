"""`cv_results_`, for candidates that may have run only some of the splits."""

import math
import warnings
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from sklearn.exceptions import FitFailedWarning
from sklearn.model_selection._search import _yield_masked_array_for_each_param

from optuna_race._core.statistics.ranks import Floats, Mask
from optuna_race.sklearn._fits import Fit


class Candidate(NamedTuple):
    params: dict[str, Any]
    fits: dict[int, Fit]
    """By split."""
    place: int | None = None
    """In the order of the search; ``None`` for a baseline that lies outside it."""
    wins: bool = False
    """The study's winner."""


def checked_numbers(candidates: Sequence[Candidate], error_score: Any) -> dict[str, float]:
    """Those of any fit that worked. Warns of the failed fits, and raises if all of them failed."""
    fits = [fit for candidate in candidates for fit in candidate.fits.values()]
    errors = Counter(fit.error for fit in fits if fit.error is not None)
    details = "".join(f"\n{count} failed with {error}" for error, count in errors.items())
    advice = f"Set error_score='raise' to see a traceback.{details}"
    if errors.total() == len(fits):
        raise ValueError(f"All the {len(fits)} fits failed. {advice}")
    if errors:
        message = f"{errors.total()} fits failed out of {len(fits)}, and score {error_score}."
        warnings.warn(f"{message} {advice}", FitFailedWarning, stacklevel=2)
    for part in ("test", "train"):
        scores = (
            x for fit in fits for name, x in fit.numbers.items() if name.startswith(f"{part}_")
        )
        if n_odd := sum(not math.isfinite(score) for score in scores):
            message = f"{n_odd} of the {part} scores are non-finite. Check `scoring` and `cv`."
            warnings.warn(message, stacklevel=2)
    return next(fit.numbers for fit in fits if fit.error is None)


def results_of(
    candidates: Sequence[Candidate], names: Sequence[str], n_splits: int, error_score: Any
) -> dict[str, Any]:
    """``names`` are those of the scores, such as ``test_score``."""
    ran = np.array([[split in c.fits for split in range(n_splits)] for c in candidates])
    params = [candidate.params for candidate in candidates]
    results: dict[str, Any] = {}

    def table(name: str, if_failed: Any) -> Floats:
        found = np.full(ran.shape, np.nan)
        for row, candidate in enumerate(candidates):
            for split, fit in candidate.fits.items():
                found[row, split] = if_failed if fit.error is not None else fit.numbers[name]
        return found

    for name in ("fit_time", "score_time"):
        times = np.ma.masked_invalid(table(name, math.nan))
        results[f"mean_{name}"] = times.mean(axis=1).filled(np.nan)
        results[f"std_{name}"] = times.std(axis=1).filled(np.nan)
    results |= dict(_yield_masked_array_for_each_param(params))
    results |= {"params": params, "n_fits": ran.sum(axis=1)}
    for name in names:
        scores = table(name, math.nan if error_score == "raise" else error_score)
        results |= {f"split{split}_{name}": scores[:, split] for split in range(n_splits)}
        # NaN unless every split was run: a mean over easy splits would pass for a good one.
        with np.errstate(invalid="ignore"):
            results |= {f"mean_{name}": scores.mean(axis=1), f"std_{name}": scores.std(axis=1)}
        if name.startswith("test_"):
            results[f"rank_{name}"] = _ranks(scores, ran)
    return results


def _ranks(scores: Floats, ran: Mask) -> NDArray[np.int32]:
    """First those with a mean, then the others by their gap to the best on each of their splits."""
    valid = np.isfinite(scores)
    tops = np.where(valid, scores, -np.inf).max(axis=0)
    keys = []
    for own, good, tried in zip(scores, valid, ran, strict=True):
        if good.all():
            keys.append((0, 0, -own.mean()))
        else:
            gap = (tops[good] - own[good]).mean() if good.any() else math.inf
            # A split on which everyone failed counts against nobody.
            failed = bool((tried & ~good & np.isfinite(tops)).any())
            keys.append((1 + failed, not tried.all(), gap))
    order = sorted(keys)
    first = {key: index for index, key in reversed(list(enumerate(order, 1)))}
    return np.array([first[key] for key in keys], dtype=np.int32)
