"""Why and when a trial ended."""

from typing import NamedTuple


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
