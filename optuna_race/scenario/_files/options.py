"""irace's options: their names, flags, types and defaults."""

import functools
import glob
import hashlib
import math
import os
import re
from pathlib import Path
from typing import Any, NamedTuple

from optuna_race.scenario._r.scalars import as_logical, as_number, as_string, plain_number
from optuna_race.scenario._text import ScenarioError, did_you_mean, excerpt, located


class Option(NamedTuple):
    """`kind` is path, text, list, bool, int, real, or a tuple of the allowed words."""

    flags: str
    kind: str | tuple[str, ...]
    default: Any
    help: str
    low: float = 0
    high: float = 2**31 - 1


_TESTS = ("F-test", "t-test", "t-test-bonferroni", "t-test-holm")
_CLUSTERS = ("0", "1", "sge", "pbs", "torque", "slurm", "htcondor")
_STATISTICS = ("median", "mean", "best", "worst")
DEFAULT_CMDLINE = "{configurationID} {instanceID} {seed} {instance} {bound} {targetRunnerArgs}"

# fmt: off
GROUPS: dict[str, dict[str, Option]] = {
    "files": {
        "parameterFile": Option("-p --parameter-file", "path", "parameters.txt", "the parameters"),
        "forbiddenFile": Option("--forbidden-file", "path", None, "forbidden rules (irace 3)"),
        "digits": Option("--digits", "int", 4, "decimals of reals (irace 3)", 1, 15),
        "configurationsFile": Option("--configurations-file", "path", None, "row 1: the baseline"),
        "execDir": Option("--exec-dir", "path", ".", "where the runner is started"),
        "logFile": Option("-l --log-file", "path", "irace.Rdata", "names the journal"),
        "recoveryFile": Option("--recovery-file", "path", None, "not used: journals resume"),
    },
    "instances": {
        "trainInstancesDir": Option("--train-instances-dir", "path", None, "training folder"),
        "trainInstancesFile": Option("--train-instances-file", "path", None, "training list"),
        "instances": Option("", "list", None, ""),
        "sampleInstances": Option("--sample-instances", "bool", True, "shuffle them"),
        "blockSize": Option("--block-size", "int", 1, "instances that stay together", 1),
        "deterministic": Option("--deterministic", "bool", False, "one seed an instance"),
    },
    "budget": {
        "maxExperiments": Option("--max-experiments", "int", 0, "runs in all"),
        "minExperiments": Option("--min-experiments", "int", 0, "runs, or more if needed"),
        "maxTime": Option("--max-time", "real", 0, "sum of the reported times", 0, 1e15),
        "budgetEstimation": Option("--budget-estimation", "real", 0.05, "not used", 0, 1),
        "minMeasurableTime": Option("--min-measurable-time", "real", 0.01, "shortest time"),
    },
    "races": {
        "seed": Option("--seed", "int", None, "the tuner's seed", -(2**31)),
        "testType": Option("--test-type", _TESTS, None, "the statistical test"),
        "firstTest": Option("--first-test", "int", 5, "blocks before the first test", 1),
        "eachTest": Option("--each-test", "int", 1, "blocks between tests", 1),
        "confidence": Option("--confidence", "real", 0.95, "of the test", 1e-9, 1 - 1e-9),
        "elitist": Option("-e --elitist", "bool", True, "elites keep their results"),
        "elitistNewInstances": Option("--elitist-new-instances", "int", 1, "to open a race"),
        "elitistLimit": Option("--elitist-limit", "int", 2, "idle tests that end a race"),
        "postselection": Option("--postselection", "bool", True, "a last race of the elites"),
        "nbIterations": Option("--iterations", "int", 0, "races"),
        "nbExperimentsPerIteration": Option("--experiments-per-iteration", "int", 0, "runs a race"),
        "minNbSurvival": Option("--min-survival", "int", 0, "survivors that end a race"),
        "nbConfigurations": Option("--num-configurations", "int", 0, "candidates a race"),
        "mu": Option("--mu", "int", 5, "slots budgeted for a candidate", 1),
        "softRestart": Option("--soft-restart", "bool", True, "widen a collapsed model"),
        "softRestartThreshold": Option("--soft-restart-threshold", "real", 1e-4, "its trigger"),
    },
    "capping": {
        "capping": Option("--capping", "bool", None, "bound runs by the elites' times"),
        "cappingType": Option("--capping-type", _STATISTICS, "median", "over the elites"),
        "cappingAfterFirstTest": Option("--capping-after-first-test", "bool", False, "not used"),
        "boundType": Option("--bound-type", ("candidate", "instance"), "candidate", "not used"),
        "boundMax": Option("--bound-max", "real", 0, "the cutoff"),
        "boundDigits": Option("--bound-digits", "int", 0, "decimals of a bound", 0, 15),
        "boundPar": Option("--bound-par", "real", 1, "penalty at the cutoff; 10 is PAR10", 1),
        "boundAsTimeout": Option("--bound-as-timeout", "bool", True, "not used"),
    },
    "runner": {
        "targetRunner": Option("--target-runner", "path", "target-runner", "the program to call"),
        "targetRunnerLauncher": Option("--target-runner-launcher", "text", None, "its interpreter"),
        "targetRunnerLauncherArgs": Option("--target-runner-args", "text", None, "(irace 3)"),
        "targetCmdline": Option("--target-cmdline", "text", DEFAULT_CMDLINE, "its arguments"),
        "targetRunnerRetries": Option("--target-runner-retries", "int", 0, "further attempts"),
        "targetRunnerTimeout": Option("--target-runner-timeout", "real", 0, "seconds a call"),
        "targetEvaluator": Option("--target-evaluator", "path", None, "prints the costs"),
        "aclib": Option("--aclib", "bool", False, "speak AClib's protocol"),
        "parallel": Option("--parallel", "int", 0, "runs at once", 0, 10_000),
        "loadBalancing": Option("--load-balancing", "bool", True, "always on"),
        "mpi": Option("--mpi", "bool", False, "expect to be started by mpirun"),
        "batchmode": Option("--batchmode", _CLUSTERS, "0", "not supported"),
    },
    "testing": {
        "testInstancesDir": Option("--test-instances-dir", "path", None, "held-out folder"),
        "testInstancesFile": Option("--test-instances-file", "path", None, "held-out list"),
        "testInstances": Option("", "list", None, ""),
        "testNbElites": Option("--test-num-elites", "int", 1, "elites to test"),
        "testIterationElites": Option("--test-iteration-elites", "bool", False, "of every race"),
    },
    "output": {
        "quiet": Option("-q --quiet", "bool", False, "only warnings and the result"),
        "debugLevel": Option("--debug-level", "int", 0, "2 or more shows every command"),
    },
}
# fmt: on
OPTIONS = {name: option for group in GROUPS.values() for name, option in group.items()}

