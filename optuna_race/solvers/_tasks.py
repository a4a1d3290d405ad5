"""What is done in a solver's process. ``backend`` is the module `_cpsat`, `_highs` or `_scip`."""

from collections.abc import Collection
from typing import Any, NamedTuple

from optuna_race.solvers._answers import Answer
from optuna_race.solvers._space import Knob, Settings


class Description(NamedTuple):
    """A solver under the user's own settings. ``threads`` is what those say, if anything."""

    suffixes: tuple[str, ...]
    knobs: dict[str, dict[str, Knob]]
    """By the kind of model that they apply to."""
    present: Settings
    fixed: set[str]
    has_threads: bool
    threads: int | None
    time_limit: float


class Setup(NamedTuple):
    """What all runs share. ``text`` is the user's own settings, and ``fixed`` their names."""

    text: str
    fixed: Collection[str]
    threads: int
    permute: bool


def describe(backend: Any, text: str) -> Description:
    fixed = backend.names_in(text)
    names = [name for knobs in backend.KNOBS.values() for name in knobs]
    present = backend.values(text, [*names, backend.TIME_LIMIT, *fixed & {backend.THREADS}])
    threads, limit = present.get(backend.THREADS), present[backend.TIME_LIMIT]
    has_threads = backend.THREADS is not None
    return Description(backend.SUFFIXES, backend.KNOBS, present, fixed, has_threads, threads, limit)


def kinds(backend: Any, path: str) -> set[str]:
    # Some readers take any text for an empty model.
    if not (found := backend.kinds(backend.read(path))):
        raise ValueError("it has no variables")
    return set(found)


def as_mps(backend: Any, path: str) -> bytes:
    return bytes(backend.as_mps(path))


def solve(
    backend: Any, setup: Setup, changes: Settings, path: str, seed: int, limit: float
) -> Answer:
    seed %= 2**30
    own = {backend.THREADS: setup.threads, backend.SEED: seed}
    own = {name: value for name, value in own.items() if name and name not in setup.fixed}
    text, permutation = _text(backend, setup, own | changes), seed if setup.permute else None
    answer: Answer = backend.solve(backend.read(path), text, permutation, limit)
    return answer


def settings_text(backend: Any, setup: Setup, changes: Settings) -> str:
    text = _text(backend, setup, changes)
    if (found := backend.values(text, changes)) != changes:
        wrong = next(name for name in changes if found.get(name) != changes[name])
        raise ValueError(f"it reads {wrong} = {changes[wrong]!r} back as {found.get(wrong)!r}")
    return text


def loading(backend: Any, setup: Setup, path: str, kinds: set[str]) -> str:
    return str(backend.loading(path, 0 if backend.THREADS in setup.fixed else setup.threads, kinds))


def _text(backend: Any, setup: Setup, settings: Settings) -> str:
    lines = [*setup.text.splitlines(), *(backend.line(*item) for item in settings.items())]
    return "".join(f"{line}\n" for line in lines)
