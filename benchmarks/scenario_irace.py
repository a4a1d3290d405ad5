"""R irace and optuna-race on the same scenario folder.

    python -m benchmarks.scenario_irace quality [--seeds 5] [--tuners NAME ...] [--rscript PATH]
    python -m benchmarks.scenario_irace overhead [--rscript PATH]

`quality` tunes examples/scenario and scores each winner on its test instances, with common seeds.
`overhead` replaces the solver by a runner that answers at once, which leaves the tuner's own cost.
"""

import argparse
import json
import re
import resource
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

EXAMPLE = Path(__file__).parents[1] / "examples" / "scenario"
STARTING_POINT = ["--greed", "full", "--neighbours", "10", "--accept", "descent"]
TUNERS = ("R irace", "optuna-race --variant irace", "optuna-race")
# One byte a call, by which runs are counted in the same way for every tuner.
INSTANT_RUNNER = "#!/bin/sh\nprintf . >> calls\necho $(( $8 * 10 + $3 % 100 + $1 * $3 % 97 ))\n"


class Tuning(NamedTuple):
    winner: list[str]
    wall: float
    cpu: float


def tune(tuner: str, folder: Path, flags: list[str], rscript: str) -> Tuning:
    if tuner == "R irace":
        command = [rscript, "-e", f"irace::irace_cmdline({json.dumps(' '.join(flags))})"]
    else:
        command = [sys.executable, "-m", "optuna_race", "run", "--json", *tuner.split()[1:], *flags]
    wall, cpu = time.perf_counter(), children_cpu()
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    wall, cpu = time.perf_counter() - wall, children_cpu() - cpu
    if done.returncode:
        raise SystemExit(f"{tuner} failed:\n{done.stderr}")
    if tuner == "R irace":
        winner = re.findall(r"configurations as commandlines.*\n\s*\d+ (.*)", done.stdout)[
            -1
        ].split()
    else:
        winner = json.loads(done.stdout)["elites"][0]["arguments"]
    return Tuning(winner, wall, cpu)


def children_cpu() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def held_out_length(arguments: list[str]) -> float:
    runner = EXAMPLE / "target-runner"
    return statistics.mean(
        float(subprocess.check_output([runner, "0", "0", str(seed), instance, *arguments]))
        for instance in sorted((EXAMPLE / "instances" / "test").iterdir())
        for seed in range(3)
    )


def quality(n_seeds: int, tuners: list[str], rscript: str) -> None:
    print(f"starting point: {held_out_length(STARTING_POINT):.0f}", flush=True)
    for tuner in tuners:
        lengths = []
        for seed in range(1, n_seeds + 1):
            with tempfile.TemporaryDirectory() as scratch:
                folder = shutil.copytree(EXAMPLE, Path(scratch, "scenario"))
                winner = tune(tuner, folder, ["--seed", str(seed)], rscript).winner
            lengths.append(held_out_length(winner))
            print(f"  {tuner}, seed {seed}: {lengths[-1]:.0f}  {' '.join(winner)}", flush=True)
        spread = f"{min(lengths):.0f} to {max(lengths):.0f}"
        print(f"{tuner}: mean {statistics.mean(lengths):.0f}, {spread}", flush=True)


def overhead(rscript: str) -> None:
    for tuner in TUNERS:
        rows = []
        for seed in range(1, 4):
            with tempfile.TemporaryDirectory() as scratch:
                folder = shutil.copytree(EXAMPLE, Path(scratch, "scenario"))
                (folder / "target-runner").write_text(INSTANT_RUNNER)
                flags = ["--max-experiments", "2000", "--seed", str(seed)]
                tuning = tune(tuner, folder, flags, rscript)
                n_runs = (folder / "calls").stat().st_size
            rows.append((n_runs, 1000 * tuning.wall / n_runs, 1000 * tuning.cpu / n_runs))
        runs, wall, cpu = map(statistics.median, zip(*rows, strict=True))
        print(f"{tuner}: {runs} runs, {wall:.1f} ms a run, {cpu:.1f} ms of CPU", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measure", choices=["quality", "overhead"])
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--rscript", default="Rscript", help="of an R that has the irace package")
    parser.add_argument("--tuners", nargs="+", choices=TUNERS, default=[TUNERS[0], TUNERS[-1]])
    arguments = parser.parse_args()
    if arguments.measure == "quality":
        quality(arguments.seeds, arguments.tuners, arguments.rscript)
    else:
        overhead(arguments.rscript)


if __name__ == "__main__":
    main()
