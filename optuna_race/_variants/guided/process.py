"""A Gaussian process: a smooth curve for each parameter, plus a Matern 5/2 for their interplay.

Its hyperparameters are logarithms: one relevance for each parameter, which scales both its curve
and its share of the distance, and then the four ``SCALES``.
"""

import copy
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import linalg, optimize

from optuna_race._core.statistics.ranks import Floats
from optuna_race._variants.guided.layout import Features, Layout

SCALES = {"interplay": 1.0, "curves": 0.5, "roughness": 0.05, "noise": 0.4}
"""Variances, with their prior medians."""
_TOTAL_RELEVANCE = 10.0
_RELEVANCE_SPREAD = 1.7
_MAX_DEVIATIONS = 4.0
_JITTER = 1e-4


class Observations(NamedTuple):
    effects: Floats
    noise: Floats
    """The covariance of the effects' errors, for runs with a variance of 1."""
    residual: float
    """The sum of squares that the effects leave unexplained, and its degrees of freedom."""
    n_free: int


def prior(n_parameters: int) -> Floats:
    return np.log([*[_TOTAL_RELEVANCE / n_parameters] * n_parameters, *SCALES.values()])


def learn(
    layout: Layout,
    observed: Observations,
    start: Floats,
    n_steps: int,
    centre: Floats | None = None,
) -> Floats:
    """Move the hyperparameters from ``start`` towards their posterior mode.

    ``centre`` is their prior mean, if not the usual one.
    """
    centre = prior(len(layout.names)) if centre is None else centre
    spread = np.array([_RELEVANCE_SPREAD] * len(layout.names) + [1.0] * len(SCALES))

    def loss(deviations: Floats) -> tuple[float, Floats]:
        value, gradient = Process(layout, observed, centre + spread * deviations).surprise()
        return value + float(deviations @ deviations) / 2, gradient * spread + deviations

    found = optimize.minimize(
        loss,
        (start - centre) / spread,
        jac=True,
        method="L-BFGS-B",
        bounds=optimize.Bounds(-_MAX_DEVIATIONS, _MAX_DEVIATIONS),
        options={"maxfun": n_steps, "maxiter": n_steps, "ftol": 1e-4},
    )
    return np.asarray(centre + spread * found.x)


