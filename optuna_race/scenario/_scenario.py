"""Everything that a scenario names, read and checked before any run."""

import os
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

from optuna_race._frontends.objective import RaceObjective
from optuna_race.scenario._definition import Definition
from optuna_race.scenario._files.configurations import read_rows
from optuna_race.scenario._files.instances import Instance, from_folder, from_lines, listed_in
from optuna_race.scenario._files.options import ScenarioOptions
from optuna_race.scenario._files.parameters import ALL_DIGITS, read_parameters
from optuna_race.scenario._files.scenario import read_settings
from optuna_race.scenario._runner.from_options import runner_for
from optuna_race.scenario._space import ParameterSpace
from optuna_race.scenario._study.objective import ScenarioObjective
from optuna_race.scenario._text import excerpt, needs_a_shell, warn

# Options that change nothing here, and what happens instead.
_NOT_USED = {
    "recoveryFile": "the same command resumes from the journal",
    "budgetEstimation": "the time of a run is estimated from a few first runs",
    "loadBalancing": "a free worker always takes the next run",
    "cappingAfterFirstTest": "a candidate that falls behind the elites leaves on any slot",
    "boundType": "a bound always follows from the total time on the race's slots",
    "boundAsTimeout": "a capped run always counts as a timeout",
}


class Scenario(Definition):
    """An irace scenario, as `read_scenario` returns it.

    Attributes:
        objective: The runner on the training instances, for `optimize`, `validate` and `ablation`.
        baseline: The first row of `configurationsFile`, or else the defaults of a `.pcs` file, as
            a trial's `params`. `None` if there is neither.
        test_instances: The held-out instances, for `validate`.
        parameters: The `ParameterSpace`.
    """

    @cached_property
    def objective(self) -> RaceObjective:
        return ScenarioObjective(self, self.train)


def read_scenario(path: str | os.PathLike[str]) -> Scenario:
    """Read an irace scenario file, or the `scenario.txt` of a folder, and all that it names.

    The scenario's budget, seed and test are not used: give yours to `optimize` and the study.

    Raises:
        ScenarioError: With the file, the line and the cause of the first mistake.
    """
    return load(read_settings(scenario_file(Path(path))))


def scenario_file(path: Path) -> Path:
    return path / "scenario.txt" if path.is_dir() else path


def _usual_journal(settings: ScenarioOptions, folder: Path) -> Path | None:
    """Beside irace's own log, which is never touched. `None` if the scenario wants no log."""
    name: str = os.path.expanduser(settings["logFile"])
    if name in ("", os.devnull):
        return None
    log = folder / name
    is_r_log = log.suffix.lower() in (".rdata", ".rda")
    return log.with_suffix(".journal") if is_r_log else log.parent / f"{log.name}.journal"


def load(
    settings: ScenarioOptions, *, only_test: bool = False, journal: Path | None = None
) -> Scenario:
    space = _space(settings)
    folder = settings.existing("execDir")
    capping = _is_capping(settings)
    journal = journal.absolute() if journal else _usual_journal(settings, folder)
    test = _instances(settings, "test", folder, journal)
    train = [] if only_test else _instances(settings, "train", folder, journal)
    if not only_test:
        _check_training_list(settings, train)
    rows = _initial_rows(settings, space)
    runner = runner_for(settings, space, folder, capping)
    _report_unsupported(settings, capping)
    _report_shell_syntax(space, train + test)
    return Scenario(
        settings,
        space,
        runner,
        train,
        test,
        initial=[config for config in rows if config is not None],
        has_baseline=bool(rows) and rows[0] is not None,
        capping=capping,
        # Without capping, boundMax is only an argument for the runner: the cost need not be a time.
        cutoff=settings["boundMax"] if capping else None,
        journal=journal,
    )


def _space(settings: ScenarioOptions) -> ParameterSpace:
    forbidden = settings.existing("forbiddenFile") if settings["forbiddenFile"] else None
    path = settings.existing("parameterFile")
    digits = settings["digits"] if settings.is_given("digits") else None
    usual = ALL_DIGITS if settings["aclib"] else None
    space = read_parameters(path, forbidden_file=forbidden, digits=digits or usual)
    if not space._n_tuned:
        raise settings.error("parameterFile", f"every parameter in {path} is fixed.")
    overruled = any(p.kind == "r" and p.digits != digits for p in space)
    if settings.is_changed("digits") and overruled:
        warn(f"{settings.place('digits')}: digits is ignored, since [global] in {path} sets it.")
    return space


