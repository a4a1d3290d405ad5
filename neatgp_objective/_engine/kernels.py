"""The functions of symbolic regression, on vectors of float64.

libm's sin, cos, tan, tanh and log take one number at a time. These have no branch in their loops,
so that LLVM vectorises them. One loop reduces the argument and a second evaluates a polynomial or a
fraction: in a single loop the chain of dependent instructions is too long for the processor to
overlap. A kernel returns how many arguments were outside its range, and libm redoes those.
Processors without fused multiply-add get libm throughout.
"""

from __future__ import annotations

import math
import platform
import sys

import numba
import numpy as np
from numba.core.codegen import get_host_cpu_features

from neatgp_objective._engine.jit import Floats, compiled, inlined, instruction

ADD, SUB, MUL, DIV, SIN, COS, LOG, SQRT, TAN, TANH, EXP, SQUARE, ABS, MIN, MAX, POW = range(16)
N_FUNCTIONS = 16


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
_SMALLEST_NORMAL, _LARGEST = sys.float_info.min, sys.float_info.max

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


_fma = instruction(numba.float64(*[numba.float64] * 3), lambda builder, *abc: builder.fma(*abc))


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
def _too_large(x: float) -> bool:
    return abs(x) > _REDUCIBLE


@inlined
def _abnormal(x: float) -> bool:
    """Subnormal, infinite or NaN."""
    return ((x != 0.0) & (abs(x) < _SMALLEST_NORMAL)) | (not abs(x) <= _LARGEST)


@inlined
def _sine(x: Floats, phase: float, out: Floats) -> int:
    """sin(x + phase * pi)."""
    n_missed = 0
    for i in range(len(out)):
        n_missed += _too_large(x[i])
        rounded = _fma(x[i], 1 / math.pi, phase) + _ROUNDER
        r = _minus_pi_times(x[i], (rounded - _ROUNDER) - phase)
        out[i] = _real(_bits(r) ^ (_bits(rounded) << 63))  # odd multiples of pi flip the sign
    for i in range(len(out)):
        r = out[i]
        z = r * r
        out[i] = _fma(r * z, _polynomial(z, _SINE), r)
    return n_missed


@inlined
def _tan(x: Floats, out: Floats) -> int:
    n_missed = 0
    for i in range(len(out)):
        n_missed += _too_large(x[i])
        out[i] = _minus_pi_times(x[i], 0.5 * (_fma(x[i], 2 / math.pi, _ROUNDER) - _ROUNDER))
    for i in range(len(out)):
        r = out[i]
        z = r * r
        # Lambert's continued fraction, cut after nine terms.
        p = _fma(r * z, _fma(_fma(z - 990.0, z, 135135.0), z, -4729725.0), 34459425.0 * r)
        q = _fma(_fma(_fma(_fma(45.0, z, -13860.0), z, 945945.0), z, -16216200.0), z, 34459425.0)
        odd = _bits(_fma(x[i], 2 / math.pi, _ROUNDER)) << 63 < 0
        out[i] = (-q if odd else p) / (p if odd else q)
    return n_missed


@inlined
def _tanh(x: Floats, out: Floats) -> None:
    for i in range(len(out)):
        size = 20.0 if abs(x[i]) > 20.0 else abs(x[i])  # written so that NaN passes through
        k = _fma(size, 2 / _LN2[0], _ROUNDER) - _ROUNDER
        out[i] = _fma(k, -_LN2[1] / 2, _fma(k, -_LN2[0] / 2, size))
    for i in range(len(out)):
        r = out[i]
        z = r * r
        # tanh(r) = p / q, by six terms of the same fraction. Then add k ln(2) / 2 back to r.
        p = _fma(r * z, _fma(21 / 10395, z, 1260 / 10395), r)
        q = _fma(_fma(_fma(1 / 10395, z, 210 / 10395), z, 4725 / 10395), z, 1.0)
        size = 20.0 if abs(x[i]) > 20.0 else abs(x[i])
        power = _real((_bits(_fma(size, 2 / _LN2[0], _ROUNDER)) + 1023) << 52)  # 2 ** k
        less, more = power - 1.0, power + 1.0
        out[i] = math.copysign(_fma(more, p, less * q) / _fma(less, p, more * q), x[i])


@inlined
def _split(x: float) -> tuple[float, float]:
    """Write |x| as mantissa * 2 ** exponent, with the mantissa in [sqrt(1/2), sqrt(2))."""
    shifted = _bits(abs(x)) + ((1023 << 52) - _SQRT_HALF_BITS)
    biased = _real(((shifted >> 52) & 0x7FF) | _bits(_ROUNDER))
    return _real((shifted & (2**52 - 1)) + _SQRT_HALF_BITS), biased - (_ROUNDER + 1023.0)


@inlined
def _log(x: Floats, out: Floats) -> int:
    """ln|x|, and 0 at 0."""
    n_missed = 0
    for i in range(len(out)):
        n_missed += _abnormal(x[i])
        mantissa = _split(x[i])[0]
        out[i] = (mantissa - 1.0) / (mantissa + 1.0)
    for i in range(len(out)):
        r = out[i]
        z = r * r
        value = _fma(_split(x[i])[1], _LN2[0], _fma(r * z, _polynomial(z, _ATANH), r + r))
        out[i] = value if x[i] != 0.0 else 0.0
    return n_missed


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
def _apply_piecewise_or_pow(function: int, a: Floats, b: Floats, out: Floats) -> None:
    if function == POW:
        for i in range(len(out)):
            out[i] = abs(a[i]) ** b[i] if a[i] != 0.0 or not b[i] < 0.0 else 1.0
    elif function == ABS:
        for i in range(len(out)):
            out[i] = abs(a[i])
    else:
        for i in range(len(out)):
            first = a[i] < b[i] if function == MIN else a[i] > b[i]
            out[i] = a[i] if first or math.isnan(a[i]) else b[i]


@compiled
def apply(function: int, a: Floats, b: Floats, out: Floats) -> None:
    """Fill ``out``, which must overlap neither argument. Unary functions ignore ``b``."""
    n = len(out)
    n_missed = 0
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
    elif function >= ABS:
        _apply_piecewise_or_pow(function, a, b, out)
    elif function == EXP or not HAS_FMA:
        for i in range(n):
            out[i] = _apply_libm(function, a[i])
    elif function == TANH:
        _tanh(a, out)
    elif function == LOG:
        n_missed = _log(a, out)
    elif function == TAN:
        n_missed = _tan(a, out)
    else:
        n_missed = _sine(a, 0.5 if function == COS else 0.0, out)
    if n_missed > 0:
        for i in range(n):
            if _abnormal(a[i]) if function == LOG else _too_large(a[i]):
                out[i] = _apply_libm(function, a[i])
