"""What the command line does: race, then set the elites beside the manual setting."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Mapping, Sequence
from concurrent.futures import Executor

import numpy as np
import optuna
from optuna.trial import FrozenTrial

import optuna_race
from neatgp_objective._evolve import evolve
from neatgp_objective._objective import RANGES, NeatGPObjective, error_floor, geometric_mean

_MOST_SHOWN = 5


def run_experiment(arguments: argparse.Namespace, executor: Executor | None) -> None:
    objective = NeatGPObjective(arguments.set, with_size=arguments.with_size)
    study = optuna.create_study(
        study_name=_study_name(arguments),
        storage=optuna_race.open_journal(arguments.journal),
        directions=objective.directions,
        sampler=optuna_race.RaceSampler(
            arguments.variant, n_candidates=arguments.candidates, seed=arguments.seed
        ),
        pruner=optuna_race.FriedmanPruner(),
        load_if_exists=True,
    )
    print("Loading neat-GP. The first time, it is compiled: about 25 seconds.", flush=True)
    evolve([[0.0]], [0.0], n_generations=0)

    n_jobs = arguments.jobs if executor is None else 1
    optuna_race.optimize(
        study,
        objective,
        n_races=arguments.races,
        n_jobs=n_jobs,
        executor=executor,
        show_progress_bar=sys.stderr.isatty(),
    )
    elites = optuna_race.elites(study)
    print(f"\n{len(elites)} elite(s). The best is trial {elites[0].number}: {elites[0].params}")
    if arguments.repeats == 0:
        return

    shown = _spread_over_front(elites) if arguments.with_size else elites[:_MOST_SHOWN]
    print(
        f"Comparing {len(shown)} with the manual setting, on {arguments.repeats} fresh seed(s) "
        f"for each of the {len(objective.instances)} problems.\n",
        flush=True,
    )
    validation = optuna_race.validate(
        study,
        objective,
        objective.instances,
        baseline=dict(objective.MANUAL),
        trials=shown,
        n_repeats=arguments.repeats,
        seed=arguments.seed,
        n_jobs=n_jobs,
        executor=executor,
    )
    print(_table(validation, error_floor(objective.instances)))


def _study_name(arguments: argparse.Namespace) -> str:
    """Other flags make another study, in the same journal."""
    size = "-with-size" if arguments.with_size else ""
    return f"{arguments.set}-{arguments.variant}{size}-{arguments.candidates}-seed-{arguments.seed}"


def _spread_over_front(elites: Sequence[FrozenTrial]) -> list[FrozenTrial]:
    front: list[FrozenTrial] = []
    for trial in sorted(elites, key=lambda trial: trial.values):
        if not front or trial.values[1] < front[-1].values[1]:
            front.append(trial)
    places = np.linspace(0, len(front) - 1, min(len(front), _MOST_SHOWN))
    return [front[round(place)] for place in places]


def _table(validation: optuna_race.Validation, floor: float) -> str:
    assert validation.baseline is not None
    header = ["", *RANGES, "train RMSE", "test RMSE", "tree size"]
    rows = [header] + [
        [
            "manual" if entry.trial is None else f"trial {entry.trial}",
            *_cells(entry.params, entry.runs, floor),
        ]
        for entry in [validation.baseline, *validation.entries]
    ]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    table = "\n".join("  ".join(map(str.rjust, row, widths)) for row in rows)
    return f"{table}\n\nErrors are geometric means; sizes are mean nodes a tree."


def _cells(params: Mapping[str, float], runs: Sequence[optuna_race.Run], floor: float) -> list[str]:
    train, test, size = np.array(
        [
            (run.costs[0], run.metrics["test_rmse"], run.metrics["mean_size"])
            for run in runs
            if run.status == "ok"
        ]
    ).T
    errors = (f"{geometric_mean(errors, floor):#.3g}" for errors in (train, test))
    return [*(f"{params[name]:.2f}" for name in RANGES), *errors, f"{size.mean():.1f}"]
