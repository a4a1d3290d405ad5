from __future__ import annotations

import threading
from collections.abc import Hashable, Iterator
from contextlib import contextmanager


class Turn(threading.Condition):
    """Threads take turns at the search, and step aside while the user's solver works."""

    def __init__(self) -> None:
        super().__init__()
        self._jobs: set[Hashable] = set()

    def __reduce__(self) -> tuple[type[Turn], tuple[()]]:
        return Turn, ()

    def wait_until_done(self, job: Hashable) -> None:
        self.wait_for(lambda: job not in self._jobs)

    @contextmanager
    def aside(self, job: Hashable) -> Iterator[None]:
        """Let other threads search while this one does `job`."""
        self._jobs.add(job)
        self.release()
        try:
            yield
        finally:
            self.acquire()
            self._jobs.remove(job)
            self.notify_all()
