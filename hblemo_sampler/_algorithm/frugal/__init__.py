"""The default variant, which certifies a reply before the leader evaluates it."""

from hblemo_sampler._algorithm.frugal.engine import FrugalEngine

__all__ = ["FrugalEngine"]
