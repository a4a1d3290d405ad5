"""What a study stores of validations and ablations: each run, and the latest summary of each."""

import time
from collections.abc import Mapping
from typing import Any

from optuna_race._core.runs.table import Run, has_cost
from optuna_race._study import migrations, stored
from optuna_race._study.optuna_internals import Store

_RUN = "optuna_race:held_out:run:"
_SUMMARY = "optuna_race:held_out:{}"
_FINISHED = "optuna_race:held_out:finished:{}"


class KeptRuns:
    """The runs of one call, each stored as it ends. A key stands for all that decides a run.

    A call goes on from the runs of one that was cut short. Unless it is ``fresh``, it takes those
    of finished calls too.
    """

    def __init__(self, store: Store, kind: str, fresh: bool) -> None:
        stored.upgrade(store)
        attrs = stored.read_attrs(store)
        self._store, self._kind = store, kind
        self._began = f"{time.time_ns():x}"
        self._call = f"{'fresh ' * fresh}{kind} after {attrs.get(_FINISHED.format(kind))}"
        self._earlier = {
            record["key"]: (name, record)
            for name, record in sorted(_runs(attrs).items())
            if not fresh or record["call"] == self._call
        }
        self._names: dict[tuple[int, int], str] = {}
        self.n_new = 0

    def find(self, key: str, candidate: int, slot: int, instance: int) -> Run | None:
        """A run that failed is made again, and so is a timeout of another call."""
        if key not in self._earlier:
            return None
        name, record = self._earlier[key]
        run = stored.run_of(record | {"instance": instance}, candidate, candidate, slot)
        is_own = record["call"] == self._call and (has_cost(run) or run.status == "unscored")
        if run.status != "ok" and not is_own:
            return None
        self._names[candidate, slot] = name
        return run

    def has(self, run: Run) -> bool:
        return (run.candidate, run.slot) in self._names

    def add(self, key: str, run: Run) -> None:
        name = self._names[run.candidate, run.slot] = f"{self._began}-{self.n_new:06}"
        record = stored.run_record(run) | {"key": key, "call": self._call}
        stored.write_attr(self._store, _RUN + name, record, upgraded=True)
        self.n_new += 1

    def finish(self, summary: dict[str, Any]) -> None:
        """Each of its entries gets the names of its candidate's runs."""
        slots = range(summary["n_slots"])
        entries = [
            entry | {"runs": [self._names[entry["candidate"], slot] for slot in slots]}
            for entry in summary["entries"]
        ]
        stored.write_attr(self._store, _SUMMARY.format(self._kind), summary | {"entries": entries})
        stored.write_attr(self._store, _FINISHED.format(self._kind), self._began)


def stored_summary(attrs: Mapping[str, Any], kind: str) -> dict[str, Any] | None:
    """The latest of this kind, with the records of its runs in place of their names."""
    if (summary := attrs.get(_SUMMARY.format(kind))) is None:
        return migrations.old_summary(attrs, kind)
    runs = _runs(attrs)
    n_repeats = summary["n_slots"] // summary["n_instances"]
    # A run that was taken over may have had another place in the list of instances.
    entries = [
        entry
        | {"runs": [runs[n] | {"instance": i // n_repeats} for i, n in enumerate(entry["runs"])]}
        for entry in summary["entries"]
    ]
    return dict(summary, entries=entries)


def _runs(attrs: Mapping[str, Any]) -> dict[str, Any]:
    own = {key.removeprefix(_RUN): x for key, x in attrs.items() if key.startswith(_RUN)}
    return migrations.old_held_out_runs(attrs) | {n: x for n, x in own.items() if ":" not in n}
