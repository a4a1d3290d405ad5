"""Readers of what earlier formats stored in another way."""

import array
import contextlib
import functools
import hashlib
import os
import re
from collections.abc import Mapping
from numbers import Integral, Real
from typing import Any

import numpy as np
from optuna.trial import FrozenTrial

from optuna_race._study import stored

OLD_DATA = "old "
"""Marks the digest of a scenario's test instances that formats 1 and 2 stored, if any."""


def old_fingerprint(instance: Any, *, look_inside: bool) -> str:
    """How formats 1 and 2 knew an instance: by plain data, arrays and public attributes."""
    return _old_digest(instance, look_inside, 8, {}).hex()


def _old_digest(
    value: Any, look_inside: bool, depth: int, seen: dict[int, tuple[Any, bytes]]
) -> bytes:
    if (plain := _old_plain(value)) is not None:
        return hashlib.blake2b(plain, digest_size=6).digest()
    if depth == 0:
        return b""
    if id(value) not in seen:
        # The entry ends cycles, and keeps the object alive so that its id is not reused.
        seen[id(value)] = value, b""
        parts = [
            _old_digest(part, look_inside, depth - 1, seen)
            for part in _old_parts(value, look_inside)
        ]
        if isinstance(value, set | frozenset | Mapping):
            parts.sort()
        seen[id(value)] = value, hashlib.blake2b(b"".join(parts), digest_size=6).digest()
    return seen[id(value)][1]


def _old_plain(value: Any) -> bytes | None:
    if isinstance(value, str | os.PathLike) or value is None:
        return str(value).encode(errors="backslashreplace")
    if isinstance(value, bytes):
        return value
    if isinstance(value, Real):
        return repr(int(value) if isinstance(value, Integral) else float(value)).encode()
    if isinstance(value, np.ndarray) and value.dtype.kind != "O":
        return repr(value.shape).encode() + hashlib.blake2b(value.tobytes()).digest()
    # Distance matrices often come as lists, whose numbers are too many to hash one by one.
    if isinstance(value, list | tuple) and len(value) > 8:
        with contextlib.suppress(TypeError, OverflowError):
            return array.array("d", value).tobytes()
    return None


def _old_parts(value: Any, look_inside: bool) -> list[Any]:
    if isinstance(value, Mapping):
        return list(value.items())
    if isinstance(value, list | tuple | set | frozenset):
        return list(value)
    if isinstance(value, np.ndarray):
        return list(value.ravel())
    if isinstance(value, range):
        return [value.start, value.stop, value.step]
    if isinstance(value, functools.partial):
        return [value.func, value.args, value.keywords]
    if hasattr(value, "__array__") and not isinstance(value, type):
        return [np.asarray(value)]
    kind = getattr(value, "__name__", type(value).__name__)
    if not look_inside or hasattr(value, "__name__"):
        return [kind]
    names = [*getattr(value, "__dict__", ()), *getattr(value, "__slots__", ())]
    public = sorted(name for name in names if not name.startswith("_"))
    return [kind, *((name, getattr(value, name, None)) for name in public)]


def old_held_out_runs(attrs: Mapping[str, Any]) -> dict[str, Any]:
    """Format 2 kept the cost and the time of a scenario's test runs, before any cutoff."""
    cutoff = attrs.get(stored.SETUP, {}).get("options", {}).get("cutoff")
    return {
        f"0{key}": _old_run(0, 0, cost, time, "ok") | {"key": key, "call": ""}
        for name, batch in attrs.items()
        if name.startswith("optuna_race:scenario:runs:") and isinstance(batch, dict)
        for key, (cost, time) in batch.items()
        if cutoff is None or cost < cutoff
    }


