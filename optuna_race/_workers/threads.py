"""The variables by which numerical libraries size their thread pools."""

import os

THREAD_VARIABLES = (
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "BLIS_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS",
    "NUMEXPR_NUM_THREADS",
    "NUMBA_NUM_THREADS",
)


def user_chose_threads() -> bool:
    """Libraries read one another's variables, so setting the rest would overrule that choice."""
    return any(os.environ.get(name) for name in THREAD_VARIABLES)
