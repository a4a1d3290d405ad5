"""optuna-race as the benchmark runs it: through the public API, with every default."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import optuna
from optuna.trial import FrozenTrial, TrialState

import optuna_race
from benchmarks.tuning.space import Config, Scenario


class Estimated(NamedTuple):
    """A winner, with the 95% interval of its mean cost on the training instances."""

    config: Config
    low: float
    high: float


def objective_of(
    scenario: Scenario, failure_rate: float = 0.0, failure_seed: int = 0
) -> optuna_race.RaceObjective:
    failures = np.random.default_rng(failure_seed)

    def suggest(trial: optuna.trial.BaseTrial) -> Config:
        return scenario.suggest(trial)

    def run(config: Config, index: int, seed: int, *, context: optuna_race.RunContext) -> Any:
        if failures.random() < failure_rate:
            raise RuntimeError("The run failed at random.")
        cost = scenario.measure(
            scenario.settings(config), scenario.train[index], seed, context.bound
        )
        return optuna_race.Result(cost, time=cost) if scenario.cutoff else cost

    options = {"cutoff": scenario.cutoff, "penalty": scenario.penalty} if scenario.cutoff else {}
    return optuna_race.RaceObjective(suggest, run, list(range(scenario.n_train)), **options)


def new_study(variant: str, seed: int) -> optuna.Study:
    sampler = optuna_race.RaceSampler(variant, seed=seed)
    return optuna.create_study(sampler=sampler, pruner=optuna_race.FriedmanPruner())


def lock_step(variant: str, scenario: Scenario, budget: int, seed: int) -> Config:
    study = new_study(variant, seed)
    optuna_race.optimize(study, objective_of(scenario), max_runs=budget)
    return study.best_params


def with_interval(scenario: Scenario, budget: int, seed: int) -> Estimated:
    study = new_study("guided", seed)
    optuna_race.optimize(study, objective_of(scenario), max_runs=budget)
    return _estimated(study)


def early(scenario: Scenario, budget: int, seed: int) -> Estimated:
    """The leader of the first race that ends after a tenth of the budget."""
    study, found = new_study("guided", seed), []

    def look(study: optuna.Study) -> None:
        if not found and len(optuna_race.runs(study)) >= budget / 10:
            own = optuna_race.estimates(study)[0]
            found.append(Estimated(study.trials[own.trial].params, own.low, own.high))
            study.stop()

    optuna_race.optimize(study, objective_of(scenario), max_runs=budget, callbacks=[look])
    return found[0]


def _estimated(study: optuna.Study) -> Estimated:
    winner, trials = study.best_params, study.get_trials(deepcopy=False)
    own = next(e for e in optuna_race.estimates(study) if trials[e.trial].params == winner)
    return Estimated(winner, float(own.low), float(own.high))


def from_baseline(scenario: Scenario, budget: int, seed: int) -> Config:
    study = new_study("guided", seed)
    optuna_race.optimize(study, objective_of(scenario), max_runs=budget, baseline=scenario.baseline)
    return study.best_params


def from_defaults(
    variant: str,
    pruner: Callable[[], optuna.pruners.BasePruner],
    scenario: Scenario,
    budget: int,
    seed: int,
    failure_rate: float = 0.0,
) -> Config | Estimated:
    """`failure_rate` is the share of runs that fail, whatever their configuration."""
    study = optuna.create_study(
        sampler=optuna_race.RaceSampler(variant, seed=seed), pruner=pruner()
    )
    objective = objective_of(scenario, failure_rate, seed)
    optuna_race.optimize(study, objective, max_runs=budget, baseline=scenario.baseline)
    return _estimated(study) if variant == "guided" else study.best_params


def timed(variant: str, capping: bool, scenario: Scenario, budget: int, seed: int) -> Config:
    """The budget is in cutoffs of target time."""
    assert scenario.cutoff is not None
    study, seconds = new_study(variant, seed), budget * scenario.cutoff
    optuna_race.optimize(study, objective_of(scenario), max_target_time=seconds, capping=capping)
    return study.best_params


def stop_after(max_runs: int) -> Callable[[optuna.Study, FrozenTrial], None]:
    spent = 0

    def count(study: optuna.Study, trial: FrozenTrial) -> None:
        nonlocal spent
        spent += len(trial.intermediate_values)
        if spent >= max_runs:
            study.stop()

    return count


def streaming(scenario: Scenario, budget: int, seed: int) -> Config:
    """Under `study.optimize`. A last trial that overspends is ignored."""
    study = new_study("guided", seed)
    study.optimize(objective_of(scenario), callbacks=[stop_after(budget)])
    trials = study.get_trials(deepcopy=False)
    if sum(len(trial.intermediate_values) for trial in trials) > budget:
        trials = trials[:-1]
    complete = [trial for trial in trials if trial.state == TrialState.COMPLETE]
    return min(complete, key=lambda trial: trial.values).params
