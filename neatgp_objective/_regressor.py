from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.utils.validation import check_is_fitted, check_random_state, validate_data

from neatgp_objective._engine.jit import Floats
from neatgp_objective._evolve import evolve
from neatgp_objective._formula import as_sympy, as_text
from neatgp_objective._primitives import PAPER_FUNCTIONS


class NeatGPRegressor(RegressorMixin, BaseEstimator):  # type: ignore[misc]
    """Symbolic regression by neat-GP, as a scikit-learn estimator.

    Example:
        >>> X = np.random.default_rng(0).uniform(-1, 1, (50, 2))
        >>> model = NeatGPRegressor(random_state=0).fit(X, X[:, 0] * X[:, 1])
        >>> print(model.formula_)
        x0 * x1

    The parameters are those of :func:`evolve`, with ``random_state`` in place of ``seed``. Turn on
    ``linear_scaling`` for a target that is far from zero or far from unit size.

    Attributes:
        formula_: The model as text, with a DataFrame's column names. Constants are rounded, and
            the text does not show that ``a / 0`` is ``a`` and ``log(0)`` is 0.
        evolution_: The :class:`Evolution` of the fit, which has the model as a DEAP tree.
    """

    def __init__(
        self,
        *,
        p_crossover: float = 0.7,
        beta: float = 0.5,
        h: float = 0.15,
        p_worst: float = 0.5,
        population_size: int = 100,
        n_generations: int = 100,
        functions: Sequence[str] = PAPER_FUNCTIONS,
        crossover: Literal["subtree", "neat"] = "subtree",
        p_top_parent: float = 0.5,
        linear_scaling: bool = False,
        cache_mb: int = 192,
        random_state: int | np.random.RandomState | None = None,
    ) -> None:
        self.p_crossover = p_crossover
        self.beta = beta
        self.h = h
        self.p_worst = p_worst
        self.population_size = population_size
        self.n_generations = n_generations
        self.functions = functions
        self.crossover = crossover
        self.p_top_parent = p_top_parent
        self.linear_scaling = linear_scaling
        self.cache_mb = cache_mb
        self.random_state = random_state

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        X, y = validate_data(self, X, y, dtype=np.float64, y_numeric=True)
        options = self.get_params()
        seed = options.pop("random_state")
        if not isinstance(seed, int | np.integer):
            seed = check_random_state(seed).randint(2**31 - 1)
        self.evolution_ = evolve(X, y, seed=seed, **options)
        self.formula_ = as_text(self.evolution_._prefix, self._column_names())
        return self

    def predict(self, X: ArrayLike) -> Floats:
        check_is_fitted(self, "evolution_")
        return self.evolution_.predict(validate_data(self, X, dtype=np.float64, reset=False))

    def to_sympy(self, *, protected: bool = True) -> Any:
        """Return a SymPy expression that computes what :meth:`predict` does.

        Its symbols are ``sympy.Symbol(name)`` for the column names, or for ``x0``, ``x1``...

        Args:
            protected: Add ``0**Abs(u)`` to each divisor and each logarithm's argument ``u``, which
                turns an exact 0 into 1. Without it the expression is shorter, and undefined there.
        """
        check_is_fitted(self, "evolution_")
        return as_sympy(self.evolution_._prefix, self._column_names(), protected)

    def __str__(self) -> str:
        return self.formula_ if hasattr(self, "formula_") else repr(self)

    def _column_names(self) -> list[str]:
        unnamed = [f"x{column}" for column in range(self.n_features_in_)]
        return list(getattr(self, "feature_names_in_", unnamed))
