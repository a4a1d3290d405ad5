"""Runs one race again and again in forked children, and sends each SIGKILL at a random moment.

Usage: python -m tests.racing.killer FOLDER journal|sqlite VARIANT MAX_RUNS
"""

import json
import os
import random
import signal
import sys
import time
import traceback
from pathlib import Path

import optuna

from optuna_race import open_journal, optimize, runs
from optuna_race._study import journal
from tests.racing.targets import mixed, new_study, run_mixed


def open_study(folder, kind, variant):
    path = Path(folder, "study")
    return new_study(
        variant, storage=open_journal(path) if kind == "journal" else f"sqlite:///{path}"
    )


def child(folder, kind, variant, max_runs, started):
    study = open_study(folder, kind, variant)
    recorded = {(run.candidate, run.seed) for run in runs(study)}

    def run(config, instance, seed, *, context):
        if (context.candidate, seed) in recorded:
            Path(folder, "repeated").touch()
        os.write(started, b".")
        return run_mixed(config, instance, seed)

    optimize(study, mixed(run), max_runs=max_runs, dashboard=False)


def main(folder, kind, variant, max_runs):
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    journal.STALE_LOCK_SECONDS = 0.1
    # Loads what the children need, so that they start at once.
    optimize(new_study(variant, storage="sqlite:///:memory:"), mixed(), max_runs=3)
    rng, kills = random.Random(0), 0
    while True:
        reading, writing = os.pipe()
        if (pid := os.fork()) == 0:
            try:
                child(folder, kind, variant, int(max_runs), writing)
            except BaseException:
                traceback.print_exc()
                os._exit(1)
            os._exit(0)
        os.close(writing)
        # Counting runs, not seconds, spreads the kills over the study on a machine of any speed.
        for _ in range(rng.randint(1, 12)):
            os.read(reading, 1)
        time.sleep(rng.random() * (0.001 if kind == "journal" else 0.02))
        os.kill(pid, signal.SIGKILL)
        status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        os.close(reading)
        if status != -signal.SIGKILL:
            print(json.dumps({"kills": kills, "status": status}))
            return
        kills += 1
        if kind == "journal" and kills % 3 == 0:
            with Path(folder, "study").open("ab") as file:
                file.write(b'{"op_code":9,"worker_id":"torn')
        if kind == "journal" and kills == 3:
            # The lock of a dead Optuna writer, in place of any that the kill left.
            Path(folder, "study.lock").unlink(missing_ok=True)
            Path(folder, "study.lock").symlink_to(Path(folder, "study"))


if __name__ == "__main__":
    main(*sys.argv[1:])
