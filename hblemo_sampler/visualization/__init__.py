"""Plotly figures of a bilevel study's archive, and of the SVMs in it."""

from hblemo_sampler.visualization._archive import plot_archive
from hblemo_sampler.visualization._svm import plot_decision_boundaries, plot_svm_front

__all__ = ["plot_archive", "plot_decision_boundaries", "plot_svm_front"]
