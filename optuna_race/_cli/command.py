"""The `optuna-race` command. Optuna is imported only once there is work to do."""

from __future__ import annotations

import argparse
import contextlib
import io
import signal
import sys
import threading
import traceback
import warnings
from collections.abc import Iterator, Sequence
from importlib import metadata
from pathlib import Path
from typing import Any

import optuna_race
from optuna_race.mpi._launcher import is_worker_rank
from optuna_race.scenario._files.options import GROUPS, Option
from optuna_race.scenario._text import ScenarioWarning, did_you_mean

_VARIANTS = ("guided", "irace", "gaussian", "elitism", "original")
_METAVARS = {"path": "PATH", "text": "TEXT", "bool": "0|1", "int": "N", "real": "X"}
_INTERRUPTED = 128 + signal.SIGINT


def main(argv: Sequence[str] | None = None) -> int:
    """Returns the exit status: 0, 1 after an error, 130 after an interrupt."""
    arguments = _parse(argv)
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A name that the terminal cannot show must not cost the result of a long run.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with _plain_warnings(), _signals_as_interrupts():
            _perform(arguments)
    except KeyboardInterrupt:
        print("optuna-race: interrupted.", file=sys.stderr)
        return _INTERRUPTED
    except (ValueError, RuntimeError, OSError, ImportError) as error:
        if getattr(arguments, "debugLevel", None) not in (None, "0"):
            traceback.print_exc()
        print(f"optuna-race: error: {error}", file=sys.stderr)
        return 1
    return 0


def _perform(arguments: argparse.Namespace) -> None:
    if arguments.command == "report":
        from optuna_race._cli.report import report

        report(arguments)
        return
    # Only rank 0 goes on, so each message appears once and the other ranks never load Optuna.
    if arguments.command == "check" and is_worker_rank():
        return
    # A check starts no MPI, so it also works in a shell inside a job.
    is_run = arguments.command == "run"
    with optuna_race.mpi.executor() if is_run else contextlib.nullcontext() as ranks:
        from optuna_race.scenario import _commands

        if is_run:
            _commands.run(arguments, ranks)
        else:
            _commands.check(arguments)


def _parse(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="optuna-race",
        description="Tune a program by iterated racing, from an irace scenario, without R.",
    )
    parser.add_argument("-v", "--version", action="version", version=_version())
    commands = parser.add_subparsers(dest="command", required=True)
    for name, summary in (
        ("run", "tune, or go on tuning, and print the best configurations"),
        ("check", "read a scenario, print its space and its plan, and try the runner once"),
    ):
        command = commands.add_parser(name, help=summary, usage="%(prog)s [SCENARIO] [options]")
        command.description = f"{summary.capitalize()}. Options override the scenario file."
        _add_scenario_arguments(command, is_run=name == "run")
    _add_report_arguments(commands.add_parser("report", help="write an HTML report of a journal"))

    arguments, unknown = parser.parse_known_args(argv)
    if unknown:
        flags = [f for group in GROUPS.values() for o in group.values() for f in o.flags.split()]
        hint = did_you_mean(unknown[0], flags) if arguments.command != "report" else ""
        parser.error(f"unrecognized arguments: {' '.join(unknown)}.{hint}")
    return arguments


def _version() -> str:
    return f"optuna-race {metadata.version('optuna-race')}"


def _add_scenario_arguments(parser: argparse.ArgumentParser, is_run: bool) -> None:
    add = parser.add_argument
    add("file", nargs="?", type=Path, metavar="SCENARIO", help="default: scenario.txt")
    add("-s", "--scenario", type=Path, metavar="PATH", help="the same, as irace spells it")
    add("--variant", choices=_VARIANTS, help="the search (default: guided)")
    add("--journal", type=Path, metavar="PATH", help="default: irace.journal in execDir")
    add("--study", metavar="NAME", help="default: the scenario file's name, less its suffix")
    if is_run:
        add("--json", action="store_true", help="print the result as JSON")
        add("--only-test", type=Path, metavar="PATH", help="only test these configurations")
    for title, options in GROUPS.items():
        group = parser.add_argument_group(title)
        for name, option in options.items():
            if option.flags:
                keywords = _keywords(name, option)
                group.add_argument(*option.flags.split(), dest=name, **keywords)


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


@contextlib.contextmanager
def _plain_warnings() -> Iterator[None]:
    def show(message: Warning | str, *where: object, **more: object) -> None:
        print(f"optuna-race: warning: {message}", file=sys.stderr)

    with warnings.catch_warnings():
        warnings.simplefilter("always", ScenarioWarning)
        warnings.showwarning = show
        yield


@contextlib.contextmanager
def _signals_as_interrupts() -> Iterator[None]:
    """A scheduler's SIGTERM or a closed terminal must end the runners too, as Ctrl-C does."""
    with contextlib.ExitStack() as stack:
        for name in ("SIGTERM", "SIGHUP"):
            number = getattr(signal, name, None)
            may_handle = number and threading.current_thread() is threading.main_thread()
            # nohup has set SIGHUP to be ignored.
            if number and may_handle and signal.getsignal(number) == signal.SIG_DFL:
                signal.signal(number, signal.default_int_handler)
                stack.callback(signal.signal, number, signal.SIG_DFL)
        yield
