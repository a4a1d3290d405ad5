"""Keeping Ctrl-C out of the middle of a write to a storage."""

import contextlib
import signal
import threading
from collections.abc import Iterator
from types import FrameType


@contextlib.contextmanager
def deferred_interrupts() -> Iterator[None]:
    """Hold SIGINT back until the block ends, and then give it to the handler that was in place.

    An inner block hands it on to the outer one. Other threads never get signals, and a SIGINT that
    is ignored or ends the process raises nothing, so in those cases there is nothing to do.
    """
    on_main_thread = threading.current_thread() is threading.main_thread()
    handler = signal.getsignal(signal.SIGINT) if on_main_thread else None
    if not callable(handler):
        yield
        return
    held: list[FrameType | None] = []
    try:
        signal.signal(signal.SIGINT, lambda number, frame: held.append(frame))
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
        if held:
            handler(signal.SIGINT, held[0])
