"""Support vector machines tuned as bilevel multi-objective problems (Fernandes, 2021)."""

from hblemo_sampler.svm import datasets
from hblemo_sampler.svm._classifier import SVMClassifier
from hblemo_sampler.svm._estimator import BilevelSVC
from hblemo_sampler.svm._objective import SVMObjective

__all__ = ["BilevelSVC", "SVMClassifier", "SVMObjective", "datasets"]
