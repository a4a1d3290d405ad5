"""What gives a scenario's stored results their meaning, and refusing a study where it differs."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from optuna_race._study import stored
from optuna_race._study.optuna_internals import Store
from optuna_race.scenario._contents import Contents, Identity
from optuna_race.scenario._files.instances import Instance
from optuna_race.scenario._scenario import Scenario
from optuna_race.scenario._space import ParameterSpace
from optuna_race.scenario._text import ScenarioError, warn
from optuna_race.scenario._words import split_words

SPACE = stored.SCENARIO
START = "optuna_race:scenario:start"
_INSTANCES = "optuna_race:scenario:instances"
_DIGESTS = "optuna_race:scenario:digests:{}"


class StudyDiffers(ScenarioError):
    def __init__(self, difference: str) -> None:
        advice = f"Undo the change, or start a new study. {stored.WARM_START_ADVICE}"
        super().__init__(f"This study cannot go on: {difference}. {advice}")
        self.difference = difference


def is_of_first_release(attrs: Mapping[str, Any]) -> bool:
    return SPACE in attrs and START not in attrs


def check_study(scenario: Scenario, store: Store, seed: int | None = None) -> None:
    """A new study takes note of the scenario, and any other is compared with it."""
    attrs, space = stored.read_attrs(store), description(scenario.parameters)
    if SPACE not in attrs:
        start = {"seed": seed, "options": options_of(scenario)}
        stored.write_attr(store, START, start)
        stored.write_attr(store, SPACE, space)
    elif attrs[SPACE] != space:
        raise StudyDiffers(f"the parameters have changed: {_first_difference(attrs[SPACE], space)}")
    now = options_of(scenario)
    for name, value in attrs.get(START, {}).get("options", {}).items():
        if now[name] != value:
            raise StudyDiffers(f"it began with {name} = {value!r}, and now it is {now[name]!r}")
    _check_instances(scenario, store, attrs)


def description(space: ParameterSpace) -> list[str]:
    """Layout, comments and order are no part of it."""
    lines = [f"[forbidden] {rule.canonical}" for rule in space._rules]
    for p in space:
        digits = f" digits={p.digits}" if p.kind == "r" else ""
        condition = f" | {p.condition.canonical}" if p.condition else ""
        lines.append(f'{p.name} "{p.switch}" {p.type} {p.domain}{digits}{condition}')
        for choice, text in p.single_quoted.items():
            if split_words(p.switch + choice) != split_words(p.switch + text):
                lines.append(f"{p.name} takes {text} as one word")
    return sorted(set(lines))


def options_of(scenario: Scenario) -> dict[str, Any]:
    """Those that change what a run is. Programs go by name, so that they may move or be mended."""
    settings, runner = scenario.settings, scenario.runner
    return {
        "targetRunner": runner.path.name,
        "targetEvaluator": runner.evaluator.name if runner.evaluator else "",
        "targetCmdline": " ".join(settings["targetCmdline"].split()),
        "aclib": int(settings["aclib"]),
        "boundMax": settings["boundMax"],
        "capping": int(scenario.capping),
        "boundPar": settings["boundPar"] if scenario.cutoff else 1,
        "deterministic": int(settings["deterministic"]),
    }


def identities(
    scenario: Scenario, store: Store, instances: Sequence[Instance], role: str
) -> list[Identity]:
    """The study remembers the files' digests, apart for each `role`."""
    key = _DIGESTS.format(role)
    known = stored.read_attrs(store).get(key, {})
    contents = Contents(scenario.runner.folder, known)
    found = [contents.identity(instance) for instance in instances]
    if not contents.digests.keys() <= known.keys():
        stored.write_attr(store, key, contents.digests)
    return found


def _check_instances(scenario: Scenario, store: Store, attrs: Mapping[str, Any]) -> None:
    now = identities(scenario, store, scenario.train, "train")
    setup, names = attrs.get(stored.SETUP), [instance.name for instance in scenario.train]
    old_names = [name for name, _ in setup["instances"]] if setup else names
    # Without a record, only the names can tell.
    old = attrs.get(_INSTANCES, [None] * len(old_names))
    if difference := next(_differences(old_names, old, names, now), None):
        raise StudyDiffers(difference)
    if _INSTANCES not in attrs:
        stored.write_attr(store, _INSTANCES, now)
        if setup and any(identity["files"] for identity in now):
            warn("this study has no record of its instances' contents, and takes today's for them.")
    if setup and names != old_names:
        moved = [[name, kind] for name, (_, kind) in zip(names, setup["instances"], strict=True)]
        stored.write_attr(store, stored.SETUP, setup | {"instances": moved})


def _differences(
    old_names: list[str], old: Sequence[Identity | None], names: list[str], now: list[Identity]
) -> Iterator[str]:
    if len(old) != len(now):
        yield f"it has {len(old)} training instances, and now there are {len(now)}"
    for number, row in enumerate(zip(old_names, old, names, now, strict=True), start=1):
        old_name, was, name, identity = row
        has_moved = was and was["files"] and was["words"] == identity["words"]
        if name != old_name and not has_moved:
            yield f"the training instances differ: number {number} was {old_name!r}, not {name!r}"
        # A file that has turned up since is most likely the runner's own output.
        if was and not was["files"].items() <= identity["files"].items():
            what = "has other contents" if identity["files"] else "is no longer there"
            yield f"the training instances differ: {name!r} {what}"


def _first_difference(old: list[str], new: list[str]) -> str:
    gone, come = sorted(set(old) - set(new)), sorted(set(new) - set(old))
    was, now = next(itertools.zip_longest(gone, come, fillvalue="nothing"))
    return f"it had {was}, and now there is {now}"
