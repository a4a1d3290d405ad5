"""What the scheduler asks of its surroundings, and tells them."""

from optuna_race._core.lockstep.entrants import Entrant
from optuna_race._core.lockstep.plan import RaceRecord
from optuna_race._core.runs.evidence import Evidence
from optuna_race._core.runs.table import Run


class Hooks:
    def given(self) -> list[Entrant]:
        """Configurations that the user wants raced."""
        return []

    def rescored(self, runs: list[Run]) -> list[Run]:
        """Those of one slot's runs that get a new cost, now that all of them are in."""
        return []

    def refuted(self, candidate: int) -> list[Run]:
        """Its runs that later runs have proved wrong, as rejected ones."""
        return []

    def stop_requested(self) -> bool:
        return False

    def agrees(self, elites: list[int]) -> bool:
        """Whether those who go by the trials' values alone get one of these for an answer."""
        return False

    def retire(self, trials: set[int]) -> set[int]:
        """Prune these complete trials, as far as the study allows. Returns those."""
        return set()

    def best_value(self) -> float | None:
        """Of the trials that are complete."""
        return None

    def race_ended(self, race: RaceRecord, evidence: Evidence) -> None: ...

    def trial_closed(self, candidate: int) -> None: ...
