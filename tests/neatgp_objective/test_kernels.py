import math
import os
import subprocess
import sys

import numpy as np
import pytest

from neatgp_objective._engine import kernels
from neatgp_objective._engine.jit import Entry

apply = Entry(kernels.apply)

LIBM = {
    kernels.SIN: lambda x: math.sin(x) if math.isfinite(x) else math.nan,
    kernels.COS: lambda x: math.cos(x) if math.isfinite(x) else math.nan,
    kernels.TAN: lambda x: math.tan(x) if math.isfinite(x) else math.nan,
    kernels.TANH: math.tanh,
    kernels.LOG: lambda x: math.log(abs(x)) if x != 0 else 0.0,
    kernels.SQRT: lambda x: math.sqrt(abs(x)),
}


def arguments():
    rng = np.random.default_rng(0)
    multiples = np.concatenate([np.arange(1, 3000), rng.integers(1, 2**46, 3000)]) * (np.pi / 2)
    sizes = np.concatenate(
        [
            rng.uniform(0, 25, 20_000),
            10 ** rng.uniform(-8, 16, 20_000),
            10 ** rng.uniform(-323.5, 308, 10_000),
            1 + rng.normal(size=2000) * 10 ** rng.uniform(-16, -1, 2000),
            multiples,
            np.nextafter(multiples, 0),
            np.arange(1, 130) * np.log(2) / 4,  # where tanh's reduction changes over
            2.0 ** (np.arange(-2148, 2047) / 2),  # and log's
            [0, 5e-324, sys.float_info.min, sys.float_info.max, 2.0**46, np.inf, np.nan],
        ]
    )
    return rng.permutation(np.concatenate([sizes, -sizes]))


def ulps_from_libm(function):
    x = arguments()
    out, expected = np.empty_like(x), np.array([LIBM[function](value) for value in x])
    apply(function, x, x, out)
    finite = np.isfinite(expected)
    np.testing.assert_array_equal(out[~finite], expected[~finite])
    return np.max(np.abs(out[finite] - expected[finite]) / np.spacing(np.abs(expected[finite])))


@pytest.mark.parametrize("function", LIBM)
def test_kernels_stay_within_a_few_ulp_of_libm_on_every_kind_of_number(function):
    assert ulps_from_libm(function) <= 5


@pytest.mark.parametrize("function", range(kernels.N_FUNCTIONS))
def test_a_value_does_not_depend_on_its_place_in_the_vector(function):
    x = arguments()[:67].copy()
    together, alone = np.empty(67), np.empty(67)
    apply(function, x, x[::-1].copy(), together)
    for i in range(67):
        apply(function, x[i : i + 1], x[66 - i : 67 - i], alone[i : i + 1])
    np.testing.assert_array_equal(together, alone)


def test_division_by_exact_zero_gives_the_numerator():
    out = np.empty(4)
    apply(kernels.DIV, np.array([3.0, 3.0, 0.0, 1e-300]), np.array([0.0, -0.0, 0.0, 1e-310]), out)
    assert out.tolist() == [3.0, 3.0, 0.0, 1e-300 / 1e-310]


@pytest.mark.skipif(os.uname().machine != "x86_64", reason="only x86 processors may lack FMA")
def test_a_processor_without_fma_gets_libm():
    script = (
        "from tests.neatgp_objective.test_kernels import *\n"
        "assert not kernels.HAS_FMA\n"
        "assert max(map(ulps_from_libm, LIBM)) == 0"
    )
    subprocess.run(
        [sys.executable, "-c", script],
        cwd=os.path.join(os.path.dirname(__file__), "..", ".."),
        env={**os.environ, "NUMBA_CPU_NAME": "generic"},
        check=True,
    )
