"""The programs whose studies are stored. Each uses only names that its release had.

A stored study goes on under the program that began it, so add programs and change none.
"""

import contextlib
import datetime
import io
import json
import math
import random
import runpy
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from unittest import mock

import numpy as np
import optuna
from optuna.distributions import FloatDistribution

import hblemo_sampler
import optuna_race
from optuna_race import FriedmanPruner, RaceObjective, RaceSampler, Result, TTestPruner

INSTANCES = [1, 2, 3, 4, 5, 6]
BASELINE = {"x": 0.9, "depth": 7, "mode": "plain"}


def suggest(trial):
    config = {"x": trial.suggest_float("x", 0, 1), "depth": trial.suggest_int("depth", 1, 8)}
    config["mode"] = trial.suggest_categorical("mode", ["plain", "damped"])
    if config["mode"] == "damped":
        config["rate"] = trial.suggest_float("rate", 0.001, 1, log=True)
    return config


def bowl(config, instance, seed, bound=None):
    noise = random.Random(f"{seed} {config['x']}").random() / 20
    miss = (config["x"] - 0.3) ** 2 + abs(config["depth"] - 3) / 20 + config.get("rate", 0.1) / 5
    return 1 + instance / 10 + miss + noise


def measured(config, instance, seed, bound):
    return Result(bowl(config, instance, seed), time=0.5, metrics={"steps": 10 * instance})


def negated(config, instance, seed, bound):
    return -bowl(config, instance, seed)


def timed(config, instance, seed, bound):
    time = 0.1 + 20 * (bowl(config, instance, seed) - 1 - instance / 10)
    return time if time < bound else Result(bound, status="timeout")


def failing(config, instance, seed, bound):
    if config["x"] > 0.85:
        raise MemoryError("too large")
    if config["depth"] == 8:
        return math.nan
    if config["depth"] == 7:
        return Result(math.inf, status="rejected")
    return bowl(config, instance, seed)


def two_costs(config, instance, seed, bound):
    return bowl(config, instance, seed), config["x"] + config["depth"] / 10


def journal_in(folder):
    return folder / "study.jsonl"


def open_study(folder, **options):
    storage = optuna_race.open_journal(journal_in(folder))
    return optuna.create_study(storage=storage, study_name="s", load_if_exists=True, **options)


@dataclass
class Racing:
    """A lock-step race of `budget` runs."""

    variant: str
    run: object = bowl
    pruner: type = FriedmanPruner
    directions: tuple = ("minimize",)
    objective_options: dict = field(default_factory=dict)
    options: dict = field(default_factory=dict)
    budget: int = 120
    killed_at: int = 85

    def open(self, folder):
        sampler = RaceSampler(self.variant, seed=1)
        return open_study(folder, sampler=sampler, pruner=self.pruner(), directions=self.directions)

    def objective(self, on_call=lambda call: None):
        def run(config, instance, seed, *, context):
            on_call((config, context.instance_index, seed))
            return self.run(config, instance, seed, context.bound)

        return RaceObjective(suggest, run, INSTANCES, **self.objective_options)

    def go(self, folder, budget, on_call):
        study, objective = self.open(folder), self.objective(on_call)
        with ThreadPoolExecutor(3) as threads:
            options = self.options | ({"executor": threads} if "run_ahead" in self.options else {})
            optuna_race.optimize(study, objective, max_runs=budget, dashboard=False, **options)


class Validated(Racing):
    """A race that is followed by `validate` and `ablation`, which store their summaries."""

    def go(self, folder, budget, on_call):
        super().go(folder, budget, on_call)
        study, objective = self.open(folder), self.objective()
        optuna_race.validate(study, objective, [7, 8, 9], baseline=BASELINE, n_repeats=2, seed=0)
        optuna_race.ablation(study, objective, [7, 8, 9], baseline=BASELINE, seed=0)


class WarmStarted(Racing):
    """A race that learns from an earlier study, which is gone when it goes on."""

    def go(self, folder, budget, on_call):
        study, earlier = self.open(folder), None
        if not study.trials:
            earlier = optuna.create_study(sampler=RaceSampler(seed=2), pruner=FriedmanPruner())
            optuna_race.optimize(earlier, self.objective(), max_runs=100)
        options = {"warm_start": earlier, "baseline": BASELINE, "dashboard": False}
        optuna_race.optimize(study, self.objective(on_call), max_runs=budget, **options)


@dataclass
class Order:
    size: int
    due: datetime.date


class OnObjects(Racing):
    """A race on instances that are not JSON."""

    def objective(self, on_call=lambda call: None):
        day = datetime.date(2024, 1, 2)
        instances = [day, Path("a.cnf"), np.arange(3.0), Order(4, day), {"due": day}, (6, "b")]

        def run(config, instance, seed, *, context):
            on_call((config, context.instance_index, seed))
            return bowl(config, context.instance_index, seed)

        return RaceObjective(suggest, run, instances)


@dataclass
class Streaming(Racing):
    """`study.optimize`, until the study has `budget` trials."""

    budget: int = 30
    killed_at: int = 75

    def go(self, folder, budget, on_call):
        study = self.open(folder)
        study.optimize(self.objective(on_call), n_trials=budget - len(study.trials))


