from __future__ import annotations

import dataclasses
import math
import numbers
import time
import warnings
from collections.abc import Iterable, Sequence
from typing import Any, Literal, Self

import numpy as np
from joblib import effective_n_jobs
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.parallel import Parallel, delayed
from sklearn.utils.validation import check_is_fitted, check_random_state, validate_data
from tqdm.auto import tqdm

from neatgp_objective import _checks
from neatgp_objective._columns import Names, check_names, default_names, names_of, with_text_labels
from neatgp_objective._engine.forest import Prefix
from neatgp_objective._engine.jit import Floats
from neatgp_objective._evolve import (
    Evolution,
    functions_for,
    rmse,
    run_engine,
    summarise,
    tree_output,
)
from neatgp_objective._formula import as_sympy, as_text
from neatgp_objective._primitives import PAPER_FUNCTIONS, REGRESSOR_FUNCTIONS
from neatgp_objective._search.evolution import Harvest, Plan, one_thread, run
from neatgp_objective._search.front import Front
from neatgp_objective._search.noise import LOSSES, SQUARED
from neatgp_objective._search.restarts import Budget, Search, compile_search
from neatgp_objective._search.table import Rows, distinct_rows
from neatgp_objective._search.text import text_of


@dataclasses.dataclass(frozen=True)
class Formula:
    """One entry of :attr:`NeatGPRegressor.front_`.

    Attributes:
        size: The number of nodes in its tree.
        train_rmse: Its training error, under ``sample_weight`` if there was one.
        formula: Its text.
    """

    size: int
    train_rmse: float
    formula: str
    _prefix: Prefix = dataclasses.field(repr=False)
    _names: Names = dataclasses.field(repr=False)
    _has_names: bool = dataclasses.field(default=False, repr=False)

    def predict(self, X: ArrayLike) -> Floats:
        """Return the formula's value for each row of ``X``."""
        check_names(X, self._names if self._has_names else None, len(self._names))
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
        search: ``"refined"`` evolves formulas whose constants are fitted, and chooses by accuracy
            and size together. ``"paper"`` is one run of :func:`evolve`.
        loss: ``"squared"`` errors, errors ``"relative"`` to the prediction, or ``"robust"`` ones
            that leave out outliers. ``"auto"`` takes squared errors unless the data clearly call
            for another.
        functions: Names as for :func:`evolve`. By default all but tan, min and max, or the paper's
            ten for ``"paper"``. A refined formula may always use add and mul.
        max_size: The most nodes in a formula. By default 50, or 25 more than the best linear
            model has. The fit warns if a larger formula is clearly better.
        max_time: Seconds after which the search stops, not counting compilation.
        n_restarts: The most runs of neat-GP. The search ends sooner when the fit is exact, or when
            a third of them in a row bring nothing.
        n_refinements: The most attempts to shorten the best formula after each run.
        n_jobs: The number of processes that share the runs, as in scikit-learn. It never changes
            the result.
        verbose: Above 0, show a progress bar.
        linear_scaling: As for :func:`evolve`. By default on, or off for ``"paper"``.
        random_state: The same value gives the same formula on the same kind of processor, unless
            ``max_time`` cuts the search short.

    The other parameters are those of :func:`evolve`, and apply to each run.

    Attributes:
        formula_: The model as text, in the table's column names. Its constants are the model's
            own, to the last digit.
        loss_: The loss that the model minimises.
        size_: The number of nodes in the model's tree.
        front_: The most accurate formula found at each size, smallest first. Each has ``size``,
            ``train_rmse``, ``formula``, ``predict(X)`` and ``to_sympy()``.
        evolution_: An :class:`Evolution` with the model as a DEAP tree. Its ``mean_size`` and
            ``n_species`` are those of the last run.
    """

    def __init__(
        self,
        *,
        search: Literal["refined", "paper"] = "refined",
        loss: Literal["auto", "squared", "relative", "robust"] = "auto",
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
        n_jobs: int | None = None,
        verbose: int = 0,
        random_state: int | np.random.RandomState | None = None,
    ) -> None:
        self.search = search
        self.loss = loss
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
        self.n_jobs = n_jobs
        self.verbose = verbose
        self.random_state = random_state

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Search for a formula. ``sample_weight`` multiplies each row's squared error."""
        options, names = self._options(), names_of(X)
        _checks.refuse_dates(X)
        X, y = validate_data(self, _with_one_kind_of_label(X), y, dtype=np.float64, y_numeric=True)
        X, y = _checks.checked_data(X, y)
        self._names = names or default_names(X.shape[1])
        weights = None
        if sample_weight is not None:
            weights = _checks.checked_weights(sample_weight, len(y))
            X, y, weights = X[weights > 0], y[weights > 0], weights[weights > 0]
        seed = self.random_state
        if not isinstance(seed, int | np.integer):
            seed = check_random_state(seed).randint(2**31 - 1)
        seed = _checks.checked_count("random_state", seed, 0)
        fit = self._fit_paper if self.search == "paper" else self._fit_refined
        fit(X, y, weights, options, seed, names)
        self.size_ = len(self.evolution_._prefix)
        return self

    def _options(self) -> _checks.Options:
        if self.search not in ("refined", "paper"):
            raise ValueError(f"search must be 'refined' or 'paper', got {self.search!r}.")
        refined = self.search == "refined"
        if self.loss not in ("auto", *LOSSES):
            raise ValueError(
                f"loss must be 'auto', 'squared', 'relative' or 'robust', got {self.loss!r}."
            )
        if not refined and self.loss not in ("auto", SQUARED):
            raise ValueError(f"loss={self.loss!r} needs search='refined', which is the default.")
        if not isinstance(self.n_jobs, numbers.Integral | None) or self.n_jobs == 0:
            raise ValueError(
                f"n_jobs must be None or an integer other than 0, got {self.n_jobs!r}."
            )
        if not isinstance(self.verbose, bool):
            _checks.checked_count("verbose", self.verbose, 0)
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
        self,
        X: Floats,
        y: Floats,
        weights: Floats | None,
        options: _checks.Options,
        seed: int,
        names: Names | None,
    ) -> None:
        outcome = run_engine(X, y, weights, options, seed)
        self.evolution_ = summarise(outcome, X, y, weights, options, names)
        prefix, error = self.evolution_._prefix, self.evolution_.train_rmse
        self.formula_, self.loss_ = as_text(prefix, self._names, X), SQUARED
        self.front_ = [Formula(len(prefix), error, self.formula_, prefix, self._names, bool(names))]

    def _fit_refined(
        self,
        X: Floats,
        y: Floats,
        weights: Floats | None,
        options: _checks.Options,
        seed: int,
        names: Names | None,
    ) -> None:
        with np.errstate(all="ignore"), one_thread():
            search, harvests = self._search(distinct_rows(X, y, weights), options, seed)
            front, self.loss_ = search.fronts.leader, search.fronts.loss
            self.front_, best = self._entries(front, X, y, weights, bool(names))
        self.formula_ = best.formula
        self.evolution_ = Evolution(
            train_rmse=best.train_rmse,
            mean_size=harvests[-1].mean_size,
            n_species=harvests[-1].n_species,
            n_evaluations=sum(harvest.n_evaluations for harvest in harvests),
            _prefix=best._prefix,
            _functions=functions_for(best._prefix, options),
            _n_inputs=X.shape[1],
            _n_nodes_evaluated=0,
            _names=names,
        )
        if larger := front.too_large():
            scores = [1 - scored.error / front.variance for scored in (front.best(), larger)]
            warnings.warn(
                f"The model needs more nodes than max_size={front.limits.max_size}: it has a "
                f"training R^2 of {scores[0]:.6g}, and a formula of {larger.size} nodes has "
                f"{scores[1]:.6g}. Raise max_size to at least {larger.size}.",
                ConvergenceWarning,
                stacklevel=3,
            )

    def _search(
        self, rows: Rows, options: _checks.Options, seed: int
    ) -> tuple[Search, list[Harvest]]:
        max_size = self.max_size
        if max_size is not None:
            max_size = _checks.checked_count("max_size", max_size, 1)
        n_restarts = _checks.checked_count("n_restarts", self.n_restarts, 1)
        n_refinements = _checks.checked_count("n_refinements", self.n_refinements, 0)
        deadline = math.inf
        if self.max_time is not None:
            seconds = _checks.checked_seconds("max_time", self.max_time)
            compile_search(options)
            deadline = time.time() + seconds

        search, harvests = Search(rows, options, self.loss, max_size, seed), []
        with tqdm(total=n_restarts, unit="run", disable=not self.verbose) as bar:
            for harvest in search.runs(Budget(n_restarts, n_refinements, deadline), self._make):
                harvests.append(harvest)
                front = search.fronts.leader
                best = front.best()
                r2 = 1 - best.error / (front.variance or 1.0)
                bar.set_postfix_str(f"{best.size} nodes, R^2 {r2:.6f}, {search.fronts.loss}", False)
                bar.update()
            bar.total = len(harvests)
        return search, harvests

    def _make(self, plans: list[Plan]) -> Iterable[Harvest]:
        """In one process the runs are made on demand, which spares those after an exact fit."""
        if effective_n_jobs(self.n_jobs) == 1:
            return map(run, plans)
        return list(Parallel(self.n_jobs)(delayed(run)(plan) for plan in plans))

    def _entries(
        self, front: Front, X: Floats, y: Floats, weights: Floats | None, has_names: bool
    ) -> tuple[list[Formula], Formula]:
        """Ever larger and more accurate formulas, and the model among them.

        Those that beat it, or each other, only by a pole or by overfitting are left out.
        """
        entries: list[Formula] = []
        for scored in sorted(front.members, key=front.score):
            if scored.size > front.limits.max_size:
                continue
            formula = front.with_fewest_digits(scored)
            prefix = tuple(front.limits.tree(formula))
            error = rmse(tree_output(prefix, X), y, weights)
            if all((len(prefix) - e.size) * (error - e.train_rmse) < 0 for e in entries):
                text = text_of(formula, self._names, front.limits)
                entries.append(Formula(len(prefix), error, text, prefix, self._names, has_names))
        return sorted(entries, key=lambda entry: entry.size), entries[0]

    def predict(self, X: ArrayLike) -> Floats:
        check_is_fitted(self, "evolution_")
        check_names(X, self.evolution_._names, self.n_features_in_)
        _checks.refuse_dates(X)
        array = validate_data(self, _with_one_kind_of_label(X), dtype=np.float64, reset=False)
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
        """Fill in what a model that was stored by an earlier version lacks."""
        if "loss" not in state:
            state = {**vars(NeatGPRegressor(search="paper", loss="squared")), **state}
        if "evolution_" in state and "loss_" not in state:
            default = default_names(state["n_features_in_"])
            names = state.setdefault("_names", tuple(state.get("feature_names_in_", default)))
            state["loss_"] = SQUARED
            if names != default:
                state["evolution_"] = dataclasses.replace(state["evolution_"], _names=names)
                entries = state.get("front_", ())
                state["front_"] = [dataclasses.replace(e, _has_names=True) for e in entries]
        super().__setstate__(state)


def _with_one_kind_of_label(X: Any) -> Any:
    """scikit-learn refuses a DataFrame in which only some labels are plain strings."""
    mixed = len({type(label) is str for label in getattr(X, "columns", ())}) == 2
    return with_text_labels(X) if mixed else X
