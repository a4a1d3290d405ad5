"""What waiting costs: each rank's share of a core, and rank 0's time for an executor task.

mpirun -n 4 python -m benchmarks.mpi_waiting
"""

from __future__ import annotations

import os
import sys
import tempfile
import time
from pathlib import Path

import psutil

from optuna_race import mpi

SECONDS = 4.0
N_TASKS = 3000


def print_shares(situation: str, pids: dict[str, int]) -> None:
    """Watch other processes from outside, so that they do nothing but wait."""
    time.sleep(0.5)
    processes = [psutil.Process(pid) for pid in pids.values()]
    before = [sum(process.cpu_times()[:2]) for process in processes]
    time.sleep(SECONDS)
    for role, process, start in zip(pids, processes, before, strict=True):
        share = (sum(process.cpu_times()[:2]) - start) / SECONDS
        print(f"| {situation} | {role} | {share:.1%} |", flush=True)


def main() -> None:
    from mpi4py import MPI

    world = MPI.COMM_WORLD
    if world.size < 3:
        sys.exit("Start this with mpirun and at least 3 ranks.")
    pids = world.allgather(os.getpid())

    def watch(_: object) -> None:
        if world.rank == 1:
            print("| situation | rank | share of a core |\n|---|---|---|")
            print_shares("mpi.run", {"rank 0": pids[0], "finished worker": pids[2]})

    with tempfile.TemporaryDirectory() as folder:
        mpi.run(watch, Path(folder, "study.log"))

    with mpi.executor() as pool:
        assert pool is not None
        pool.submit(time.sleep, SECONDS + 1)  # Goes to rank 1.
        print_shares("mpi.executor", {"rank 0": pids[0], "idle worker": pids[2]})
        time.sleep(1)
        wall, cpu = time.perf_counter(), time.process_time()
        list(pool.map(abs, range(N_TASKS)))
        wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
    print(f"\nAn empty task: {1e3 * wall / N_TASKS:.3f} ms, {1e3 * cpu / N_TASKS:.3f} ms of CPU")


if __name__ == "__main__":
    main()
