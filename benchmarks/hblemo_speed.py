"""Time and memory of `HBLEMOSampler` on TP2, under `study.optimize` with the study in memory."""

from __future__ import annotations

import argparse
import resource
import time
from collections.abc import Callable
from typing import Any

import moocore
import optuna

from hblemo_sampler import HBLEMOSampler, archive, follower_evaluations, problems

TP2 = problems.load("TP2")


class TimedSampler(HBLEMOSampler):
    """Adds up the time spent in the sampler, the follower included."""

    seconds = 0.0

    def sample_relative(self, *arguments: Any) -> Any:
        return self._timed(super().sample_relative, arguments)

    def after_trial(self, *arguments: Any) -> None:
        self._timed(super().after_trial, arguments)

    def _timed(self, method: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
        start = time.process_time()
        result = method(*arguments)
        self.seconds += time.process_time() - start
        return result


def solve(n_trials: int | None) -> None:
    sampler = HBLEMOSampler(TP2.problem, seed=0)
    study = optuna.create_study(directions=TP2.directions, sampler=sampler)
    start = time.process_time()
    study.optimize(TP2, n_trials=n_trials)
    seconds = time.process_time() - start
    igd = moocore.igd([trial.values for trial in archive(study)], TP2.front(1000))
    print(
        f"{len(study.get_trials(deepcopy=False)):,} trials, {follower_evaluations(study):,} "
        f"follower evaluations: IGD {igd:.2g} in {seconds:.1f} s"
    )


def scale(n_trials: int) -> None:
    sampler = TimedSampler(TP2.problem, stop_on_convergence=False, seed=0)
    study = optuna.create_study(directions=TP2.directions, sampler=sampler)
    block = min(n_trials, 10_000)
    print("| trials | sampler, ms a trial | all, ms a trial | peak memory, MB |\n|---|---|---|---|")
    for done in range(block, n_trials + 1, block):
        sampler.seconds, start = 0.0, time.process_time()
        study.optimize(TP2, n_trials=block)
        inside, total = (1e3 * s / block for s in (sampler.seconds, time.process_time() - start))
        megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
        print(f"| {done:,} | {inside:.2f} | {total:.2f} | {megabytes:.0f} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=100_000, help="length of the long run")
    n_trials = parser.parse_args().trials
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    solve(2000)
    solve(None)
    scale(n_trials)


if __name__ == "__main__":
    main()
