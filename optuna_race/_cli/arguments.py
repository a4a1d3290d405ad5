"""The commands' flags."""

import argparse
import math
import re
import sys
import time
from collections.abc import Sequence
from functools import partial
from importlib import metadata
from pathlib import Path
from typing import Any

from optuna_race.scenario._files.options import GROUPS, Option
from optuna_race.scenario._text import did_you_mean

MAKING_RUNS = ("tune", "solver", "run", "test", "ablation")
VARIANTS = ("guided", "irace", "gaussian", "elitism", "original")
AGGREGATES = ("mean", "median", "geometric", "rank")

_METAVARS = {"path": "PATH", "text": "TEXT", "bool": "0|1", "int": "N", "real": "X"}
_SUMMARIES = {
    "check": "read a scenario, print its space and its plan, and try the runner once",
    "run": "tune, or go on tuning, and print the best configurations",
    "test": "compare the winner with the baseline on test instances",
    "ablation": "find out which of the winner's changes bring the gain",
    "export": "write the elites, a table of the results, or all runs",
}
_WHO = "'baseline', 'winner', a trial's number, or a configurations file (its first row)"


def parse(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="optuna-race",
        description="Tune a command, a solver or an irace scenario by iterated racing.",
    )
    version = f"optuna-race {metadata.version('optuna-race')}"
    parser.add_argument("-v", "--version", action="version", version=version)
    commands = parser.add_subparsers(dest="command", required=True)
    _add_tune_arguments(commands.add_parser("tune", help="tune any program's command line"))
    _add_solver_arguments(commands.add_parser("solver", help="tune CP-SAT, HiGHS or SCIP"))
    for name, summary in _SUMMARIES.items():
        command = commands.add_parser(name, help=summary, usage="%(prog)s [SCENARIO] [options]")
        command.description = f"{summary.capitalize()}. Options override the scenario file."
        _add_own_arguments(command, name)
        _add_irace_options(command)
    _add_report_arguments(commands.add_parser("report", help="write an HTML report of a journal"))

    words = list(sys.argv[1:] if argv is None else argv)
    # argparse would take the program's own flags, and drop a second "--".
    end = words.index("--") if words[:1] == ["tune"] and "--" in words else len(words)
    arguments, unknown = parser.parse_known_args(words[:end])
    arguments.words, arguments.start = words[end + 1 :], time.monotonic()
    if arguments.command == "tune" and not arguments.words:
        commands.choices["tune"].error("put -- and the program's command line after the options.")
    if unknown:
        usage = commands.choices[arguments.command].format_help()
        flags = [word.rstrip(",") for word in usage.split() if word.startswith("--")]
        parser.error(
            f"unrecognized arguments: {' '.join(unknown)}.{did_you_mean(unknown[0], flags)}"
        )
    return arguments


def _add_tune_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s --instances PATH... [options] -- PROGRAM WORD..."
    parser.description = (
        "Tune a program's command line. A word may hold {instance}, {seed}, {level:1..19=3}, "
        "{rate:0.001..1.0:log=0.1} or '{mode:fast|safe=safe}'. After = stands the present value."
    )
    add = parser.add_argument
    text = "the instances: files, or folders of them"
    add("--instances", type=Path, nargs="+", required=True, metavar="PATH", help=text)
    text = "minimise CPU time (default), wall time, or the last number on stdout"
    add("--cost", choices=("cpu", "wall", "output"), default="cpu", help=text)
    text = "accepts a run by exiting with 0; it reads the run's stdout, or the file {output}"
    add("--check", metavar="COMMAND", help=text)
    _add_tuning_arguments(parser, "the winning command line")


def _add_solver_arguments(parser: argparse.ArgumentParser) -> None:
    parser.description = "Tune a solver on your models, and write its settings file."
    add = parser.add_argument
    add("solver", choices=("cpsat", "highs", "scip"))
    add("paths", type=Path, nargs="+", metavar="PATH", help="model files, or folders of them")
    add("--fixed", type=Path, metavar="FILE", help="your own settings file, whose settings stay")
    add("--threads", type=_count, default=1, metavar="N", help="for each run (default: 1)")
    _add_tuning_arguments(parser, "the settings file")


