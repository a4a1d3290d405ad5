"""The TP, DS and SMD test problems, with their true fronts and optima."""

from hblemo_sampler.problems._base import Benchmark
from hblemo_sampler.problems._catalogue import NAMES, load

__all__ = ["NAMES", "Benchmark", "load"]
