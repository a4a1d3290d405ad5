"""Race the inner settings of ``NeatGPRegressor``'s search.

    python -m benchmarks.neatgp_race_defaults feynman_equations.json

The problems are every other equation of the file, and some textbook formulas with other shapes
and scales. Those that the present settings solve at once are left out. A third also get noise.
"""

from __future__ import annotations

import argparse
import math
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from unittest import mock

import optuna

import optuna_race
from benchmarks.neatgp_feynman import EXACT, Equation, draw, read_equations, tuning_half
from neatgp_objective import NeatGPRegressor
from neatgp_objective._search.refinement import Strategy

SECONDS = 1.0
Problem = tuple[Equation, float]  # with its noise
TEXTBOOK = [
    {"formula": formula, "ranges": ranges}
    for formula, ranges in {
        "v * s**2.3 / (k**2.3 + s**2.3)": {"v": (1, 5), "s": (0.5, 5), "k": (1, 3)},
        "k / (1 + 9 * exp(-r * t))": {"k": (1, 5), "r": (0.2, 1), "t": (0, 8)},
        "a * exp(-0.3 * t) * cos(2.7 * t)": {"a": (1, 3), "t": (0, 8)},
        "8.314 * T / (v - 0.04) - 3.6 / v**2": {"T": (250, 400), "v": (0.1, 1)},
        "A * exp(-E / (8.314 * T))": {"A": (1e9, 1e10), "E": (4e4, 6e4), "T": (300, 400)},
        "4 * e * ((s / r)**12 - (s / r)**6)": {"e": (1, 2), "s": (1, 1.2), "r": (1.1, 2.5)},
        "v * log(m / d) - 9.81 * t": {"v": (20, 50), "m": (5, 9), "d": (1, 4), "t": (1, 5)},
        "2 + a * exp(-(x - m)**2 / 1.7)": {"a": (1, 3), "x": (-3, 3), "m": (-1, 1)},
        "v**2 * sin(2 * t) / g + h / t": {"v": (1, 5), "t": (0.2, 1.4), "g": (1, 5), "h": (1, 2)},
        "(sqrt(b**2 - 4 * a * c) - b) / (2 * a)": {"a": (1, 2), "b": (5, 8), "c": (1, 2)},
    }.items()
]


def suggest(trial: optuna.Trial) -> dict[str, float]:
    chances = ("p_exponents", "p_real", "p_function", "p_divided")
    rarer = ("p_relative", "p_resume", "p_rescaled")
    return {
        "n_refinements": trial.suggest_int("n_refinements", 40, 250, log=True),
        "n_rows": trial.suggest_int("n_rows", 64, 160, log=True),
        "price": trial.suggest_float("price", 0.04, 0.3, log=True),
        "fatigue": trial.suggest_float("fatigue", 0.03, 0.3, log=True),
        "size_bias": trial.suggest_float("size_bias", 0.5, 2.5, log=True),
        **{name: trial.suggest_float(name, 0.1, 0.9) for name in chances},
        **{name: trial.suggest_float(name, 0.1, 0.6) for name in rarer},
    }


def fit(config: Mapping[str, Any], problem: Problem, seed: int) -> tuple[float, int, float]:
    """Return 1 - R^2 on test rows, the formula's size and the CPU seconds."""
    X, y, X_test, y_test = draw(problem[0], seed, problem[1])
    settings = dict(config)
    model = NeatGPRegressor(n_refinements=settings.pop("n_refinements"), n_restarts=1000)
    model._strategy = Strategy(**settings)
    start = time.process_time()
    with mock.patch("time.monotonic", time.process_time):  # other jobs must not use up the limit
        model.set_params(max_time=SECONDS, random_state=seed).fit(X, y)
    seconds = time.process_time() - start
    return 1 - model.score(X_test, y_test), model.size_, seconds


def run(config: Mapping[str, Any], problem: Problem, seed: int) -> float:
    """Without noise, the time to an exact fit counts. With noise, error and size do."""
    error, size, seconds = fit(config, problem, seed)
    if problem[1]:
        return math.log10(min(max(error, 1e-6), 1)) / 2 + size / 25
    return math.log(seconds + 0.2) + (error >= EXACT) + size / 50


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("equations", type=Path)
    parser.add_argument("--runs", type=int, default=600)
    parser.add_argument("--journal", type=Path, default="neatgp_defaults.journal")
    arguments = parser.parse_args()

    present = {"n_refinements": NeatGPRegressor().n_refinements, **Strategy()._asdict()}
    present = {name: present[name] for name in suggest(optuna.create_study().ask())}
    equations = tuning_half(read_equations(arguments.equations)) + TEXTBOOK
    fit(present, (equations[0], 0.0), 0)  # compiles
    equations = [e for e in equations if fit(present, (e, 0.0), 0)[2] > 0.2]
    problems = [(e, 0.0) for e in equations] + [(e, 0.01) for e in equations[::3]]

    objective = optuna_race.RaceObjective(suggest, run, problems)
    study = optuna.create_study(
        storage=optuna_race.open_journal(arguments.journal),
        sampler=optuna_race.RaceSampler("elitism", n_candidates=16, seed=0),
        pruner=optuna_race.FriedmanPruner(first_test=12),
    )
    study.enqueue_trial(present)
    optuna_race.optimize(study, objective, max_runs=arguments.runs)
    elites = optuna_race.elites(study)
    for trial in elites:
        print(trial.number, trial.value, {name: round(x, 3) for name, x in trial.params.items()})
    options = {"baseline": present, "trials": elites[:1], "n_repeats": 2}
    print(optuna_race.validate(study, objective, problems, **options))


if __name__ == "__main__":
    main()
