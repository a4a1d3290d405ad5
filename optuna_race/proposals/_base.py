"""What every proposal is given, and what it gives."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from optuna_race.race._history import Axis, History, Point

Chooser = Callable[[str, Axis], float]
"""Answers each ``suggest_*`` call of one trial with a unit coordinate."""


class Draw(NamedTuple):
    choose: Chooser
    parent: int | None = None


class Round(NamedTuple):
    """The race for which candidates are wanted."""

    number: int
    """From 0."""
    elites: Sequence[int]
    """Best first."""
    n_new: int
    progress: float
    n_parameters: int
    realise: Callable[[Chooser], Point | None] | None = None
    """Tries the user's ``suggest``; ``None`` if forbidden. Ordinary objectives have none."""
    streaming: bool = False
    closing: bool = False


class Proposal(Protocol):
    def fit(self, history: History, round_: Round, model: Any, rng: np.random.Generator) -> Any:
        """The model of this race from that of the last (``None`` at first), as plain JSON.

        It is stored, so that a resumed study draws what an unbroken one would.
        """

    def draws(
        self, history: History, round_: Round, model: Any, rng: np.random.Generator
    ) -> Iterator[Draw]:
        """Candidates without end. Called once a race in lock-step, once a trial in streaming."""