def old_summary(attrs: Mapping[str, Any], kind: str) -> dict[str, Any] | None:
    """The validation or the ablation of formats 1 and 2, which kept no runs but a scenario's."""
    if (old := attrs.get(f"optuna_race:{kind}")) is None:
        return None
    is_path = kind == "ablation"
    summary = {key: old[key] for key in ("confidence", "n_instances", "n_slots") if key in old}
    summary["entries"] = entries = [dict(entry) for entry in old["steps" if is_path else "entries"]]
    if old.get("to_winner", True):
        # Format 1 knew only the trial that it had measured.
        winner = old["trial"] if is_path else entries[0]["trial"]
        summary |= {"n_trials": old["n_trials"]} if "n_trials" in old else {"winner": winner}
    if is_path:
        summary["against"] = old.get("start", "the baseline")
        entries[0]["label"] = summary["against"].removeprefix("the ")
        end = old.get("end", "the target") if old["trial"] is None else "the winner"
        entries[-1]["label"] = end
        for step in entries[1:]:
            step.setdefault("clear", True)
        return summary
    summary["by_instance"] = old.get("by_instance", [])
    for entry in entries:
        trial = entry["trial"]
        entry["label"] = "baseline" if trial is None else f"trial {trial}"
        entry["fails_more"] = "gain" in entry and entry["n_failed"] > entries[-1]["n_failed"]
    test = attrs.get("optuna_race:scenario:latest_test", attrs.get("optuna_race:scenario:test"))
    if test and test["result"]["configurations"][0]["value"] == entries[0]["value"][0]:
        summary |= _old_test(test, entries)
    return summary


def _old_test(test: Mapping[str, Any], entries: list[dict[str, Any]]) -> dict[str, Any]:
    """Gives the ``entries`` their runs."""
    result, data = test["result"], test.get("data", "")
    n_repeats = result.get("n_repeats", 1)
    tested = [*result["configurations"], result.get("baseline")]
    for entry, own in zip(entries, tested, strict=False):
        statuses = own.get("statuses") or ["failed" if c is None else "ok" for c in own["costs"]]
        times = own.get("times") or [None] * len(statuses)
        rows = enumerate(zip(result["seeds"], own["costs"], times, statuses, strict=True))
        entry["runs"] = [_old_run(slot // n_repeats, *row) for slot, row in rows]
        entry |= {"candidate": own["id"] - 1, "params": own["params"]}
        entry["label"] = "baseline" if entry["trial"] is None else f"configuration {own['id']}"
    return {
        "instance_names": result["instances"][::n_repeats],
        "measure": "mean cost",
        "data": "" if data is None else f"{OLD_DATA}{data}",
    }


def _old_run(instance: int, seed: int, cost: Any, time: Any, status: str) -> dict[str, Any]:
    own = {"costs": ["nan" if cost is None else cost], "time": time, "status": status}
    return {"race": 0, "instance": instance, "seed": seed, **own}


def race_start(attrs: Mapping[str, Any], number: int) -> Mapping[str, Any] | None:
    """Formats 1 and 2 kept a plan's limits among its fields, and a streaming race without one."""
    record: Mapping[str, Any] | None = attrs.get(stored.RACE_START.format(number))
    if record is None and (old := attrs.get(f"optuna_race:round:{number}")):
        empty = {"n_new": 0, "slots": [], "max_slots": 0, "n_seen": 0, "first_test": None}
        record = old | {"plan": empty | {"carried": old["elites"], "progress": 0.0}, "members": []}
    if record is None or "limits" in record["plan"]:
        return record
    plan = dict(record["plan"])
    limits = {name: plan.pop(name) for name in ("slack", "ceiling", "time_share") if name in plan}
    plan["progress"] = 1.0 if plan.pop("closing", False) else plan["progress"]
    plan.pop("explores", None)
    return {**record, "plan": plan | {"limits": limits}, "model": _variant_model(record["model"])}


def _variant_model(model: Any) -> Any:
    """The settings of the earlier `guided` mean nothing to today's, which learns its own."""
    return None if model and "objectives" in model else model


def exit_record(trial: FrozenTrial) -> dict[str, Any] | None:
    """Formats 1 and 2 said why a trial left only in words, and overwrote the user's attributes."""
    if stored.EXIT in trial.system_attrs or not stored.entry_of(trial):
        return trial.system_attrs.get(stored.EXIT)
    words = r"(.*?)(?: in race (\d+))?(?: after (\d+) slots)?(?: on slot \d+)?"
    found = re.fullmatch(words, str(trial.user_attrs.get("outcome")))
    if found is None or "n_runs" not in trial.user_attrs or not trial.state.is_finished():
        return None
    race, n_slots = (number and int(number) for number in found.groups()[1:])
    attrs = ["n_runs", "n_failed", "outcome"]
    return {"reason": found[1], "race": race, "n_slots": n_slots, "attrs": attrs}
