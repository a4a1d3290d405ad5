"""The follower that solves the dual."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from hblemo_sampler.svm._classifier import Machine
from hblemo_sampler.svm._data import Data, Fold, make_fold
from hblemo_sampler.svm._formulations import LeaderSpace, Setting
from hblemo_sampler.svm._gram import KEPT_BYTES, Gram
from hblemo_sampler.svm._kernels import Floats, Ints, submatrix
from hblemo_sampler.svm._smo import Dual, solve

_N_REMEMBERED = 100
_REMEMBERED_BYTES = 100 * 2**20


class Reply(NamedTuple):
    machines: list[Machine]
    n_unconverged: int = 0
    #: The machines' decision values on their held-out rows, if those came cheaply.
    decisions: Floats | None = None


class Effort(NamedTuple):
    """How folds are shared out among threads, and the `time.monotonic` at which solves give up."""

    map: Callable[..., Iterable[Any]] = map
    deadline: float = math.inf


class _Trained(NamedTuple):
    machine: Machine
    duals: list[Dual]  # by pair
    n_unconverged: int


class _Remembered(NamedTuple):
    position: Floats  # the logarithms of the leader's values
    duals: list[list[Dual]]  # by fold and pair


class ExactFollower:
    def __init__(self, data: Data, folds: list[Fold], space: LeaderSpace, max_iter: int) -> None:
        self._X, self._folds = data.X, folds
        self._whole = make_fold(data, np.arange(len(data.X)), np.arange(0))
        self._space = space
        self._max_iter = max_iter
        n_values = sum(len(fold.X) * (len(fold.X) + len(fold.held_out)) for fold in folds)
        keeps_products = 8 * n_values <= KEPT_BYTES
        self._grams = [Gram(fold, data.X, keeps_products=keeps_products) for fold in folds]
        self._spare: list[Floats] = []
        size = sum(4 * pair.t.nbytes for fold in folds for pair in fold.pairs)
        self._recent: deque[_Remembered] = deque(
            maxlen=min(_N_REMEMBERED, _REMEMBERED_BYTES // size)
        )

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_spare": []}

    def on_folds(self, params: Mapping[str, float], effort: Effort) -> Reply:
        """One machine a fold, started from the nearest of the recent solutions."""
        setting = self._space.setting(params)
        position = np.log([params[name] for name in self._space.distributions])
        nearest = min(
            self._recent.copy(),  # other threads may append meanwhile
            key=lambda known: float(np.abs(known.position - position).sum()),
            default=None,
        )

        def on_fold(k: int) -> tuple[_Trained, Floats]:
            fold, gram = self._folds[k], self._grams[k]
            starts = nearest.duals[k] if nearest else None
            trained = self._train(fold, gram, setting, starts, effort.deadline)
            machine = trained.machine
            if setting.gamma is None:
                return trained, machine.decide(self._X[fold.held_out])
            product = gram.held_out_product(setting.gamma, machine.coef)
            return trained, product + machine.intercept[:, None]

        trained, decisions = zip(*effort.map(on_fold, range(len(self._folds))), strict=True)
        self._recent.append(_Remembered(position, [each.duals for each in trained]))
        n_unconverged = sum(each.n_unconverged for each in trained)
        return Reply([each.machine for each in trained], n_unconverged, np.hstack(decisions))

    def final(self, params: Mapping[str, float], effort: Effort) -> Reply:
        """One machine on all rows, from a cold start, so that it depends on ``params`` alone."""
        setting, gram = self._space.setting(params), Gram(self._whole, self._X)
        trained = self._train(self._whole, gram, setting, None, effort.deadline)
        return Reply([trained.machine], trained.n_unconverged)

    def _train(
        self, fold: Fold, gram: Gram, setting: Setting, starts: list[Dual] | None, deadline: float
    ) -> _Trained:
        solutions = []
        coef = np.zeros((len(fold.pairs), len(fold.X)))
        with gram.training(setting.gamma, self._spare) as matrix:
            for k, pair in enumerate(fold.pairs):
                weights, ratio = setting.weigh(fold, pair)
                C1 = setting.C * weights
                solution = solve(
                    fold.X[pair.rows],
                    pair.t,
                    C1,
                    ratio * C1,
                    gamma=setting.gamma,
                    gram=_of_rows(matrix, pair.rows),
                    start=starts[k] if starts else None,
                    max_iter=self._max_iter,
                    deadline=deadline,
                )
                coef[k, pair.rows] = solution.dual.coef
                solutions.append(solution)
        intercept = np.array([each.intercept for each in solutions])
        if setting.gamma is None:
            machine = Machine(fold, coef @ fold.X, intercept)
        else:
            machine = Machine(fold, coef, intercept, setting.gamma, fold.X)
        n_unconverged = sum(not each.converged for each in solutions)
        return _Trained(machine, [each.dual for each in solutions], n_unconverged)


def _of_rows(matrix: Floats | None, rows: Ints) -> Floats | None:
    return matrix if matrix is None or len(rows) == len(matrix) else submatrix(matrix, rows)
