"""The tuners to compare with: R irace, SMAC3, TPE with `WilcoxonPruner`, and random search."""

from __future__ import annotations

import os
import subprocess
import warnings
from collections.abc import Sequence
from functools import cache
from itertools import count
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

import numpy as np
import optuna
from numpy.typing import NDArray

from benchmarks.tuning.space import Config, Scenario

# Runs per complete configuration. irace, too, gives its first candidates about ten at most.
RANDOM_SLOTS = 10


def streaming_slots(budget: int) -> int:
    return 20 if budget > 300 else 10


class Refused(Exception):
    """The tuner does not start on so small a budget."""


def baseline(scenario: Scenario, budget: int, seed: int) -> Config:
    assert scenario.baseline is not None
    return scenario.baseline


def smac(scenario: Scenario, budget: int, seed: int, start: Config | None = None) -> Config:
    from benchmarks.tuning import smac3  # The other tuners run without SMAC installed.

    return smac3.tune(scenario, budget, seed, start)


def _slots(scenario: Scenario, n: int, rng: np.random.Generator) -> list[tuple[object, int]]:
    chosen = np.resize(rng.permutation(scenario.n_train), n)
    return [(scenario.train[i], int(rng.integers(2**31))) for i in chosen]


def random_search(scenario: Scenario, budget: int, seed: int) -> Config:
    slots = _slots(scenario, RANDOM_SLOTS, np.random.default_rng(seed))

    def objective(trial: optuna.Trial) -> float:
        settings = scenario.settings(scenario.suggest(trial))
        return float(np.mean([scenario.cost(settings, *slot) for slot in slots]))

    study = optuna.create_study(sampler=optuna.samplers.RandomSampler(seed))
    study.optimize(objective, n_trials=budget // len(slots))
    return study.best_params


def _signed_rank_test(differences: NDArray[np.float64], **_: str) -> SimpleNamespace:
    """The exact one-sided p-value. With tied costs SciPy takes 0.1 s a call to find it."""
    size = np.abs(differences)
    doubled_ranks = (size[:, None] > size).sum(axis=1) + (size[:, None] >= size).sum(axis=1) + 1
    counts = np.zeros(doubled_ranks.sum() + 1)
    counts[0] = 1
    for rank in doubled_ranks[size > 0]:
        counts[rank:] = counts[rank:] + counts[:-rank]
    return SimpleNamespace(
        pvalue=counts[doubled_ranks[differences > 0].sum() :].sum() / counts.sum()
    )


def tpe(scenario: Scenario, budget: int, seed: int) -> Config:
    return tpe_winners(scenario, (budget,), seed)[budget]


def tpe_winners(
    scenario: Scenario, budgets: Sequence[int], seed: int, start: Config | None = None
) -> dict[int, Config]:
    """As Optuna's tutorial has it: shuffled instances, and a stopped trial returns its mean."""
    rng, budget = np.random.default_rng(seed), max(budgets)
    slots = _slots(scenario, streaming_slots(budget), rng)
    left = budget
    finished: list[tuple[float, int, int]] = []

    def objective(trial: optuna.Trial) -> float:
        nonlocal left
        settings = scenario.settings(scenario.suggest(trial))
        costs = []
        for step in rng.permutation(len(slots))[:left]:
            costs.append(scenario.cost(settings, *slots[step]))
            trial.report(costs[-1], int(step))
            if len(costs) < len(slots) and trial.should_prune():
                break
        left -= len(costs)
        if len(costs) == len(slots):
            finished.append((float(np.mean(costs)), trial.number, budget - left))
        if not left:
            trial.study.stop()
        return float(np.mean(costs))

    statistics = SimpleNamespace(wilcoxon=_signed_rank_test)
    with warnings.catch_warnings(), patch("optuna.pruners._wilcoxon.ss", statistics):
        warnings.simplefilter("ignore")
        pruner = optuna.pruners.WilcoxonPruner(p_threshold=0.1)
        study = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=seed), pruner=pruner)
        if start:
            study.enqueue_trial(start)
        study.optimize(objective)
    # A mean over a few small instances must not win, so only trials that ran every slot count.
    trials = study.trials
    return {n: trials[min(each for each in finished if each[2] <= n)[1]].params for n in budgets}


@cache
def _r_process() -> subprocess.Popen[str]:
    command = [os.environ.get("RSCRIPT", "Rscript"), str(Path(__file__).with_name("irace.R"))]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)


def _exchange(line: str) -> tuple[str, str]:
    process = _r_process()
    assert process.stdin is not None and process.stdout is not None
    print(line, file=process.stdin, flush=True)
    for reply in process.stdout:
        if reply.startswith("@"):
            kind, _, text = reply[1:].strip().partition(" ")
            return kind, text
    raise RuntimeError("R ended early. Set RSCRIPT to an Rscript that has irace 4.")


def _parse(scenario: Scenario, text: str) -> Config:
    return {
        p.name: value if p.kind == "c" else float(value) if p.kind == "r" else int(float(value))
        for p, value in zip(scenario.parameters, text.split(","), strict=True)
        if value != "NA"
    }


def _irace(scenario: Scenario, options: str, seed: int) -> Config:
    def answer(request: str) -> float:
        index, run_seed, values = request.split()
        settings = scenario.settings(_parse(scenario, values))
        return scenario.cost(settings, scenario.train[int(index) - 1], int(run_seed))

    table = "\\n".join(p.irace_line() for p in scenario.parameters).replace('"', '\\"')
    # irace rounds to 4 digits by default, and refuses a bound that needs more.
    bounds = [bound for p in scenario.parameters if p.kind == "r" for bound in p.domain]
    digits = next(n for n in count(4) if all(round(bound, n) == bound for bound in bounds))
    kind, text = _exchange(
        f'list(parameters = readParameters(text = "{table}", digits = {digits}), '
        f"instances = 1:{scenario.n_train}, seed = {seed + 1}, {options})"
    )
    while kind == "run":
        kind, text = _exchange(" ".join(repr(answer(request)) for request in text.split(";")))
    if kind == "error":
        raise Refused(text) if "budget" in text.lower() else RuntimeError(text)
    return _parse(scenario, text)


def _data_frame(scenario: Scenario, config: Config) -> str:
    cells = (
        f"{p.r_name} = {repr(config[p.name]) if p.name in config else 'NA'}"
        for p in scenario.parameters
    )
    return f"data.frame({', '.join(cells)})"


def r_irace(
    test: str, scenario: Scenario, budget: int, seed: int, start: Config | None = None
) -> Config:
    """With its defaults; where it refuses the budget, with as many iterations as it accepts."""
    for iterations in (0, 5, 4, 3, 2):
        try:
            options = f"maxExperiments = {budget}, nbIterations = {iterations}, testType = {test!r}"
            if start:
                options += f", initConfigurations = {_data_frame(scenario, start)}"
            return _irace(scenario, options, seed)
        except Refused:
            continue
    raise Refused(f"irace does not start on {budget} runs.")
