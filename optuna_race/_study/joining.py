"""Joining a study, under either loop: the first call stores a setup, which binds the others."""

import math
import time
from collections.abc import Iterator, Mapping
from typing import Any

from optuna.trial import TrialState

from optuna_race._core.runs.aggregates import CUSTOM, stored_aggregate
from optuna_race._study import stored
from optuna_race._study.migrations import race_start
from optuna_race._study.problem import Problem
from optuna_race._study.writer import StudyWriter

_WAIT_SECONDS, _MAX_WAITS = 1.0, 5


def join(writer: StudyWriter, problem: Problem, setup: dict[str, Any], trial: int = 0) -> int:
    """Returns the study's seed. Refuses to mix results that do not compare.

    Ranks that start together must end up with one seed for the slots, and storages have no
    compare-and-set. So the lowest running ``trial`` writes, and the others give it a moment.
    """
    store = writer.store
    problem.check_study(store)
    attrs = stored.read_attrs(store)
    if trial and stored.SETUP not in attrs and not store.in_memory():
        ahead = sum(other.number < trial for other in store.trials(TrialState.RUNNING))
        deadline = time.monotonic() + _WAIT_SECONDS * min(ahead, _MAX_WAITS)
        while stored.SETUP not in attrs and time.monotonic() < deadline:
            time.sleep(0.02)
            attrs = stored.read_attrs(store)
    if stored.SETUP not in attrs and race_start(attrs, 1):
        check_loop(stored.STREAMING, setup["loop"])
    if stored.SETUP not in attrs:
        writer.set(stored.SETUP, setup)
        return int(setup["seed"])
    check_loop(attrs[stored.SETUP]["loop"], setup["loop"])
    if difference := next(differences(attrs, setup), None):
        raise _refusal(difference)
    problem.take_up(store)
    return int(attrs[stored.SETUP]["seed"])


def check_loop(old: str | None, new: str) -> None:
    if old not in (None, new):
        raise _refusal(f"it began under `{old}`, and this is `{new}`")


def _refusal(difference: str) -> ValueError:
    return ValueError(
        f"This study cannot go on: {difference}. Go back to what it began with, or start a "
        f"new study. {stored.WARM_START_ADVICE}"
    )


def differences(attrs: Mapping[str, Any], new: Mapping[str, Any]) -> Iterator[str]:
    old = attrs[stored.SETUP]
    if None not in (old["variant"], new["variant"]) and old["variant"] != new["variant"]:
        yield f"its variant is {old['variant']!r}, not {new['variant']!r}"
    yield from new["instances"].differences(old["instances"])
    for option, value in ({"failure_cost": None} | old["options"]).items():
        if new["options"][option] != value:
            yield f"it has {option}={value!r}, not {new['options'][option]!r}"
    if old.get("ordinals", new["ordinals"]) != new["ordinals"]:
        yield f"it has ordinals={old['ordinals']!r}, not {new['ordinals']!r}"
    # Earlier formats knew an aggregate only by its name.
    names = attrs.get(stored.METHOD, {}).get("aggregates", ())
    known = [(n, None if n == CUSTOM else stored_aggregate(n).signature()) for n in names]
    for (was, before), (now, after) in zip(
        old.get("aggregates", known), new["aggregates"], strict=False
    ):
        same = now == CUSTOM if before is None else all(map(_equal, before, after))
        if not same:
            names = ("a function" if name == CUSTOM else repr(name) for name in (was, now))
            yield "its aggregate is {}, and {} gives other values".format(*names)


def _equal(a: float | str, b: float | str) -> bool:
    return a == b if isinstance(a, str) or isinstance(b, str) else math.isclose(a, b)
