"""Levenberg-Marquardt on the constants of a tape."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from neatgp_objective._engine.jit import Floats, Ints, compiled, merged
from neatgp_objective._engine.tape import (
    CHILD,
    EXPONENT,
    FIXED,
    OWNER,
    ROLE,
    Sheet,
    Tape,
    differentiate,
    dot,
    squared_error,
)

_FIRST_DAMPING, LEAST_DAMPING, _MOST_DAMPING = 1e-3, 1e-13, 1e3


class Solver(NamedTuple):
    """Scratch space. Constants are scaled so that each row of the Jacobian has length 1."""

    fitted: Ints  # the edges of the fitted constants, in the Jacobian's order
    places: Ints  # this and the next four: by edge
    saved_roles: Ints
    centres: Floats
    before_step: Floats
    saved_constants: Floats
    lengths: Floats  # this and the rest: by fitted constant
    gradient: Floats
    step: Floats
    normal: Floats
    cholesky: Floats


def new_solver(capacity: int) -> Solver:
    return Solver(
        *np.empty((3, capacity), np.int64),
        *np.empty((6, capacity)),
        *np.empty((2, capacity, capacity)),
    )


@merged
def hold_signed_powers(tape: Tape, sheet: Sheet, solver: Solver) -> None:
    """Fix whole exponents that cannot move smoothly: of a zero base, or odd of a negative one."""
    for edge in range(len(tape.edges)):
        solver.saved_roles[edge] = tape.edges[edge, ROLE]
        tape.edges[edge, ROLE] = FIXED
    squared_error(tape, sheet)
    for edge in range(len(tape.edges)):
        role, exponent = solver.saved_roles[edge], tape.constants[edge]
        n_signed = 0
        if role == EXPONENT and exponent == np.floor(exponent):
            base, odd = sheet.values[tape.edges[edge, CHILD]], int(exponent) & 1 == 1
            for i in range(len(base)):
                n_signed += (base[i] == 0.0) | (odd & (base[i] < 0.0))
        tape.edges[edge, ROLE] = FIXED if n_signed > 0 else role


@compiled
def linearise(tape: Tape, sheet: Sheet, solver: Solver) -> int:
    """After ``squared_error``, set up the normal equations, and return how many there are."""
    n = 0
    for edge in range(len(tape.edges)):
        if tape.edges[edge, ROLE] != FIXED:
            solver.fitted[n], solver.places[edge] = edge, n
            n += 1
    differentiate(tape, sheet, solver.places, solver.centres)
    for j in range(n):
        column = sheet.jacobian[j]
        length = math.sqrt(dot(column, column))
        solver.lengths[j] = length if length > 0.0 else 1e-150  # a constant without effect
        solver.gradient[j] = dot(column, sheet.residuals) / solver.lengths[j]
        for k in range(j):
            product = dot(column, sheet.jacobian[k])
            solver.normal[j, k] = product / (solver.lengths[j] * solver.lengths[k])
    return n


@compiled
def factorise(solver: Solver, n: int, damping: float) -> None:
    lower = solver.cholesky
    for j in range(n):
        for k in range(j):
            lower[j, k] = (solver.normal[j, k] - dot(lower[j, :k], lower[k, :k])) / lower[k, k]
        lower[j, j] = math.sqrt(max(1.0 + damping - dot(lower[j, :j], lower[j, :j]), damping))


@compiled
def solve(solver: Solver, n: int, x: Floats) -> None:
    """Replace a right-hand side by its solution."""
    lower = solver.cholesky
    for j in range(n):
        x[j] = (x[j] - dot(lower[j, :j], x[:j])) / lower[j, j]
    for j in range(n - 1, -1, -1):
        x[j] /= lower[j, j]
        for k in range(j):
            x[k] -= lower[j, k] * x[j]


@compiled
def take_step(tape: Tape, solver: Solver, n: int) -> None:
    for j in range(n):
        tape.constants[solver.fitted[j]] += solver.step[j] / solver.lengths[j]
    for j in range(n):
        edge = solver.fitted[j]
        shift = solver.centres[edge] * solver.step[j] / solver.lengths[j]
        if shift != 0.0:
            tape.constants[tape.edges[edge, OWNER]] *= math.exp(-shift)


@compiled
def minimise(tape: Tape, sheet: Sheet, solver: Solver, n_steps: int, tolerance: float) -> float:
    """Fit the constants, and return the error. Two steps that gain less than ``tolerance`` of it
    end the fit."""
    error, damping, n_slow, n = squared_error(tape, sheet), _FIRST_DAMPING, 0, -1
    for _ in range(n_steps):
        if n < 0 and 0.0 < error < math.inf:
            n = linearise(tape, sheet, solver)
        if n <= 0 or n_slow == 2 or damping > _MOST_DAMPING:
            break
        factorise(solver, n, damping)
        for j in range(n):
            solver.step[j] = solver.gradient[j]
        solve(solver, n, solver.step)
        for edge in range(len(tape.edges)):
            solver.before_step[edge] = tape.constants[edge]
        take_step(tape, solver, n)
        new_error = squared_error(tape, sheet)
        if new_error <= error:
            slow = new_error >= (1.0 - tolerance) * error  # perhaps only for the damping
            n_slow = n_slow + 1 if slow else 0
            error, damping, n = new_error, max(damping / (1000 if slow else 20), LEAST_DAMPING), -1
        else:
            damping *= 10
            for edge in range(len(tape.edges)):
                tape.constants[edge] = solver.before_step[edge]
    return error
