from ._files.parameters import read_parameters as read_parameters
from ._scenario import Scenario as Scenario
from ._scenario import read_scenario as read_scenario
from ._space import ParameterSpace as ParameterSpace
from ._text import ScenarioError as ScenarioError
