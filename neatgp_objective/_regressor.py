from __future__ import annotations

import dataclasses
import math
import time
from collections.abc import Sequence
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.utils.validation import check_is_fitted, check_random_state, validate_data
from threadpoolctl import threadpool_limits

from neatgp_objective import _checks
from neatgp_objective._engine.forest import Prefix
from neatgp_objective._engine.jit import Floats
from neatgp_objective._engine.kernels import SQRT
from neatgp_objective._evolve import rmse, run_engine, summarise, tree_output
from neatgp_objective._formula import as_sympy, as_text
from neatgp_objective._primitives import FUNCTIONS, PAPER_FUNCTIONS, REGRESSOR_FUNCTIONS
from neatgp_objective._search.refinement import Strategy
from neatgp_objective._search.restarts import Budget, Search, compile_search
from neatgp_objective._search.scoring import Limits, surroundings
from neatgp_objective._search.text import TextWriter

_DEFAULT_MAX_SIZE = 50


@dataclasses.dataclass(frozen=True)
class Formula:
    """One entry of :attr:`NeatGPRegressor.front_`.

    Attributes:
        size: The number of nodes in its tree.
        train_rmse: Its training error, weighted like the fit.
        formula: Its text.
    """

    size: int
    train_rmse: float
    formula: str
    _prefix: Prefix = dataclasses.field(repr=False)
    _names: tuple[str, ...] = dataclasses.field(repr=False)

    def predict(self, X: ArrayLike) -> Floats:
        """Return the formula's value for each row of ``X``."""
        _check_column_order(X, self._names)
        return tree_output(self._prefix, _checks.checked_inputs(X, len(self._names)))

    def to_sympy(self, *, protected: bool = True) -> Any:
        """Like :meth:`NeatGPRegressor.to_sympy`."""
        return as_sympy(self._prefix, self._names, protected)


