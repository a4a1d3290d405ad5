"""Iterated racing for Optuna: tune a stochastic algorithm over problem instances."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from optuna_race import mpi, scenario, visualization
    from optuna_race._ablation import Ablation, ablation
    from optuna_race._export import export_csv, runs_dataframe
    from optuna_race._journal import open_journal
    from optuna_race._objective import RaceObjective
    from optuna_race._optimize import optimize
    from optuna_race._pruners import FriedmanPruner, TTestPruner
    from optuna_race._results import RaceSummary, elites, races, runs
    from optuna_race._sampler import RaceSampler
    from optuna_race._target import Forbidden, Result, Run, RunContext
    from optuna_race._validate import Validation, validate
    from optuna_race.race._capping import Capping
    from optuna_race.race._friedman import friedman_test

__all__ = [
    "Ablation",
    "Capping",
    "Forbidden",
    "FriedmanPruner",
    "RaceObjective",
    "RaceSampler",
    "RaceSummary",
    "Result",
    "Run",
    "RunContext",
    "TTestPruner",
    "Validation",
    "ablation",
    "elites",
    "export_csv",
    "friedman_test",
    "mpi",
    "open_journal",
    "optimize",
    "races",
    "runs",
    "runs_dataframe",
    "scenario",
    "validate",
    "visualization",
]

# Loaded on first use: workers and `optuna-race --help` need neither Optuna nor SciPy.
_HOMES = {
    "_ablation": ["Ablation", "ablation"],
    "_export": ["export_csv", "runs_dataframe"],
    "_journal": ["open_journal"],
    "_objective": ["RaceObjective"],
    "_optimize": ["optimize"],
    "_pruners": ["FriedmanPruner", "TTestPruner"],
    "_results": ["RaceSummary", "elites", "races", "runs"],
    "_sampler": ["RaceSampler"],
    "_target": ["Forbidden", "Result", "Run", "RunContext"],
    "_validate": ["Validation", "validate"],
    "race._capping": ["Capping"],
    "race._friedman": ["friedman_test"],
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        for home, names in _HOMES.items():
            if name in names:
                globals()[name] = getattr(import_module(f"{__name__}.{home}"), name)
                return globals()[name]
        if name in __all__:
            return import_module(f"{__name__}.{name}")
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return list(__all__)
