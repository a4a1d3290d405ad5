"""The functions of symbolic regression, on vectors of float64.

libm's sin, cos, tan, tanh and log take one number at a time. These have no branch in their loops,
so that LLVM vectorises them. Each reduces its argument with fused multiply-adds and then evaluates
a short polynomial or fraction. Processors without that instruction get libm.
"""

from __future__ import annotations

import math
import platform
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from numba.core.codegen import get_host_cpu_features
from numba.extending import intrinsic

from neatgp_objective._engine.jit import Floats, compiled, inlined

ADD, SUB, MUL, DIV, SIN, COS, LOG, SQRT, TAN, TANH, EXP, SQUARE = range(12)
N_FUNCTIONS = 12


def _has_fma() -> bool:
    if platform.machine().lower() in ("arm64", "aarch64"):
        return True
    features = numba.config.CPU_FEATURES  # type: ignore[attr-defined]
    return "+fma" in (get_host_cpu_features() if features is None else features).split(",")


HAS_FMA = _has_fma()

# Adding this rounds to an integer, and leaves that integer in the lowest bits of the sum.
_ROUNDER = 1.5 * 2.0**52
# Up to here x / pi is known well enough for the reduced argument to stay within 1.59.
_REDUCIBLE = 2.0**46
_PI = (math.pi, 1.2246467991473532e-16, -2.9947698097183397e-33)  # to 159 bits, in three parts
_LN2 = (math.log(2.0), 2.3190468138462996e-17)
_SQRT_HALF_BITS = 0x3FE6A09E667F3BCD
_SMALLEST_NORMAL = 2.0**-1022

# Chebyshev fits in z = r * r, lowest power first: (sin(r) / r - 1) / z for |r| <= 1.59 ...
_SINE = (
    -0.16666666666666666,
    0.008333333333333312,
    -0.00019841269841252649,
    2.7557319218543176e-06,
    -2.5052107539002014e-08,
    1.6058972317616317e-10,
    -7.643812770255878e-13,
    2.729504452449829e-15,
)
# ... and (2 atanh(r) / r - 2) / z for |r| <= 0.1716.
_ATANH = (
    0.666666666666667,
    0.3999999999989931,
    0.2857142862606338,
    0.22222211120449298,
    0.1818289017031397,
    0.15331686868638428,
    0.14616878919029822,
    0.0,
)


def _instruction(signature: Any, emit: Callable[..., Any]) -> Any:
    return signature, lambda _context, builder, _signature, args: emit(builder, *args)


@intrinsic
def _fma(_context: Any, a: Any, b: Any, c: Any) -> Any:
    real = numba.float64
    return _instruction(real(real, real, real), lambda builder, *args: builder.fma(*args))


@inlined
def _bits(x: float) -> int:
    return np.float64(x).view(np.int64)  # type: ignore[return-value]


@inlined
def _real(bits: int) -> float:
    return np.int64(bits).view(np.float64)


@inlined
def _polynomial(z: float, c: tuple[float, ...]) -> float:
    """Estrin's scheme for eight coefficients: Horner's would keep the processor waiting."""
    z2 = z * z
    low = _fma(_fma(c[3], z, c[2]), z2, _fma(c[1], z, c[0]))
    high = _fma(_fma(c[7], z, c[6]), z2, _fma(c[5], z, c[4]))
    value: float = _fma(high, z2 * z2, low)
    return value


@inlined
def _minus_pi_times(x: float, k: float) -> float:
    r: float = _fma(k, -_PI[2], _fma(k, -_PI[1], _fma(k, -_PI[0], x)))
    return r


@inlined
def _sine(x: float, phase: float) -> float:
    """sin(x + phase * pi)."""
    rounded = _fma(x, 1 / math.pi, phase) + _ROUNDER
    r = _minus_pi_times(x, (rounded - _ROUNDER) - phase)
    z = r * r
    value = _fma(r * z, _polynomial(z, _SINE), r)
    return _real(_bits(value) ^ (_bits(rounded) << 63))  # odd multiples of pi flip the sign


