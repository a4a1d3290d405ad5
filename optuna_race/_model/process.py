"""A Gaussian process: a curve for each parameter, plus a Matern 5/2 kernel for their interplay.

Its settings are logarithms: one relevance for each parameter, which scales both its curve and its
share of the distance, and then the variances ``SCALES``. Observations may hold a second effect for
each candidate, which is a process of the same shape, scaled by ``hardness``.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import linalg, optimize

from optuna_race._core.statistics.ranks import Floats, Indices
from optuna_race._model.features import Features, Layout

SCALES = "interplay", "curves", "roughness", "hardness", "noise"
_TOTAL_RELEVANCE, _RELEVANCE_SPREAD = 7.0, 1.6
_MAX_DEVIATIONS = 4.0
_JITTER = 1e-5
_N_WAVES = 128
# Before any new run, the weights of earlier studies add up to this, give or take as much.
_TRUST = 0.5


class Observations(NamedTuple):
    effects: Floats
    noise: Floats
    """The covariance of the effects' errors, for runs with a variance of 1."""
    residual: float
    """The sum of squares that the effects leave unexplained, and its degrees of freedom."""
    n_free: int


class Prior(NamedTuple):
    """The median of each of ``SCALES``, and the spread of its logarithm."""

    medians: tuple[float, ...]
    spreads: tuple[float, ...]
    at_least: bool = False
    """The runs may show which parameters matter, but not that all matter less than this."""

    def of(self, layout: Layout) -> tuple[Floats, Floats]:
        n = len(layout.names)
        centre = np.log([*[_TOTAL_RELEVANCE / n] * n, *self.medians])
        return centre, np.array([*[_RELEVANCE_SPREAD] * n, *self.spreads])


class Kernel:
    def __init__(self, layout: Layout, prior: Prior, settings: Floats) -> None:
        self.layout, self.prior, self.settings = layout, prior, settings
        centre, spread = prior.of(layout)
        self.deviations = (settings - centre) / np.maximum(spread, 1e-3)
        self.surprise = float(self.deviations @ self.deviations) / 2
        """The negative logarithm of the settings' prior."""
        *relevance, self.interplay, curves, self.roughness, self.hardness, self.noise = np.exp(
            settings
        )
        root = np.sqrt(relevance)
        self._weights = root[layout.position_owner], np.sqrt(curves) * root[layout.curve_owner]
        self.known = self.weighted(layout.known)
        n_hints = layout.known.hints.shape[1]
        self.slopes = np.append(np.zeros(len(layout.curve_owner)), [1 / max(1, n_hints)] * n_hints)
        self.mean = self.known[1] @ self.slopes
        self.matern, self.slope = _matern(self.known[0], self.known[0])
        self.matrix = self.interplay * self.matern + self.known[1] @ self.known[1].T
        self.matrix.flat[:: len(self.matrix) + 1] += self.roughness + _JITTER * self.interplay

    def weighted(self, features: Features) -> tuple[Floats, Floats]:
        linear = np.hstack([features.curves * self._weights[1], _TRUST * features.hints])
        return features.position * self._weights[0], linear


