"""Files as instances: listing a folder's, and knowing one by its contents."""

import hashlib
import os
import re
from pathlib import Path


def file_digest(path: str | Path) -> str:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]


def is_ours(path: Path, journal: Path | None) -> bool:
    """A journal, its locks or its report, which may turn up among the instances."""
    if journal is not None and path.name.startswith(journal.stem):
        own = journal.resolve()
        if path.resolve() in (own, Path(f"{own}.lock"), own.with_suffix(".html")):
            return True
    is_report = path.suffix == ".html" and path.with_suffix(".journal").exists()
    return is_report or bool(re.search(r"\.journal(\.lock)?$|\.[\da-f]{8}\.driver$", path.name))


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
