"""A variant is a value: where candidates come from, and how races are planned."""

from collections.abc import Callable
from typing import Any, NamedTuple

from optuna_race.proposals._base import Proposal
from optuna_race.proposals._gaussian import Gaussian
from optuna_race.proposals._guided import Guided, by_model
from optuna_race.proposals._irace import IraceModel
from optuna_race.proposals._uniform import Uniform
from optuna_race.race._guided_plan import guided_plan
from optuna_race.race._history import History
from optuna_race.race._irace_plan import IracePlan
from optuna_race.race._paper_plan import PaperPlan
from optuna_race.race._plan import Planner


class Variant(NamedTuple):
    name: str
    proposal: Proposal
    planner: Planner
    first_test: int
    revives: bool = False
    """A draw that repeats a candidate from outside the race brings that one back."""
    order: Callable[[History, Any, list[int]], list[int]] | None = None
    """Reorders a race's survivors, given its model, before they are cut to ``max_elites``."""
    skims: bool = False
    """Its proposal learns from little, so streaming trials and capped runs are cut shorter."""


class Settings(NamedTuple):
    variant: Variant
    n_candidates: int | None
    seed: int


def irace(plan: IracePlan, *, soft_restart: bool = True, threshold: float = 1e-4) -> Variant:
    return Variant("irace", IraceModel(soft_restart=soft_restart, threshold=threshold), plan, 5)


VARIANTS: dict[str, Callable[[], Variant]] = {
    "original": lambda: Variant("original", Uniform(), PaperPlan(elitism=False), 3),
    "elitism": lambda: Variant("elitism", Uniform(), PaperPlan(elitism=True), 3),
    "gaussian": lambda: Variant("gaussian", Gaussian(), PaperPlan(elitism=True), 3),
    "irace": lambda: irace(IracePlan()),
    "guided": lambda: Variant(
        "guided", Guided(), guided_plan, 2, revives=True, order=by_model, skims=True
    ),
}
DEFAULT_VARIANT = "guided"
