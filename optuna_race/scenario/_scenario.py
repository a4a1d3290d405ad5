"""Everything that a scenario names, read and checked before any run."""

from __future__ import annotations

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from optuna_race.scenario._files.configurations import read_configurations
from optuna_race.scenario._files.instances import Instance, from_folder, from_lines, listed_in
from optuna_race.scenario._files.options import Settings
from optuna_race.scenario._files.parameters import read_parameters
from optuna_race.scenario._runner.from_options import runner_for
from optuna_race.scenario._runner.protocol import Runner
from optuna_race.scenario._space import ParameterSpace
from optuna_race.scenario._text import excerpt, warn
from optuna_race.scenario._words import needs_a_shell

# Options that change nothing here, and what happens instead.
_NOT_USED = {
    "recoveryFile": "the same command resumes from the journal",
    "budgetEstimation": "the time of a run is estimated from a few first runs",
    "loadBalancing": "a free worker always takes the next run",
    "cappingAfterFirstTest": "a candidate that falls behind the elites leaves on any slot",
    "boundType": "a bound always follows from the total time on the race's slots",
    "boundAsTimeout": "a capped run always counts as a timeout",
}


@dataclass(frozen=True)
class Scenario:
    settings: Settings
    space: ParameterSpace
    runner: Runner
    train: list[Instance]
    test: list[Instance]
    initial: list[dict[str, Any]]
    capping: bool

    @property
    def journal(self) -> Path | None:
        """Beside irace's own log, which is never touched. `None` if the scenario wants no log."""
        name: str = os.path.expanduser(self.settings["logFile"])
        if name in ("", os.devnull):
            return None
        log = self.runner.folder / name
        is_r_log = log.suffix.lower() in (".rdata", ".rda")
        return log.with_suffix(".journal") if is_r_log else log.parent / f"{log.name}.journal"


def load(settings: Settings, *, only_test: bool = False) -> Scenario:
    space = _space(settings)
    folder = settings.existing("execDir")
    capping = _is_capping(settings)
    test = _instance_list(settings, "test", folder)
    train = [] if only_test else _instance_list(settings, "train", folder)
    if only_test and not test:
        raise settings.error("", "there is nothing to test on. Set testInstancesDir or ...File.")
    if not only_test:
        _check_training_list(settings, train)
        _check_budget(settings)
    initial = []
    if settings["configurationsFile"]:
        initial = read_configurations(settings.existing("configurationsFile"), space)
    runner = runner_for(settings, space, folder, capping)
    _report_unsupported(settings)
    _report_shell_syntax(space, train + test)
    return Scenario(settings, space, runner, train, test, initial, capping)


def _space(settings: Settings) -> ParameterSpace:
    forbidden = settings.existing("forbiddenFile") if settings["forbiddenFile"] else None
    path = settings.existing("parameterFile")
    space = read_parameters(path, forbidden_file=forbidden, digits=settings["digits"])
    if not space._n_tuned:
        raise settings.error("parameterFile", f"every parameter in {path} is fixed.")
    overruled = any(p.kind == "r" and p.digits != settings["digits"] for p in space)
    if settings.is_changed("digits") and overruled:
        warn(f"{settings.place('digits')}: digits is ignored, since [global] in {path} sets it.")
    return space


def _instance_list(settings: Settings, role: str, exec_dir: Path) -> list[Instance]:
    inline, suffix = ("instances", "") if role == "train" else ("testInstances", "t")
    file, directory = f"{role}InstancesFile", f"{role}InstancesDir"
    if settings[inline]:
        for name in (file, directory):
            if settings[name]:
                warn(f"{settings.place(name)}: {name} is ignored, since {inline} is set.")
        return from_lines(settings[inline], None, exec_dir, suffix)
    folder = settings.existing(directory) if settings[directory] else None
    if settings[file]:
        lines = listed_in(settings.existing(file))
        return from_lines(lines, folder, exec_dir, suffix)
    if folder is None and role == "train" and (settings.folder / "Instances").is_dir():
        folder = settings.folder / "Instances"  # The default of irace 3.
    return from_folder(folder, suffix) if folder else []


def _check_training_list(settings: Settings, train: list[Instance]) -> None:
    if not train:
        cause = "there are no instances. Set trainInstancesDir or trainInstancesFile."
        raise settings.error("", cause)
    if len(train) % settings["blockSize"]:
        cause = f"the {len(train)} instances do not form blocks of {settings['blockSize']}."
        raise settings.error("blockSize", cause)


def _check_budget(settings: Settings) -> None:
    budgets = [name for name in ("maxExperiments", "minExperiments", "maxTime") if settings[name]]
    if not budgets:
        raise settings.error("", "there is no budget. Set maxExperiments or maxTime.")
    if "maxTime" in budgets and len(budgets) > 1:
        cause = f"{budgets[0]} and maxTime are both set. Set one of them to 0."
        raise settings.error("maxTime", cause)
    if len(budgets) > 1:
        place = settings.place("minExperiments")
        warn(f"{place}: minExperiments is ignored, since maxExperiments is set.")


def _is_capping(settings: Settings) -> bool:
    if settings["capping"] is None:
        return bool(settings["elitist"] and settings["maxTime"] and settings["boundMax"])
    if settings["capping"] and not settings["boundMax"]:
        raise settings.error("capping", "capping needs boundMax, the longest time of a run.")
    return bool(settings["capping"])


def _report_unsupported(settings: Settings) -> None:
    if settings.is_changed("batchmode"):
        raise settings.error(
            "batchmode",
            "batchmode is not supported. Let the runner run the target itself, and start "
            "optuna-race with mpirun or srun inside one cluster job.",
        )
    for name, instead in _NOT_USED.items():
        if settings.is_changed(name):
            warn(f"{settings.place(name)}: {name} is ignored: {instead}.")


def _report_shell_syntax(space: ParameterSpace, instances: list[Instance]) -> None:
    texts = [p.switch + value for p in space for value in p.choices or ("0",)]
    texts += [instance.name for instance in instances]
    if (text := next(filter(needs_a_shell, texts), None)) is not None:
        warn(f"no shell is used, so the runner gets all of {excerpt(text)} as plain text.")
