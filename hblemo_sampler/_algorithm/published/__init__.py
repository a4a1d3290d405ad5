"""Deb and Sinha's algorithm, in which the leader evaluates whole subpopulations."""

from hblemo_sampler._algorithm.published.engine import PublishedEngine

__all__ = ["PublishedEngine"]
