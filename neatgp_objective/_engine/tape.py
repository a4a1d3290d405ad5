"""The value of a formula on every row, and its derivatives by its constants.

A tape lists a formula's nodes, children first. Each edge to a child carries one constant: a
coefficient under a sum, and an exponent under a product. An exponent that is not a whole number
applies to the absolute value of its base.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from neatgp_objective._engine import kernels
from neatgp_objective._engine.jit import Floats, Ints, compiled, inlined, merged, reordered
from neatgp_objective._engine.kernels import ADD, MUL, apply

# Columns of Tape.nodes. The function is ADD for a sum and MUL for a product, of any length.
FUNCTION, FIRST_EDGE, END_EDGE = range(3)
# Columns of Tape.edges. OWNER is, for an exponent, the edge of its product's coefficient.
CHILD, ROLE, OWNER = range(3)
# Roles. All but the first are fitted.
FIXED, EXPONENT, COEFFICIENT, OFFSET = range(4)

MOST_MULTIPLIED = 8  # larger exponents go through logarithms
LOG_OF_ZERO = -1e30  # finite, so that 0 * log(0) is 0

_ROUNDER = 1.5 * 2.0**52  # as in `kernels`
_LN2_HIGH, _LN2_LOW = 0.6931471803691238, 1.9082149292705877e-10
_EXP_SERIES = tuple(1 / math.factorial(k) for k in range(12, -1, -1))


class Tape(NamedTuple):
    nodes: Ints
    edges: Ints
    constants: Floats  # by edge


class Sheet(NamedTuple):
    """Training rows, and room to compute on them. Each matrix has a column for each row."""

    n_inputs: int
    y: Floats
    root_weights: Floats  # their squares sum to 1
    values: Floats  # this and the next two: by input, and then by node
    logs: Floats  # of absolute values
    slopes: Floats  # the derivative of the weighted output by this value
    jacobian: Floats  # by fitted constant
    residuals: Floats  # weighted
    spare: Floats  # two vectors


@reordered
def dot(a: Floats, b: Floats) -> float:
    total = 0.0
    for i in range(len(a)):
        total += a[i] * b[i]
    return total


@compiled
def _multiply(a: Floats, b: Floats, out: Floats) -> None:
    for i in range(len(out)):
        out[i] = a[i] * b[i]


@compiled
def _scale(a: Floats, factor: float, out: Floats) -> None:
    for i in range(len(out)):
        out[i] = factor * a[i]


@compiled
def _multiply_in(a: Floats, out: Floats) -> None:
    for i in range(len(out)):
        out[i] *= a[i]


@compiled
def add_in(a: Floats, factor: float, out: Floats) -> None:
    for i in range(len(out)):
        out[i] += factor * a[i]


@compiled
def fill(out: Floats, value: float) -> None:
    for i in range(len(out)):
        out[i] = value


@reordered
def _exp_near_zero(r: float) -> float:
    value = 0.0
    for coefficient in _EXP_SERIES:
        value = value * r + coefficient
    return value


@compiled
def _exp(x: Floats, out: Floats) -> None:
    """Vectorised, unlike libm's, which `evolve` keeps so that its seeds give the same runs."""
    for i in range(len(out)):
        rounded = x[i] * (1 / math.log(2.0)) + _ROUNDER
        k = rounded - _ROUNDER
        power = np.int64((np.float64(rounded).view(np.int64) + 1023) << 52).view(np.float64)
        value = power * _exp_near_zero((x[i] - k * _LN2_HIGH) - k * _LN2_LOW)
        out[i] = 0.0 if x[i] < -708.0 else (math.inf if x[i] > 709.0 else value)


@merged
def _product(tape: Tape, sheet: Sheet, node: int, out: Floats) -> None:
    log_sum, power = sheet.spare[0], sheet.spare[1]
    fill(out, 1.0)
    any_logs = False
    for edge in range(tape.nodes[node, FIRST_EDGE], tape.nodes[node, END_EDGE]):
        child, exponent = tape.edges[edge, CHILD], tape.constants[edge]
        base, logs = sheet.values[child], sheet.logs[child]
        whole = exponent == np.floor(exponent) and abs(exponent) <= MOST_MULTIPLIED
        if whole and tape.edges[edge, ROLE] == FIXED:
            if exponent < 0:
                for i in range(len(out)):
                    power[i] = 1.0 / base[i]
            for _ in range(int(abs(exponent))):
                _multiply_in(power if exponent < 0 else base, out)
            continue
        if child >= sheet.n_inputs:
            apply(np.int64(kernels.LOG), base, base, logs)  # type: ignore[arg-type]
            for i in range(len(out)):
                logs[i] = logs[i] if base[i] != 0.0 else LOG_OF_ZERO
        if not any_logs:
            fill(log_sum, 0.0)
        any_logs = True
        add_in(logs, exponent, log_sum)
    if any_logs:
        _exp(log_sum, power)
        _multiply_in(power, out)


