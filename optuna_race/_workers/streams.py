"""Reading a process's two output streams into memory, up to a limit, and in their order."""

import os
import queue
import selectors
import threading
from typing import IO, NamedTuple

KEPT_BYTES = 2**20

_STDOUT, _STDERR = 0, 1
_CAN_SELECT_PIPES = os.name != "nt"

_Chunk = tuple[int, bytes]
"""A stream and what came from it, which is nothing at its end."""


class Output(NamedTuple):
    """Of a long stream, only the end is kept."""

    stdout: str
    stderr: str
    stderr_first: bool


class Streams:
    """`ends` are for the process's stdout and stderr. Release them once it has started."""

    def __init__(self, copy_to: IO[bytes] | None) -> None:
        self.n_bytes = 0
        """Of stdout."""
        self._copy_to = copy_to
        pipes = [os.pipe(), os.pipe()]
        self.ends = [write for _, write in pipes]
        reader = _Selecting if _CAN_SELECT_PIPES else _Threaded
        self._reader = reader([read for read, _ in pipes])
        self._data = [bytearray(), bytearray()]
        self._n_open = 2
        self._first: int | None = None

    def release_ends(self) -> None:
        while self.ends:
            os.close(self.ends.pop())

    def close(self) -> None:
        self.release_ends()
        self._reader.close()

    @property
    def is_open(self) -> bool:
        return self._n_open > 0

    def read(self, timeout: float) -> None:
        """Wait for output, and take all that the pipes then hold."""
        for stream, chunk in self._reader.chunks(timeout):
            self._n_open -= not chunk
            self._data[stream] += chunk
            del self._data[stream][:-KEPT_BYTES]
            if stream == _STDOUT:
                self.n_bytes += len(chunk)
                if self._copy_to is not None:
                    self._copy_to.write(chunk)
            if self._first is None and chunk.strip():
                self._first = stream

    def output(self) -> Output:
        stdout, stderr = (data.decode("utf-8-sig", errors="replace") for data in self._data)
        return Output(stdout, stderr, self._first == _STDERR)


class _Selecting:
    """The system lists pipes in the order in which they became ready, however late we look."""

    def __init__(self, pipes: list[int]) -> None:
        self._pipes = pipes
        self._selector = selectors.DefaultSelector()
        for stream, pipe in enumerate(pipes):
            self._selector.register(pipe, selectors.EVENT_READ, stream)

    def chunks(self, timeout: float) -> list[_Chunk]:
        found = []
        for key, _ in self._selector.select(timeout):
            found.append((key.data, os.read(key.fd, KEPT_BYTES)))
            if not found[-1][1]:
                self._selector.unregister(key.fd)
        return found

    def close(self) -> None:
        self._selector.close()
        for pipe in self._pipes:
            os.close(pipe)


class _Threaded:
    """For Windows, which cannot wait for two pipes at once."""

    def __init__(self, pipes: list[int]) -> None:
        self._queue: queue.SimpleQueue[_Chunk] = queue.SimpleQueue()
        self._closed = False
        for pair in enumerate(pipes):
            threading.Thread(target=self._forward, args=pair, daemon=True).start()

    def _forward(self, stream: int, pipe: int) -> None:
        while not self._closed and (chunk := os.read(pipe, KEPT_BYTES)):
            self._queue.put((stream, chunk))
        self._queue.put((stream, b""))
        os.close(pipe)

    def chunks(self, timeout: float) -> list[_Chunk]:
        try:
            first = self._queue.get(timeout=max(timeout, 0.05))
        except queue.Empty:
            return []
        return [first, *(self._queue.get() for _ in range(self._queue.qsize()))]

    def close(self) -> None:
        self._closed = True