class NeatGPRegressor(RegressorMixin, BaseEstimator):  # type: ignore[misc]
    """Find a short formula that fits a table, as a scikit-learn estimator.

    Example:
        >>> X = np.random.default_rng(0).uniform(1, 5, (100, 2))
        >>> model = NeatGPRegressor(random_state=0).fit(X, 0.3 * X[:, 0] / X[:, 1] ** 2)
        >>> print(model.formula_)
        0.3 * x0 / x1**2

    Args:
        search: ``"refined"`` restarts neat-GP, refines its best trees with fitted constants, and
            chooses by accuracy and size together. ``"paper"`` is one run of :func:`evolve`.
        functions: Names as for :func:`evolve`. By default all but tan, min and max, or the paper's
            ten for ``"paper"``. A refined formula may always use add and mul.
        max_size: The most nodes in a formula; 50 by default.
        max_time: Seconds after which the search stops, not counting compilation.
        n_restarts: The most runs of neat-GP. The search ends sooner when the fit is exact, or when
            half this many in a row bring nothing.
        n_refinements: How many changed formulas are fitted after each run.
        linear_scaling: As for :func:`evolve`. By default on, or off for ``"paper"``.
        random_state: The same value gives the same formula on the same kind of processor, unless
            ``max_time`` cuts the search short.

    The other parameters are those of :func:`evolve`, and apply to each run.

    Attributes:
        formula_: The model as text, with a DataFrame's column labels and constants to six digits.
        size_: The number of nodes in the model's tree.
        front_: The most accurate formula found at each size, smallest first. Each has ``size``,
            ``train_rmse``, ``formula``, ``predict(X)`` and ``to_sympy()``.
        evolution_: An :class:`Evolution` with the model as a DEAP tree. Its ``mean_size`` and
            ``n_species`` are those of the last run.
    """

    _strategy = Strategy()

    def __init__(
        self,
        *,
        search: Literal["refined", "paper"] = "refined",
        functions: Sequence[str] | None = None,
        max_size: int | None = None,
        max_time: float | None = None,
        n_restarts: int = 30,
        n_refinements: int = 80,
        p_crossover: float = 0.7,
        beta: float = 0.5,
        h: float = 0.15,
        p_worst: float = 0.5,
        population_size: int = 100,
        n_generations: int = 100,
        crossover: Literal["subtree", "neat"] = "subtree",
        p_top_parent: float = 0.5,
        linear_scaling: bool | None = None,
        cache_mb: int = 192,
        random_state: int | np.random.RandomState | None = None,
    ) -> None:
        self.search = search
        self.functions = functions
        self.max_size = max_size
        self.max_time = max_time
        self.n_restarts = n_restarts
        self.n_refinements = n_refinements
        self.p_crossover = p_crossover
        self.beta = beta
        self.h = h
        self.p_worst = p_worst
        self.population_size = population_size
        self.n_generations = n_generations
        self.crossover = crossover
        self.p_top_parent = p_top_parent
        self.linear_scaling = linear_scaling
        self.cache_mb = cache_mb
        self.random_state = random_state

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Search for a formula. ``sample_weight`` multiplies each row's squared error."""
        options, labels = self._options(), list(getattr(X, "columns", ()))
        X, y = validate_data(self, _with_one_kind_of_label(X), y, dtype=np.float64, y_numeric=True)
        X, y = _checks.checked_data(X, y)
        self._names = _names(labels, X.shape[1])
        weights = None
        if sample_weight is not None:
            weights = _checks.checked_weights(sample_weight, len(y))
            X, y, weights = X[weights > 0], y[weights > 0], weights[weights > 0]
        seed = self.random_state
        if not isinstance(seed, int | np.integer):
            seed = check_random_state(seed).randint(2**31 - 1)
        seed = _checks.checked_count("random_state", seed, 0)
        fit = self._fit_paper if self.search == "paper" else self._fit_refined
        fit(X, y, weights, options, seed)
        self.size_ = len(self.evolution_._prefix)
        return self

    def _options(self) -> _checks.Options:
        if self.search not in ("refined", "paper"):
            raise ValueError(f"search must be 'refined' or 'paper', got {self.search!r}.")
        refined = self.search == "refined"
        if not refined and (self.max_size, self.max_time) != (None, None):
            raise ValueError("max_size and max_time need search='refined', which is the default.")
        functions = REGRESSOR_FUNCTIONS if refined else PAPER_FUNCTIONS
        return _checks.checked_options(
            p_crossover=self.p_crossover,
            beta=self.beta,
            h=self.h,
            p_worst=self.p_worst,
            population_size=self.population_size,
            n_generations=self.n_generations,
            functions=functions if self.functions is None else self.functions,
            crossover=self.crossover,
            p_top_parent=self.p_top_parent,
            linear_scaling=refined if self.linear_scaling is None else self.linear_scaling,
            cache_mb=self.cache_mb,
        )

    def _fit_paper(
        self, X: Floats, y: Floats, weights: Floats | None, options: _checks.Options, seed: int
    ) -> None:
        outcome = run_engine(X, y, weights, options, seed)
        self.evolution_ = summarise(outcome, X, y, weights, options)
        prefix, error = self.evolution_._prefix, self.evolution_.train_rmse
        self.formula_ = as_text(prefix, self._names)
        self.front_ = [Formula(len(prefix), error, self.formula_, prefix, self._names)]

    def _fit_refined(
        self, X: Floats, y: Floats, weights: Floats | None, options: _checks.Options, seed: int
    ) -> None:
        max_size = _DEFAULT_MAX_SIZE if self.max_size is None else self.max_size
        max_size = _checks.checked_count("max_size", max_size, 1)
        n_restarts = _checks.checked_count("n_restarts", self.n_restarts, 1)
        n_refinements = _checks.checked_count("n_refinements", self.n_refinements, 0)
        deadline = math.inf
        if self.max_time is not None:
            seconds = _checks.checked_seconds("max_time", self.max_time)
            compile_search(options)
            deadline = time.monotonic() + seconds

        data = _distinct_rows(X, y, weights)
        functions = {FUNCTIONS[name].symbol for name in options.functions}
        ranges = list(zip(X.min(axis=0).tolist(), X.max(axis=0).tolist(), strict=True))
        limits = Limits(functions, max_size, ranges, surroundings(data[0]))
        # The matrices are so small that further threads would only spin.
        with np.errstate(all="ignore"), threadpool_limits(1, user_api="blas"):
            search = Search(data, options, limits, self._strategy, seed)
            found = search.run(Budget(n_restarts, n_refinements, deadline))

        writer = TextWriter(self._names, ranges, SQRT in functions)
        self.front_ = []
        for scored in found.front:
            prefix = tuple(limits.tree(scored.formula))
            error = rmse(tree_output(prefix, X), y, weights)
            text = writer.sum(scored.formula)
            self.front_.append(Formula(scored.size, error, text, prefix, self._names))
        best = self.front_[found.front.index(found.best)]
        evolution = summarise(found.last_run, X, y, weights, options, best._prefix)
        self.evolution_ = dataclasses.replace(evolution, n_evaluations=found.n_evaluations)
        self.formula_ = best.formula

    def predict(self, X: ArrayLike) -> Floats:
        check_is_fitted(self, "evolution_")
        array = validate_data(self, _with_one_kind_of_label(X), dtype=np.float64, reset=False)
        _check_column_order(X, self._names)
        return self.evolution_.predict(array)

    def to_sympy(self, *, protected: bool = True) -> Any:
        """Return a SymPy expression that computes what :meth:`predict` does.

        Its symbols are ``sympy.Symbol(name)`` for the column names, or for ``x0``, ``x1``...

        Args:
            protected: Add ``0**Abs(u)`` to each divisor and each logarithm's argument ``u``, which
                turns an exact 0 into 1. Without it the expression is shorter, and undefined there.
        """
        check_is_fitted(self, "evolution_")
        return as_sympy(self.evolution_._prefix, self._names, protected)

    def __str__(self) -> str:
        return self.formula_ if hasattr(self, "formula_") else repr(self)

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "search" not in state:  # pickled by version 0.1
            names = _names(list(state.get("feature_names_in_", ())), state.get("n_features_in_", 0))
            state = {**vars(NeatGPRegressor(search="paper")), "_names": names, **state}
        super().__setstate__(state)


