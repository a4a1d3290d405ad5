"""neat-GP: symbolic regression that keeps its trees small, and an objective for racing it."""

from neatgp_objective import benchmarks
from neatgp_objective._evolve import Evolution, evolve

__all__ = ["Evolution", "benchmarks", "evolve"]
