"""What a solver says about a model, and whether other runs prove that wrong."""

import math
import time
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from optuna_race.solvers._space import Settings

# Solutions that are feasible within a solver's tolerances differ by about a tenth of this.
TOLERANCE = 1e-5


class Clock(NamedTuple):
    wall: float
    cpu: float


def timed(solve: Callable[[], Any]) -> tuple[Any, Clock]:
    wall, cpu = time.perf_counter(), time.process_time()
    return solve(), Clock(time.perf_counter() - wall, time.process_time() - cpu)


class Answer(NamedTuple):
    """The best solution's ``objective`` and the proven ``bound``, each if there is one.

    To be ``solved`` without a solution is to say that the model has no optimum.
    """

    clock: Clock
    solved: bool
    maximize: bool
    objective: float | None
    bound: float | None
    tolerance: float = TOLERANCE
    violates_model: bool = False

    def gap(self) -> float:
        """In percent, and at most 100."""
        if self.solved or self.objective is None or self.bound is None:
            return 0 if self.solved else 100
        size = max(abs(self.objective), abs(self.bound), 1e-9)
        return 100 * min(abs(self.objective - self.bound) / size, 1)

    def metrics(self) -> dict[str, float]:
        names = ("solved", "maximize", "objective", "bound", "tolerance")
        return {name: float(x) for name in names if (x := getattr(self, name)) is not None}


class Answers:
    """Each model's best known objective, and the most that each configuration claimed of it.

    A claim is that no solution is better than the run's bound. So a run that stops at the user's
    gap, or at the time limit, is not wrong for missing the optimum.
    """

    def __init__(self) -> None:
        self._best: dict[str, float] = {}
        self._claims: dict[frozenset[Any], dict[str, float]] = {}

    def note(self, changes: Settings | None, model: str, metrics: Mapping[str, float]) -> None:
        # Without a bound, the solution may be one of an unbounded model.
        if "objective" in metrics and "bound" in metrics:
            value = _minimised(metrics, "objective")
            self._best[model] = min(value, self._best.get(model, value))
        if changes is not None:
            claims = self._claims.setdefault(frozenset(changes.items()), {})
            claims[model] = max(_claim(metrics), claims.get(model, -math.inf))

    def refutes(self, model: str, metrics: Mapping[str, float]) -> bool:
        return _claim(metrics) > self._best.get(model, math.inf)

    def wrong_on(self, changes: Settings) -> str | None:
        """A model on which this configuration has given a wrong answer."""
        claims = self._claims.get(frozenset(changes.items()), {})
        return next((m for m, claim in claims.items() if claim > self._best.get(m, math.inf)), None)


def _minimised(metrics: Mapping[str, float], name: str) -> float:
    return -metrics[name] if metrics["maximize"] else metrics[name]


def _claim(metrics: Mapping[str, float]) -> float:
    if metrics.get("solved") and "objective" not in metrics:
        return math.inf
    if "bound" not in metrics:
        return -math.inf
    return _minimised(metrics, "bound") - metrics["tolerance"] * max(1, abs(metrics["bound"]))
