"""What a study stores, as system attributes in plain JSON. See docs/api.md for the layout.

Stored names stand only here, so that the core's types can change without breaking a study.
"""

import hashlib
import json
import math
from collections.abc import Mapping
from typing import Any, NamedTuple

from optuna.distributions import BaseDistribution, distribution_to_json, json_to_distribution
from optuna.trial import FrozenTrial

from optuna_race._core.lockstep.budget import Budget
from optuna_race._core.lockstep.capping import Limits
from optuna_race._core.lockstep.plan import RacePlan, RaceRecord
from optuna_race._core.runs.outage import Doubt
from optuna_race._core.runs.table import Run, RunTable
from optuna_race._core.statistics.elimination import Elimination
from optuna_race._core.variant import Role
from optuna_race._study.coordinates import axis_of
from optuna_race._study.interrupts import deferred_interrupts
from optuna_race._study.optuna_internals import Store

VERSION = 3

FORMAT = "optuna_race:format"
SETUP = "optuna_race:setup"
METHOD = "optuna_race:method"
BASELINE = "optuna_race:baseline"
WARM_START = "optuna_race:warm_start:{}"
TAG = "optuna_race:tag:"
UNTAGGED = "optuna_race:untagged"
EXCLUDED = "optuna_race:excluded"
VOID = "optuna_race:void:{}"
RACE_START = "optuna_race:start:{}"
RACE_END = "optuna_race:end:{}"
SHARED_POINTS = "optuna_race:scouts"
FIGURE = "dashboard:plot_data:optuna-race-"
SCENARIO = "optuna_race:scenario:space"
ANSWER = "optuna_race:command:answer"
COMMAND_LINES = "optuna_race:scenario:command_lines"
BEGAN_AT = "optuna_race:began_at"
TUNER = "optuna_race:tuner"
PROBE = "optuna_race:probe"
REQUEST = "optuna_race:request:"
EXIT = "optuna_race:exit"
ENTRY = "optuna_race:entry"
RUN = "optuna_race:run:"

LOCK_STEP = "optuna_race.optimize"
STREAMING = "study.optimize"
WARM_START_ADVICE = (
    "A new study keeps what this one has learnt if you pass this one as `warm_start` to "
    "`optuna_race.optimize`."
)

_PARTS = "optuna_race:parts"
# Escaped once more, a part still fits into MySQL's 65,535 bytes.
_PART_LENGTH = 30_000


def read_attrs(store: Store) -> dict[str, Any]:
    """The study's attributes, unless a later release wrote them."""
    attrs = store.study_attrs()
    if attrs.get(FORMAT, VERSION) > VERSION:
        raise ValueError(
            f"This study is stored in format {attrs[FORMAT]}, and this release of optuna-race "
            f"reads up to format {VERSION}. Upgrade optuna-race to open it."
        )
    split = [key for key, value in attrs.items() if isinstance(value, dict) and _PARTS in value]
    whole = attrs | {key: _joined(attrs, key) for key in split}
    return {key: value for key, value in whole.items() if value is not None}


def upgrade(store: Store) -> None:
    """Mark the study as of today's format. Its older records stay as they are."""
    version = read_attrs(store).get(FORMAT)
    with deferred_interrupts():
        if version == 1:
            store.set_study_attr(UNTAGGED, len(store.trials()))
        if version != VERSION:
            store.set_study_attr(FORMAT, VERSION)


def write_attr(store: Store, key: str, value: Any, *, upgraded: bool = False) -> None:
    """A long value is stored in parts. ``None`` erases one."""
    if not upgraded:
        upgrade(store)
    text = json.dumps(value, allow_nan=False, default=str)
    with deferred_interrupts():
        if len(text) <= _PART_LENGTH:
            store.set_study_attr(key, json.loads(text))
            return
        starts = range(0, len(text), _PART_LENGTH)
        for index, start in enumerate(starts):
            store.set_study_attr(f"{key}:part:{index}", text[start : start + _PART_LENGTH])
        store.set_study_attr(key, {_PARTS: len(starts), "hash": _hash(text)})


def _joined(attrs: Mapping[str, Any], key: str) -> Any:
    """``None`` while another writer, or a kill, has left the parts of two values."""
    text = "".join(attrs[f"{key}:part:{index}"] for index in range(attrs[key][_PARTS]))
    return json.loads(text) if _hash(text) == attrs[key]["hash"] else None


def _hash(text: str) -> str:
    return hashlib.blake2b(text.encode(), digest_size=6).hexdigest()


def to_json_number(value: float) -> float | str:
    """JSON has no NaN or infinity; ``float`` reads their names back."""
    return value if math.isfinite(value) else str(value)


def to_json_numbers(values: float | tuple[float, ...]) -> list[float | str]:
    """One entry for each direction of the study."""
    return [to_json_number(value) for value in (values if isinstance(values, tuple) else [values])]


def entry_of(trial: FrozenTrial) -> dict[str, Any]:
    return dict(trial.system_attrs.get(ENTRY, {}))


def candidate_of(trial: FrozenTrial) -> int:
    return int(entry_of(trial).get("candidate", trial.number))


def role_of(trial: FrozenTrial) -> Role | None:
    role = entry_of(trial).get("role")
    return Role(role["name"], role["quota"]) if role else None


def role_record(role: Role) -> dict[str, Any]:
    return {"name": role.name, "quota": role.quota}


def elimination_record(test: Elimination) -> dict[str, Any]:
    return {"test": test.test, "confidence": test.confidence, "correction": test.correction}


