"""The library's log as a command shows it."""

import contextlib
import logging
import sys
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import optuna

from optuna_race._core.log import Wording, logger
from optuna_race._workers.command import CommandFailed
from optuna_race.scenario._files.options import ScenarioOptions

_ALL_SHOWN = 10
_SHORTEST_SILENCE_SECONDS = 600


class _Lines(logging.Filter):
    """With `thin`, the lines of a series come ever more rarely: 1 to 10, 15, 22, 33 and so on.

    A long job also gets one whenever it has gone on by a tenth.
    """

    def __init__(self, thin: bool) -> None:
        self._thin = thin
        self._counts: Counter[str] = Counter()
        self._next: Counter[str] = Counter()
        self._start = self._shown = time.monotonic()

    def filter(self, record: logging.LogRecord) -> bool:
        record.args = tuple(x.command if isinstance(x, Wording) else x for x in record.args or ())
        if (series := getattr(record, "series", None)) is None:
            return not hasattr(record, "in_summary")
        self._counts[series] += 1
        count, now = self._counts[series], time.monotonic()
        is_due = now - self._shown > max(_SHORTEST_SILENCE_SECONDS, (now - self._start) / 10)
        if self._thin and count < self._next[series] and not is_due:
            return False
        self._next[series], self._shown = count * 3 // 2 if count >= _ALL_SHOWN else 0, now
        return True


def logging_for(settings: ScenarioOptions) -> contextlib.AbstractContextManager[None]:
    return shown_log(settings["quiet"], settings["debugLevel"])


@contextlib.contextmanager
def shown_log(quiet: bool, debug_level: int = 0) -> Iterator[None]:
    level = logging.WARNING if quiet else logging.INFO
    lines = _Lines(thin=not sys.stderr.isatty() and not debug_level)
    logger.addFilter(lines)
    try:
        # Optuna's own lines speak of trials, and of studies that were only looked at.
        with verbosity(logging.WARNING):
            logger.setLevel(logging.DEBUG if debug_level >= 2 else level)
            yield
    finally:
        logger.setLevel(logging.NOTSET)
        logger.removeFilter(lines)


@contextlib.contextmanager
def resumable(journal: Path | None) -> Iterator[None]:
    """Says how to go on after a tuning has stopped."""
    try:
        yield
    except CommandFailed as error:
        advice = "Once that is mended, the same command goes on." * (journal is not None)
        raise CommandFailed(f"the tuning cannot go on, since {error}\n{advice}".strip()) from None
    except KeyboardInterrupt:
        if journal is not None:
            logger.warning(f"The finished runs are in {journal}. The same command resumes.")
        raise


@contextlib.contextmanager
def verbosity(level: int) -> Iterator[None]:
    before = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(level)
    try:
        yield
    finally:
        optuna.logging.set_verbosity(before)
