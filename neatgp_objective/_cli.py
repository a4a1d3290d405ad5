"""``python -m neatgp_objective``: the experiment of Trujillo et al. (2020), small by default."""

from __future__ import annotations

import argparse
import importlib.util
import shlex
import sys
from collections.abc import Callable, Sequence
from pathlib import Path

from optuna_race import mpi


def main(argv: Sequence[str] | None = None) -> int:
    arguments = _parser().parse_args(argv)
    try:
        with mpi.executor() as executor:
            # Worker ranks, and `--help`, have no use for Optuna.
            from neatgp_objective._experiment import run_experiment

            run_experiment(arguments, executor)
    except KeyboardInterrupt:
        print("\nInterrupted. The same command goes on from here.", file=sys.stderr)
        return 130
    except (ImportError, OSError, RuntimeError, ValueError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    journal = shlex.quote(str(arguments.journal))
    print(f"\nEvery run is in {journal}. To see the study in a browser:")
    if importlib.util.find_spec("optuna_dashboard") is None:
        print("  pip install optuna-dashboard")
    print(f"  optuna-dashboard {journal}")
    return 0


def _at_least(least: int) -> Callable[[str], int]:
    def integer(text: str) -> int:
        if int(text) < least:
            raise argparse.ArgumentTypeError(f"must be at least {least}, got {text}")
        return int(text)

    return integer


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="python -m neatgp_objective",
        description="Race neat-GP's four parameters over symbolic regression benchmarks, and "
        "compare the elites with the manual setting on fresh seeds.",
        epilog="The paper's scale is --candidates 200 --races 10. The same command resumes, and "
        "more races extend a finished study. Under mpirun, rank 0 drives and the others work.",
        formatter_class=argparse.ArgumentDefaultsHelpFormatter,
    )
    add = parser.add_argument
    add("--set", choices=["easy", "hard"], default="easy", help="the problems")
    add(
        "--variant",
        choices=["original", "elitism", "gaussian", "irace", "guided"],
        default="gaussian",
        help="where new candidates come from",
    )
    add("--candidates", type=_at_least(2), default=40, metavar="N", help="in each race")
    add("--races", type=_at_least(1), default=3, metavar="N", help="in all")
    add("--seed", type=_at_least(0), default=0, metavar="N", help="fixes the whole study")
    add("--with-size", action="store_true", help="race on error and tree size together")
    add("--repeats", type=_at_least(0), default=4, metavar="N", help="fresh seeds a problem")
    add("--jobs", type=_at_least(-1), default=-1, metavar="N", help="processes; -1 is all cores")
    add("--journal", type=Path, default="neatgp.journal", metavar="FILE", help="holds the study")
    return parser
