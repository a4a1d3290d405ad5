"""The options of a lock-step race, checked before any write."""

import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from optuna import Study

from optuna_race._core.checks import check_count, check_optional_count, check_optional_positive
from optuna_race._core.lockstep.budget import Budget
from optuna_race._core.lockstep.capping import Capping
from optuna_race._frontends.hooks import Callbacks
from optuna_race._frontends.rules import rule_of
from optuna_race._frontends.sampler import RaceSampler
from optuna_race._study.given import given_configuration
from optuna_race._study.problem import problem_of
from optuna_race._study.reader import signs_of
from optuna_race._study.warm_start import checked_studies


@dataclass(kw_only=True)
class Options:
    study: Study
    objective: Any
    max_runs: int | None
    n_races: int | None
    timeout: float | None
    max_target_time: float | None
    capping: bool | Capping
    run_ahead: bool
    callbacks: Iterable[Callable[..., None]]
    n_retries: int
    baseline: Mapping[str, Any] | None
    warm_start: Study | Iterable[Study] | None

    def __post_init__(self) -> None:
        self.sampler, self.problem = _checked_sampler(self.study), problem_of(self.objective)
        problem, baseline = self.problem, self.baseline
        self.terms, self.rule = problem.terms(signs_of(self.study)), rule_of(self.study.pruner)
        self.budget = self._budget()
        if self.capping and problem.cutoff is None:
            raise ValueError(
                "`capping` needs a run-time objective: give the RaceObjective a `cutoff`."
            )
        check_count("n_retries", self.n_retries, minimum=0)
        self.listeners = Callbacks(self.callbacks)
        self.present = (
            None if baseline is None else given_configuration(baseline, problem.space, "baseline")
        )
        self.earlier_studies = checked_studies(self.warm_start, self.study)

    def _budget(self) -> Budget:
        max_runs, n_races, target_time = self.max_runs, self.n_races, self.max_target_time
        check_optional_count("max_runs", max_runs)
        check_optional_count("n_races", n_races)
        check_optional_positive("max_target_time", target_time)
        check_optional_positive("timeout", self.timeout)
        limits = max_runs and int(max_runs), n_races and int(n_races), target_time, self.timeout
        if limits == (None, None, None, None):
            raise ValueError(
                "The race needs a budget. Pass `max_runs` (1000 is a fair start), `n_races`, "
                "`max_target_time` or `timeout`."
            )
        if target_time is not None and target_time < (self.problem.cutoff or 0):
            raise ValueError(
                f"`max_target_time`={target_time} does not cover one run with the cutoff "
                f"{self.problem.cutoff}. Raise the budget or lower the cutoff."
            )
        start = time.monotonic()
        return Budget(*limits, lambda: time.monotonic() - start)


def _checked_sampler(study: Study) -> RaceSampler:
    if not isinstance(study, Study):
        raise TypeError(f"The first argument must be an Optuna study, but is {study!r:.80}.")
    if not isinstance(study.sampler, RaceSampler):
        raise ValueError(
            f"A lock-step race cannot use {type(study.sampler).__name__}. Pass "
            "`sampler=optuna_race.RaceSampler()` to `create_study` or `load_study`, or keep your "
            "sampler and call `study.optimize(objective)`."
        )
    return study.sampler
