"""What a variant decides. Everything else about racing is the same for all of them."""

import abc
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from optuna_race._core.draws import Chooser, Draw, Key, uniform_draws
from optuna_race._core.earlier import EarlierStudy
from optuna_race._core.lockstep.plan import RacePlan, RaceRecord, Situation
from optuna_race._core.runs.aggregates import Aggregate, aggregate_of
from optuna_race._core.runs.table import Point, Run, RunTable
from optuna_race._core.statistics.ranks import Floats, Mask


class Evidence(RunTable):
    """The runs that a decision may rest on, and what the user wants of them."""

    def __init__(self, signs: Sequence[float] = (1.0,), aggregates: Sequence[Aggregate] = ()):
        super().__init__(signs)
        self.earlier: Sequence[EarlierStudy] = ()
        self.aggregates = aggregates or [aggregate_of("mean")] * len(signs)
        self.baseline: int | None = None
        self.latest_race: dict[int, int] = {}
        """For each candidate that has run."""
        self.memo: Any = None
        """The variant may keep here what it has worked out from these runs."""

    def add(self, run: Run) -> None:
        super().add(run)
        self.latest_race[run.candidate] = max(run.race, self.latest_race.get(run.candidate, 0))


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
    one_by_one: bool = False
    """Each call of ``draws`` serves one trial, as under ``study.optimize``."""
    closing: bool = False
    explores: bool = False
    baseline: Point | None = None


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

    def pilot_ceiling(self, situation: Situation) -> float | None:
        """Under capping, a bound below the cutoff for the runs that measure the target's speed."""
        return None

    def lag(self, situation: Situation) -> int:
        """The next race may begin while the open ones hold fewer runs than this."""
        return 0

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

    def spared(
        self, plan: RacePlan, alive: list[int], costs: Floats, kept: Mask, evidence: Evidence
    ) -> Mask:
        """Which of ``alive`` stay after a test that would keep ``kept``. None of those leaves."""
        return kept

    def elites(
        self, evidence: Evidence, race: RaceRecord, survivors: list[int], last: bool
    ) -> list[int]:
        """Those who go on, best first. If ``last``, the study may well end with them."""
        return survivors[: race.plan.max_elites]

    def trial_rules(self, evidence: Evidence) -> TrialRules:
        return TrialRules()


class SamplerSettings(NamedTuple):
    variant: Variant
    n_candidates: int | None
    seed: int
