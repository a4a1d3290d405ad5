"""Readers of what earlier formats stored in another way."""

import array
import contextlib
import functools
import hashlib
import os
from collections.abc import Mapping
from numbers import Integral, Real
from typing import Any

import numpy as np


def old_fingerprint(instance: Any, *, look_inside: bool) -> str:
    """How formats 1 and 2 knew an instance: by plain data, arrays and public attributes."""
    return _old_digest(instance, look_inside, 8, {}).hex()


def _old_digest(
    value: Any, look_inside: bool, depth: int, seen: dict[int, tuple[Any, bytes]]
) -> bytes:
    if (plain := _old_plain(value)) is not None:
        return hashlib.blake2b(plain, digest_size=6).digest()
    if depth == 0:
        return b""
    if id(value) not in seen:
        # The entry ends cycles, and keeps the object alive so that its id is not reused.
        seen[id(value)] = value, b""
        parts = [
            _old_digest(part, look_inside, depth - 1, seen)
            for part in _old_parts(value, look_inside)
        ]
        if isinstance(value, set | frozenset | Mapping):
            parts.sort()
        seen[id(value)] = value, hashlib.blake2b(b"".join(parts), digest_size=6).digest()
    return seen[id(value)][1]


def _old_plain(value: Any) -> bytes | None:
    if isinstance(value, str | os.PathLike) or value is None:
        return str(value).encode(errors="backslashreplace")
    if isinstance(value, bytes):
        return value
    if isinstance(value, Real):
        return repr(int(value) if isinstance(value, Integral) else float(value)).encode()
    if isinstance(value, np.ndarray) and value.dtype.kind != "O":
        return repr(value.shape).encode() + hashlib.blake2b(value.tobytes()).digest()
    # Distance matrices often come as lists, whose numbers are too many to hash one by one.
    if isinstance(value, list | tuple) and len(value) > 8:
        with contextlib.suppress(TypeError, OverflowError):
            return array.array("d", value).tobytes()
    return None


def _old_parts(value: Any, look_inside: bool) -> list[Any]:
    if isinstance(value, Mapping):
        return list(value.items())
    if isinstance(value, list | tuple | set | frozenset):
        return list(value)
    if isinstance(value, np.ndarray):
        return list(value.ravel())
    if isinstance(value, range):
        return [value.start, value.stop, value.step]
    if isinstance(value, functools.partial):
        return [value.func, value.args, value.keywords]
    if hasattr(value, "__array__") and not isinstance(value, type):
        return [np.asarray(value)]
    kind = getattr(value, "__name__", type(value).__name__)
    if not look_inside or hasattr(value, "__name__"):
        return [kind]
    names = [*getattr(value, "__dict__", ()), *getattr(value, "__slots__", ())]
    public = sorted(name for name in names if not name.startswith("_"))
    return [kind, *((name, getattr(value, name, None)) for name in public)]
