"""Knowing instances by the contents of their files."""

import glob
import hashlib
import os
import time
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from optuna_race._core.log import logger
from optuna_race._study.files import file_digest, files_beneath
from optuna_race.scenario._files.instances import Instance
from optuna_race.scenario._text import ScenarioError

# A file that changed this recently could change again and keep its time.
_SETTLED_NANOSECONDS = 2 * 10**9
_WORTH_A_MESSAGE_BYTES = 2**30

Identity = dict[str, Any]
"""`words` are the instance's, with each file's path cut to its name; `files` are digests."""


class Contents:
    """Reads a file only if `known` has no digest for its size, times and inode."""

    def __init__(self, exec_dir: Path, known: Mapping[str, str]) -> None:
        self.digests: dict[str, str] = {}
        """Those asked for, to be `known` next time."""
        self._exec_dir = exec_dir
        self._known = dict(known)
        self._listings: dict[Path, dict[str, list[str]]] = {}
        self._n_bytes = 0

    def identity(self, instance: Instance) -> Identity:
        words = list(instance.words)
        files: dict[str, str] = {}
        for index, word in enumerate(instance.words):
            option, equals, value = word.partition("=")
            for head, text in [("", word), (option + equals, value)]:
                if found := dict(self._files(text, is_first=index == 0)):
                    words[index] = head + Path(text).name
                    files |= {f"{index}{suffix}": digest for suffix, digest in found.items()}
                    break
        has_folder = not files and instance.words[0] not in instance.name
        return {"words": [instance.name] if has_folder else words, "files": files}

    def _files(self, text: str, is_first: bool) -> Iterator[tuple[str, str]]:
        """An instance's first word may also name a folder, or files without their suffixes."""
        path = self._exec_dir / text
        if not text or "\0" in text:
            return
        if os.path.isfile(path):
            yield "", self._digest(path)
        elif is_first and os.path.isdir(path):
            if not self._exec_dir.resolve().is_relative_to(path.resolve()):
                names = files_beneath(path)
                yield "/", digest_of(x for name in names for x in (name, self._digest(path / name)))
        elif is_first and os.path.dirname(text):
            for name in self._by_stem(path.parent).get(path.name, ()):
                yield name.removeprefix(path.name), self._digest(path.parent / name)

    def _by_stem(self, folder: Path) -> dict[str, list[str]]:
        if folder not in self._listings:
            listing = self._listings[folder] = {}
            for name in glob.glob("*.*", root_dir=folder):
                for end in (index for index, letter in enumerate(name) if letter == "."):
                    listing.setdefault(name[:end], []).append(name)
        return self._listings[folder]

    def _digest(self, path: Path) -> str:
        if not os.path.isfile(path):
            return ""
        try:
            status = path.stat()
            stamp = digest_of(
                map(str, (status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns))
            )
            settled = abs(time.time_ns() - status.st_ctime_ns) > _SETTLED_NANOSECONDS
            digest = self._known.get(stamp) or self._read(path, status.st_size)
        except OSError as error:
            raise ScenarioError(f"cannot read the instance {path}: {error.strerror}.") from None
        if settled:
            self.digests[stamp] = self._known[stamp] = digest
        return digest

    def _read(self, path: Path, size: int) -> str:
        if self._n_bytes < _WORTH_A_MESSAGE_BYTES <= self._n_bytes + size:
            logger.info("Reading the instances once, to know them by their contents.")
        self._n_bytes += size
        return file_digest(path)


def digest_of(texts: Iterable[str]) -> str:
    return hashlib.sha256("\0".join(texts).encode(errors="backslashreplace")).hexdigest()[:16]
