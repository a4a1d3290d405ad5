"""What people call a candidate, in the log and in reports."""

from typing import NamedTuple


class Naming(NamedTuple):
    noun: str
    by_candidate: bool

    def number(self, trial: int, candidate: int) -> int:
        return configuration_id(candidate) if self.by_candidate else trial

    def __call__(self, trial: int, candidate: int) -> str:
        return f"{self.noun} {self.number(trial, candidate)}"


TRIALS = Naming("trial", by_candidate=False)
CONFIGURATIONS = Naming("configuration", by_candidate=True)
"""For a scenario, whose runner must get the same ID in all of a candidate's trials."""


def configuration_id(candidate: int) -> int:
    """irace counts configurations from 1, Optuna its trials from 0."""
    return candidate + 1
