"""Summarise a folder of ``benchmarks.neatgp_study`` as JSON, and print the summary as tables.

    python -m benchmarks.neatgp_study_report FOLDER

Without a folder it prints the summary that is stored in ``benchmarks/results``.
"""

import argparse
import itertools
import json
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import optuna

import optuna_race
from benchmarks.neatgp_study import (
    BOTH,
    FRESH_SEEDS,
    SETS,
    VARIANTS,
    Runs,
    contestants,
    journal_of,
    load,
)
from neatgp_objective._engine.jit import Floats
from neatgp_objective._objective import RANGES, error_floor

SUMMARY = Path(__file__).parent / "results" / "neatgp_study.json"
MEASURES = ("train_rmse", "test_rmse", "mean_size")
_N_RESAMPLES = 4000


def summarise_races(study: optuna.Study) -> dict[str, Any]:
    races = [race for race in optuna_race.races(study) if race.kind == "race" and race.elites]
    union = sorted({candidate for race in races for candidate in race.elites})
    trials, runs = study.get_trials(deepcopy=False), optuna_race.runs(study)
    return {
        "elites_by_race": [len(race.elites) for race in races],
        "elites_in_all": len(union),
        "runs": len(runs),
        "cpu_minutes": sum(run.time for run in runs) / 60,
        "quartiles": {
            name: np.percentile([trials[c].params[name] for c in union], [25, 50, 75]).tolist()
            for name in RANGES
        },
    }


def fresh_runs(runs: Runs, config: Mapping[str, Any], problems: str) -> Floats:
    """Seeds x problems x measures, for the seeds that have been run."""
    rows = ([runs.find(config, name, seed) for name in SETS[problems]] for seed in FRESH_SEEDS)
    finished = list(itertools.takewhile(all, rows))
    return np.array(finished).reshape(-1, len(SETS[problems]), 4)[:, :, : len(MEASURES)]


def ratios(ours: Floats, manual: Floats, floor: float) -> dict[str, list[float]]:
    """Geometric mean ratios, paired by problem and seed, with 95% intervals over seeds."""
    logs = np.log(np.clip(ours, floor, 1e300)) - np.log(np.clip(manual[: len(ours)], floor, 1e300))
    by_seed = logs.mean(axis=1)
    picks = np.random.default_rng(0).integers(len(by_seed), size=(_N_RESAMPLES, len(by_seed)))
    low, high = np.percentile(by_seed[picks].mean(axis=1), [2.5, 97.5], axis=0)
    found = np.exp([by_seed.mean(axis=0), low, high]).T.tolist()
    return dict(zip(MEASURES, found, strict=True))


def summarise_set(folder: Path, problems: str) -> dict[str, Any]:
    runs, configs = Runs(folder / "runs.sqlite"), contestants(folder, problems)
    tables = {name: fresh_runs(runs, config, problems) for name, config in configs.items()}
    manual, floor = tables["manual"], error_floor(SETS[problems])
    made = [(seed, run) for name, seed, run in runs.all() if name in SETS[problems]]
    return {
        "distinct_runs": len(made),
        "racing_cpu_minutes": sum(r.cpu_seconds for s, r in made if s not in FRESH_SEEDS) / 60,
        "judging_cpu_minutes": sum(r.cpu_seconds for s, r in made if s in FRESH_SEEDS) / 60,
        "races": {
            variant: summarise_races(load(folder, problems, variant))
            for variant in (*VARIANTS, BOTH)
            if journal_of(folder, problems, variant).exists()
        },
        "fresh_seeds": {
            name: {
                "params": dict(configs[name]),
                "n_seeds": len(table),
                "ratios": ratios(table, manual, floor),
                "mean_size": table[:, :, 2].mean(),
                "medians": None
                if name.startswith(BOTH)
                else dict(zip(SETS[problems], np.median(table, axis=0).tolist(), strict=True)),
            }
            for name, table in tables.items()
            if 0 < len(table) <= len(manual)
        },
    }


def print_table(header: list[str], rows: Iterable[list[object]]) -> None:
    for row in [header, ["---"] * len(header), *rows]:
        print(f"| {' | '.join(map(str, row))} |")
    print()


def _interval(middle: float, low: float, high: float) -> str:
    return f"{middle:.2f} ({low:.2f}-{high:.2f})"


def print_set(summary: Mapping[str, Any]) -> None:
    races, judged = summary["races"].items(), summary["fresh_seeds"]
    print_table(
        ["variant", "elites by race", "distinct elites", "runs", "CPU minutes"],
        (
            [name, r["elites_by_race"], r["elites_in_all"], r["runs"], f"{r['cpu_minutes']:.1f}"]
            for name, r in races
        ),
    )
    print_table(
        ["variant", *RANGES],
        (
            [name, *(_interval(q2, q1, q3) for q1, q2, q3 in race["quartiles"].values())]
            for name, race in races
        ),
    )
    print_table(
        ["setting", ", ".join(RANGES), "training RMSE", "test RMSE", "size", "nodes", "seeds"],
        (
            [
                name,
                ", ".join(f"{value:.2f}" for value in entry["params"].values()),
                *(_interval(*entry["ratios"][measure]) for measure in MEASURES),
                f"{entry['mean_size']:.0f}",
                entry["n_seeds"],
            ]
            for name, entry in judged.items()
        ),
    )
    medians = {name: entry["medians"] for name, entry in judged.items() if entry["medians"]}
    print_table(
        ["median training / test RMSE / size", *medians],
        (
            [problem, *("{:.2g} / {:.2g} / {:.0f}".format(*m[problem]) for m in medians.values())]
            for problem in medians.get("manual", ())
        ),
    )
    print({key: value for key, value in summary.items() if not isinstance(value, dict)}, "\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path, nargs="?")
    parser.add_argument("--summary", type=Path, default=SUMMARY, help="the JSON file")
    arguments = parser.parse_args()
    if arguments.folder is not None:
        begun = [name for name in SETS if any(arguments.folder.glob(f"{name}-*.journal"))]
        if not begun:
            parser.error(f"{arguments.folder} holds no journals of benchmarks.neatgp_study")
        text = json.dumps({name: summarise_set(arguments.folder, name) for name in begun})
        rounded = json.loads(text, parse_float=lambda number: float(f"{float(number):.4g}"))
        arguments.summary.write_text(json.dumps(rounded) + "\n")
    for name, summary in json.loads(arguments.summary.read_text()).items():
        print(f"## The {name} set\n")
        print_set(summary)


if __name__ == "__main__":
    main()
