"""Fitting a formula's constants to some rows, through the compiled tape."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from neatgp_objective._engine import tape as tapes
from neatgp_objective._engine.jit import Floats, Ints
from neatgp_objective._engine.kernels import ABS, ADD, LOG, MUL, N_FUNCTIONS, POW, TAN
from neatgp_objective._engine.least_squares import new_solver
from neatgp_objective._engine.rounding import Effort, fit_constants
from neatgp_objective._engine.tape import COEFFICIENT, EXPONENT, FIXED, OFFSET, Sheet, Tape
from neatgp_objective._search.expression import (
    BRACKETS,
    Base,
    Path,
    Sum,
    Term,
    call,
    is_simple,
    terms_of,
)

_NO_STEPS = Effort(0, 0.0, 0.0, 0.0, 0.0, True)


class Freedom(NamedTuple):
    """Which constants a fit may move, besides those that are not simple numbers."""

    coefficients: bool = False
    exponents: bool = False
    # Inputs that a term may gain as factors. They start with an exponent of 0.
    new_inputs: Callable[[Term], Sequence[Base]] | None = None


class Site(NamedTuple):
    """A term, and how it acts on the formula's weighted output."""

    path: Path
    siblings: Sum
    index: int  # type: ignore[assignment]
    values: Floats
    slope: Floats  # of the output, by the term's value
    base_values: Floats  # a row for each factor

    @property
    def term(self) -> Term:
        return self.siblings[self.index]

    def replaced_by(self, *terms: Term) -> Sum:
        return (*self.siblings[: self.index], *terms, *self.siblings[self.index + 1 :])


class Linearisation(NamedTuple):
    sites: list[Site]
    whole_sums: list[Site]  # each sum of several terms, as if it were one term in brackets
    residuals: Floats
    reachable: Floats  # orthonormal rows: the changes of output that the constants can make


class Measure(NamedTuple):
    error: float  # the weighted mean square
    has_pole: bool  # between two of the rows


class _Recording:
    """A formula as a tape, from which it can be read back with new constants."""

    def __init__(self, formula: Sum, n_inputs: int, freedom: Freedom) -> None:
        self._n_inputs, self._freedom = n_inputs, freedom
        self._nodes: list[int] = []
        self._edges: list[int] = []
        self._constants: list[float] = []
        self.divisors: list[int] = []  # this and the next two: rows of the sheet
        self.tangents: list[int] = []
        self.powers: list[list[int]] = []
        self._sum(formula, False)
        self.tape = Tape(
            np.array(self._nodes, np.int64).reshape(-1, 3),
            np.array(self._edges, np.int64).reshape(-1, 3),
            np.array(self._constants, np.float64),
        )

    def _node(self, function: int, first_edge: int) -> int:
        self._nodes += function, first_edge, len(self._constants)
        return self._n_inputs + len(self._nodes) // 3 - 1

    def _sum(self, formula: Sum, in_brackets: bool) -> int:
        # Whatever scales all the terms in brackets can be done outside, so the first stays put.
        held = [in_brackets and i == 0 for i in range(len(formula))]
        products = [self._product(term, hold) for term, hold in zip(formula, held, strict=True)]
        first = len(self._constants)
        for (coefficient, factors), hold, (row, start, end) in zip(
            formula, held, products, strict=True
        ):
            fitted = not hold and (self._freedom.coefficients or not is_simple(coefficient))
            for edge in range(start, end):
                self._edges[3 * edge + tapes.OWNER] = len(self._constants)
            self._edges += row, (COEFFICIENT if factors else OFFSET) if fitted else FIXED, 0
            self._constants.append(coefficient)
        return self._node(ADD, first)

    def _product(self, term: Term, hold: bool) -> tuple[int, int, int]:
        factors, (_, exponents, new_inputs) = term.factors, self._freedom
        if new_inputs is not None and not hold:
            present = {base.symbol for base, _ in factors}
            factors += tuple((b, 0.0) for b in new_inputs(term) if b.symbol not in present)
        rows = [self._base(b) if b.arguments else b.symbol - N_FUNCTIONS for b, _ in factors]
        first = len(self._constants)
        for row, (base, exponent) in zip(rows, factors, strict=True):
            if exponent < 0:  # the row before a function's is that of its argument
                self.divisors.append(row - (base.symbol == ABS))
            fitted = (exponents and not hold) or not is_simple(exponent)
            self._edges += row, EXPONENT if fitted else FIXED, 0
            self._constants.append(exponent)
        return self._node(MUL, first), first, len(self._constants)

    def _base(self, base: Base) -> int:
        rows = [self._sum(argument, base.symbol == BRACKETS) for argument in base.arguments]
        if base.symbol == BRACKETS:
            return rows[0]
        if base.symbol == POW:
            self.powers.append(rows)
        elif base.symbol in (LOG, TAN):
            (self.divisors if base.symbol == LOG else self.tangents).append(rows[0])
        first = len(self._constants)
        for row in rows:
            self._edges += row, FIXED, 0
            self._constants.append(1.0)
        return self._node(base.symbol, first)

    def read(self) -> Sum:
        constants, children = self.tape.constants.tolist(), self._edges[tapes.CHILD :: 3]
        bases: dict[int, Base] = {}  # this and the next: by row of the sheet
        products: dict[int, tuple[tuple[Base, float], ...]] = {}
        for row, (function, first, end) in enumerate(self.tape.nodes.tolist(), self._n_inputs):
            edges = zip(children[first:end], constants[first:end], strict=True)
            if function == MUL:
                products[row] = tuple(
                    (bases.get(child) or Base(N_FUNCTIONS + child), e) for child, e in edges if e
                )
            elif function == ADD:
                bases[row] = Base(BRACKETS, (tuple(Term(c, products[k]) for k, c in edges),))
            else:
                bases[row] = Base(function, tuple(bases[k].arguments[0] for k, _ in edges))
        return bases[row].arguments[0]


