"""How the engine is compiled and cached."""

from __future__ import annotations

import contextlib
import hashlib
import types
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, Generic, ParamSpec, TypeVar, cast

import filelock
import numba
import numpy as np
from numba.extending import intrinsic
from numpy.typing import NDArray

Ints = NDArray[np.int64]
Floats = NDArray[np.float64]

P = ParamSpec("P")
R = TypeVar("R")

# Python allocates every array, so compiled code needs no reference counts (_nrt). Counting
# the arrays of each named tuple at each call would cost more than most functions here do.
_OPTIONS = {"error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}
_LOCK_SECONDS = 120

# numba's cache notices edits to a function's own file, but not to the files of its callees.
_SOURCE_DIGEST = hashlib.sha256(
    b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))
).hexdigest()[:12]


def compiled(function: Callable[P, R], **options: object) -> Callable[P, R]:
    """Compile ``function`` for other compiled code. Python calls it through :class:`Entry`."""
    jit = numba.njit(no_cpython_wrapper=True, **_OPTIONS, **options)  # type: ignore[call-overload]
    return cast(Callable[P, R], jit(function))


def inlined(function: Callable[P, R]) -> Callable[P, R]:
    """Like :func:`compiled`, for the bodies of inner loops."""
    return compiled(function, forceinline=True)


def merged(function: Callable[P, R]) -> Callable[P, R]:
    """Like :func:`compiled`, for a function with one caller and large callees.

    LLVM optimises all of a function's callees again at each level of calls. This saves a level.
    """
    return compiled(function, inline="always")


def reordered(function: Callable[P, R]) -> Callable[P, R]:
    """Like :func:`compiled`, for sums that may be taken in any order and so be vectorised."""
    return compiled(function, fastmath={"reassoc", "contract"})


def instruction(signature: Any, emit: Callable[..., Any]) -> Any:
    """Give compiled code a function that is one LLVM instruction, ``emit(builder, *arguments)``."""

    def generate(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        return emit(builder, *arguments)

    if len(signature.args) == 1:
        return intrinsic(lambda _context, a: (signature, generate))
    return intrinsic(lambda _context, a, b, c: (signature, generate))


def interpreted(function: Callable[P, R]) -> Callable[P, R]:
    """Return the Python source function of a compiled one."""
    return cast(Callable[P, R], getattr(function, "py_func", function))


class Entry(Generic[P, R]):
    """A function that Python calls, compiled at the first call and cached on disk."""

    def __init__(self, function: Callable[P, R]) -> None:
        self._function = interpreted(function)
        self._dispatcher: Any = None

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        if self._dispatcher is None:
            dispatcher = _cached_dispatcher(self._function)
            with _one_compiler_at_a_time(dispatcher.stats.cache_path):
                dispatcher.compile(tuple(numba.typeof(arg) for arg in args))
            self._dispatcher = dispatcher
        return cast(R, self._dispatcher(*args, **kwargs))


def _cached_dispatcher(function: Callable[..., object]) -> Any:
    renamed = types.FunctionType(function.__code__, function.__globals__)
    renamed.__qualname__ = f"{function.__name__}_{_SOURCE_DIGEST}"  # names the cache files
    dispatcher = numba.njit(nogil=True, **_OPTIONS)(renamed)  # type: ignore[call-overload]
    # numba tries the package's folder, then the user's cache folder, and then gives up.
    with contextlib.suppress(RuntimeError):
        dispatcher.enable_caching()
    return dispatcher


@contextlib.contextmanager
def _one_compiler_at_a_time(cache_folder: str | None) -> Iterator[None]:
    """Let processes that start together wait for the first one's result.

    The lock only saves work: numba's cache is safe without it, so any failure to lock is ignored.
    """
    with contextlib.ExitStack() as stack:
        if cache_folder is not None:
            path = Path(cache_folder, "compile.lock")
            with contextlib.suppress(OSError):
                stack.enter_context(filelock.FileLock(path, _LOCK_SECONDS, is_singleton=True))
        yield
