"""Telling whether the instances are the ones that a study began with.

Pickles will not do: they change with the versions of Python and NumPy, and a study must outlive
those. So an instance is taken apart into plain values, and those are hashed.
"""

import contextlib
import dataclasses
import enum
import functools
import hashlib
import io
import os
import re
import sys
import types
import weakref
from collections import deque
from collections.abc import Iterator, Mapping, Sequence, Set
from numbers import Integral, Real
from typing import Any

import numpy as np

from optuna_race._study.files import file_digest
from optuna_race._study.migrations import old_fingerprint

_MAX_DEPTH = 20
_MAX_NAME = 80
_MAX_FILES = 16
_MARK = "3"
_COMMON = sys.stdlib_module_names - {"__main__"} | {"numpy", "pandas"}
# What these modules' objects hold differs between processes, or changes as they are used.
_MACHINERY = re.compile(
    r"_?(asyncio|concurrent|logging|multiprocessing|numpy\.random|queue|random|socket|ssl"
    r"|subprocess|tempfile|threading|weakref|weakrefset)\b"
)
_first_seen: dict[int, tuple[Any, list[str]]] = {}
"""By an object's id, the private attributes that held something when it was first met."""


class Identities(list[list[str]]):
    """Each instance's name and fingerprint, as a study stores them.

    If the user has ``named`` the instances, the names stand for their own objects and for files.
    """

    def __init__(self, instances: Sequence[Any], names: Sequence[str], named: bool) -> None:
        self._instances, self._named, hasher = instances, named, _Hasher(look_inside=not named)
        super().__init__([n, hasher.fingerprint(x)] for n, x in zip(names, instances, strict=True))

    def differences(self, stored: Sequence[Sequence[str]]) -> Iterator[str]:
        if len(stored) != len(self):
            yield f"it has {len(stored)} instances, not {len(self)}"
            return
        for index, ((name, was), (new_name, now)) in enumerate(zip(stored, self, strict=True)):
            if not was.startswith(f"{_MARK} "):
                now = old_fingerprint(self._instances[index], look_inside=not self._named)
            if name != new_name:
                yield f"its instances differ: number {index} is {name!r}, not {new_name!r}"
            elif not _is_same(was, now):
                hint = "" if self._named else " (with `names`, objects and files go by name alone)"
                what = f"the contents of number {index} ({name!r}) have changed"
                yield f"its instances differ: {what}{hint}"


def contents_of(instances: Sequence[Any]) -> list[str]:
    """Fingerprints that tell instances apart whatever their names are."""
    return list(map(_Hasher(look_inside=True).fingerprint, instances))


def _is_same(was: str, now: str) -> bool:
    """A file that has turned up since is most likely the runs' own output."""
    return set(was.split()) <= set(now.split())


def name_of(instance: Any, index: int) -> str:
    label = instance if isinstance(instance, str | os.PathLike | Real) else None
    label = getattr(instance, "name", None) if label is None else label
    text = str(label) if isinstance(label, str | os.PathLike | Real) else f"instance {index}"
    return text if len(text) <= _MAX_NAME else f"...{text[3 - _MAX_NAME :]}"


class _Hasher:
    def __init__(self, look_inside: bool) -> None:
        self._look_inside = look_inside
        self._known: dict[tuple[int, int], tuple[Any, bytes, list[str]]] = {}
        self._file_digest = functools.cache(_file_digest)

    def fingerprint(self, instance: Any) -> str:
        """The mark, a word for the value, and a word for each file that it names."""
        digest, paths = self._digest(instance, _MAX_DEPTH)
        paths = [instance] if isinstance(instance, str) else paths
        files = [self._file_digest(p) for p in paths if self._look_inside and os.path.isfile(p)]
        return " ".join([_MARK, digest.hex(), *files])

    def _digest(self, value: Any, depth: int) -> tuple[bytes, list[str]]:
        """With the paths inside. Only the depth ends a cycle, so a set's order cannot matter."""
        if (plain := _plain(value)) is not None:
            return _hash(plain), [os.fsdecode(value)] if isinstance(value, os.PathLike) else []
        if (id(value), depth) not in self._known:
            found = [self._digest(part, depth - 1) for part in self._parts(value)] if depth else []
            digests = [digest for digest, _ in found]
            digest = _hash(*(sorted(digests) if isinstance(value, Set | Mapping) else digests))
            paths = sorted({path for _, own in found for path in own})[:_MAX_FILES]
            # The entry keeps the object alive, so that its id is not reused.
            self._known[id(value), depth] = value, digest, paths
        return self._known[id(value), depth][1:]

    def _parts(self, value: Any) -> Sequence[Any]:
        kind, module = type(value).__name__, type(value).__module__
        if _MACHINERY.match(module) or isinstance(value, io.IOBase):
            return [kind, value.getvalue() if isinstance(value, io.BytesIO | io.StringIO) else ""]
        if isinstance(value, enum.Enum):
            return [kind, value.name, value.value]
        if isinstance(value, Mapping):
            return list(value.items())
        if isinstance(value, list | tuple | deque | Set):
            return list(value)
        if isinstance(value, type | types.ModuleType):
            return [value.__name__]
        if (parts := _of_arrays(value)) is not None:
            return parts
        if isinstance(value, functools.partial):
            return [value.func, value.args, value.keywords]
        if isinstance(value, re.Pattern):
            return [value.pattern, value.flags]
        is_common = module.partition(".")[0] in _COMMON and type(value) is not types.SimpleNamespace
        has_recipe = self._look_inside and _overrides(value, "__reduce__")
        if (is_common or has_recipe) and not callable(value):
            # Dates, decimals and the like say what they are made of, unless they cannot be copied.
            with contextlib.suppress(Exception):
                recipe = value.__reduce_ex__(4)
                return [kind, *(recipe[1:3] if isinstance(recipe, tuple) else [recipe])]
        kind = getattr(value, "__name__", kind)
        return [kind, *_attributes(value)] if self._look_inside else [kind]


