"""From a run's outcome to the cost that is raced, and from costs to a trial's value."""

import math
from collections.abc import Callable, Collection, Sequence
from typing import Any

import numpy as np
from optuna import Study
from optuna.study import StudyDirection

from optuna_race._target import Job, Outcome, Run
from optuna_race.race._ranks import Floats

Aggregate = Callable[[Floats], Any]

_MAX_ERROR_LENGTH = 500


def signs_of(study: Study) -> tuple[float, ...]:
    """The factors that turn the study's values into costs to minimise, and back."""
    return tuple(-1.0 if d == StudyDirection.MAXIMIZE else 1.0 for d in study.directions)


def settle(
    job: Job,
    outcome: Outcome,
    *,
    trial: int,
    race: int,
    n_objectives: int,
    cutoff: float | None,
    penalty: float,
) -> Run:
    if outcome.fatal:
        assert outcome.raised is not None
        raise outcome.raised.exception()
    costs = outcome.costs or (math.nan,) * n_objectives
    status, time = outcome.status, outcome.time
    if len(costs) != n_objectives:
        if status == "ok" and all(map(math.isfinite, costs)):
            raise ValueError(
                f"`run` returned {len(costs)} costs, but the study has {n_objectives} "
                "direction(s). Return one cost for each direction given to `create_study`."
            )
        costs = (math.nan,) * n_objectives
    error = outcome.raised.summary[:_MAX_ERROR_LENGTH] if outcome.raised else None
    if status == "ok" and not all(map(math.isfinite, costs)):
        status, error = "failed", f"`run` returned {costs[0] if len(costs) == 1 else costs}"
    bound = job.context.bound
    if cutoff is not None and bound is not None and status in ("ok", "timeout", "capped"):
        unfinished = status != "ok" or costs[0] >= bound
        if time is None:
            time = bound if unfinished else max(0.0, costs[0])
        if unfinished:
            status, costs = "capped" if bound < cutoff else "timeout", (penalty * cutoff,)
    return Run(
        trial=trial,
        candidate=job.context.candidate,
        instance=job.context.instance_index,
        seed=job.seed,
        cost=costs[0] if n_objectives == 1 else costs,
        time=outcome.elapsed if time is None else time,
        status=status,
        slot=job.slot,
        race=race,
        metrics=outcome.metrics or {},
        bound=bound,
        error=error,
    )


def raced_costs(run: Run, signs: Sequence[float]) -> tuple[float, ...]:
    """Minimised, and infinite for a run that ranks last."""
    if run.status in ("failed", "rejected", "unscored"):
        return (math.inf,) * len(signs)
    return tuple(sign * cost for sign, cost in zip(signs, run.costs, strict=True))


def reported_cost(run: Run) -> float:
    """The intermediate value. Pruners read it, so a failure must not look like a cost."""
    return float(run.cost) if math.isfinite(raced_costs(run, (1.0,))[0]) else math.nan


def values_of(
    costs: Floats, signs: Sequence[float], aggregate: Aggregate | Sequence[Aggregate]
) -> list[float] | None:
    """A trial's values from its minimised slots x objectives; ``None`` without any slot."""
    aggregates = [aggregate] * len(signs) if callable(aggregate) else aggregate
    if len(aggregates) != len(signs):
        raise ValueError(
            f"`aggregate` has {len(aggregates)} functions, but the study has {len(signs)} "
            "direction(s). Give one function, or one for each direction."
        )
    if len(costs) == 0:
        return None
    columns = (costs * np.asarray(signs)).T
    values = [float(f(column)) for f, column in zip(aggregates, columns, strict=True)]
    return None if any(map(math.isnan, values)) else values


def tally(runs: Collection[Run], outcome: str) -> dict[str, Any]:
    """The user attributes of a finished trial, which the dashboard shows as columns."""
    n_failed = sum(run.status != "ok" for run in runs)
    return {"n_runs": len(runs), "n_failed": n_failed, "outcome": outcome}
