"""A fold's whole kernel matrix, which all its pairs of classes share."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from hblemo_sampler.svm._data import Fold
from hblemo_sampler.svm._kernels import Floats, to_gaussian
from hblemo_sampler.svm._smo import CACHE_BYTES

#: What all folds together may keep from trial to trial.
KEPT_BYTES = 200 * 2**20
#: Rows are made in blocks that stay in the processor's cache between two passes.
_BLOCK_BYTES = 2**20
_FAR = 1e100


class Gram:
    """The kernel between a fold's rows, training and then held out, and its training rows.

    The inner products do not depend on the leader's choice, and are kept if `keeps_products`.
    """

    def __init__(self, fold: Fold, X: Floats, *, keeps_products: bool = False) -> None:
        held_out = ((X[fold.held_out] - fold.mean) / fold.scale).clip(-_FAR, _FAR)
        self._rows = np.vstack([fold.X, held_out])
        self._squares = np.einsum("ij,ij->i", self._rows, self._rows)
        self._columns = np.ascontiguousarray(fold.X.T)
        self._n = len(fold.X)
        self._keeps_products = keeps_products
        self._products: Floats | None = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_products": None}

    @contextmanager
    def training(self, gamma: float | None, spare: list[Floats]) -> Iterator[Floats | None]:
        """The matrix of the training rows, or None where rows are better made on demand.

        It is written into memory from `spare`, since fresh pages cost as much as the values.
        """
        size = self._n**2
        if gamma is None or 8 * size > CACHE_BYTES:
            yield self._kept()[: self._n] if gamma is None and self._keeps_products else None
            return
        try:
            memory = spare.pop()
        except IndexError:
            memory = np.empty(0)
        memory = memory if len(memory) >= size else np.empty(size)
        matrix = memory[:size].reshape(self._n, self._n)
        for block in self._blocks(0, self._n):
            self._fill(block, gamma, matrix[block])
        yield matrix
        spare.append(memory)

    def held_out_product(self, gamma: float, coef: Floats) -> Floats:
        """`coef @ K(training, held out)`."""
        parts = []
        for block in self._blocks(self._n, len(self._rows)):
            values = np.empty((block.stop - block.start, self._n))
            self._fill(block, gamma, values)
            parts.append(coef @ values.T)
        return np.hstack(parts)

    def _blocks(self, start: int, stop: int) -> list[slice]:
        size = max(_BLOCK_BYTES // (8 * self._n), 16)
        return [slice(first, min(first + size, stop)) for first in range(start, stop, size)]

    def _fill(self, block: slice, gamma: float, out: Floats) -> None:
        products = (
            self._kept()[block] if self._keeps_products else self._rows[block] @ self._columns
        )
        to_gaussian(products, self._squares[block], self._squares[: self._n], gamma, out)

    def _kept(self) -> Floats:
        if self._products is None:
            self._products = self._rows @ self._columns
        return self._products
