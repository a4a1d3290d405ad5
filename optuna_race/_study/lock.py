"""One driver for a study at a time, by a lock that the operating system frees on any death."""

import contextlib
import hashlib
import tempfile
import threading
import time
from collections.abc import Iterator
from pathlib import Path

import filelock
from optuna import Study

from optuna_race._core.log import logger
from optuna_race._study import stored
from optuna_race._study.optuna_internals import Store

# A study's first `Tuner` has left its mark by then.
_OPENING_SECONDS = 5.0
_POLL_SECONDS = 0.02

# Keeps the threads of this process apart, also where there is no file to lock.
_driven: set[tuple[object, str]] = set()
_driven_lock = threading.Lock()


class DriverLock:
    def __init__(self, study: Study) -> None:
        self._store, self._name = Store(study), study.study_name
        self._path = path = _lock_file(self._store.location(), self._name)
        self._key = (path or self._store.identity(), self._name)
        if path is None and not self._store.in_memory():
            logger.warning(
                "This kind of storage cannot be locked. Start no second `optuna_race.optimize` "
                "on this study while this one runs."
            )

    @contextlib.contextmanager
    def held(self, wait: bool = False) -> Iterator[None]:
        """It may ``wait`` for a call of a ``Tuner`` to end, but not for a whole ``optimize``."""
        deadline = time.monotonic() + _OPENING_SECONDS
        with contextlib.ExitStack() as stack:
            while not self._acquire(stack, briefly=wait):
                if wait and self._store.study_attrs().get(stored.TUNER):
                    deadline = time.monotonic() + _OPENING_SECONDS
                if not wait or time.monotonic() > deadline:
                    raise RuntimeError(
                        f"Another `optuna_race.optimize` is driving the study {self._name!r}. Wait "
                        "for it or end it. To add workers, use `n_jobs` or `executor` in one "
                        "driver."
                    )
                time.sleep(_POLL_SECONDS)
            yield

    def _acquire(self, stack: contextlib.ExitStack, briefly: bool) -> bool:
        with _driven_lock:
            if self._key in _driven:
                return False
            try:
                if self._path is not None:
                    stack.enter_context((_locked_briefly if briefly else _locked)(self._path))
            except filelock.Timeout:
                return False
            except OSError as error:
                # Some cluster file systems are mounted without locks.
                path, self._path = self._path, None
                logger.warning(
                    f"Cannot lock {path}, so a second driver would go unnoticed: {error}"
                )
            _driven.add(self._key)
            stack.callback(_driven.discard, self._key)
            return True


def _locked(path: Path) -> contextlib.AbstractContextManager[object]:
    # A soft lock is a file's existence, which would outlast a kill.
    return filelock.FileLock(path, blocking=False, fallback_to_soft=False)


@contextlib.contextmanager
def _locked_briefly(path: Path) -> Iterator[None]:
    """The same lock without the care for forked workers, which takes longer than a ``tell``."""
    with open(path, "ab", buffering=0) as file:
        if not filelock.lock_descriptor(file.fileno(), blocking=False):
            raise filelock.Timeout(str(path))
        try:
            yield
        finally:
            filelock.unlock_descriptor(file.fileno())


def sole_driver(study: Study) -> contextlib.AbstractContextManager[None]:
    return DriverLock(study).held()


def _lock_file(location: Path | str | None, study_name: str) -> Path | None:
    if location is None:
        return None
    if isinstance(location, Path):
        path = location.resolve()
        return path.with_name(f"{path.name}.{_short_hash(study_name)}.driver")
    # A database server has no folder, so only drivers on this machine can see each other.
    return Path(tempfile.gettempdir(), f"optuna-race.{_short_hash(location + study_name)}.driver")


def _short_hash(text: str) -> str:
    return hashlib.blake2b(text.encode(errors="replace"), digest_size=4).hexdigest()