def _names(labels: Sequence[object], n_columns: int) -> tuple[str, ...]:
    """Column labels as text. Without labels, or with pandas' own 0, 1..., they are x0, x1..."""
    if all(isinstance(label, int) and 0 <= label < n_columns for label in labels):
        return tuple(f"x{label}" for label in labels or range(n_columns))
    return tuple(
        "_".join(filter(None, map(str, label))) if isinstance(label, tuple) else str(label)
        for label in labels
    )


def _with_one_kind_of_label(X: Any) -> Any:
    """scikit-learn refuses a DataFrame in which only some labels are plain strings."""
    labels = list(getattr(X, "columns", ()))
    mixed = len({type(label) is str for label in labels}) == 2
    return X.set_axis(list(_names(labels, len(labels))), axis=1) if mixed else X


def _check_column_order(X: object, names: tuple[str, ...]) -> None:
    given = _names(list(X.columns), len(names)) if hasattr(X, "columns") else names
    if given != names and sorted(given) == sorted(names):
        raise ValueError(f"The columns must be in the order of the fit, {names}, not {given}.")


def _distinct_rows(X: Floats, y: Floats, weights: Floats | None) -> tuple[Floats, Floats, Floats]:
    """Merge equal rows into one with their total weight: a copy is no new evidence."""
    rows, inverse = np.unique(np.column_stack([X, y]), axis=0, return_inverse=True)
    totals = np.bincount(inverse.ravel(), weights).astype(np.float64)
    return rows[:, :-1], rows[:, -1], totals / totals.max()
