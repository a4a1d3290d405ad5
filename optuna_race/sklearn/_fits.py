"""One fit on one split, as a run of a race."""

import math
import os
import re
import warnings
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from sklearn import config_context, get_config
from sklearn.base import clone
from sklearn.model_selection._validation import _fit_and_score

from optuna_race._core.runs.table import Run
from optuna_race._workers.target import Abort, Result, RunFailed

_FRAME = re.compile(r"^  File .*\n(?:    .*\n)*", re.MULTILINE)


class Fit(NamedTuple):
    numbers: dict[str, float]
    """Times and scores, named as in ``cv_results_``. A fit that failed has none."""
    error: str | None = None

    @classmethod
    def of(cls, run: Run) -> "Fit":
        if run.metrics:
            return cls(run.metrics)
        return cls({}, str(run.error).removeprefix(f"{FitFailed.__name__}: "))


class FitFailed(RunFailed):
    # Grids often hold settings that cannot be fitted, so many failures do not mean an outage.
    status = "rejected"


@dataclass
class Fitter:
    """The ``run`` of a search. It fits and scores with the function that `GridSearchCV` uses."""

    estimator: Any
    X: Any
    y: Any
    refit: Any
    options: dict[str, Any]
    _config: dict[str, Any] = field(default_factory=get_config)
    _filters: list[Any] = field(default_factory=lambda: list(warnings.filters))
    _process: int = field(default_factory=os.getpid)

    def fit(self, params: Mapping[str, Any], split: tuple[Any, Any]) -> Fit:
        train, test = split
        with config_context(**self._config):
            found = _fit_and_score(
                clone(self.estimator),
                self.X,
                self.y,
                train=train,
                test=test,
                parameters=params,
                return_times=True,
                verbose=0,
                **self.options,
            )
        if found["fit_error"]:
            return Fit({}, _FRAME.split(found["fit_error"])[-1].strip())
        numbers = {"fit_time": found["fit_time"], "score_time": found["score_time"]}
        for part in ("test", "train"):
            scores = found.get(f"{part}_scores", {})
            named = scores if isinstance(scores, dict) else {"score": scores}
            numbers |= {f"{part}_{name}": float(score) for name, score in named.items()}
        # Of a callable scorer, only its result shows this.
        numbers["multimetric"] = isinstance(found["test_scores"], dict)
        return Fit(numbers)

    def __call__(self, params: Mapping[str, Any], split: tuple[Any, Any], seed: int) -> Result:
        if os.getpid() != self._process:
            warnings.resetwarnings()
            warnings.filters.extend(self._filters)  # type: ignore[attr-defined]
            self._process = os.getpid()
        try:
            numbers, error = self.fit(params, split)
        except Exception as raised:
            raise Abort from raised
        if error is not None:
            raise FitFailed(error)
        score = numbers[f"test_{raced_metric(numbers, self.refit)}"]
        return Result(-math.inf if math.isnan(score) else score, metrics=numbers)


def metrics_of(numbers: Mapping[str, float]) -> list[str]:
    return [name.removeprefix("test_") for name in numbers if name.startswith("test_")]


def raced_metric(numbers: Mapping[str, float], refit: Any) -> str:
    """The one that ``refit`` names, or else the first."""
    metrics = metrics_of(numbers)
    return str(refit) if refit in metrics else metrics[0]
