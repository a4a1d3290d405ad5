"""neat-GP: symbolic regression that keeps its trees small, and an objective for racing it."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from neatgp_objective import benchmarks
from neatgp_objective._evolve import Evolution, evolve

if TYPE_CHECKING:
    from neatgp_objective._deap import eaNeatGP
    from neatgp_objective._objective import NeatGPObjective
    from neatgp_objective._regressor import NeatGPRegressor

__all__ = ["Evolution", "NeatGPObjective", "NeatGPRegressor", "benchmarks", "eaNeatGP", "evolve"]

# Loaded on first use: the workers of a race need neither Optuna nor scikit-learn.
_HOMES = {"NeatGPObjective": "_objective", "NeatGPRegressor": "_regressor", "eaNeatGP": "_deap"}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return list(__all__)