@compiled
def squared_error(tape: Tape, sheet: Sheet) -> float:
    """Fill in the values and the residuals. Return their weighted mean square, or infinity."""
    for node in range(len(tape.nodes)):
        function, out = tape.nodes[node, FUNCTION], sheet.values[sheet.n_inputs + node]
        first, end = tape.nodes[node, FIRST_EDGE], tape.nodes[node, END_EDGE]
        if function == MUL:
            _product(tape, sheet, node, out)
        elif function == ADD:
            fill(out, 0.0)
            for edge in range(first, end):
                add_in(sheet.values[tape.edges[edge, CHILD]], tape.constants[edge], out)
        elif function == kernels.EXP:
            _exp(sheet.values[tape.edges[first, CHILD]], out)
        else:
            a, b = tape.edges[first, CHILD], tape.edges[end - 1, CHILD]
            apply(function, sheet.values[a], sheet.values[b], out)
    output, residuals = sheet.values[sheet.n_inputs + len(tape.nodes) - 1], sheet.residuals
    for i in range(len(residuals)):
        residuals[i] = sheet.root_weights[i] * (sheet.y[i] - output[i])
    error = dot(residuals, residuals)
    return error if error < math.inf else math.inf


@inlined
def _over(a: float, b: float) -> float:
    return a / b if b != 0.0 else 0.0


@merged
def _derivative(function: int, second: bool, a: Floats, b: Floats, f: Floats, out: Floats) -> None:
    """The derivative of ``f = function(a, b)`` by ``a``, or by ``b`` if ``second``."""
    if function in (kernels.SIN, kernels.COS):
        apply(kernels.SIN + kernels.COS - function, a, a, out)
        for i in range(len(out)):
            out[i] = out[i] if function == kernels.SIN else -out[i]
    elif function == kernels.EXP:
        _scale(f, 1.0, out)
    elif function in (kernels.TAN, kernels.TANH):
        for i in range(len(out)):
            out[i] = 1.0 + (f[i] if function == kernels.TAN else -f[i]) * f[i]
    elif function == kernels.POW:
        for i in range(len(out)):
            by_b = f[i] * math.log(abs(a[i])) if a[i] != 0.0 else 0.0
            out[i] = by_b if second else _over(f[i] * b[i], a[i])
    elif function in (kernels.LOG, kernels.ABS):
        for i in range(len(out)):
            out[i] = _over(1.0 if function == kernels.LOG else f[i], a[i])
    else:
        for i in range(len(out)):
            out[i] = (f[i] == a[i]) != second


@merged
def differentiate(tape: Tape, sheet: Sheet, places: Ints, centres: Floats) -> None:
    """After :func:`squared_error`, fill in the slopes and row ``places[edge]`` of the Jacobian.

    An exponent is taken to move together with its coefficient, so that their term keeps its value
    where the base's logarithm is ``centres[edge]``. Apart, the two lie in a narrow, bent valley.
    """
    values, slopes, n_inputs = sheet.values, sheet.slopes, sheet.n_inputs
    effect, squares = sheet.spare[0], sheet.spare[1]
    _scale(sheet.root_weights, 1.0, slopes[n_inputs + len(tape.nodes) - 1])
    for node in range(len(tape.nodes) - 1, -1, -1):
        function = tape.nodes[node, FUNCTION]
        first, end = tape.nodes[node, FIRST_EDGE], tape.nodes[node, END_EDGE]
        value, slope, total = values[n_inputs + node], slopes[n_inputs + node], 0.0
        if function == MUL:
            _multiply(slope, value, effect)
            _multiply(effect, effect, squares)
            total = dot(effect, effect)
        for edge in range(first, end):
            child, constant = tape.edges[edge, CHILD], tape.constants[edge]
            fitted, base, out = tape.edges[edge, ROLE] != FIXED, values[child], slopes[child]
            centres[edge] = 0.0
            if function == ADD:
                _scale(slope, constant, out)
                if fitted:
                    _multiply(slope, base, sheet.jacobian[places[edge]])
            elif function == MUL:
                if child >= n_inputs:
                    for i in range(len(out)):
                        out[i] = _over(constant * effect[i], base[i])
                if fitted:
                    column = sheet.jacobian[places[edge]]
                    _multiply(effect, sheet.logs[child], column)
                    if tape.edges[tape.edges[edge, OWNER], ROLE] != FIXED:
                        centres[edge] = _over(dot(squares, sheet.logs[child]), total)
                        add_in(effect, -centres[edge], column)
            else:
                a, b = values[tape.edges[first, CHILD]], values[tape.edges[end - 1, CHILD]]
                _derivative(function, edge > first, a, b, value, out)
                _multiply_in(slope, out)
