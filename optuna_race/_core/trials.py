"""A trial as the core sees it under either loop, and why it ended."""

from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple

from optuna_race._core.draws import Configuration
from optuna_race._core.runs.outage import Doubt
from optuna_race._core.runs.table import Run
from optuna_race._core.runs.values import is_feasible
from optuna_race._core.variant import Role

Ending = Literal["complete", "pruned", "failed"]


class Exit(NamedTuple):
    reason: str
    race: int | None = None
    n_slots: int | None = None
    """Those that it had met in that race."""
    measured: list[float] | None = None
    """Its own value, where it was given another in order to be Optuna's best trial, or not to."""

    def __str__(self) -> str:
        race = "" if self.race is None else f" in race {self.race}"
        return self.reason + race + ("" if self.n_slots is None else f" after {self.n_slots} slots")


class TrialRecord(NamedTuple):
    number: int
    candidate: int
    configuration: Configuration
    race: int | None
    parent: int | None
    role: Role | None
    runs: list[Run]
    reports: dict[int, float]
    ending: Ending | None
    values: list[float] | None
    constraints: Mapping[str, float] = {}
    doubts: Sequence[Doubt] = ()
    stored_values: list[float] | None = None
    """What Optuna goes by."""

    @property
    def feasible(self) -> bool:
        return is_feasible(self.constraints)