def _initial_rows(settings: ScenarioOptions, space: ParameterSpace) -> list[dict[str, Any] | None]:
    """The baseline comes first. `None` stands for a forbidden row."""
    file = settings["configurationsFile"]
    rows = read_rows(settings.existing("configurationsFile"), space) if file else []
    if rows and rows[0] is None:
        warn(f"there is no baseline, since the first row of {file} is forbidden.")
    if rows or space._defaults is None:
        return rows
    defaults: dict[str, Any] = {}
    for parameter in space._parents_first:
        if parameter.is_active(defaults):
            defaults[parameter.name] = space._defaults[parameter.name]
    if (rule := space._broken_rule(defaults)) is not None:
        warn(f"there is no baseline, since the defaults are forbidden by: {rule.source}")
        return []
    return [defaults]


def _instances(
    settings: ScenarioOptions, role: str, exec_dir: Path, journal: Path | None
) -> list[Instance]:
    inline, suffix = ("instances", "") if role == "train" else ("testInstances", "t")
    file, directory = f"{role}InstancesFile", f"{role}InstancesDir"
    if settings[inline]:
        for name in (file, directory):
            if settings[name]:
                warn(f"{settings.place(name)}: {name} is ignored, since {inline} is set.")
        listed = from_lines(settings[inline], None, exec_dir, suffix)
        return [replace(instance, name=settings.masked(instance.name)) for instance in listed]
    folder = settings.existing(directory) if settings[directory] else None
    usual = settings.folder / "Instances"  # The default of irace 3.
    has_usual = folder is None and role == "train" and usual.is_dir()
    if not settings[file]:
        folder = usual if has_usual else folder
        return from_folder(folder, suffix, journal) if folder else []
    lines = listed_in(settings.existing(file), [folder] if folder else [exec_dir, usual])
    listed = from_lines(lines, folder, exec_dir, suffix)
    # irace 4 has no such default, so only the files can tell which of the two a list was made for.
    if has_usual and directory not in settings.mentioned:
        inside = from_lines(lines, usual, exec_dir, suffix)
        if _any_exists(inside, exec_dir) and not _any_exists(listed, exec_dir):
            warn(
                f"{settings.place(file)}: the listed instances are taken from {usual}, as in irace "
                f'3. Set {directory} to "Instances", or to "" for the lines as they stand.'
            )
            return inside
    return listed


def _any_exists(instances: list[Instance], exec_dir: Path) -> bool:
    return any(os.path.exists(exec_dir / instance.words[0]) for instance in instances)


def _check_training_list(settings: ScenarioOptions, train: list[Instance]) -> None:
    if not train:
        cause = "there are no instances. Set trainInstancesDir or trainInstancesFile."
        raise settings.error("", cause)
    if len(train) % settings["blockSize"]:
        cause = f"the {len(train)} instances do not form blocks of {settings['blockSize']}."
        raise settings.error("blockSize", cause)


def _is_capping(settings: ScenarioOptions) -> bool:
    if settings["capping"] is None:
        return bool(settings["elitist"] and settings["maxTime"] and settings["boundMax"])
    if settings["capping"] and not settings["boundMax"]:
        raise settings.error("capping", "capping needs boundMax, the longest time of a run.")
    return bool(settings["capping"])


def _report_unsupported(settings: ScenarioOptions, capping: bool) -> None:
    if settings.is_changed("batchmode"):
        raise settings.error(
            "batchmode",
            "batchmode is not supported. Let the runner run the target itself, and start "
            "optuna-race with mpirun or srun inside one cluster job.",
        )
    if settings.is_changed("boundPar") and not capping:
        warn(f"{settings.place('boundPar')}: boundPar is ignored without capping, as in irace.")
    for name, instead in _NOT_USED.items():
        if settings.is_changed(name):
            warn(f"{settings.place(name)}: {name} is ignored: {instead}.")


def _report_shell_syntax(space: ParameterSpace, instances: list[Instance]) -> None:
    texts = [p.switch + p.text(value) for p in space for value in p.choices or ("0",)]
    texts += [instance.name for instance in instances]
    if (text := next(filter(needs_a_shell, texts), None)) is not None:
        warn(f"no shell is used, so the runner gets all of {excerpt(text)} as plain text.")