OLD_NAMES = {
    "instanceDir": "trainInstancesDir",
    "instanceFile": "trainInstancesFile",
    "testInstanceDir": "testInstancesDir",
    "testInstanceFile": "testInstancesFile",
    "candidatesFile": "configurationsFile",
    "nbCandidates": "nbConfigurations",
    "hookRun": "targetRunner",
    "hookEvaluate": "targetEvaluator",
}

# Options whose value can only be an R object, and what takes their place.
R_OBJECTS = {
    "parameters": 'Describe them in a file: parameterFile = "parameters.txt".',
    "initConfigurations": 'List them in a file: configurationsFile = "configurations.txt".',
    "forbiddenExps": "List the rules under [forbidden] in the parameters file.",
    "repairConfiguration": "Repair in the runner, or add rules under [forbidden].",
    "targetRunnerParallel": "Set parallel = N, or start optuna-race with mpirun.",
    "targetRunnerData": "Pass data to the runner through targetCmdline.",
}


_CREDENTIAL = re.compile(r"(^|API|ACCESS|AUTH|LICEN[CS]E)_?KEY$|TOKEN$|SECRET|PASSW", re.I)
_SHORTEST_SECRET = 6


@functools.cache
def sealed(text: str) -> str:
    """A digest that is slow to compute, so that a password is not quickly guessed from it."""
    data = text.encode(errors="backslashreplace")
    return hashlib.pbkdf2_hmac("sha256", data, b"optuna-race", 50_000).hex()[:12]


