"""The `optuna-race` command. Optuna is imported only once there is work to do."""

import argparse
import contextlib
import importlib
import io
import signal
import sys
import threading
import traceback
import warnings
from collections.abc import Iterator, Sequence

import optuna_race
from optuna_race._cli.arguments import MAKING_RUNS, parse
from optuna_race.mpi._launcher import is_worker_rank
from optuna_race.scenario._text import ScenarioWarning

_INTERRUPTED = 128 + signal.SIGINT


def main(argv: Sequence[str] | None = None) -> int:
    """Returns the exit status: 0, 1 after an error, 130 after an interrupt."""
    arguments = parse(argv)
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
    """Each command is the function of its name in the module of its name."""
    name = arguments.command

    def call(*more: object) -> None:
        getattr(importlib.import_module(f"optuna_race._cli.{name}"), name)(arguments, *more)

    # Only rank 0 goes on, so each message appears once and the other ranks never load Optuna.
    if name in MAKING_RUNS:
        with optuna_race.mpi.executor() as ranks:
            call(ranks)
    # The others start no MPI, so they also work in a shell inside a job.
    elif not is_worker_rank():
        call()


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
