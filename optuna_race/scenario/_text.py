"""Reading the text of irace's files, and saying where a mistake in one is."""

import codecs
import difflib
import os
import re
import shlex
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

MAX_FILE_BYTES = 2 * 2**20
MAX_LIST_BYTES = 32 * 2**20  # Instance lists are the only files that get long.
MAX_LINE_LENGTH = 1_000_000

QUOTED = r"""(?:"(?:[^"\\]|\\.)*+"|'(?:[^'\\]|\\.)*+')"""
_BEFORE_COMMENT = re.compile(rf"""(?:(?<![\w.\\]){QUOTED}|[^#])*+""")
_EMPTY = (b"", codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
_QUOTING = re.compile(r"""["'\\]""")
_SHELL_SYNTAX = re.compile(r"\$[\w({]|`|(?:^|\s)(?:~/|\d?[<>|;&])")
_ESCAPES = {"n": "\n", "t": "\t", "\\": "\\", '"': '"', "'": "'"}


class ScenarioError(ValueError):
    """A mistake in a scenario's files. The message names the file, the line and the cause."""


class ScenarioWarning(UserWarning):
    """Something in a scenario that is not honoured, or not in the way that irace does it."""


def warn(message: str) -> None:
    warnings.warn(message, ScenarioWarning, stacklevel=2)


class Line(NamedTuple):
    path: Path
    number: int
    text: str
    whole: str = ""
    """With its comment."""

    @property
    def place(self) -> str:
        return f"{self.path}:{self.number}"


@contextmanager
def located(place: str) -> Iterator[None]:
    """Put `place` in front of any `ScenarioError` raised inside."""
    try:
        yield
    except ScenarioError as error:
        raise ScenarioError(f"{place}: {error}") from None


def read_lines(path: Path, limit: int = MAX_FILE_BYTES) -> list[Line]:
    """The lines that say something, without their comments and outer white space."""
    from bs4.dammit import UnicodeDammit

    try:
        with path.open("rb") as file:
            data = file.read(limit + 1)
    except OSError as error:
        raise ScenarioError(f"cannot read {path}: {error.strerror}.") from None
    if data in _EMPTY:
        return []
    if len(data) > limit:
        raise ScenarioError(f"{path} is larger than the limit of {limit // 2**20} MiB.")
    # It takes the first encoding that fits. A statistical guess garbles short UTF-8 files.
    text = UnicodeDammit(data, user_encodings=["utf-8", "cp1252", "latin-1"]).unicode_markup or ""
    if "\0" in text:
        raise ScenarioError(f"{path} is not a text file. Save it as UTF-8.")
    lines = re.split(r"\r\n?|\n", text)
    for number, line in enumerate(lines, start=1):
        if len(line) > MAX_LINE_LENGTH:
            raise ScenarioError(
                f"{path}:{number}: longer than the limit of {MAX_LINE_LENGTH} characters."
            )
    stripped = (line.lstrip("\ufeff").strip() for line in lines)
    found = (Line(path, n, _uncommented(line).rstrip(), line) for n, line in enumerate(stripped, 1))
    return [line for line in found if line.text]


def _uncommented(line: str) -> str:
    return match.group() if "#" in line and (match := _BEFORE_COMMENT.match(line)) else line


def quote(text: str) -> str:
    """What `unquote` reads back as `text`."""
    escaped = re.sub(r"""["\n]|\\(?=[nt\\"'\n]|\Z)""", r"\\\g<0>", text)
    return '"' + escaped.replace("\n", "n") + '"'


def unquote(quoted: str) -> str:
    """The text of a quoted string. A backslash that starts no known escape stays."""
    return re.sub(r"\\(.)", lambda match: _ESCAPES.get(match[1], match[0]), quoted[1:-1])


def split_words(text: str) -> list[str]:
    """Quotes and backslashes group words as in a shell. If they do not pair up, they are text."""
    words = _quoted_words(text) if _QUOTING.search(text) else None
    return text.split() if words is None else words


def _quoted_words(text: str) -> list[str] | None:
    try:
        # On Windows a backslash separates folders.
        return shlex.split(text.replace("\\", "\\\\") if os.name == "nt" else text)
    except ValueError:
        return None


def needs_a_shell(text: str) -> bool:
    """Whether irace's shell would have made more of `text` than words."""
    unpaired = _QUOTING.search(text) and _quoted_words(text) is None
    return bool(unpaired or _SHELL_SYNTAX.search(text))


def closest(name: str, known: Iterable[str], cutoff: float = 0.6) -> str | None:
    by_lower_case = {word.lower(): word for word in known}
    matches = difflib.get_close_matches(name.lower()[:100], by_lower_case, n=1, cutoff=cutoff)
    return by_lower_case[matches[0]] if matches else None


def did_you_mean(name: str, known: Iterable[str]) -> str:
    match = closest(name, known)
    return f" Did you mean {match!r}?" if match else ""


def excerpt(text: str) -> str:
    return repr(text if len(text) <= 60 else text[:57] + "...")
