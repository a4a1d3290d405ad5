"""Instance lists and folders."""

from __future__ import annotations

import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from optuna_race.scenario._text import MAX_LIST_BYTES, ScenarioError, read_lines
from optuna_race.scenario._words import split_words


@dataclass(frozen=True)
class Instance:
    """`id` and `words` are what the runner gets. `name` does not change when folders move.

    Stored studies hold a hash of this class's name.
    """

    id: str
    name: str
    words: tuple[str, ...]


def listed_in(file: Path) -> list[str]:
    lines = [line.text for line in read_lines(file, MAX_LIST_BYTES)]
    if not lines:
        raise ScenarioError(f"{file} lists no instance.")
    return lines


def from_lines(
    lines: Iterable[str], folder: Path | None, exec_dir: Path, id_suffix: str
) -> list[Instance]:
    return [
        Instance(f"{number}{id_suffix}", line, _words(line, folder, exec_dir))
        for number, line in enumerate(lines, start=1)
    ]


def _words(line: str, folder: Path | None, exec_dir: Path) -> tuple[str, ...]:
    prefix = "" if folder is None else f"{folder}{os.sep}"
    words = split_words(line) or [""]
    # A line that is the name of a file is one argument, whatever is in that name.
    if words != [line] and os.path.exists(os.path.join(exec_dir, prefix + line)):
        words = [line]
    return (prefix + words[0], *words[1:])


def from_folder(folder: Path, id_suffix: str) -> list[Instance]:
    names = files_beneath(folder)
    if not names:
        raise ScenarioError(f"there is no file in {folder}.")
    return [
        Instance(f"{number}{id_suffix}", name, (str(folder / name),))
        for number, name in enumerate(names, start=1)
    ]


def files_beneath(folder: Path) -> list[str]:
    """Sorted. Hidden files are left out, as R leaves them out."""
    names = []
    seen = set()
    for parent, folders, files in os.walk(folder, followlinks=True):
        seen.add(os.path.realpath(parent))
        folders[:] = [
            name
            for name in sorted(folders)
            if not name.startswith(".") and os.path.realpath(Path(parent, name)) not in seen
        ]
        inner = Path(parent).relative_to(folder)
        names += [(inner / name).as_posix() for name in files if not name.startswith(".")]
    return sorted(names)