class Fitter:
    """Holds some rows of the training data."""

    def __init__(self, X: Floats, y: Floats, weights: Floats) -> None:
        self.X, self.y, self.weights = X, y, weights / weights.sum()
        self._allocate(64)

    def _allocate(self, capacity: int) -> None:
        n_rows, n_inputs = self.X.shape
        values, logs, slopes = np.empty((3, n_inputs + capacity, n_rows))
        values[:n_inputs] = self.X.T
        logs[:n_inputs] = tapes.LOG_OF_ZERO
        np.log(np.abs(self.X.T), out=logs[:n_inputs], where=self.X.T != 0)
        self._solver = new_solver(capacity)
        self._sheet = Sheet(
            n_inputs,
            np.array(self.y),
            np.sqrt(self.weights),
            values,
            logs,
            slopes,
            jacobian=np.empty((capacity, n_rows)),
            residuals=np.empty(n_rows),
            spare=np.empty((2, n_rows)),
        )

    def _run(self, formula: Sum, freedom: Freedom, effort: Effort) -> tuple[_Recording, float]:
        recording = _Recording(formula, self._sheet.n_inputs, freedom)
        needed = len(recording.tape.edges) + 1  # each node but the root is some edge's child
        if needed > len(self._solver.fitted):
            self._allocate(2 * needed)
        return recording, fit_constants(recording.tape, self._sheet, self._solver, effort)

    def fit(self, formula: Sum, freedom: Freedom, effort: Effort) -> tuple[Sum, float]:
        """Return the formula with fitted constants, and its weighted mean squared error."""
        recording, error = self._run(formula, freedom, effort)
        return (recording.read(), error) if error < math.inf else (formula, error)

    def fit_if_promising(
        self, formula: Sum, freedom: Freedom, effort: Effort, is_new: Callable[[float], bool]
    ) -> Sum | None:
        """Like :meth:`fit`, but spare the reading of a formula whose error is large or known."""
        recording, error = self._run(formula, freedom, effort)
        return recording.read() if error < effort.round_below and is_new(error) else None

    def measure(self, formula: Sum) -> Measure:
        """The error is infinite if a row needs the engine's protection at zero, which the
        formula's text would lack."""
        recording, error = self._run(formula, Freedom(), _NO_STEPS)
        values = self._sheet.values
        rows = recording.divisors + [a for a, b in recording.powers if values[b].min() < 0]
        has_pole = False
        if rows:
            divisors = values[rows]
            if not divisors.all():
                return Measure(math.inf, True)
            has_pole = bool((divisors.min(axis=1) * divisors.max(axis=1) < 0).any())
        has_pole |= any(np.ptp(np.rint(values[row] / math.pi)) > 0 for row in recording.tangents)
        return Measure(error, has_pole)

    def output(self, formula: Sum) -> Floats:
        recording, _ = self._run(formula, Freedom(), _NO_STEPS)
        output: Floats = self._sheet.values[self._sheet.n_inputs + len(recording.tape.nodes) - 1]
        return output.copy()

    def linearise(self, formula: Sum, freedom: Freedom) -> Linearisation:
        (nodes, edges, _), sheet = self._run(formula, freedom, _NO_STEPS)[0].tape, self._sheet
        products = np.flatnonzero(nodes[:, tapes.FUNCTION] == MUL).tolist()
        sites = []
        for node, (path, siblings, index) in zip(products, terms_of(formula), strict=True):
            coefficient, factors = siblings[index]
            row, first = sheet.n_inputs + node, nodes[node, tapes.FIRST_EDGE]
            values, slope = coefficient * sheet.values[row], sheet.slopes[row] / (coefficient or 1)
            base_values = sheet.values[edges[first : first + len(factors), tapes.CHILD]]
            sites.append(Site(path, siblings, index, values, slope, base_values))

        whole_sums = []
        for path, siblings, index, _, slope, _ in sites:
            if index == 1:
                total = np.sum([site.values for site in sites if site.path == path], axis=0)
                term = Term(1.0, ((call(BRACKETS, *siblings), 1.0),))
                whole_sums.append(Site(path, (term,), 0, total, slope, total[None]))

        return Linearisation(sites, whole_sums, sheet.residuals.copy(), self._reachable(edges))

    def leverages(self, formula: Sum) -> tuple[Floats, Floats]:
        """Return the weighted residuals, and how much each row's target moves its own output."""
        edges = self._run(formula, Freedom(True), _NO_STEPS)[0].tape.edges
        return self._sheet.residuals.copy(), np.sum(self._reachable(edges) ** 2, axis=0)

    def _reachable(self, edges: Ints) -> Floats:
        n = np.count_nonzero(edges[:, tapes.ROLE])
        jacobian = self._sheet.jacobian[:n] / self._solver.lengths[:n, None]
        jacobian = jacobian[np.isfinite(jacobian).all(axis=1)]
        sizes, directions = np.linalg.eigh(jacobian @ jacobian.T)
        kept = sizes > 1e-12
        return np.asarray((directions[:, kept] / np.sqrt(sizes[kept])).T @ jacobian)
