"""Trials per second on the MPI-backed storage, a shared journal file and shared SQLite.

python -m benchmarks.mpi_storage [--ranks 2 4 8] [--seconds 3] [--repeats 3]

Every rank runs an empty objective (5 parameters, 10 reports) under the random sampler for the
same time, so the storage is all that is measured. The peers work on all ranks; mpi.run gives one
of them to the server.
"""

from __future__ import annotations

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import optuna
from optuna.storages import BaseStorage, JournalStorage, RDBStorage
from optuna.storages.journal import JournalFileBackend

from optuna_race import mpi
from optuna_race._study.journal import JournalFile, open_journal
from optuna_race.mpi._replay import QuickReplayStorage

STORAGES = ("mpi.run", "journal file", "SQLite")
MPIRUN = Path(sys.executable).with_name("mpirun")


def objective(trial: optuna.Trial) -> float:
    value = sum(trial.suggest_float(f"x{i}", 0, 1) for i in range(5))
    for step in range(10):
        trial.report(value, step)
    return value


def open_peer(name: str, path: Path) -> BaseStorage:
    if name == "SQLite":
        return RDBStorage(f"sqlite:///{path}", engine_kwargs={"connect_args": {"timeout": 120}})
    return JournalStorage(JournalFileBackend(str(path)))


def run_rank(name: str, path: Path, seconds: float) -> None:
    """One rank's part. Rank 0 prints what each rank did."""
    from mpi4py import MPI

    world = MPI.COMM_WORLD
    working = world.Split(int(name == "mpi.run" and world.rank == 0))
    done: dict[str, float] = {}

    def main(storage: BaseStorage) -> None:
        sampler = optuna.samplers.RandomSampler(seed=world.rank)
        study = optuna.load_study(study_name="bench", storage=storage, sampler=sampler)
        ends: list[float] = []
        barrier = working.Ibarrier()
        while not barrier.Test():
            time.sleep(0.001)
        start, cpu = time.monotonic(), time.process_time()
        study.optimize(
            objective, timeout=seconds, callbacks=[lambda *_: ends.append(time.monotonic())]
        )
        # A starved rank ends its last trial late. That wait is not held against its storage.
        in_time = sum(end <= start + seconds for end in ends)
        done.update(trials=len(ends), in_time=in_time, cpu=time.process_time() - cpu)

    if name == "mpi.run":
        start = time.process_time()
        if mpi.run(main, path):
            served = time.process_time()
            open_journal(path)
            opened = time.process_time()
            QuickReplayStorage(JournalFile(path))
            # mpi.run ends by opening the journal too, which is no part of serving.
            done["server_cpu"] = served - start - (opened - served)
            done["replay_cpu"] = time.process_time() - opened
    else:
        main(open_peer(name, path))
    barrier = world.Ibarrier()  # A blocking call would spin on a core that the others need.
    while not barrier.Test():
        time.sleep(0.01)
    if everyone := world.gather(done):
        print(json.dumps(everyone))


def measure(name: str, n_ranks: int, seconds: float) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "study")
        optuna.create_study(study_name="bench", storage=open_peer(name, path))
        command = [sys.executable, "-m", "benchmarks.mpi_storage", "--seconds", str(seconds)]
        output = subprocess.check_output(
            [str(MPIRUN), "-n", str(n_ranks), *command, "--rank-of", name, str(path)], timeout=300
        )
        stored = optuna.load_study(study_name="bench", storage=open_peer(name, path))
        n_stored = len(stored.get_trials(False, [optuna.trial.TrialState.COMPLETE]))
    ranks = json.loads(output)
    cpu = ranks.pop(0) if name == "mpi.run" else {}
    cpu["workers_cpu"] = sum(rank["cpu"] for rank in ranks)
    assert sum(rank["trials"] for rank in ranks) == n_stored
    trials = [rank["in_time"] for rank in ranks]
    return {
        "storage": name,
        "ranks": n_ranks,
        "rate": round(sum(trials) / seconds, 1),
        "trials": trials,
        **{f"{key}_ms_per_trial": round(1000 * value / n_stored, 3) for key, value in cpu.items()},
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ranks", type=int, nargs="+", default=[2, 4, 8])
    parser.add_argument("--storages", nargs="+", choices=STORAGES, default=STORAGES)
    parser.add_argument("--seconds", type=float, default=3.0)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--output", type=Path, help="write every measurement here, as JSON lines")
    parser.add_argument("--rank-of", nargs=2, help=argparse.SUPPRESS)
    args = parser.parse_args()
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    if args.rank_of:
        run_rank(args.rank_of[0], Path(args.rank_of[1]), args.seconds)
        return

    results = []
    print("| ranks | storage | trials/s, median (range) | fewest and most trials on a rank |")
    print("|---|---|---|---|")
    for n_ranks in args.ranks:
        # Storages take turns, so that a slow minute hits them alike.
        results += [
            measure(name, n_ranks, args.seconds)
            for _ in range(args.repeats)
            for name in args.storages
        ]
        for name in args.storages:
            own = [r for r in results if (r["storage"], r["ranks"]) == (name, n_ranks)]
            rates = [r["rate"] for r in own]
            median = statistics.median_low(rates)
            trials = own[rates.index(median)]["trials"]
            print(
                f"| {n_ranks} | {name} | {median:.0f} ({min(rates):.0f}-{max(rates):.0f}) "
                f"| {min(trials)}, {max(trials)} |",
                flush=True,
            )
    if served := [r for r in results if (r["storage"], r["ranks"]) == ("mpi.run", args.ranks[-1])]:
        print(f"\nCPU ms a trial under mpi.run at {args.ranks[-1]} ranks:")
        for part in ("server", "replay", "workers"):
            print(f"  {part} {statistics.median(r[f'{part}_cpu_ms_per_trial'] for r in served)}")
    if args.output:
        args.output.write_text("".join(json.dumps(result) + "\n" for result in results))


if __name__ == "__main__":
    main()