def elimination_of(attrs: Mapping[str, Any]) -> Elimination:
    method = elimination_record(Elimination()) | attrs.get(METHOD, {})
    return Elimination(method["test"], method["confidence"], method["correction"])


def budget_record(budget: Budget) -> dict[str, Any]:
    limits = {
        "max_runs": budget.max_runs,
        "n_races": budget.n_races,
        "max_target_time": budget.max_target_time,
        "timeout": budget.timeout if budget.clock_only else None,
    }
    return {name: float(n) for name, n in limits.items() if n is not None and math.isfinite(n)}


def set_record(numbers: set[int]) -> str:
    """Bit ``n`` of a hexadecimal number stands for ``n``."""
    return f"{sum(1 << number for number in numbers):x}"


def set_of(record: str) -> set[int]:
    return {number for number, bit in enumerate(f"{int(record, 16):b}"[::-1]) if bit == "1"}


def start_record(race: RaceRecord) -> dict[str, Any]:
    plan = vars(race.plan) | {"limits": race.plan.limits._asdict()}
    record = {"plan": plan, "members": race.members, "model": race.model}
    return record | {"after": race.n_known, "variant": race.variant}


def end_record(race: RaceRecord) -> dict[str, Any]:
    return {"slots": list(race.slots), "elites": list(race.elites), "n_runs": race.n_runs}


def race_of(
    number: int, start: Mapping[str, Any], end: Mapping[str, Any] | None = None
) -> RaceRecord:
    plan = RacePlan(**start["plan"] | {"limits": Limits(**start["plan"]["limits"])})
    known = start["members"], start["model"], start.get("after", number - 1), start.get("variant")
    race = RaceRecord(number, plan, *known)
    if end is None:
        return race
    return race._replace(slots=end["slots"], elites=end["elites"], n_runs=end["n_runs"])


def run_record(run: Run) -> dict[str, Any]:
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
    if run.constraints:
        record["constraints"] = {name: to_json_number(x) for name, x in run.constraints.items()}
    if run.text is not None:
        record["text"] = run.text
    return record


def run_of(record: Mapping[str, Any], trial: int, candidate: int, slot: int) -> Run:
    costs = tuple(float(cost) for cost in record["costs"])
    return Run(
        trial=trial,
        candidate=candidate,
        instance=record["instance"],
        seed=record["seed"],
        cost=costs[0] if len(costs) == 1 else costs,
        time=record["time"],
        status=record["status"],
        slot=slot,
        race=record["race"],
        metrics={name: float(value) for name, value in record.get("metrics", {}).items()},
        bound=record.get("bound"),
        error=record.get("error"),
        constraints={name: float(x) for name, x in record.get("constraints", {}).items()},
        text=record.get("text"),
    )


def runs_of(trial: FrozenTrial) -> list[Run]:
    candidate = candidate_of(trial)
    found = [
        run_of(record, trial.number, candidate, int(key.removeprefix(RUN)))
        for key, record in trial.system_attrs.items()
        if key.startswith(RUN) and record is not None
    ]
    return sorted(found, key=lambda run: run.slot)


def doubts_of(trial: FrozenTrial, runs: list[Run]) -> list[Doubt]:
    clocks = (trial.system_attrs[f"{RUN}{run.slot}"].get("doubt") for run in runs)
    return [(clock, run) for clock, run in zip(clocks, runs, strict=True) if clock is not None]


class Extract(NamedTuple):
    """What a warm start keeps of an earlier study."""

    identity: str
    name: str
    distributions: dict[str, BaseDistribution]
    ordinals: list[str]
    aggregates: list[str]
    best: list[dict[str, Any]]
    table: RunTable
    """Its candidates are numbered from 0, the best first."""


def extract_record(extract: Extract) -> dict[str, Any]:
    table, names = extract.table, sorted(extract.table.axes)
    return {
        "identity": extract.identity,
        "name": extract.name,
        "distributions": {n: distribution_to_json(d) for n, d in extract.distributions.items()},
        "ordinals": extract.ordinals,
        "aggregates": extract.aggregates,
        "signs": table.signs,
        "best": extract.best,
        "columns": names,
        "points": [
            [round(point[name], 6) if name in point else None for name in names]
            for point in table.points.values()
        ],
        "runs": [
            [run.candidate, run.slot, run.instance, run.status, *to_json_numbers(run.cost)]
            for run in table
        ],
    }


def extracts_of(attrs: Mapping[str, Any]) -> list[Extract]:
    found: list[Extract] = []
    while (record := attrs.get(WARM_START.format(len(found)))) is not None:
        distributions = {n: json_to_distribution(d) for n, d in record["distributions"].items()}
        axes = {n: axis_of(n, distributions[n], record["ordinals"]) for n in record["columns"]}
        table = RunTable(record["signs"])
        for candidate, row in enumerate(record["points"]):
            point = {name: x for name, x in zip(axes, row, strict=True) if x is not None}
            table.add_candidate(candidate, point, axes)
        for candidate, slot, instance, status, *costs in record["runs"]:
            cost = float(costs[0]) if len(costs) == 1 else tuple(map(float, costs))
            table.add(Run(-1, candidate, instance, 0, cost, 0.0, status, slot, 1, {}, None, None))
        same = {n: record[n] for n in ("identity", "name", "ordinals", "aggregates", "best")}
        found.append(Extract(distributions=distributions, table=table, **same))
    return found