def _overrides(value: Any, method: str) -> bool:
    return getattr(type(value), method) is not getattr(object, method)


def _hash(*parts: bytes) -> bytes:
    return hashlib.blake2b(b"".join(parts), digest_size=6).digest()


def _file_digest(path: str) -> str:
    with contextlib.suppress(PermissionError):
        return _hash(os.fsencode(path), file_digest(path).encode()).hex()
    return ""


def _plain(value: Any) -> bytes | None:
    if isinstance(value, enum.Enum):
        return None
    if isinstance(value, str | os.PathLike):
        return b"text " + os.fsdecode(value).encode(errors="backslashreplace")
    if isinstance(value, bytes | bytearray | memoryview):
        return b"bytes " + bytes(value)
    if value is None:
        return b""
    if isinstance(value, Real) and not isinstance(value, np.timedelta64):
        return (hex(int(value)) if isinstance(value, Integral) else repr(float(value))).encode()
    # Distance matrices often come as lists, whose numbers are too many to hash one by one.
    if isinstance(value, list | tuple) and len(value) > 8 and {*map(type, value)} <= {int, float}:
        return repr(list(value)).encode()
    return None


def _of_arrays(value: Any) -> Sequence[Any] | None:
    """Arrays, sparse matrices and tables, without what their classes keep for their own use."""
    if isinstance(value, np.ma.MaskedArray):
        return [value.filled(), np.ma.getmaskarray(value)]
    if isinstance(value, np.ndarray):
        # The bytes of records and of long doubles include padding.
        if value.dtype.names:
            return [(name, value[name]) for name in value.dtype.names]
        if value.dtype.hasobject or value.dtype.char in "gG":
            return [value.shape, value.ravel().tolist()]
        return [value.shape, value.dtype.str, _hash(value.tobytes())]
    if hasattr(type(value), "tocoo"):
        entries = value.tocoo(copy=True)
        entries.sum_duplicates()
        return [entries.shape, np.array([entries.row, entries.col], np.int64), entries.data]
    if hasattr(type(value), "__array__"):
        labels = [getattr(value, name, None) for name in ("columns", "column_names", "index")]
        array = value.detach().cpu() if hasattr(type(value), "detach") else value
        return [np.asarray(array), *(x for x in labels if not callable(x))]
    return None


def _attributes(value: Any) -> list[tuple[str, Any]]:
    """An object's state without its caches: what is filled in on first use, or only counts."""
    state = _state(value)
    private = [name for name in state if name.startswith("_")]
    if private and id(value) not in _first_seen:
        key, keeper = id(value), value
        with contextlib.suppress(TypeError):
            keeper = weakref.ref(value, lambda _: _first_seen.pop(key, None))
        _first_seen[key] = keeper, [name for name in private if not _is_empty(state[name])]
    fields = dataclasses.fields(value) if dataclasses.is_dataclass(value) else ()
    left_out = {field.name for field in fields if not field.compare}
    left_out |= {name for name in private if name not in _first_seen[id(value)][1]}
    return [
        (name, state[name])
        for name in sorted(state.keys() - left_out)
        if not isinstance(getattr(type(value), name, None), functools.cached_property)
    ]


def _state(value: Any) -> dict[str, Any]:
    if isinstance(value, types.MethodType):
        return {"self": value.__self__}
    if isinstance(value, types.FunctionType):
        filled = (cell for cell in value.__closure__ or () if cell != types.CellType())
        cells = {f"_{index}": cell.cell_contents for index, cell in enumerate(filled)}
        return cells | {"defaults": (value.__defaults__, value.__kwdefaults__)}
    try:
        state = value.__getstate__()
    except Exception:  # A class may refuse to be pickled in any way that it likes.
        state = getattr(value, "__dict__", None)
    # With slots, the state is a pair of dicts.
    parts = state if isinstance(state, tuple) else (state,)
    if all(part is None or isinstance(part, dict) for part in parts):
        return {str(name): x for part in parts for name, x in (part or {}).items()}
    return {"state": state}


def _is_empty(value: Any) -> bool:
    return value is None or (
        isinstance(value, int | float | list | dict | set | deque) and not value
    )
