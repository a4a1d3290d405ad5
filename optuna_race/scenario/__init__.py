"""irace's files and its target-runner protocol, without R."""

from optuna_race.scenario._files.parameters import read_parameters
from optuna_race.scenario._space import ParameterSpace
from optuna_race.scenario._text import ScenarioError

__all__ = ["ParameterSpace", "ScenarioError", "read_parameters"]
