"""The size of numerical libraries' thread pools."""

import contextlib
import os
import sys
from collections.abc import Iterator

_NUMBA = "NUMBA_NUM_THREADS"
THREAD_VARIABLES = (
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "BLIS_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS",
    "NUMEXPR_NUM_THREADS",
    _NUMBA,
)

_set_by_us: set[str] = set()


def user_chose_threads() -> bool:
    """Libraries read one another's variables, so setting the rest would overrule that choice."""
    return any(os.environ.get(name) for name in THREAD_VARIABLES if name not in _set_by_us)


@contextlib.contextmanager
def one_thread() -> Iterator[None]:
    """Keep this process and its children to one thread, unless the user has chosen a number."""
    if user_chose_threads():
        yield
        return
    from threadpoolctl import threadpool_limits

    with contextlib.ExitStack() as stack:
        # The variables reach child processes, and libraries that are not loaded yet.
        for name in THREAD_VARIABLES:
            if not _is_frozen(name):
                os.environ[name] = "1"
                _set_by_us.add(name)
        stack.callback(_unset_variables)
        if (numba := sys.modules.get("numba")) is not None:
            stack.callback(numba.set_num_threads, numba.get_num_threads())
            numba.set_num_threads(1)
        if _NUMBA not in os.environ:
            # Children inherit this, while numba reads only `os.environ`.
            os.putenv(_NUMBA, "1")
            stack.callback(os.unsetenv, _NUMBA)
        stack.enter_context(threadpool_limits(1))
        yield


def _is_frozen(name: str) -> bool:
    """Once numba's threads run, it refuses to compile if its variable has changed."""
    return name == _NUMBA and "numba" in sys.modules


def _unset_variables() -> None:
    for name in [name for name in _set_by_us if not _is_frozen(name)]:
        os.environ.pop(name, None)
        _set_by_us.remove(name)