def _add_tuning_arguments(parser: argparse.ArgumentParser, answer: str) -> None:
    budget = parser.add_mutually_exclusive_group().add_argument
    text = "the whole command's wall time, as in 90s or 2h (default: 10m, or 1000 quick runs)"
    budget("--time", type=_seconds, help=text)
    budget("--max-runs", type=partial(_count, most=10**9), metavar="N", help="runs of the search")
    add = parser.add_argument
    text = "of one run (default: 5 times the baseline's slowest)"
    add("--time-limit", type=_seconds, metavar="TIME", help=text)
    add("--parallel", type=_count, default=1, metavar="N", help="runs at once (default: 1)")
    add("--out", type=Path, metavar="FILE", help=f"where to write {answer}")
    add("--json", action="store_true", help="print the result as JSON")
    add("--journal", type=Path, metavar="PATH", help="keeps the runs (default: in this folder)")
    add("--seed", type=partial(_count, least=0, most=2**31), default=0, metavar="N")
    add("--quiet", action="store_true", help="log only warnings")


def _seconds(text: str) -> float:
    units = {"": 1, "ms": 0.001, "s": 1, "m": 60, "min": 60, "h": 3600, "d": 86400}
    part = rf"(\d+\.?\d*+|\.\d++)\s*({'|'.join(sorted(units, key=len)[::-1])})\s*"
    seconds = sum(float(number) * units[unit] for number, unit in re.findall(part, text))
    if re.sub(part, "", text) or not 0 < seconds < math.inf:
        raise argparse.ArgumentTypeError(f"must be a time such as 90s, 10m or 1h30m, not {text!r}")
    return seconds


def _add_own_arguments(parser: argparse.ArgumentParser, name: str) -> None:
    add = parser.add_argument
    add("file", nargs="?", type=Path, metavar="SCENARIO", help="default: scenario.txt")
    add("-s", "--scenario", type=Path, metavar="PATH", help="the same, as irace spells it")
    add("--journal", type=Path, metavar="PATH", help="default: irace.journal in execDir")
    add("--study", metavar="NAME", help="default: the scenario file's name, less its suffix")
    parser.set_defaults(aggregate=None, allow_overlap=False)
    if name in ("check", "run"):
        add("--variant", choices=VARIANTS, help="the search (default: guided)")
        text = "what the winner is best by (default: rank under the F-test, else mean)"
        add("--aggregate", choices=AGGREGATES, help=text)
    if name in MAKING_RUNS:
        add("--json", action="store_true", help="print the result as JSON")
        text = "let one configuration have several runs at once; its runner must not share files"
        add("--allow-overlap", action="store_true", help=text)
    if name == "run":
        text = "let idle workers start on coming instances; the result then depends on timing"
        add("--run-ahead", action="store_true", help=text)
        text = "begin from the results of this journal's other studies; may be repeated"
        add("--warm-start", type=Path, action="append", default=[], metavar="JOURNAL", help=text)
        add("--only-test", type=Path, metavar="PATH", help="only test these configurations")
    if name in ("test", "ablation"):
        add("--repeats", type=_count, default=1, metavar="N", help="seeds for each instance")
        add("--fresh", action="store_true", help="also make the runs that the journal has")
    if name == "test":
        add("--baseline", default="baseline", metavar="WHO", help=f"to compare with: {_WHO}")
    if name == "ablation":
        add("--from", dest="source", default="baseline", metavar="WHO", help=f"the start: {_WHO}")
        add("--to", dest="target", default="winner", metavar="WHO", help="the end")
        add("--on", choices=("train", "test"), help="the instances to use (default: train)")
    if name == "export":
        for flag, text in (
            ("--elites", "the elites, as a configurations file"),
            ("--markdown", "the results as a table; with no flag, it is printed"),
            ("--latex", "the same table, as a tabular"),
            ("--csv", "every training and test run"),
        ):
            add(flag, type=Path, metavar="FILE", help=text)


def _count(text: str, least: int = 1, most: int = 100_000) -> int:
    if not text.isdecimal() or not least <= int(text) <= most:
        message = f"must be a whole number from {least} to {most}, not {text!r}"
        raise argparse.ArgumentTypeError(message)
    return int(text)


def _add_irace_options(parser: argparse.ArgumentParser) -> None:
    for title, options in GROUPS.items():
        group = parser.add_argument_group(title)
        for name, option in options.items():
            if option.flags:
                group.add_argument(*option.flags.split(), dest=name, **_keywords(name, option))


def _keywords(name: str, option: Option) -> dict[str, Any]:
    text = f"{name}: {option.help}"
    if name == "quiet":
        return {"action": "store_const", "const": "1", "help": text}
    if isinstance(option.kind, tuple):
        return {"metavar": "WORD", "help": f"{text} ({', '.join(option.kind)})"}
    return {"metavar": _METAVARS[option.kind], "help": text}


def _add_report_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("journal", type=Path, metavar="JOURNAL", help="the journal file of a study")
    add("--study", metavar="NAME", help="needed if the journal holds several")
    add("-o", "--output", type=Path, metavar="FILE", help="default: the journal's name, as .html")
    add("--csv", type=Path, metavar="FILE", help="also write every run to this file")
