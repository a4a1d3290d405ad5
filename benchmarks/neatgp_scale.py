"""Measure neat-GP's compilation, and its time and memory as the rows grow.

    python -m benchmarks.neatgp_scale

Each figure comes from a new process. The data is Korns-12 repeated, so that every size evolves
the same trees and the times compare.
"""

import argparse
import multiprocessing
import os
import resource
import tempfile
import time
from collections.abc import Callable
from typing import TypeVar

import numpy as np

T = TypeVar("T")


def first_call() -> float:
    start = time.process_time()
    from neatgp_objective import evolve

    evolve([[0.0]], [0.0], n_generations=0)
    return time.process_time() - start


def run(n_rows: int) -> str:
    from neatgp_objective import benchmarks, evolve

    X, y = benchmarks.load("Korns-12")[:2]
    copies = max(1, n_rows // len(y))
    X, y = np.tile(X, (copies, 1)), np.tile(y, copies)
    evolve(X[:1], y[:1], n_generations=0)
    start = time.process_time()
    result = evolve(X, y, seed=0)
    seconds = time.process_time() - start
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024  # Linux counts in KiB
    return (
        f"| {len(y):,} | {seconds:.3g} | {seconds / len(y) * 1e6:.0f} "
        f"| {(peak - X.nbytes - y.nbytes) / 1e6:.0f} | {result.mean_size:.1f} |"
    )


def in_new_process(function: Callable[..., T], *arguments: object) -> T:
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.apply(function, arguments)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rows", nargs="*", type=int, default=[10_000, 100_000, 1_000_000])
    rows = parser.parse_args().rows
    with tempfile.TemporaryDirectory() as cache:
        os.environ["NUMBA_CACHE_DIR"] = cache
        print(f"Import and first call: {in_new_process(first_call):.1f} s with an empty cache,")
        print(f"{in_new_process(first_call):.1f} s from the cache.\n")
        print("| rows | s a run | µs a row | peak MB beyond the data | final size |")
        print("|---" * 5 + "|")
        for n_rows in rows:
            print(in_new_process(run, n_rows), flush=True)


if __name__ == "__main__":
    main()
