"""The follower that the sampler evolves: its variables are the hyperplanes themselves."""

from __future__ import annotations

from collections.abc import Mapping
from itertools import product
from typing import Any, NamedTuple

import numpy as np
from optuna.distributions import FloatDistribution
from sklearn.kernel_approximation import Nystroem

from hblemo_sampler.svm._classifier import Machine
from hblemo_sampler.svm._data import Data, Fold, class_pairs
from hblemo_sampler.svm._exact import Effort, Reply
from hblemo_sampler.svm._formulations import FORMULATIONS, LeaderSpace, Setting, Terms
from hblemo_sampler.svm._kernels import Floats
from hblemo_sampler.svm._losses import losses

N_LANDMARKS = 12
_BOUND = 5.0  # on each weight and intercept; the fronts of formulations 5 and 6 have no other end


class _Features(NamedTuple):
    values: Floats  # of a fold's training rows
    nystroem: Nystroem | None


class EvolvedFollower:
    def __init__(
        self,
        data: Data,
        folds: list[Fold],
        space: LeaderSpace,
        *,
        formulation: int,
        literal: bool,
        seed: int | None,
    ) -> None:
        self._folds = folds
        self._space = space
        self._formulation = formulation
        self._literal = literal
        self._n_classes = len(data.classes)
        self._landmarks = _landmarks(folds, seed) if "gamma" in space.distributions else []
        self._latest: tuple[float, list[_Features]] | None = None
        width = len(self._landmarks[0]) if self._landmarks else data.X.shape[1]
        self._shape = len(folds), len(folds[0].pairs), width + 1
        self.distributions = {
            name: FloatDistribution(-_BOUND, _BOUND)
            for name in _names(len(folds), self._n_classes, width)
        }

    def __call__(self, y: Mapping[str, Any], x: Floats) -> Floats:
        """The follower's objectives for each row of ``x``, summed over folds and pairs."""
        setting = self._space.setting(y)
        planes = x.reshape(len(x), *self._shape).transpose(1, 2, 0, 3)
        by_fold = zip(self._folds, self._features(setting.gamma), planes, strict=True)
        total: Floats = np.sum([self._objectives(setting, *each) for each in by_fold], axis=0)
        return total

    def on_folds(self, params: Mapping[str, float], effort: Effort) -> Reply:
        gamma = self._space.setting(params).gamma
        planes = np.reshape([params[name] for name in self.distributions], self._shape)
        machines = []
        for fold, (_, nystroem), own in zip(
            self._folds, self._features(gamma), planes, strict=True
        ):
            w, b = own[:, :-1], own[:, -1]
            if nystroem is None:
                machines.append(Machine(fold, w, b))
            else:
                coef = w @ nystroem.normalization_
                machines.append(Machine(fold, coef, b, gamma, nystroem.components_))
        return Reply(machines)

    final = on_folds  # the hyperplanes are the trial's parameters: there is nothing to refit

    def _objectives(
        self, setting: Setting, fold: Fold, features: _Features, planes: Floats
    ) -> Floats:
        w, b = planes[..., :-1], planes[..., -1:]
        decisions = w @ features.values.T + b  # pairs x hyperplanes x rows
        by_pair = []
        for pair, values, norm in zip(fold.pairs, decisions, (w**2).sum(axis=2), strict=True):
            weights, ratio = setting.weigh(fold, pair)
            excess = values[:, pair.rows] * pair.t - 1
            slack, surplus = np.maximum(-excess, 0) @ weights, np.maximum(excess, 0) @ weights
            terms = Terms(norm, slack, surplus, setting.C, ratio)
            by_pair.append(FORMULATIONS[self._formulation].objectives(terms))
        objectives: Floats = np.sum(by_pair, axis=0).T
        if not self._literal:
            return objectives
        training_losses = losses(decisions, fold.codes, self._n_classes, surrogate=True)
        return np.hstack([objectives, training_losses])

    def _features(self, gamma: float | None) -> list[_Features]:
        if gamma is None:
            return [_Features(fold.X, None) for fold in self._folds]
        latest = self._latest  # a subpopulation asks for one gamma many times over
        if latest is None or latest[0] != gamma:
            both = zip(self._folds, self._landmarks, strict=True)
            latest = self._latest = gamma, [_nystroem(*each, gamma) for each in both]
        return latest[1]


def _landmarks(folds: list[Fold], seed: int | None) -> list[Floats]:
    """Distinct training rows. They stay fixed, so a weight keeps its meaning as gamma moves."""
    rng = np.random.default_rng(seed)
    distinct = [np.unique(fold.X, axis=0) for fold in folds]
    count = min(N_LANDMARKS, *map(len, distinct))
    return [rng.choice(rows, count, replace=False) for rows in distinct]


def _nystroem(fold: Fold, landmarks: Floats, gamma: float) -> _Features:
    nystroem = Nystroem(gamma=gamma, n_components=len(landmarks), random_state=0).fit(landmarks)
    return _Features(np.asarray(nystroem.transform(fold.X)), nystroem)


def _names(n_folds: int, n_classes: int, width: int) -> list[str]:
    folds = [f"fold{k}_" for k in range(n_folds)] if n_folds > 1 else [""]
    pairs = [f"{i}v{j}_" for i, j in class_pairs(n_classes)] if n_classes > 2 else [""]
    own = [*(f"w{k}" for k in range(width)), "b"]
    return ["".join(parts) for parts in product(folds, pairs, own)]
