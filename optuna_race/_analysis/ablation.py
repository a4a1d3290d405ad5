"""Which of the winner's changes brought the gain: the ablation of Fawcett and Hoos (2016)."""

from collections.abc import Iterable, Mapping
from concurrent.futures import Executor
from dataclasses import dataclass
from itertools import count, pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from optuna import Study
from optuna.trial import FrozenTrial

from optuna_race._analysis.held_out import (
    Contender,
    HeldOut,
    baseline_params,
    one_or_all,
    open_held_out,
)
from optuna_race._analysis.results import best_trials
from optuna_race._core.draws import Configuration
from optuna_race._core.runs.seeds import Purpose, generator
from optuna_race._core.runs.table import Run
from optuna_race._core.statistics.interval import margin_of_error
from optuna_race._core.statistics.ranks import Floats
from optuna_race._core.text import shown, text_table
from optuna_race._study import stored
from optuna_race._study.given import configuration_of
from optuna_race._study.optuna_internals import Store, contains
from optuna_race._study.problem import HasProblem, problem_of
from optuna_race._study.space import MissingParameter, Space, fixed

CONFIDENCE = 0.95
Path = list[tuple[str | None, dict[str, Any]]]


class Step(NamedTuple):
    """A point on the path. ``parameter`` took the target's value; it is ``None`` at the start.

    ``gain`` is how much better ``value`` is than the baseline's, with a 95% interval from ``low``
    to ``high``. With several directions, numbers are tuples.
    """

    parameter: str | None
    params: dict[str, Any]
    value: Any
    gain: Any = None
    low: Any = None
    high: Any = None
    clear: bool = False
    """This one change makes a difference that chance does not explain."""


@dataclass(frozen=True)
class Ablation:
    """The path from the baseline to the target, largest gain first. Print it for a table."""

    steps: list[Step]

    @property
    def parameters(self) -> list[str]:
        """In the order in which they changed."""
        return [step.parameter for step in self.steps if step.parameter is not None]

    @property
    def caution(self) -> str:
        """Empty if the path ends clearly better than it began."""
        end = self.steps[-1]
        if len(self.steps) == 1:
            return "The two configurations are the same."
        if end.low is None or np.all(np.asarray(end.low) > 0):
            return ""
        if np.all(np.asarray(end.high) < 0):
            return "The path ends clearly worse than the baseline."
        worse = "worse than the baseline, though" if np.all(np.less(end.gain, 0)) else ""
        return (
            f"The path ends {worse or 'with a gain that is'} within chance, so its order may be "
            "chance too. Use more instances or repeats."
        )

    def __str__(self) -> str:
        rows = [["change", "value", "gain", "95% interval", ""]]
        rows.append(["baseline", shown(self.steps[0].value), "", "", ""])
        for before, step in pairwise(self.steps):
            interval = f"{shown(step.low)} to {shown(step.high)}"
            remark = "" if step.clear else "no clear change"
            rows.append(
                [_change(before, step), shown(step.value), shown(step.gain), interval, remark]
            )
        return f"{text_table(rows)}\n{self.caution}".rstrip()


def ablation(
    study: Study,
    objective: HasProblem,
    instances: Iterable[Any] | None = None,
    *,
    baseline: Mapping[str, Any] | None = None,
    target: Mapping[str, Any] | FrozenTrial | None = None,
    n_repeats: int = 1,
    seed: int = 0,
    n_jobs: int = 1,
    executor: Executor | None = None,
    run_timeout: float | None = None,
) -> Ablation:
    """Walk from ``baseline`` to ``target``, each step making the one change that gains the most.

    ``target`` is a trial or parameters, and by default the winner. ``m`` changed parameters take
    about ``m**2 / 2`` configurations, each run on all ``instances`` (by default the objective's
    own). Parameters that a change switches on take the target's values. With several directions
    the first one chooses the steps. The runs that choose a step also measure it, which flatters
    the steps on the way but not the end. The path is stored in the study for the report. The other
    arguments are those of :func:`validate`.
    """
    space, baseline = problem_of(objective).space, baseline_params(study, objective, baseline)
    end = best_trials(study)[0] if target is None else target
    if baseline is None:
        raise ValueError(
            "An ablation starts at a baseline. Pass `baseline=` here or to `optimize`."
        )
    goal = _goal(end, space)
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
        n_trials = len(Store(study).trials())
        start = configuration_of(baseline, space, "baseline").params
        path, runs = _walk(held_out, space, start, goal, n_trials)
    result = Ablation(_measured(held_out, path, runs, seed))
    summary = {
        "trial": end.number if isinstance(end, FrozenTrial) else None,
        "to_winner": target is None,
        "n_trials": n_trials,
        "n_instances": len(held_out.names),
        "steps": [
            {"parameter": step.parameter, "params": step.params, "clear": step.clear}
            | {
                name: stored.to_json_numbers(number)
                for name in ("value", "gain", "low", "high")
                if (number := getattr(step, name)) is not None
            }
            for step in result.steps
        ],
    }
    stored.write_attr(Store(study), stored.ABLATION, summary)
    return result


def _goal(target: object, space: Space) -> dict[str, Any]:
    if isinstance(target, FrozenTrial):
        return target.params
    if not isinstance(target, Mapping):
        raise TypeError(
            f"`target` must be a trial, or a dict like `study.best_params`, but is {target!r:.80}."
        )
    return configuration_of(target, space, "target").params


def _walk(
    held_out: HeldOut, space: Space, start: dict[str, Any], goal: dict[str, Any], first_free: int
) -> tuple[Path, list[list[Run]]]:
    numbers = count(first_free)
    path: Path = [(None, start)]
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
    return path, runs


def _measured(held_out: HeldOut, path: Path, runs: list[list[Run]], seed: int) -> list[Step]:
    table, instance_of = held_out.table(runs)

    def gains(rows: NDArray[np.intp]) -> Floats:
        """Over the baseline, and over the step before."""
        costs = held_out.values(table[rows]) * held_out.signs
        return np.stack([costs[0] - costs[1:], costs[:-1] - costs[1:]])

    totals, changes = gains(np.arange(len(table)))
    margins = margin_of_error(gains, instance_of, CONFIDENCE, generator(seed, Purpose.HELD_OUT, 1))
    clear = (np.abs(changes) > margins[1]).any(axis=1).tolist()
    values = held_out.values(table)
    rows = zip(values[1:], totals, totals - margins[0], totals + margins[0], strict=True)
    return [Step(*path[0], one_or_all(values[0]))] + [
        Step(*point, *map(one_or_all, row))._replace(clear=is_clear)
        for point, row, is_clear in zip(path[1:], rows, clear, strict=True)
    ]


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
