"""The training error of a tree, with a cache of subtree outputs.

A tree is turned into a short program, which runs on one block of rows after another so that
intermediate results stay in the processor's first-level cache. The program leaves out constant
subtrees and those whose output is stored. An output is stored when it is needed a second time:
most children die at once, and writing theirs to memory would cost more than it saves.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from neatgp_objective._engine.breeding import WORST_COST
from neatgp_objective._engine.forest import ARITY, CHILD, MAX_DEPTH, NONE, SYMBOL, Forest
from neatgp_objective._engine.jit import Entry, Floats, Ints, compiled, inlined, reordered
from neatgp_objective._engine.kernels import N_FUNCTIONS, apply

BLOCK = 256
# Two registers a level, and two more levels for linear scaling. Stored outputs come after them.
_REGISTER_SPACE = 2 * (MAX_DEPTH + 3) * BLOCK
_MOST_OUTPUTS = 1024
_EVICTION_PROBES = 8

# Evaluator.where holds the index of a node's stored output, or one of these.
_UNSEEN, _SEEN, _CONSTANT = -1, -2, -3
# Evaluator.counters
_N_FOLDED, _CLOCK, _HAND = range(3)


class Data(NamedTuple):
    flat_x: Floats  # X in its own memory order, so that it need not be copied
    row_step: int
    column_step: int
    y: Floats  # centred if `linear_scaling`
    linear_scaling: bool
    weights: Floats  # with a mean of 1, or empty


class Evaluator(NamedTuple):
    data: Data
    memory: Floats
    stride: int  # between stored outputs
    owner: Ints  # this and the next: by stored output
    last_used: Ints
    where: Ints  # this and the next: by node
    errors: Floats  # NaN until known
    program: Ints  # rows of (node, address of its output, addresses of two arguments)
    counters: Ints


def new_data(
    X: Floats, y: Floats, linear_scaling: bool = False, weights: Floats | None = None
) -> Data:
    if not (X.flags.c_contiguous or X.flags.f_contiguous) or not X.flags.aligned:
        X = X.copy()
    row_step, column_step = (X.shape[1], 1) if X.flags.c_contiguous else (1, X.shape[0])
    flat_x = X.ravel(order="K")
    flat_x.flags.writeable = False  # one type for numba, whether or not X itself is read-only
    target = y - np.average(y, weights=weights) if linear_scaling else y.copy()
    weights = np.empty(0) if weights is None else weights / weights.mean()
    return Data(flat_x, row_step, column_step, target, linear_scaling, weights)


def new_evaluator(forest: Forest, data: Data, cache_bytes: int) -> Evaluator:
    stride = -(-len(data.y) // 8) * 8
    n_outputs = min(_MOST_OUTPUTS, cache_bytes // (8 * stride))
    memory = np.empty(_REGISTER_SPACE + n_outputs * stride + 8)
    capacity = len(forest.nodes)
    return Evaluator(
        data,
        memory=memory[-memory.ctypes.data % 64 // 8 :],  # vectors must not straddle cache lines
        stride=stride,
        owner=np.full(n_outputs, NONE, np.int64),
        last_used=np.zeros(n_outputs, np.int64),
        where=np.empty(capacity, np.int64),
        errors=np.empty(capacity),
        program=np.empty((capacity, 4), np.int64),
        counters=np.zeros(3, np.int64),
    )


@compiled
def _meet_new_nodes(forest: Forest, evaluator: Evaluator) -> None:
    """Start the records of nodes added since the last call, and fold those that are constant."""
    nodes, where, memory = forest.nodes, evaluator.where, evaluator.memory
    for node in range(evaluator.counters[_N_FOLDED], forest.n_used[0]):
        symbol, arity = nodes[node, SYMBOL], nodes[node, ARITY]
        constant = symbol >= forest.symbols.first_ephemeral
        if arity > 0:
            a, b = nodes[node, CHILD], nodes[node, CHILD + arity - 1]
            constant = where[a] == _CONSTANT and where[b] == _CONSTANT
            if constant:
                memory[0], memory[1] = forest.constants[a], forest.constants[b]
                apply(symbol, memory[0:1], memory[1:2], memory[2:3])
                forest.constants[node] = memory[2]
        where[node] = _CONSTANT if constant else _UNSEEN
        evaluator.errors[node] = math.nan
    evaluator.counters[_N_FOLDED] = forest.n_used[0]


@inlined
def _try_to_store(evaluator: Evaluator, node: int) -> None:
    """Give ``node`` the stalest of the next few places that the current tree does not use."""
    counters, last_used = evaluator.counters, evaluator.last_used
    stalest, its_time = NONE, counters[_CLOCK]
    for _ in range(min(_EVICTION_PROBES, len(last_used))):
        place = counters[_HAND]
        counters[_HAND] = place + 1 if place + 1 < len(last_used) else 0
        if last_used[place] < its_time:
            stalest, its_time = place, last_used[place]
    if stalest != NONE:
        if evaluator.owner[stalest] != NONE:
            evaluator.where[evaluator.owner[stalest]] = _SEEN
        evaluator.owner[stalest], evaluator.where[node] = node, stalest
        last_used[stalest] = counters[_CLOCK]


@inlined
def _address(evaluator: Evaluator, node: int, register: int) -> int:
    place: int = evaluator.where[node]
    return _REGISTER_SPACE + place * evaluator.stride if place >= 0 else register * BLOCK


@compiled
def _plan(forest: Forest, evaluator: Evaluator, root: int) -> int:
    """Write the program for a tree, children first, and return its length."""
    nodes, stack, where, program = forest.nodes, forest.work, evaluator.where, evaluator.program
    evaluator.counters[_CLOCK] += 1
    # A row of the stack: node, children visited, and the address of its first and last child.
    stack[0, 0], stack[0, 1] = root, 0
    level = length = 0
    while level >= 0:
        node, visited = stack[level, 0], stack[level, 1]
        if where[node] >= 0:
            evaluator.last_used[where[node]] = evaluator.counters[_CLOCK]
        elif where[node] != _CONSTANT and visited < nodes[node, ARITY]:
            stack[level, 1] += 1
            level += 1
            stack[level, 0], stack[level, 1] = nodes[node, CHILD + visited], 0
            continue
        register = 2 * level + (stack[level - 1, 1] - 1 if level > 0 else 0)
        if where[node] < 0:
            if where[node] == _SEEN:
                _try_to_store(evaluator, node)
            elif where[node] == _UNSEEN:
                where[node] = _SEEN
            program[length, 0] = node
            program[length, 1] = _address(evaluator, node, register)
            program[length, 2], program[length, 3] = stack[level, 2], stack[level, 3]
            length += 1
        level -= 1
        if level >= 0:
            stack[level, 3] = _address(evaluator, node, register)
            if stack[level, 1] == 1:
                stack[level, 2] = stack[level, 3]
    return length


@inlined
def _at_row(address: int, row: int) -> int:
    """A register holds only the current block, and a stored output holds all rows."""
    return address + row if address >= _REGISTER_SPACE else address


@compiled
def _run(forest: Forest, evaluator: Evaluator, length: int, start: int, n: int) -> None:
    """Run the program on the ``n`` rows from ``start``."""
    data, memory, program = evaluator.data, evaluator.memory, evaluator.program
    for step in range(length):
        node = program[step, 0]
        symbol = forest.nodes[node, SYMBOL]
        out = memory[_at_row(program[step, 1], start) :][:n]
        if evaluator.where[node] == _CONSTANT:
            constant = forest.constants[node]
            for i in range(n):
                out[i] = constant
        elif symbol >= N_FUNCTIONS:
            first = (symbol - N_FUNCTIONS) * data.column_step + start * data.row_step
            for i in range(n):
                out[i] = data.flat_x[first + i * data.row_step]
        else:
            a, b = _at_row(program[step, 2], start), _at_row(program[step, 3], start)
            apply(symbol, memory[a:], memory[b:], out)


@reordered
def _squared_error(output: Floats, y: Floats) -> float:
    total = 0.0
    for i in range(len(y)):
        total += (output[i] - y[i]) * (output[i] - y[i])
    return total


@reordered
def _moments(output: Floats, origin: float, y: Floats) -> tuple[float, float, float, float]:
    """Sum d, d d, d y and y y, with d = output - origin."""
    d_sum = dd_sum = dy_sum = yy_sum = 0.0
    for i in range(len(y)):
        d = output[i] - origin
        d_sum += d
        dd_sum += d * d
        dy_sum += d * y[i]
        yy_sum += y[i] * y[i]
    return d_sum, dd_sum, dy_sum, yy_sum


@reordered
def _weighted_moments(
    output: Floats, origin: float, y: Floats, weights: Floats
) -> tuple[float, float, float, float]:
    d_sum = dd_sum = dy_sum = yy_sum = 0.0
    for i in range(len(y)):
        d = output[i] - origin
        d_sum += weights[i] * d
        dd_sum += weights[i] * d * d
        dy_sum += weights[i] * d * y[i]
        yy_sum += weights[i] * y[i] * y[i]
    return d_sum, dd_sum, dy_sum, yy_sum


@reordered
def _weighted_squared_error(output: Floats, y: Floats, weights: Floats) -> float:
    total = 0.0
    for i in range(len(y)):
        total += weights[i] * (output[i] - y[i]) * (output[i] - y[i])
    return total


@inlined
def best_slope(n: int, origin: float, d_sum: float, dd_sum: float, dy_sum: float) -> float:
    """The least-squares slope for a centred target, from :func:`_moments`."""
    spread = dd_sum - d_sum * d_sum / n
    # An output that varies only by rounding would be given an enormous and meaningless slope.
    return dy_sum / spread if spread > 1e-16 * n * origin * origin else 0.0


@compiled
def training_error(forest: Forest, evaluator: Evaluator, root: int) -> float:
    """Return the tree's RMSE, or ``WORST_COST`` if that is not finite."""
    _meet_new_nodes(forest, evaluator)
    if math.isnan(evaluator.errors[root]):
        y, weights = evaluator.data.y, evaluator.data.weights
        length = _plan(forest, evaluator, root)
        total = origin = d_sum = dd_sum = dy_sum = 0.0
        for start in range(0, len(y), BLOCK):
            n = min(BLOCK, len(y) - start)
            _run(forest, evaluator, length, start, n)
            output = evaluator.memory[_at_row(_address(evaluator, root, 0), start) :]
            target = y[start : start + n]
            if evaluator.data.linear_scaling:
                origin = output[0] if start == 0 else origin
                if len(weights) > 0:
                    d, dd, dy, yy = _weighted_moments(output, origin, target, weights[start:])
                else:
                    d, dd, dy, yy = _moments(output, origin, target)
                d_sum, dd_sum, dy_sum, total = d_sum + d, dd_sum + dd, dy_sum + dy, total + yy
            elif len(weights) > 0:
                total += _weighted_squared_error(output, target, weights[start:])
            else:
                total += _squared_error(output, target)
        total -= best_slope(len(y), origin, d_sum, dd_sum, dy_sum) * dy_sum
        finite = math.isfinite(total + dd_sum)
        evaluator.errors[root] = math.sqrt(max(total, 0.0) / len(y)) if finite else WORST_COST
    error: float = evaluator.errors[root]
    return error


@Entry
def write_output(forest: Forest, evaluator: Evaluator, root: int, out: Floats) -> None:
    _meet_new_nodes(forest, evaluator)
    length = _plan(forest, evaluator, root)
    for start in range(0, len(out), BLOCK):
        n = min(BLOCK, len(out) - start)
        _run(forest, evaluator, length, start, n)
        output = evaluator.memory[_at_row(_address(evaluator, root, 0), start) :]
        for i in range(n):
            out[start + i] = output[i]
