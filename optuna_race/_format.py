"""What a study stores, as system attributes in plain JSON. See docs/api.md for the layout."""

import json
import math
from collections.abc import Iterator, Mapping
from typing import Any

from optuna.trial import FrozenTrial

from optuna_race._optuna import Store
from optuna_race._target import Run

VERSION = 1

FORMAT = "optuna_race:format"
SETUP = "optuna_race:setup"
RACE_START = "optuna_race:start:{}"
RACE_END = "optuna_race:end:{}"
ROUND = "optuna_race:round:{}"
SCOUTS = "optuna_race:scouts"
VALIDATION = "optuna_race:validation"
ABLATION = "optuna_race:ablation"
ENTRY = "optuna_race:entry"
_RUN = "optuna_race:run:"

LOCK_STEP = "optuna_race.optimize"
STREAMING = "study.optimize"


def read_attrs(store: Store) -> dict[str, Any]:
    """The study's attributes, unless a later release wrote them."""
    attrs = store.study_attrs()
    if attrs.get(FORMAT, VERSION) > VERSION:
        raise ValueError(
            f"This study is stored in format {attrs[FORMAT]}, and this release of optuna-race "
            f"reads up to format {VERSION}. Upgrade optuna-race to open it."
        )
    return attrs


def write_attr(store: Store, key: str, value: Any) -> None:
    if FORMAT not in read_attrs(store):
        store.set_study_attr(FORMAT, VERSION)
    store.set_study_attr(key, value)


def check_setup(stored: Mapping[str, Any], given: Mapping[str, Any]) -> None:
    """Refuse to mix results that do not compare."""
    difference = next(_differences(stored, given), None)
    if difference is not None:
        raise ValueError(
            f"This study cannot go on: {difference}. Go back to what it began with, or start a "
            "new study."
        )


def _differences(stored: Mapping[str, Any], given: Mapping[str, Any]) -> Iterator[str]:
    if stored["loop"] != given["loop"]:
        yield f"it began under `{stored['loop']}`, and this is `{given['loop']}`"
    if None not in (stored["variant"], given["variant"]) and stored["variant"] != given["variant"]:
        yield f"its variant is {stored['variant']!r}, not {given['variant']!r}"
    old, new = stored["instances"], given["instances"]
    if len(old) != len(new):
        yield f"it has {len(old)} instances, not {len(new)}"
    for index, ((name, digest), (new_name, new_digest)) in enumerate(zip(old, new, strict=True)):
        if name != new_name:
            yield f"its instances differ: number {index} is {name!r}, not {new_name!r}"
        if digest != new_digest:
            yield f"its instances differ: the contents of number {index} ({name!r}) have changed"
    for option, value in stored["options"].items():
        if given["options"][option] != value:
            yield f"it has {option}={value!r}, not {given['options'][option]!r}"


def as_stored(value: Any) -> Any:
    """As a resumed study would read it, so that an unbroken one sees the same."""
    return json.loads(json.dumps(value, allow_nan=False))


def to_json_number(value: float) -> float | str:
    """JSON has no NaN or infinity; ``float`` reads their names back."""
    return value if math.isfinite(value) else str(value)


def to_json_numbers(values: float | tuple[float, ...]) -> list[float | str]:
    """One entry for each direction of the study."""
    return [to_json_number(value) for value in (values if isinstance(values, tuple) else [values])]


def candidate_of(trial: FrozenTrial) -> int:
    return int(trial.system_attrs.get(ENTRY, {}).get("candidate", trial.number))


def write_run(store: Store, run: Run) -> None:
    record: dict[str, Any] = {
        "race": run.race,
        "instance": run.instance,
        "seed": run.seed,
        "costs": to_json_numbers(run.cost),
        "time": run.time,
        "status": run.status,
    }
    if run.metrics:
        record["metrics"] = {name: to_json_number(value) for name, value in run.metrics.items()}
    if run.bound is not None:
        record["bound"] = run.bound
    if run.error is not None:
        record["error"] = run.error
    store.set_attr(run.trial, f"{_RUN}{run.slot}", record)


def read_runs(trial: FrozenTrial) -> list[Run]:
    candidate, found = candidate_of(trial), []
    for key, record in trial.system_attrs.items():
        if key.startswith(_RUN):
            costs = tuple(float(cost) for cost in record["costs"])
            found.append(
                Run(
                    trial=trial.number,
                    candidate=candidate,
                    instance=record["instance"],
                    seed=record["seed"],
                    cost=costs[0] if len(costs) == 1 else costs,
                    time=record["time"],
                    status=record["status"],
                    slot=int(key.removeprefix(_RUN)),
                    race=record["race"],
                    metrics={k: float(v) for k, v in record.get("metrics", {}).items()},
                    bound=record.get("bound"),
                    error=record.get("error"),
                )
            )
    return sorted(found, key=lambda run: run.slot)
