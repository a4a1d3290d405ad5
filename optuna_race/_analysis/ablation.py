"""Which of the winner's changes brought the gain: the ablation of Fawcett and Hoos (2016)."""

from collections.abc import Iterable, Mapping
from concurrent.futures import Executor
from dataclasses import dataclass
from itertools import count
from typing import Any, NamedTuple

import numpy as np
from optuna import Study

from optuna_race._analysis.held_out import (
    Contender,
    HeldOut,
    baseline_params,
    one_or_all,
    open_held_out,
)
from optuna_race._analysis.results import best_trials
from optuna_race._core.draws import Configuration
from optuna_race._core.runs import Run
from optuna_race._core.text import shown, text_table
from optuna_race._study import stored
from optuna_race._study.given import baseline_of
from optuna_race._study.optuna_internals import Store, contains
from optuna_race._study.problem import HasProblem, problem_of
from optuna_race._study.space import MissingParameter, Space, fixed


class Step(NamedTuple):
    """A point on the path. ``parameter`` took the winner's value; it is ``None`` at the start."""

    parameter: str | None
    params: dict[str, Any]
    value: Any


@dataclass(frozen=True)
class Ablation:
    """The path from the baseline to the winner, largest gain first. Print it for a table."""

    steps: list[Step]

    @property
    def parameters(self) -> list[str]:
        """In the order in which they changed."""
        return [step.parameter for step in self.steps if step.parameter is not None]

    def __str__(self) -> str:
        labels = ["baseline", *map(_change, self.steps, self.steps[1:])]
        rows = [[label, shown(step.value)] for label, step in zip(labels, self.steps, strict=True)]
        return text_table([["change", "value"], *rows])


def ablation(
    study: Study,
    objective: HasProblem,
    instances: Iterable[Any] | None = None,
    *,
    baseline: Mapping[str, Any] | None = None,
    n_repeats: int = 1,
    seed: int = 0,
    n_jobs: int = 1,
    executor: Executor | None = None,
    run_timeout: float | None = None,
) -> Ablation:
    """Walk from ``baseline`` to the winner, each step making the one change that gains the most.

    ``m`` changed parameters take about ``m**2 / 2`` configurations, each run on all ``instances``
    (by default the objective's own). Parameters that a change switches on take the winner's
    values. With several directions the first one chooses the steps. The path is stored in the
    study for the report. The arguments are those of :func:`validate`.
    """
    winner, baseline = best_trials(study)[0], baseline_params(study, objective, baseline)
    if baseline is None:
        raise ValueError(
            "An ablation starts at a baseline. Pass `baseline=` here or to `optimize`."
        )
    with open_held_out(
        study,
        objective,
        problem_of(objective).instances if instances is None else instances,
        n_repeats=n_repeats,
        seed=seed,
        n_jobs=n_jobs,
        executor=executor,
        run_timeout=run_timeout,
    ) as held_out:
        start = baseline_of(baseline, problem_of(objective).space)
        first_free = len(Store(study).trials())
        result = _walk(
            held_out, problem_of(objective).space, start.params, winner.params, first_free
        )
    steps = [
        {"parameter": s.parameter, "params": s.params, "value": stored.to_json_numbers(s.value)}
        for s in result.steps
    ]
    stored.write_attr(Store(study), stored.ABLATION, {"trial": winner.number, "steps": steps})
    return result


def _walk(
    held_out: HeldOut, space: Space, start: dict[str, Any], goal: dict[str, Any], first_free: int
) -> Ablation:
    numbers = count(first_free)
    path: list[tuple[str | None, dict[str, Any]]] = [(None, start)]
    runs: list[list[Run]] = held_out.run([Contender("the baseline", start, next(numbers))])
    while options := _neighbours(space, path[-1][1], goal):
        tried = held_out.run([Contender("a step", p, next(numbers)) for p in options.values()])
        # Earlier steps join in so that a failed run has something to be worse than.
        values = (
            held_out.values(held_out.table([*runs, *tried])[0])[len(runs) :, 0] * held_out.signs[0]
        )
        best = int(np.argmin(np.nan_to_num(values, nan=np.inf)))
        path.append(list(options.items())[best])
        runs.append(tried[best])
    final = held_out.values(held_out.table(runs)[0])
    return Ablation([Step(*point, one_or_all(v)) for point, v in zip(path, final, strict=True)])


def _neighbours(
    space: Space, current: dict[str, Any], goal: dict[str, Any]
) -> dict[str, dict[str, Any]]:
    differing = [name for name in current if name in goal and current[name] != goal[name]]
    options = {}
    outside = _outside(space.attempt(fixed(current, "a step")))
    for name in differing:
        try:
            found = space.attempt(fixed(goal | current | {name: goal[name]}, "a step"))
        except MissingParameter:
            continue
        if found is not None and _outside(found) <= outside:
            options[name] = found.params
    # No single change is allowed, so the rest are made together.
    return {" and ".join(differing): goal} if differing and not options else options


def _outside(found: Configuration | None) -> set[str]:
    """A change may move another parameter's bounds; a baseline may lie outside them all along."""
    params, distributions, _ = found or ({}, {}, {})
    return {name for name, value in params.items() if not contains(distributions[name], value)}


def _change(before: Step, after: Step) -> str:
    name = after.parameter or ""
    if name not in after.params:
        return name
    return f"{name}: {shown(before.params[name])} -> {shown(after.params[name])}"
