"""The follower that solves the dual."""

from __future__ import annotations

from collections import deque
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from hblemo_sampler.svm._classifier import Machine
from hblemo_sampler.svm._data import Data, Fold, make_fold
from hblemo_sampler.svm._formulations import LeaderSpace, Setting
from hblemo_sampler.svm._kernels import Floats
from hblemo_sampler.svm._smo import Solution, solve

_N_REMEMBERED = 32
_REMEMBERED_BYTES = 100 * 2**20


class Reply(NamedTuple):
    machines: list[Machine]
    n_unconverged: int = 0


class _Remembered(NamedTuple):
    position: Floats  # the logarithms of the leader's values
    solutions: list[list[Solution]]  # by fold and pair


class ExactFollower:
    def __init__(self, data: Data, folds: list[Fold], space: LeaderSpace, max_iter: int) -> None:
        self._folds = folds
        self._whole = make_fold(data, np.arange(len(data.X)), np.arange(0))
        self._space = space
        self._max_iter = max_iter
        size = sum(4 * pair.t.nbytes for fold in folds for pair in fold.pairs)
        self._recent: deque[_Remembered] = deque(
            maxlen=min(_N_REMEMBERED, _REMEMBERED_BYTES // size)
        )

    def on_folds(self, params: Mapping[str, float]) -> Reply:
        """One machine a fold, started from the nearest of the recent solutions."""
        setting = self._space.setting(params)
        position = np.log([params[name] for name in self._space.distributions])
        nearest = min(
            self._recent.copy(),  # other threads may append meanwhile
            key=lambda known: float(np.abs(known.position - position).sum()),
            default=None,
        )
        solutions = [
            self._solve(fold, setting, nearest.solutions[k] if nearest else None)
            for k, fold in enumerate(self._folds)
        ]
        self._recent.append(_Remembered(position, solutions))
        return _reply(self._folds, solutions, setting.gamma)

    def final(self, params: Mapping[str, float]) -> Reply:
        """One machine on all rows, from a cold start, so that it depends on ``params`` alone."""
        setting = self._space.setting(params)
        return _reply([self._whole], [self._solve(self._whole, setting, None)], setting.gamma)

    def _solve(self, fold: Fold, setting: Setting, starts: list[Solution] | None) -> list[Solution]:
        solutions = []
        for k, pair in enumerate(fold.pairs):
            weights, ratio = setting.weigh(fold, pair)
            C1 = setting.C * weights
            solutions.append(
                solve(
                    fold.X[pair.rows],
                    pair.t,
                    C1,
                    ratio * C1,
                    gamma=setting.gamma,
                    start=starts[k].dual if starts else None,
                    max_iter=self._max_iter,
                )
            )
        return solutions


def _reply(folds: list[Fold], solutions: list[list[Solution]], gamma: float | None) -> Reply:
    machines = [_machine(*both, gamma) for both in zip(folds, solutions, strict=True)]
    return Reply(machines, sum(not each.converged for of_fold in solutions for each in of_fold))


def _machine(fold: Fold, solutions: list[Solution], gamma: float | None) -> Machine:
    coef = np.zeros((len(solutions), len(fold.X)))
    for row, pair, solution in zip(coef, fold.pairs, solutions, strict=True):
        row[pair.rows] = solution.dual.coef
    intercept = np.array([solution.intercept for solution in solutions])
    if gamma is None:
        return Machine(fold, coef @ fold.X, intercept)
    return Machine(fold, coef, intercept, gamma, fold.X)
