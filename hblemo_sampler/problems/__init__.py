"""The test problems of Deb and Sinha (2010), with their true fronts."""

from hblemo_sampler.problems._base import Benchmark
from hblemo_sampler.problems._catalogue import NAMES, load

__all__ = ["NAMES", "Benchmark", "load"]
