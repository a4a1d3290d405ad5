from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar, cast

from numba import njit

Function = TypeVar("Function", bound=Callable[..., Any])


def compiled(**options: Any) -> Callable[[Function], Function]:
    """numba's `njit` without the GIL, cached on disk if there is a folder to write to."""

    def decorate(function: Function) -> Function:
        dispatcher = njit(nogil=True, **options)(function)
        # numba tries the package's folder, then the user's cache folder, and then gives up.
        with suppress(RuntimeError):
            dispatcher.enable_caching()
        return cast(Function, dispatcher)

    return decorate
