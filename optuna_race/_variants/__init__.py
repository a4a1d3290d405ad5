"""The variants. Each holds its own plan of races and its own way to draw, for both loops."""

from collections.abc import Callable

from optuna_race._core.variant import Variant
from optuna_race._variants.guided.variant import Guided
from optuna_race._variants.irace import Irace
from optuna_race._variants.paper import Elitism, Gaussian, Original

VARIANTS: dict[str, Callable[[], Variant]] = {
    variant.name: variant for variant in (Original, Elitism, Gaussian, Irace, Guided)
}
DEFAULT_VARIANT = Guided.name
