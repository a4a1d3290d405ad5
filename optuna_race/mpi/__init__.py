"""Run a study on the ranks of an MPI job, with no database server."""

from optuna_race.mpi._launcher import launched

__all__ = ["launched"]
