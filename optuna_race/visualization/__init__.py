"""Plotly figures of races, their feed to optuna-dashboard, and an HTML report.

Optuna's own plots leave out pruned trials, which are nearly all of a race. A study with nothing
to show yet gives a figure that says so.
"""

from optuna_race.visualization._comparison import plot_comparison
from optuna_race.visualization._dashboard import DashboardFeed
from optuna_race.visualization._effects import plot_effects, plot_importances
from optuna_race.visualization._held_out import plot_ablation, plot_validation
from optuna_race.visualization._instances import plot_instances
from optuna_race.visualization._parameters import plot_elite_density, plot_elite_radar
from optuna_race.visualization._progress import plot_progress
from optuna_race.visualization._race import plot_race
from optuna_race.visualization._ranks import plot_ranks
from optuna_race.visualization._report import write_report

__all__ = [
    "DashboardFeed",
    "plot_ablation",
    "plot_comparison",
    "plot_effects",
    "plot_elite_density",
    "plot_elite_radar",
    "plot_importances",
    "plot_instances",
    "plot_progress",
    "plot_race",
    "plot_ranks",
    "plot_validation",
    "write_report",
]
