"""Instance lists and folders."""

import os
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from optuna_race._study.files import files_beneath, is_ours
from optuna_race.scenario._text import MAX_LIST_BYTES, Line, ScenarioError, read_lines, split_words


@dataclass(frozen=True)
class Instance:
    """`id` and `words` are what the runner gets. `name` does not change when folders move.

    Stored studies hold a hash of this class's name.
    """

    id: str
    name: str
    words: tuple[str, ...]


def listed_in(file: Path, places: list[Path]) -> list[str]:
    """A `#` begins a comment, unless it is part of the name of a file in one of the `places`."""
    lines = read_lines(file, MAX_LIST_BYTES)
    if not lines:
        raise ScenarioError(f"{file} lists no instance.")

    def is_file(name: str) -> bool:
        return any(os.path.exists(place / name) for place in places)

    def text(line: Line) -> str:
        if line.whole == line.text or is_file(line.whole):
            return line.whole
        longer = re.split(r"\s+#", line.whole)[0]
        names = [longer, *(word.split("=", 1)[-1] for word in split_words(longer))]
        return longer if any("#" in name and is_file(name) for name in names) else line.text

    return [*map(text, lines)]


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


def from_folder(folder: Path, id_suffix: str, journal: Path | None) -> list[Instance]:
    names = [name for name in files_beneath(folder) if not is_ours(folder / name, journal)]
    if not names:
        raise ScenarioError(f"there is no file in {folder}.")
    return [
        Instance(f"{number}{id_suffix}", name, (str(folder / name),))
        for number, name in enumerate(names, start=1)
    ]