class Process:
    """The posterior, given an observation for each of the layout's rows."""

    def __init__(self, layout: Layout, observed: Observations, hyperparameters: Floats) -> None:
        self._layout, self._amplitude = layout, 1.0
        *relevance, self._interplay, curves, self._roughness, self._noise = np.exp(hyperparameters)
        root = np.sqrt(relevance)
        self._weights = root[layout.position_owner], np.sqrt(curves) * root[layout.curve_owner]
        self._known = known = self._weighted(layout.known)
        self._matern, self._slope = _matern(known.position, known.position)
        covariance = self._interplay * self._matern + known.curves @ known.curves.T
        covariance.flat[:: len(covariance) + 1] += self._roughness + _JITTER * self._interplay
        self._prior = covariance
        self._condition(observed)

    def refitted(self, observed: Observations, amplitude: float = 1.0) -> "Process":
        """On other observations, with the kernel scaled by ``amplitude``."""
        other = copy.copy(self)
        other._amplitude = amplitude
        other._condition(observed)
        return other

    def log_likelihood(self) -> float:
        """Up to a term that the amplitude does not change."""
        misfit = self._dual @ self._observed.effects
        return float(-misfit / 2 - np.log(self._factor.diagonal()).sum())

    def variance(self, features: Features) -> Floats:
        asked = self._weighted(features)
        whole = self._amplitude * (self._interplay + (asked.curves**2).sum(axis=1))
        explained = self.whitened(self._covariance(self._known, asked))
        return np.asarray((whole - (explained**2).sum(axis=0)).clip(0))

    def mean(self, features: Features) -> Floats:
        position, curves, _ = self._weighted(features)
        interplay = _matern(position, self._known.position)[0] @ self._dual
        total = self._interplay * interplay + curves @ (self._dual @ self._known.curves)
        return np.asarray(self._amplitude * total)

    def samples(self, features: Features, count: int, rng: np.random.Generator) -> Floats:
        """Points x ``count``: each column is one function that the runs so far allow."""
        asked = self._weighted(features)
        cross = self._covariance(self._known, asked)
        explained = self.whitened(cross)
        covariance = self._covariance(asked, asked) - explained.T @ explained
        covariance.flat[:: len(covariance) + 1] += _JITTER * self._amplitude * self._interplay
        deviations = _cholesky(covariance) @ rng.standard_normal((len(covariance), count))
        return np.asarray((self._dual @ cross)[:, None] + deviations)

    def surprise(self) -> tuple[float, Floats]:
        """The negative log marginal likelihood, and its gradient in the hyperparameters."""
        effects, noise, residual, n_free = self._observed
        (position, curves, _), layout = self._known, self._layout
        misfit = residual / self._noise
        value = self._dual @ effects + misfit + n_free * np.log(self._noise)
        # The derivative of the value in each entry of the covariance.
        pull = (_inverse_of(self._factor) - np.outer(self._dual, self._dual)) / 2
        slope = 2 * self._interplay * pull * self._slope
        by_position = slope.sum(axis=1) @ position**2 - (slope @ position * position).sum(axis=0)
        by_curve = (pull @ curves * curves).sum(axis=0)
        relevance = np.bincount(layout.position_owner, by_position)
        relevance += np.bincount(layout.curve_owner, by_curve)
        scales = (
            self._interplay * (np.vdot(pull, self._matern) + _JITTER * np.trace(pull)),
            by_curve.sum(),
            self._roughness * np.trace(pull),
            self._noise * np.vdot(pull, noise) + (n_free - misfit) / 2,
        )
        return float(value / 2 + np.log(self._factor.diagonal()).sum()), np.append(
            relevance, scales
        )

    def _condition(self, observed: Observations) -> None:
        self._observed, covariance = observed, self._amplitude * self._prior
        self._factor = _cholesky(covariance + self._noise * observed.noise)
        self._dual = linalg.cho_solve((self._factor, True), observed.effects, check_finite=False)
        self.fitted: Floats = covariance @ self._dual

    def whitened(self, cross: Floats) -> Floats:
        """Columns with a value for each observation, made independent and of variance 1."""
        return np.asarray(
            linalg.solve_triangular(self._factor, cross, lower=True, check_finite=False)
        )

    def _weighted(self, features: Features) -> Features:
        return Features(features.position * self._weights[0], features.curves * self._weights[1])

    def _covariance(self, a: Features, b: Features) -> Floats:
        interplay = self._interplay * _matern(a.position, b.position)[0]
        return np.asarray(self._amplitude * (interplay + a.curves @ b.curves.T))


def _matern(a: Floats, b: Floats) -> tuple[NDArray[Any], NDArray[Any]]:
    """The kernel, and its derivative in the squared distance."""
    squares = a @ (-10 * b.T)
    squares += 5 * (a**2).sum(axis=1)[:, None]
    squares += 5 * (b**2).sum(axis=1)
    # This is the model's inner loop, and single precision halves its time.
    single = np.abs(squares, dtype=np.float32)
    distance = np.sqrt(single)
    decay = np.exp(-distance)
    first_terms = (1 + distance) * decay
    return first_terms + single * decay / 3, first_terms * (-5 / 6)


def inverse(matrix: Floats) -> Floats:
    return _inverse_of(_cholesky(matrix))


def _inverse_of(factor: Floats) -> Floats:
    lower = linalg.lapack.dpotri(factor, lower=True)[0]
    full = lower + lower.T
    full.flat[:: len(full) + 1] /= 2
    return np.asarray(full)


def _cholesky(matrix: Floats) -> Floats:
    """With as much added to the diagonal as rounding errors call for."""
    factor, failed = linalg.lapack.dpotrf(matrix, lower=True)
    if failed:
        lift = _JITTER - 2 * min(0.0, float(linalg.eigvalsh(matrix)[0]))
        factor = linalg.cholesky(matrix + lift * np.eye(len(matrix)), lower=True)
    return np.asarray(factor)
