"""From a scenario's options to a `Runner`, checking that its programs can be started."""

import os
import re
import shlex
import shutil
from pathlib import Path

from optuna_race.scenario._files.options import ScenarioOptions
from optuna_race.scenario._runner.protocol import PLACEHOLDER, QUOTED_FIELD, Runner
from optuna_race.scenario._space import ParameterSpace
from optuna_race.scenario._text import did_you_mean, needs_a_shell, split_words, warn

_REQUIRED = ("seed", "instance", "targetRunnerArgs")
_PLACEHOLDERS = (*_REQUIRED, "configurationID", "instanceID", "bound", "targetRunner")
_IN_QUOTES = re.compile(r"""\\.|'[^']*+'|"(?:[^"\\]|\\.)*+\"""")
_ACLIB_CMDLINE = "--instance {instance} --seed {seed} --config {targetRunnerArgs}"


def runner_for(
    settings: ScenarioOptions, space: ParameterSpace, folder: Path, capping: bool
) -> Runner:
    launcher = _launcher(settings)
    arguments = _arguments(settings, capping)
    names_runner = any(re.search(rf"{{({QUOTED_FIELD})?targetRunner}}", word) for word in arguments)
    head = launcher if launcher and names_runner else [*launcher, "{targetRunner}"]
    return Runner(
        space,
        path=_program(settings, "targetRunner", executable=not launcher),
        template=(*head, *arguments),
        folder=folder,
        evaluator=_program(settings, "targetEvaluator") if settings["targetEvaluator"] else None,
        aclib=settings["aclib"],
        retries=settings["targetRunnerRetries"],
        timeout=settings["targetRunnerTimeout"] or None,
        bound_max=settings["boundMax"] or None,
        capping=capping,
        needs_time=settings["maxTime"] > 0,
        min_time=settings["minMeasurableTime"],
    )


def _program(settings: ScenarioOptions, name: str, executable: bool = True) -> Path:
    bare = settings.is_given(name) and not os.path.dirname(settings[name])
    on_path = shutil.which(settings[name]) if bare else None
    if on_path and not os.path.isfile(settings.base(name) / settings[name]):
        return Path(os.path.abspath(on_path))
    path = settings.existing(name)
    if on_path and not path.samefile(on_path):
        warn(f"{settings.place(name)}: {name} is {path}, where irace would take {on_path}.")
    if executable and not os.access(path, os.X_OK):
        other_fix = ", or name an interpreter in targetRunnerLauncher" * (name == "targetRunner")
        fix = f"Run chmod +x {shlex.quote(str(path))}{other_fix}."
        raise settings.error(name, f"{name} is not executable. {fix}")
    return path


def _launcher(settings: ScenarioOptions) -> list[str]:
    name = "targetRunnerLauncher"
    if not settings[name]:
        return []
    # A path with spaces, or else a program with arguments of its own.
    for program, *arguments in ([settings[name]], split_words(settings[name]) or [""]):
        found = shutil.which(settings.base(name) / os.path.expanduser(program))
        if found := found or (os.sep not in program and shutil.which(program)) or None:
            return [os.path.abspath(found), *arguments]
    raise settings.error(name, f"{name}: there is no program {settings[name]!r}.")


def _arguments(settings: ScenarioOptions, capping: bool) -> list[str]:
    name, text = "targetCmdline", settings["targetCmdline"]
    if settings["aclib"]:
        if settings.is_changed(name):
            warn(f"{settings.place(name)}: {name} is ignored, since aclib sets the arguments.")
        text = "--cutoff {bound} " * bool(settings["boundMax"]) + _ACLIB_CMDLINE
    if outer := settings["targetRunnerLauncherArgs"]:
        # In irace 3's template, {targetRunnerArgs} stands for all the usual arguments.
        name = "targetRunnerLauncherArgs"
        if settings["targetRunnerLauncher"]:
            text = outer.replace("{targetRunnerArgs}", text)
        else:
            warn(f"{settings.place(name)}: {name} is ignored without targetRunnerLauncher.")
    used = PLACEHOLDER.findall(text)
    for field in used:
        if field not in _PLACEHOLDERS:
            hint = did_you_mean(field, _PLACEHOLDERS)
            raise settings.error(name, f"{name} has the unknown placeholder {{{field}}}.{hint}")
    for field in (*_REQUIRED, *["bound"] * capping):
        if field not in used:
            raise settings.error(name, f"{name} must contain {{{field}}}.")
    if needs_a_shell(text):
        warn(f"{settings.place(name)}: no shell is used, so all of {name} is passed as text.")
    return split_words(_IN_QUOTES.sub(_mark_placeholders, text))


def _mark_placeholders(quoted: re.Match[str]) -> str:
    return PLACEHOLDER.sub(rf"{{{QUOTED_FIELD}\1}}", quoted[0])
