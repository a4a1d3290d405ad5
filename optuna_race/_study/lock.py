"""One driver for a study at a time, by a lock that the operating system frees on any death."""

import contextlib
import hashlib
import tempfile
import threading
from collections.abc import Iterator
from pathlib import Path

import filelock
from optuna import Study

from optuna_race._core.log import logger
from optuna_race._study.optuna_internals import Store

# Keeps the threads of this process apart, also where there is no file to lock.
_driven: set[tuple[object, str]] = set()
_driven_lock = threading.Lock()


@contextlib.contextmanager
def sole_driver(study: Study) -> Iterator[None]:
    store = Store(study)
    path = _lock_file(store.location(), study.study_name)
    key = (path or store.identity(), study.study_name)
    busy = RuntimeError(
        f"Another `optuna_race.optimize` is driving the study {study.study_name!r}. Wait for it or "
        "end it. To add workers, use `n_jobs` or `executor` in one driver."
    )
    with _driven_lock:
        if key in _driven:
            raise busy
        _driven.add(key)
    try:
        with contextlib.ExitStack() as stack:
            if path is not None and not _acquire(path, stack):
                raise busy
            if path is None and not store.in_memory():
                logger.warning(
                    "This kind of storage cannot be locked. Start no second `optuna_race.optimize` "
                    "on this study while this one runs."
                )
            yield
    finally:
        _driven.discard(key)


def _acquire(path: Path, stack: contextlib.ExitStack) -> bool:
    try:
        # A soft lock is a file's existence, which would outlast a kill.
        stack.enter_context(filelock.FileLock(path, blocking=False, fallback_to_soft=False))
    except filelock.Timeout:
        return False
    except OSError as error:
        # Some cluster file systems are mounted without locks.
        logger.warning(f"Cannot lock {path}, so a second driver would go unnoticed: {error}")
    return True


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
