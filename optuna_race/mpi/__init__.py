"""Run a study on the ranks of an MPI job, with no database server.

``executor`` lends the ranks to a lock-step race, and ``run`` gives each of them a storage for
``study.optimize``. With either, the same script also runs under plain ``python``.
"""

from optuna_race.mpi._executor import executor
from optuna_race.mpi._launcher import launched
from optuna_race.mpi._run import run

__all__ = ["executor", "launched", "run"]