class ScenarioOptions:
    """The options of one scenario, and where each was set."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.folder = Path(os.path.abspath(path)).parent
        self._given: dict[str, tuple[Any, str, Path]] = {}
        self.mentioned: set[str] = set()
        """Those that were set, if only to their default."""
        self.environment: dict[str, str] = {}
        """The variables that the scenario has read."""

    def masked(self, text: str) -> str:
        """`text` without values from the environment. Only a credential may change unnoticed."""
        for name, value in sorted(self.environment.items(), key=lambda item: -len(item[1])):
            if value and _CREDENTIAL.search(name):
                text = text.replace(value, f"<{name}>")
            elif len(value) >= _SHORTEST_SECRET and value in text and not os.path.exists(value):
                text = text.replace(value, f"<{name}:{sealed(value)}>")
        return text

    def set(self, name: str, value: Any, place: str, folder: Path) -> None:
        """A relative path will be taken from `folder`. NA and "" restore the default."""
        self.mentioned.add(name)
        with located(place):
            if value is None or (value == "" and name != "logFile"):
                self._given.pop(name, None)
            else:
                self._given[name] = (_checked(name, value), place, folder)

    def __getitem__(self, name: str) -> Any:
        return self._given[name][0] if name in self._given else OPTIONS[name].default

    def is_given(self, name: str) -> bool:
        return name in self._given

    @property
    def seed(self) -> int | None:
        """R's seeds may be negative; NumPy's may not."""
        return None if self["seed"] is None else int(self["seed"]) % 2**32

    def is_changed(self, name: str) -> bool:
        return bool(self[name] != OPTIONS[name].default)

    def place(self, name: str) -> str:
        return self._given[name][1] if name in self._given else str(self.path)

    def base(self, name: str) -> Path:
        """The folder from which a relative path in this option starts."""
        return self._given[name][2] if name in self._given else self.folder

    def existing(self, name: str) -> Path:
        """The absolute path of a file, or of a folder for the options that end in Dir."""
        path = Path(os.path.abspath(self.base(name) / os.path.expanduser(self[name])))
        kind = "folder" if name.endswith("Dir") else "file"
        if not (os.path.isdir if kind == "folder" else os.path.isfile)(path):
            others = glob.glob("*", root_dir=path.parent)
            hint = did_you_mean(path.name, set(others) - {path.name})
            raise self.error(name, f"{name}: there is no {kind} {path}.{hint}")
        return path

    def error(self, name: str, cause: str) -> ScenarioError:
        return ScenarioError(f"{self.place(name)}: {cause}")


def _checked(name: str, value: Any) -> Any:
    option = OPTIONS[name]
    if option.kind == "list":
        return [as_string(item) for item in (value if isinstance(value, list) else [value])]
    if isinstance(value, list):
        raise ScenarioError(f"{name} takes one value, not {len(value)}.")
    shown = excerpt(value) if isinstance(value, str) else as_string(value)
    if isinstance(option.kind, tuple):
        return _word(name, option.kind, "0" if value is False else as_string(value) or "")
    if option.kind in ("path", "text"):
        if not isinstance(value, str):
            raise ScenarioError(f"{name} must be text in quotes, not {shown}.")
        return value
    number = as_number(value)
    if option.kind == "bool":
        # irace 3 gave postselection as a share of the budget.
        is_share = name == "postselection" and number is not None and 0 < number < 1
        truth = bool(number) if number in (0, 1) or is_share else as_logical(str(value))
        if truth is None:
            raise ScenarioError(f"{name} must be 0 or 1, not {shown}.")
        return truth
    whole = option.kind == "int"
    if number is None or not option.low <= number <= option.high or (whole and number % 1):
        wanted = f"a {'whole ' * whole}number from {plain_number(option.low)}"
        raise ScenarioError(f"{name} must be {wanted} to {plain_number(option.high)}, not {shown}.")
    return math.trunc(number) if whole else number


def _word(name: str, allowed: tuple[str, ...], text: str) -> str:
    spellings = {word.lower(): word for word in allowed}
    if name == "testType":
        spellings |= {"friedman": "F-test", "t.none": "t-test"}
        spellings |= {"t.holm": "t-test-holm", "t.bonferroni": "t-test-bonferroni"}
    if text.lower() not in spellings:
        raise ScenarioError(
            f"{name} must be one of {', '.join(allowed)}, not {excerpt(text)}."
            + did_you_mean(text, allowed)
        )
    return spellings[text.lower()]
