"""irace's files and its target-runner protocol, without R."""

from optuna_race.scenario._parameter_file import read_parameters
from optuna_race.scenario._parameters import ParameterSpace
from optuna_race.scenario._text import ScenarioError

__all__ = ["ParameterSpace", "ScenarioError", "read_parameters"]