@inlined
def _tan(x: float) -> float:
    rounded = _fma(x, 2 / math.pi, _ROUNDER)
    r = _minus_pi_times(x, 0.5 * (rounded - _ROUNDER))
    z = r * r
    # Lambert's continued fraction, cut after nine terms.
    p = _fma(r * z, _fma(_fma(z - 990.0, z, 135135.0), z, -4729725.0), 34459425.0 * r)
    q = _fma(_fma(_fma(_fma(45.0, z, -13860.0), z, 945945.0), z, -16216200.0), z, 34459425.0)
    odd = _bits(rounded) & 1
    value: float = (-q if odd else p) / (p if odd else q)
    return value


@inlined
def _tanh(x: float) -> float:
    size = 20.0 if abs(x) > 20.0 else abs(x)  # written so that NaN passes through
    rounded = _fma(size, 2 / _LN2[0], _ROUNDER)
    k = rounded - _ROUNDER
    r = _fma(k, -_LN2[1] / 2, _fma(k, -_LN2[0] / 2, size))
    z = r * r
    # tanh(r) = p / q, by six terms of the same fraction. Then add k ln(2) / 2 back to r.
    p = _fma(r * z, _fma(21 / 10395, z, 1260 / 10395), r)
    q = _fma(_fma(_fma(1 / 10395, z, 210 / 10395), z, 4725 / 10395), z, 1.0)
    power = _real((_bits(rounded) + 1023) << 52)  # 2 ** k
    less, more = power - 1.0, power + 1.0
    return math.copysign(_fma(more, p, less * q) / _fma(less, p, more * q), x)


@inlined
def _log(x: float) -> float:
    """ln|x|, and 0 at 0."""
    size = abs(x)
    subnormal = size < _SMALLEST_NORMAL
    shifted = _bits(size * (2.0**54 if subnormal else 1.0)) + ((1023 << 52) - _SQRT_HALF_BITS)
    mantissa = _real((shifted & (2**52 - 1)) + _SQRT_HALF_BITS)  # in [sqrt(1/2), sqrt(2))
    biased = _real(((shifted >> 52) & 0x7FF) | _bits(_ROUNDER)) - _ROUNDER
    exponent = biased - (1023.0 + 54.0 if subnormal else 1023.0)
    r = (mantissa - 1.0) / (mantissa + 1.0)
    z = r * r
    value: float = _fma(exponent, _LN2[0], _fma(r * z, _polynomial(z, _ATANH), r + r))
    return value if (size > 0.0) & (size < math.inf) else size


@inlined
def _apply_libm(function: int, x: float) -> float:
    if function == SIN:
        return math.sin(x)
    if function == COS:
        return math.cos(x)
    if function == TAN:
        return math.tan(x)
    if function == TANH:
        return math.tanh(x)
    if function == EXP:
        return math.exp(x)
    return math.log(abs(x)) if x != 0.0 else 0.0


@compiled
def apply(function: int, a: Floats, b: Floats, out: Floats) -> None:
    """Fill ``out``, which must overlap neither argument. Unary functions ignore ``b``."""
    n = len(out)
    any_huge = False
    if function == ADD:
        for i in range(n):
            out[i] = a[i] + b[i]
    elif function == SUB:
        for i in range(n):
            out[i] = a[i] - b[i]
    elif function == MUL:
        for i in range(n):
            out[i] = a[i] * b[i]
    elif function == DIV:
        for i in range(n):
            out[i] = a[i] / (b[i] if b[i] != 0.0 else 1.0)
    elif function == SQUARE:
        for i in range(n):
            out[i] = a[i] * a[i]
    elif function == SQRT:
        for i in range(n):
            out[i] = math.sqrt(abs(a[i]))
    elif function == EXP or not HAS_FMA:
        for i in range(n):
            out[i] = _apply_libm(function, a[i])
    elif function == TANH:
        for i in range(n):
            out[i] = _tanh(a[i])
    elif function == LOG:
        for i in range(n):
            out[i] = _log(a[i])
    elif function == TAN:
        for i in range(n):
            any_huge |= abs(a[i]) > _REDUCIBLE
            out[i] = _tan(a[i])
    else:
        phase = 0.5 if function == COS else 0.0
        for i in range(n):
            any_huge |= abs(a[i]) > _REDUCIBLE
            out[i] = _sine(a[i], phase)
    if any_huge:
        for i in range(n):
            if abs(a[i]) > _REDUCIBLE:
                out[i] = _apply_libm(function, a[i])
