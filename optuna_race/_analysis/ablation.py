"""Which of the winner's changes brought the gain: the ablation of Fawcett and Hoos (2016)."""

from collections.abc import Iterable, Mapping
from concurrent.futures import Executor
from itertools import pairwise
from typing import Any

import numpy as np
from optuna import Study
from optuna.trial import FrozenTrial

from optuna_race._analysis.held_out import Effort, HeldOut, baseline_params, open_held_out
from optuna_race._analysis.results import best_trials
from optuna_race._analysis.summary import Entry, Summary, gain_cells
from optuna_race._core.draws import Configuration
from optuna_race._core.text import shown
from optuna_race._study.given import given_configuration
from optuna_race._study.optuna_internals import contains
from optuna_race._study.problem import HasProblem, problem_of
from optuna_race._study.space import MissingParameter, Space, fixed


class Ablation(Summary):
    """The path from the baseline to the target, largest gain first. Print it for a table."""

    KIND, EACH = "ablation", "a step"

    @property
    def steps(self) -> list[Entry]:
        return self.rows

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
        if end.low is None or end.better:
            return ""
        if end.verdict == "worse":
            return "The path ends clearly worse than it began."
        worse = "worse than it began, though" if np.all(np.less(end.gain, 0)) else ""
        return (
            f"The path ends {worse or 'with a gain that is'} within chance, so its order may be "
            "chance too. Use more instances or repeats."
        )

    @property
    def heading(self) -> str:
        end = f" to {self.steps[-1].label}" * (len(self.steps) > 1)
        return f"From {self.against}{end}. {super().heading}"

    @property
    def conclusion(self) -> str:
        gain, interval = gain_cells(self.steps[-1].gain, self.steps[-1].low, self.steps[-1].high)
        within = f", with a {self.level} from {interval}" * (interval != "none")
        total = f"Together the changes gain {gain}{within}.\n" * bool(gain)
        return f"{total}{self.caution}".strip()

    def table(self) -> list[list[str]]:
        """A row's interval and its remark are both about its one change."""
        rows = [["change", self.measure, "gain so far", "its own gain", self.level, ""]]
        rows.append([self.steps[0].label, self.text(self.steps[0].value), "", "", "", ""])
        for before, step in pairwise(self.steps):
            first, *rest = step_changes(before, step)
            own = gain_cells(step.own_gain, step.own_low, step.own_high)
            numbers = [self.text(step.value), self.text(step.gain), *own]
            rows.append([first, *numbers, "" if step.clear else "no clear change"])
            rows += [[f"  with {change}", "", "", "", "", ""] for change in rest]
        return rows


def step_changes(before: Entry, after: Entry) -> list[str]:
    """The step's own change, and then those that come with it."""
    old, new = before.params, after.params
    names = sorted(new, key=lambda name: name != after.parameter)
    return [
        f"{name}: {shown(old.get(name, 'NA'))} -> {shown(new[name])}"
        for name in names
        if name not in old or old[name] != new[name]
    ] or [str(after.parameter)]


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
    the first one chooses the steps. Ranks do not say how much a change brings, so the mean takes
    their place. The runs that choose a step also measure it, which flatters the steps on the way
    but not the end. The runs are stored like those of :func:`validate`, whose other arguments
    this shares.
    """
    problem = problem_of(objective)
    if (baseline := baseline_params(study, problem, baseline)) is None:
        raise ValueError(
            "An ablation starts at a baseline. Pass `baseline=` here or to `optimize`."
        )
    instances = problem.instances if instances is None else instances
    effort = Effort(n_repeats, seed, n_jobs, executor, run_timeout)
    with open_held_out(study, objective, instances, Ablation.KIND, effort) as held_out:
        result = walk(held_out, baseline, target)
    held_out.finish(result)
    return result


def walk(
    held_out: HeldOut, baseline: Mapping[str, Any], target: Mapping[str, Any] | FrozenTrial | None
) -> Ablation:
    space = held_out.problem.space
    end = best_trials(held_out.study)[0] if target is None else target
    goal, start = _goal(end, space), given_configuration(baseline, space, "baseline").params
    held_out.use_costs_for_ranks()
    label, against = held_out.called(start)
    steps: list[dict[str, Any]] = [{"params": start, "label": label}]
    path = [held_out.candidate(start)]
    held_out.run({path[0]: ("the baseline", start)})
    while options := _neighbours(space, steps[-1]["params"], goal):
        tried = [held_out.candidate(params) for params in options.values()]
        held_out.run({c: ("a step", p) for c, p in zip(tried, options.values(), strict=True)})
        # Earlier steps join in so that a failed run has something to be worse than.
        values = held_out.costs([*path, *tried], baseline=0).values()[len(path) :, 0]
        best = int(np.argmin(np.nan_to_num(values, nan=np.inf)))
        name = list(options)[best]
        steps.append({"parameter": name, "params": options[name]})
        path.append(tried[best])
    if len(steps) > 1:
        steps[-1]["label"] = held_out.name(goal) or "the target"
    pairs = [(place, other) for place in range(1, len(path)) for other in (0, place - 1)]
    costs = held_out.costs(path, baseline=0)
    gains = iter(costs.gains(pairs, Ablation.confidence))
    for step in steps[1:]:
        step |= dict(zip(("gain", "low", "high"), next(gains), strict=True))
        step |= dict(zip(("own_gain", "own_low", "own_high"), next(gains), strict=True))
        step["clear"] = bool(np.any(np.greater(step["own_low"], 0) | np.less(step["own_high"], 0)))
    facts = held_out.facts(of_the_winner=target is None)
    return Ablation(rows=costs.entries(steps), against=against, **facts)


def _goal(target: object, space: Space) -> dict[str, Any]:
    if isinstance(target, FrozenTrial):
        return target.params
    if not isinstance(target, Mapping):
        raise TypeError(
            f"`target` must be a trial, or a dict like `study.best_params`, but is {target!r:.80}."
        )
    return given_configuration(target, space, "target").params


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
