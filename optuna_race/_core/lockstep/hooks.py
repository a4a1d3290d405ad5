"""What the scheduler asks of its surroundings, and tells them."""

from collections.abc import Callable
from typing import Protocol

from optuna_race._core.lockstep.entrants import Entrant
from optuna_race._core.lockstep.plan import RaceRecord
from optuna_race._core.runs.evidence import Evidence
from optuna_race._core.runs.table import Run


class Hooks(Protocol):
    given: Callable[[], list[Entrant]]
    """Configurations that the user wants raced."""
    stop_requested: Callable[[], bool]

    def rescored(self, runs: list[Run]) -> list[Run]:
        """Those of one slot's runs that get a new cost, now that all of them are in."""

    def refuted(self, candidate: int) -> list[Run]:
        """Its runs that later runs have proved wrong, as rejected ones."""

    def agrees(self, elites: list[int]) -> bool:
        """Whether those who go by the trials' values alone get one of these for an answer."""

    def retire(self, trials: set[int]) -> set[int]:
        """Prune these complete trials, as far as the study allows. Returns those."""

    def best_value(self) -> float | None:
        """Of the trials that are complete."""

    def race_ended(self, race: RaceRecord, evidence: Evidence) -> None: ...

    def trial_closed(self, candidate: int) -> None: ...
