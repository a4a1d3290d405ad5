"""The commands' flags."""

from __future__ import annotations

import argparse
from collections.abc import Sequence
from importlib import metadata
from pathlib import Path
from typing import Any

from optuna_race.scenario._files.options import GROUPS, Option
from optuna_race.scenario._text import did_you_mean

MAKING_RUNS = ("run", "test", "ablation")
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
_WHO = "'baseline', 'winner', a configuration's ID, or a configurations file (its first row)"


def parse(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="optuna-race",
        description="Tune a program by iterated racing, from an irace scenario, without R.",
    )
    version = f"optuna-race {metadata.version('optuna-race')}"
    parser.add_argument("-v", "--version", action="version", version=version)
    commands = parser.add_subparsers(dest="command", required=True)
    for name, summary in _SUMMARIES.items():
        command = commands.add_parser(name, help=summary, usage="%(prog)s [SCENARIO] [options]")
        command.description = f"{summary.capitalize()}. Options override the scenario file."
        _add_own_arguments(command, name)
        _add_irace_options(command)
    _add_report_arguments(commands.add_parser("report", help="write an HTML report of a journal"))

    arguments, unknown = parser.parse_known_args(argv)
    if unknown:
        usage = commands.choices[arguments.command].format_help()
        flags = [word.rstrip(",") for word in usage.split() if word.startswith("--")]
        parser.error(
            f"unrecognized arguments: {' '.join(unknown)}.{did_you_mean(unknown[0], flags)}"
        )
    return arguments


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


def _count(text: str) -> int:
    if not text.isdecimal() or not 1 <= int(text) <= 100_000:
        raise argparse.ArgumentTypeError(f"must be a whole number from 1 to 100000, not {text!r}")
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