@dataclass
class Scenario:
    """`optuna-race run` on the scenario that is stored beside the studies."""

    flags: tuple = ()
    budget: int = 100
    killed_at: int = 70

    def open(self, folder):
        return open_study(folder)

    def go(self, folder, budget):
        """What the command printed. Its runner lists its calls in the folder's `calls.log`."""
        source = Path(__file__).parent / "stored" / "format-1" / "scenario"
        shutil.copytree(source, folder, dirs_exist_ok=True)
        for script in folder.glob("target-*"):
            script.chmod(0o755)
        flags = ["--journal", journal_in(folder).name, "--study", "s", "--json", "--quiet"]
        with contextlib.chdir(folder), contextlib.redirect_stdout(io.StringIO()) as printed:
            command("optuna_race", "run", *flags, "--max-experiments", str(budget), *self.flags)
        return {key: json.loads(printed.getvalue())[key] for key in ("n_runs", "elites", "test")}


def command(module, *arguments):
    """`python -m module arguments`, in this process and without the dashboard's large figures."""
    with mock.patch.object(sys, "argv", [module, *arguments]), without_dashboard():
        try:
            runpy.run_module(module, run_name="__main__")
        except SystemExit as end:
            assert not end.code


@contextlib.contextmanager
def without_dashboard():
    loaded = sys.modules.get("optuna_dashboard")
    sys.modules["optuna_dashboard"] = None
    try:
        yield
    finally:
        del sys.modules["optuna_dashboard"]
        if loaded is not None:
            sys.modules["optuna_dashboard"] = loaded


def follower(y, x):
    miss = (x[:, 1] - y["y"] ** 2) ** 2
    return np.column_stack([x[:, 0] ** 2 + miss, (x[:, 0] - y["y"]) ** 2 + miss])


@dataclass
class Bilevel:
    """H-BLEMO, until the study has `budget` trials."""

    variant: str
    budget: int = 24
    killed_at: int = 19

    def open(self, folder):
        unit = FloatDistribution(0, 1)
        problem = hblemo_sampler.BilevelProblem(
            upper={"y": unit}, lower={"a": unit, "b": unit}, follower=follower
        )
        sampler = hblemo_sampler.HBLEMOSampler(
            problem, variant=self.variant, population_size=12, max_follower_generations=10, seed=1
        )
        return open_study(folder, sampler=sampler, directions=["minimize", "minimize"])

    def go(self, folder, budget, on_call):
        def leader(trial):
            _, a, b = (trial.suggest_float(name, 0, 1) for name in "yab")
            on_call(trial.params)
            return b, 1 - a

        study = self.open(folder)
        study.optimize(leader, n_trials=budget - len(study.trials))


TWO = ("minimize", "maximize")
CAPPED = {"objective_options": {"cutoff": 10, "penalty": 10}, "options": {"capping": True}}
RACING = {
    "guided": Validated("guided", measured),
    "irace": Racing("irace", negated, TTestPruner, ("maximize",), budget=180, killed_at=110),
    "gaussian": Racing("gaussian"),
    "capped": Racing("guided", timed, TTestPruner, **CAPPED),
    "capped-irace": Racing("irace", timed, TTestPruner, **CAPPED),
    "run-ahead": Racing("guided", options={"run_ahead": True}),
    "failures": Racing("guided", failing),
    "two-objectives": Racing("guided", two_costs, directions=TWO),
    "streaming": Streaming("guided", killed_at=105),
    "streaming-gaussian": Streaming("gaussian", killed_at=110),
    "streaming-failures": Streaming("guided", failing),
    "streaming-two-objectives": Streaming("guided", two_costs, directions=TWO),
}
SINCE_FORMAT_2 = {
    "warm-started": WarmStarted("guided"),
    "objects": OnObjects("guided"),
    "overlapping": Racing("guided", options={"baseline": BASELINE}, budget=700, killed_at=400),
}
SCENARIOS = {
    "scenario": Scenario(),
    "scenario-evaluator": Scenario(
        ("--variant", "irace", "--target-evaluator", "target-evaluator")
    ),
}
BILEVEL = {"hblemo-frugal": Bilevel("frugal"), "hblemo-published": Bilevel("published")}

RUN_FIELDS = ["trial", "candidate", "instance", "seed", "cost", "time", "status", "slot", "race"]
RUN_FIELDS += ["metrics", "bound", "error"]
RACE_FIELDS = ["number", "kind", "candidates", "slots", "elites"]


def read_trials(study):
    trials = [[t.number, t.state.name, t.values, t.params, t.user_attrs] for t in study.trials]
    return _plain(trials)


def read_racing(study):
    """All that the public names say of a racing study."""
    runs, races = optuna_race.runs(study), optuna_race.races(study)
    return {
        "trials": read_trials(study),
        "runs": _plain([{name: getattr(run, name) for name in RUN_FIELDS} for run in runs]),
        "races": _plain([{name: getattr(race, name) for name in RACE_FIELDS} for race in races]),
        "elites": [trial.number for trial in optuna_race.elites(study)],
    }


def read_bilevel(study):
    return {
        "trials": read_trials(study),
        "archive": [trial.number for trial in hblemo_sampler.archive(study)],
        "follower_evaluations": [hblemo_sampler.follower_evaluations(study)],
    }


def _plain(value):
    """As JSON gives it back, with NaN as text so that it equals itself."""
    return json.loads(json.dumps(value), parse_constant=str)
