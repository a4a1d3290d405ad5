"""optuna-race as the benchmark runs it: through the public API, with every default."""

from __future__ import annotations

from typing import Any

import optuna

import optuna_race
from benchmarks.tuning.peers import streaming_slots
from benchmarks.tuning.space import Config, Scenario


def _objective(scenario: Scenario, **options: Any) -> optuna_race.RaceObjective:
    def suggest(trial: optuna.trial.BaseTrial) -> Config:
        return scenario.suggest(trial)

    def run(config: Config, index: int, seed: int, *, context: optuna_race.RunContext) -> Any:
        cost = scenario.measure(
            scenario.settings(config), scenario.train[index], seed, context.bound
        )
        return optuna_race.Result(cost, time=cost) if scenario.cutoff else cost

    if scenario.cutoff:
        options |= {"cutoff": scenario.cutoff, "penalty": scenario.penalty}
    return optuna_race.RaceObjective(suggest, run, list(range(scenario.n_train)), **options)


def _study(variant: str, seed: int) -> optuna.Study:
    sampler = optuna_race.RaceSampler(variant, seed=seed)
    return optuna.create_study(sampler=sampler, pruner=optuna_race.FriedmanPruner())


def lock_step(variant: str, scenario: Scenario, budget: int, seed: int) -> Config:
    study = _study(variant, seed)
    optuna_race.optimize(study, _objective(scenario), max_runs=budget)
    return study.best_params


def timed(variant: str, capping: bool, scenario: Scenario, budget: int, seed: int) -> Config:
    """The budget is in cutoffs of target time."""
    assert scenario.cutoff is not None
    study, seconds = _study(variant, seed), budget * scenario.cutoff
    optuna_race.optimize(study, _objective(scenario), max_target_time=seconds, capping=capping)
    return study.best_params


def streaming(scenario: Scenario, budget: int, seed: int) -> Config:
    """Under `study.optimize`, on as many slots as TPE gets. A trial that overspends is ignored."""
    study, spent = _study("guided", seed), 0
    best: Config = {}

    def count(study: optuna.Study, trial: optuna.trial.FrozenTrial) -> None:
        nonlocal spent, best
        spent += len(trial.intermediate_values)
        if spent <= budget and trial.state == optuna.trial.TrialState.COMPLETE:
            best = study.best_params
        if spent >= budget:
            study.stop()

    study.optimize(_objective(scenario, n_slots=streaming_slots(budget)), callbacks=[count])
    return best
