"""What gives a scenario's stored results their meaning, and refusing a study where it differs."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from optuna_race._study import stored
from optuna_race._study.optuna_internals import Store
from optuna_race.scenario._definition import Definition
from optuna_race.scenario._files.instances import Instance
from optuna_race.scenario._files.options import sealed
from optuna_race.scenario._space import ParameterSpace
from optuna_race.scenario._study.contents import Contents, Identity
from optuna_race.scenario._text import ScenarioError, split_words, warn

SPACE = stored.SCENARIO
START = "optuna_race:scenario:start"
_INSTANCES = "optuna_race:scenario:instances"
_DIGESTS = "optuna_race:scenario:digests:{}"


class StudyDiffers(ScenarioError):
    def __init__(self, difference: str) -> None:
        advice = f"Undo the change, or start a new study. {stored.WARM_START_ADVICE}"
        super().__init__(f"This study cannot go on: {difference}. {advice}")
        self.difference = difference


def check_study(scenario: Definition, store: Store, seed: int | None = None) -> None:
    """A new study takes note of the scenario, and any other is compared with it."""
    attrs, space = stored.read_attrs(store), description(scenario.parameters)
    now = options_of(scenario)
    if SPACE not in attrs:
        options = now | {"targetCmdline": sealed(now["targetCmdline"])}
        stored.write_attr(store, START, {"seed": seed, "options": options})
        stored.write_attr(store, SPACE, space)
    elif attrs[SPACE] != space:
        raise StudyDiffers(f"the parameters have changed: {_first_difference(attrs[SPACE], space)}")
    for name, value in attrs.get(START, {}).get("options", {}).items():
        if name == "targetCmdline":
            # Format 2 stored the text itself.
            if value != sealed(now[name]) and scenario.settings.masked(value) != now[name]:
                raise StudyDiffers("it began with another targetCmdline")
        elif now[name] != value:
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


def options_of(scenario: Definition) -> dict[str, Any]:
    """Those that change what a run is. Programs go by name, so that they may move or be mended."""
    settings, runner = scenario.settings, scenario.runner
    return {
        "targetRunner": runner.path.name,
        "targetEvaluator": runner.evaluator.name if runner.evaluator else "",
        "targetCmdline": " ".join(settings.masked(settings["targetCmdline"]).split()),
        "aclib": int(settings["aclib"]),
        "boundMax": settings["boundMax"],
        "capping": int(scenario.capping),
        "boundPar": settings["boundPar"] if scenario.cutoff else 1,
        "deterministic": int(settings["deterministic"]),
    }


def identities(
    scenario: Definition, store: Store, instances: Sequence[Instance], role: str
) -> list[Identity]:
    """The study remembers the files' digests, apart for each `role`."""
    key = _DIGESTS.format(role)
    known = stored.read_attrs(store).get(key, {})
    contents = Contents(scenario.runner.folder, known)
    found = [_masked(scenario, contents.identity(instance)) for instance in instances]
    if not contents.digests.keys() <= known.keys():
        stored.write_attr(store, key, contents.digests)
    return found


def _masked(scenario: Definition, identity: Identity) -> Identity:
    return identity | {"words": [*map(scenario.settings.masked, identity["words"])]}


def _check_instances(scenario: Definition, store: Store, attrs: Mapping[str, Any]) -> None:
    now = identities(scenario, store, scenario.train, "train")
    setup, names = attrs.get(stored.SETUP), [instance.name for instance in scenario.train]
    old_names = [name for name, _ in setup["instances"]] if setup else names
    # Without a record, only the names can tell.
    old = [x and _masked(scenario, x) for x in attrs.get(_INSTANCES, [None] * len(old_names))]
    was, new = ([*map(scenario.settings.masked, each)] for each in (old_names, names))
    if difference := next(_differences(was, old, new, now), None):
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
