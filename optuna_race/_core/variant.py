"""What a variant decides. Everything else about racing is the same for all of them."""

import abc
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from optuna_race._core.draws import Chooser, Draw, Key, SearchSpace, uniform_draws
from optuna_race._core.lockstep.plan import RacePlan, RaceRecord, Situation
from optuna_race._core.runs.evidence import Evidence
from optuna_race._core.runs.table import Point
from optuna_race._core.statistics.ranks import Floats, Mask


class Round(NamedTuple):
    """The race for which candidates are wanted."""

    number: int
    """From 0."""
    elites: Sequence[int]
    """Best first."""
    n_new: int
    progress: float
    """1 once the search is over, and best guesses are wanted."""
    n_parameters: int
    realise: Callable[[Chooser], Point | None] | None = None
    """Tries the user's ``suggest``; ``None`` if forbidden. Ordinary objectives have none."""
    one_by_one: bool = False
    """Each call of ``draws`` serves one trial, as under ``study.optimize``."""

    @classmethod
    def of(cls, plan: RacePlan, number: int, n_parameters: int, space: SearchSpace | None) -> Self:
        realise = space.realise if space else None
        return cls(number, plan.carried, plan.n_new, plan.progress, n_parameters, realise)


class Finalist(NamedTuple):
    """An elite at the end of a study, with what its trial gets."""

    candidate: int
    values: list[float] | None
    constraints: dict[str, float]


class Role(NamedTuple):
    """A streaming trial's part in its variant's scheme."""

    name: str
    quota: int
    """The slots that it is sure to get."""


class DrawSource(NamedTuple):
    draws: Callable[[Round], Iterator[Draw]]
    """For this trial alone."""
    shared: Callable[[Round], list[Point]]
    """Drawn once for all the trials of a race, in whatever process they run."""
    rng: np.random.Generator


class TrialRules:
    """How a variant treats the trials of one streaming study. By default all are alike."""

    by_value = False
    """A trial's rivals are the best by their values, and not by their ranks."""

    def note(self, key: Key, steps: set[int], role: Role | None, pruned: bool) -> None:
        """A trial has finished."""

    def role(self, number: int, n_finished: int, first_test: int, block_size: int) -> Role | None:
        return None

    def draws(
        self, role: Role | None, number: int, round_: Round, source: DrawSource
    ) -> tuple[Iterator[Draw], set[Key] | None]:
        """A trial's draws, and the configurations barred to it, if not all that are taken."""
        return source.draws(round_), None

    def first_slot(self, role: Role | None, number: int, n_slots: int, block_size: int) -> int:
        return 0

    def verdict(
        self, role: Role | None, number: int, costs: Floats, test: Callable[[], Mask]
    ) -> str | None:
        """Why the trial in the last column, beside its rivals, stops here; ``None`` to go on."""
        return None if test()[-1] else "lost the test"


class Variant(abc.ABC):
    name: str
    first_test: int
    learns_from_earlier = False
    """Whether it makes use of ``Evidence.earlier``."""

    @abc.abstractmethod
    def plan(
        self, situation: Situation, evidence: Evidence, rng: np.random.Generator
    ) -> RacePlan | None:
        """The next race. ``None`` waits for the open races, or else finishes the study."""

    def fit(self, evidence: Evidence, round_: Round, model: Any, rng: np.random.Generator) -> Any:
        """The model of this race from that of the last (``None`` at first), as plain JSON.

        It is stored, so that a resumed study draws what an unbroken one would.
        """
        return None

    def draws(
        self, evidence: Evidence, round_: Round, model: Any, rng: np.random.Generator
    ) -> Iterator[Draw]:
        """Candidates without end."""
        return uniform_draws(rng)

    def elites(self, evidence: Evidence, race: RaceRecord, survivors: list[int]) -> list[int]:
        """Those who go on, best first."""
        return survivors[: race.plan.max_elites]

    @abc.abstractmethod
    def finalists(self, evidence: Evidence, race: RaceRecord, elites: list[int]) -> list[Finalist]:
        """The answer of a study that ends with this race, the winner first."""

    def trial_rules(self, evidence: Evidence) -> TrialRules:
        return TrialRules()


class SamplerSettings(NamedTuple):
    variant: Variant
    n_candidates: int | None
    seed: int
