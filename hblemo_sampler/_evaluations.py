"""The follower's values at the points that it has evaluated, so that none is evaluated twice."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from hblemo_sampler._algorithm.box import Array

MAX_BYTES = 128 * 2**20


class Evaluations:
    """Rows of values by `y` and `x`. Beyond `MAX_BYTES`, the `y` unused for longest are dropped."""

    def __init__(self) -> None:
        # Only the current `y` has an index. The others are packed, at a fraction of the memory.
        self._packed: dict[bytes, tuple[bytes, bytes]] = {}
        self._n_bytes = 0
        self._y: bytes | None = None
        self._rows: dict[bytes, bytes] = {}
        self._row_bytes = 0

    def get(self, y: bytes, x: Array, compute: Callable[[Array], Array]) -> Array:
        """The values of each row of `x`, from one call of `compute` on those that are new."""
        if y != self._y:
            self._switch(y, x[0].nbytes)
        keys = _split((x + 0.0).tobytes(), x[0].nbytes)  # Adding 0 makes -0.0 the same as 0.0.
        new = {key: row for row, key in enumerate(keys) if key not in self._rows}
        if new:
            values = compute(x[list(new.values())])
            self._row_bytes = values[0].nbytes
            self._rows.update(zip(new, _split(values.tobytes(), self._row_bytes), strict=True))
        rows = bytearray().join([self._rows[key] for key in keys])
        return np.frombuffer(rows).reshape(len(x), -1)

    def _switch(self, y: bytes, key_bytes: int) -> None:
        if self._y is not None and self._rows:
            packed = self._packed[self._y] = b"".join(self._rows), b"".join(self._rows.values())
            self._n_bytes += sum(map(len, packed))
        self._y, self._rows = y, {}
        if y in self._packed:
            keys, values = self._take(y)
            pairs = zip(_split(keys, key_bytes), _split(values, self._row_bytes), strict=True)
            self._rows = dict(pairs)
        while self._n_bytes > MAX_BYTES:
            self._take(next(iter(self._packed)))

    def _take(self, y: bytes) -> tuple[bytes, bytes]:
        packed = self._packed.pop(y)
        self._n_bytes -= sum(map(len, packed))
        return packed


def _split(data: bytes, size: int) -> list[bytes]:
    return [data[start : start + size] for start in range(0, len(data), size)]
