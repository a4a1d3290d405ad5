"""A scenario folder for tests, whose runner is a shell script that logs its arguments."""

import sys
import time

import optuna
import psutil

import optuna_race
from optuna_race.scenario._files.scenario import read_settings
from optuna_race.scenario._scenario import load

COMMAND = [sys.executable, "-m", "optuna_race"]
PARAMETERS = """\
x    "--x "    i (0, 100)
mode "--mode " c (good, bad)
y    "--y="    r (0, 1) | mode == "bad"
[forbidden]
x > 90
"""
# One write a call, so that parallel runners do not interleave.
LOG = """\
line=; for word in "$@"; do line="$line$word\t"; done
printf '%s\\n' "$line" >> calls.log
"""
# Lowest at x = 30 and mode = good.
COST = """\
seed=$3
while [ $# -gt 0 ]; do
    case $1 in --x) x=$2;; --mode) mode=$2;; esac
    shift
done
cost=$(( (x - 30) * (x - 30) + seed % 7 ))
[ "$mode" = good ] || cost=$(( cost + 500 ))
"""


class Folder:
    def __init__(self, path):
        self.path = path
        self.scenario = path / "scenario.txt"
        self.write("parameters.txt", PARAMETERS)
        self.write("instances.txt", "a\nb\nc\nd\ne\nf\n")
        self.runner("echo $cost")
        self.options("")

    def write(self, name, content):
        file = self.path / name
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(content if isinstance(content, bytes) else content.encode())
        return file

    def script(self, name, body):
        self.write(name, f"#!/bin/sh\n{body}\n").chmod(0o755)

    def runner(self, body):
        """`body` finds the arguments logged, and $x, $mode and $cost set."""
        self.script("target-runner", LOG + COST + body)

    def options(self, text):
        """`text` starts on line 4."""
        base = 'trainInstancesFile = "instances.txt"\nmaxExperiments = 100\nseed = 1\n'
        self.write("scenario.txt", base + text)
        return self

    def load(self):
        return load(read_settings(self.scenario))

    def study(self, name="scenario"):
        storage = optuna_race.open_journal(self.path / "irace.journal")
        return optuna.load_study(study_name=name, storage=storage)

    def new_calls(self):
        """Those since the last look."""
        calls = self.calls()
        (self.path / "calls.log").unlink(missing_ok=True)
        return calls

    def calls(self):
        log = self.path / "calls.log"
        lines = log.read_text().splitlines() if log.exists() else []
        return [line.split("\t")[:-1] for line in lines]


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def has_ended(pid):
    try:
        return psutil.Process(int(pid)).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