class Posterior:
    def __init__(self, kernel: Kernel, observed: Observations) -> None:
        self.kernel, self._observed, n = kernel, observed, len(kernel.matrix)
        self._scales = np.array([1, kernel.hardness])[: len(observed.effects) // n]
        covariance = kernel.noise * observed.noise
        for block, scale in zip(self._blocks(), self._scales, strict=True):
            covariance[block, block] += scale * kernel.matrix
        self._factor = _cholesky(covariance)
        self.observe(observed)

    def observe(self, observed: Observations) -> None:
        """Other scores of the same runs."""
        self._observed, mean = observed, np.zeros((len(self._scales), len(self.kernel.mean)))
        mean[0] = self.kernel.mean
        self._misfit = observed.effects - mean.ravel()
        self._dual = self._solve(self._misfit)
        dual = self._dual.reshape(len(self._scales), -1)
        self.fitted: Floats = mean + self._scales[:, None] * (dual @ self.kernel.matrix)
        self.penalty = float(np.vdot(dual, self.fitted - mean))
        self.log_determinant = 2 * float(np.log(self._factor.diagonal()).sum())

    def functions(self, count: int, rng: np.random.Generator, doubt: float = 1.0) -> "Functions":
        """Those that the runs allow: draws from the prior, each moved to fit the observations.

        With a ``doubt`` of 0 they are all the posterior mean.
        """
        kernel, k, n = self.kernel, len(self._scales), len(self.kernel.matrix)
        position, linear = kernel.known
        root = np.sqrt(self._scales)[:, None]

        def normal(size: int, variance: float) -> Floats:
            found = doubt * np.sqrt(variance) * root * rng.standard_normal((size, k, count))
            return np.asarray(found.reshape(size, k * count))

        # The Matern 5/2 kernel's spectrum is Student's distribution with 5 degrees of freedom.
        waves = rng.standard_normal((position.shape[1], _N_WAVES if doubt else 0))
        waves /= np.sqrt(rng.chisquare(5, waves.shape[1]) / 5)
        heights = normal(2 * waves.shape[1], kernel.interplay / _N_WAVES)
        slopes, own = normal(linear.shape[1], 1), normal(n, kernel.roughness)
        slopes[:, :count] += kernel.slopes[:, None]
        prior = _waves(position, waves) @ heights + linear @ slopes + own
        seen = prior.reshape(n, k, count).swapaxes(0, 1).reshape(k * n, count)
        if doubt:
            noise = _cholesky(kernel.noise * self._observed.noise)
            seen = seen + doubt * noise @ rng.standard_normal(seen.shape)
        dual = self._solve(self._observed.effects[:, None] - seen).reshape(k, n, count)
        dual = (dual.swapaxes(0, 1) * root**2).reshape(n, -1)
        known = (prior + kernel.matrix @ dual).reshape(n, k, count)
        return Functions(kernel, waves, heights, slopes + linear.T @ dual, dual, known)

    def surprise(self) -> float:
        """The negative log marginal likelihood."""
        *_, residual, n_free = self._observed
        misfit = residual / self.kernel.noise + n_free * np.log(self.kernel.noise)
        return float(self._dual @ self._misfit + misfit + self.log_determinant) / 2

    def gradient(self) -> Floats:
        """Of the surprise, in the settings."""
        _, noise, residual, n_free = self._observed
        kernel, layout, (position, linear) = self.kernel, self.kernel.layout, self.kernel.known
        # The derivative in each entry of the covariance, and then of the kernel's matrix.
        whole = (_inverse_of(self._factor) - np.outer(self._dual, self._dual)) / 2
        parts = [s * whole[b, b] for b, s in zip(self._blocks(), self._scales, strict=True)]
        pull, curves = np.sum(parts, axis=0), linear[:, : len(layout.curve_owner)]
        slope = 2 * kernel.interplay * pull * kernel.slope
        by_position = slope.sum(axis=1) @ position**2 - (slope @ position * position).sum(axis=0)
        by_curve = (pull @ curves * curves).sum(axis=0)
        relevance = np.bincount(layout.position_owner, by_position)
        relevance += np.bincount(layout.curve_owner, by_curve)
        scales = (
            kernel.interplay * (np.vdot(pull, kernel.matern) + _JITTER * np.trace(pull)),
            by_curve.sum(),
            kernel.roughness * np.trace(pull),
            sum(np.vdot(part, kernel.matrix) for part in parts[1:]),
            kernel.noise * np.vdot(whole, noise) + (n_free - residual / kernel.noise) / 2,
        )
        return np.append(relevance, scales)

    def without(self, columns: list[int]) -> "Posterior":
        settings = self.kernel.settings.copy()
        settings[columns] = -100
        return Posterior(Kernel(self.kernel.layout, self.kernel.prior, settings), self._observed)

    def learnt(self, n_steps: int) -> Kernel:
        """With its settings moved towards their posterior mode."""
        layout, prior = self.kernel.layout, self.kernel.prior
        centre, spread = prior.of(layout)

        def loss(deviations: Floats) -> tuple[float, Floats]:
            tried = Posterior(Kernel(layout, prior, centre + spread * deviations), self._observed)
            value = tried.surprise() + tried.kernel.surprise
            return value, tried.gradient() * spread + deviations

        found = optimize.minimize(
            loss,
            self.kernel.deviations,
            jac=True,
            method="L-BFGS-B",
            bounds=optimize.Bounds(-_MAX_DEVIATIONS, _MAX_DEVIATIONS),
            options={"maxfun": n_steps, "maxiter": n_steps, "ftol": 1e-4},
        )
        settings, n = centre + spread * found.x, len(layout.names)
        if prior.at_least:
            settings[:n] += max(0, np.log(_TOTAL_RELEVANCE / np.exp(settings[:n]).sum()))
            settings[n:] = np.maximum(settings, centre)[n:]
        # They are stored as text, and a resumed study must go on from the very same.
        return Kernel(layout, prior, settings.round(3))

    def _blocks(self) -> list[slice]:
        n = len(self.kernel.matrix)
        return [slice(i * n, (i + 1) * n) for i in range(len(self._scales))]

    def _solve(self, right: Floats) -> Floats:
        return np.asarray(linalg.cho_solve((self._factor, True), right, check_finite=False))


class Functions(NamedTuple):
    """Several functions of a configuration. Their values are points x effects x functions."""

    kernel: Kernel
    waves: Floats
    heights: Floats
    slopes: Floats
    dual: Floats
    known: Floats
    """At the candidates, with what is each one's own and no neighbour shares."""

    def at(self, features: Features | None, which: Indices | None = None) -> Floats:
        """At the candidates if ``None``. ``which`` asks only one function for each point."""
        if features is None:
            return self.known
        position, linear = self.kernel.weighted(features)
        near = self.kernel.interplay * _matern(position, self.kernel.known[0])[0]
        values = near @ self.dual + linear @ self.slopes
        values += _waves(position, self.waves) @ self.heights
        values = values.reshape(len(position), *self.known.shape[1:])
        return values if which is None else np.take_along_axis(values, which[:, None, None], 2)


def _waves(position: Floats, frequencies: Floats) -> NDArray[Any]:
    phases = (position @ frequencies).astype(np.float32)
    return np.hstack([np.cos(phases), np.sin(phases)])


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


def inverse(matrix: Floats) -> tuple[Floats, float]:
    """With the logarithm of the matrix's determinant."""
    factor = _cholesky(matrix)
    return _inverse_of(factor), 2 * float(np.log(factor.diagonal()).sum())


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
