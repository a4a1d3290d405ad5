"""Model and settings files in the form that every solver's reader takes."""

import codecs
import contextlib
import gzip
import re
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

# PuLP states a maximum in a comment, which solvers pass over, or where SCIP does not expect it.
_PULP_SENSE = re.compile(rb"\A(?:\*SENSE:(Max|Min)imize|OBJSENSE\s+(MAX|MIN)\w*)\s+(NAME.*\n)")


def suffix_of(path: str | Path) -> str:
    return Path(Path(path).name.lower().removesuffix(".gz")).suffix


def model_bytes(path: str) -> bytes:
    with (gzip.open if path.lower().endswith(".gz") else open)(path, "rb") as file:
        data: bytes = file.read().removeprefix(codecs.BOM_UTF8)
    suffix = suffix_of(path)
    # Readers take what there is of a file that was cut short.
    if (end := {".mps": "ENDATA", ".lp": "End"}.get(suffix)) and not re.search(
        rb"(?im)^\s*%s\b" % end.encode(), data
    ):
        raise ValueError(f"it lacks the closing line {end}")
    if suffix == ".mps" and (found := _PULP_SENSE.match(data)):
        sense = b"OBJSENSE\n    %s\n" % (found[1] or found[2]).upper()
        return found[3] + sense * (b"\nOBJSENSE" not in data) + data[found.end() :]
    return data


@contextlib.contextmanager
def as_file(data: bytes, suffix: str) -> Iterator[str]:
    with TemporaryDirectory() as folder:
        path = Path(folder, f"file{suffix}")
        path.write_bytes(data)
        yield str(path)


def assignments(text: str) -> Iterator[tuple[int, str, str]]:
    """The line, name and value of each setting in a file of HiGHS or SCIP."""
    for number, line in enumerate(text.splitlines(), 1):
        name, equals, value = (part.strip() for part in line.partition("#")[0].partition("="))
        if name or equals:
            if not (name and equals):
                raise ValueError(f"line {number} is not of the form name = value")
            yield number, name, value
