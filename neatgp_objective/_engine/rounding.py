"""Rounding fitted constants to 0, 1 and other simple numbers, where the data allow it.

The next constant to round is chosen as in Optimal Brain Surgeon (Hassibi and Stork, 1993): the
inverse of the normal matrix predicts the error once the other constants have made up for it.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from neatgp_objective._engine.jit import Entry, compiled, merged
from neatgp_objective._engine.least_squares import (
    LEAST_DAMPING,
    Solver,
    factorise,
    hold_signed_powers,
    linearise,
    minimise,
    solve,
    take_step,
)
from neatgp_objective._engine.tape import (
    COEFFICIENT,
    EXPONENT,
    FIXED,
    MOST_MULTIPLIED,
    ROLE,
    Sheet,
    Tape,
    add_in,
    fill,
    squared_error,
)

LARGEST_SIMPLE = 10.0  # simple numbers are the multiples of a half up to here
_REPAIR_STEPS = 10


class Effort(NamedTuple):
    n_steps: int  # of Levenberg-Marquardt
    tolerance: float
    round_below: float  # a fit with a larger error is not worth rounding
    price: float  # the rise in log(error + floor) that saving one node is worth
    floor: float
    real_exponents: bool  # whether a formula may keep them


@compiled
def _nodes_saved(role: int, target: float, real_exponents: bool) -> float:
    """About how much simpler the formula becomes. A fitted number counts as two nodes."""
    size = abs(target)
    if role == EXPONENT:
        saved = 5.0 if size == 0 else 3.0 if size == 1 else 2.0 if size in (0.5, 2.0) else 1.0
        return saved if real_exponents else saved + 1000.0
    if role == COEFFICIENT:
        return 5.0 if size == 0 else 3.0 if size == 1 else 0.5
    return 3.0 if size == 0 else 1.0 if size == 1 else 0.5


@compiled
def _predicted_rise(shift: float, inverse: float) -> float:
    """Nothing, where other constants can make up for this one and only the damping resists."""
    return shift * shift / max(inverse, 1e-3) if inverse < 1e-3 / LEAST_DAMPING else 0.0


@merged
def _round_some(
    tape: Tape, sheet: Sheet, solver: Solver, effort: Effort, most: int
) -> tuple[int, int, float]:
    """Round up to ``most`` constants by the linear model.

    Return their number, the edge of the first, and the nodes saved.
    """
    error = squared_error(tape, sheet) + effort.floor
    n = linearise(tape, sheet, solver)
    factorise(solver, n, LEAST_DAMPING)
    inverse, step, targets = solver.normal, solver.step, solver.gradient
    for j in range(n):
        fill(inverse[j, :n], 0.0)
        inverse[j, j], step[j], targets[j] = 1.0, 0.0, math.nan
        solve(solver, n, inverse[j])

    n_rounded, first, all_saved = 0, -1, 0.0
    while n_rounded < most:
        best, best_gain, best_target, best_shift, best_saved = -1, 0.0, 0.0, 0.0, 0.0
        for j in range(n):
            edge = solver.fitted[j]
            if solver.saved_roles[edge] < 0 or not math.isnan(targets[j]):
                continue
            role, value = tape.edges[edge, ROLE], tape.constants[edge] + step[j] / solver.lengths[j]
            for target in (0.0, math.copysign(1.0, value), np.rint(value), np.rint(2 * value) / 2):
                shift = (target - value) * solver.lengths[j]
                saved = _nodes_saved(role, target, effort.real_exponents)
                rise = _predicted_rise(shift, inverse[j, j])
                gain = effort.price * saved - math.log1p(rise / error)
                limit = MOST_MULTIPLIED if role == EXPONENT else LARGEST_SIMPLE
                if gain > best_gain and abs(target) <= limit:
                    best, best_gain, best_target = j, gain, target
                    best_shift, best_saved = shift, saved
        if best < 0:
            break
        pivot = max(inverse[best, best], 1e-3)
        error += _predicted_rise(best_shift, pivot)
        targets[best] = best_target
        add_in(inverse[best, :n], best_shift / pivot, step[:n])
        for j in range(n):
            if j != best:
                add_in(inverse[best, :n], -inverse[j, best] / pivot, inverse[j, :n])
        first = solver.fitted[best] if n_rounded == 0 else first
        n_rounded, all_saved = n_rounded + 1, all_saved + best_saved

    take_step(tape, solver, n)
    for j in range(n):
        if not math.isnan(targets[j]):
            tape.constants[solver.fitted[j]] = targets[j]
            tape.edges[solver.fitted[j], ROLE] = FIXED
    return n_rounded, first, all_saved


@merged
def _round(tape: Tape, sheet: Sheet, solver: Solver, effort: Effort, error: float) -> float:
    """Round many constants at once, and fewer whenever the prediction proves wrong."""
    roles, most = solver.saved_roles, len(tape.edges)  # a negative role: not to be tried again
    for edge in range(len(tape.edges)):
        roles[edge] = FIXED
    while True:
        for edge in range(len(tape.edges)):
            solver.saved_constants[edge] = tape.constants[edge]
            roles[edge] = roles[edge] if roles[edge] < 0 else tape.edges[edge, ROLE]
        n_rounded, first, saved = _round_some(tape, sheet, solver, effort, most)
        if n_rounded == 0:
            return error
        n_steps = min(effort.n_steps, _REPAIR_STEPS)
        new_error = minimise(tape, sheet, solver, n_steps, effort.tolerance)
        if math.log((new_error + effort.floor) / (error + effort.floor)) < effort.price * saved:
            error = new_error
            continue
        for edge in range(len(tape.edges)):
            tape.constants[edge] = solver.saved_constants[edge]
            tape.edges[edge, ROLE] = abs(roles[edge])
        most = max(1, n_rounded // 2)
        if n_rounded == 1:
            roles[first] = -roles[first]


@Entry
def fit_constants(tape: Tape, sheet: Sheet, solver: Solver, effort: Effort) -> float:
    """Fit and round the tape's constants in place, and return the mean squared error.

    With no steps, it leaves the values, the slopes and the Jacobian in the sheet instead.
    """
    hold_signed_powers(tape, sheet, solver)
    error = minimise(tape, sheet, solver, effort.n_steps, effort.tolerance)
    if effort.n_steps == 0:
        linearise(tape, sheet, solver)
    elif error < effort.round_below:
        error = _round(tape, sheet, solver, effort, error)
    return error
