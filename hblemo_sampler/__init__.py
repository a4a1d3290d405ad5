"""Bilevel optimisation for Optuna, with one or several objectives at each level."""

from hblemo_sampler import _migration, problems
from hblemo_sampler._problem import BilevelProblem
from hblemo_sampler._results import archive, copy_archive, follower_evaluations
from hblemo_sampler._sampler import HBLEMOSampler

__all__ = [
    "BilevelProblem",
    "HBLEMOSampler",
    "archive",
    "copy_archive",
    "follower_evaluations",
    "problems",
]

_migration.register_moved_classes()
