"""What the launcher says about this process, read without starting MPI."""

from __future__ import annotations

import os
import sys

# Open MPI; MPICH, Intel MPI and Slurm's PMI-2; MVAPICH; any srun step. SLURM_NTASKS is left out,
# since a batch script has it too.
_SIZE_VARIABLES = (
    "OMPI_COMM_WORLD_SIZE",
    "PMI_SIZE",
    "MV2_COMM_WORLD_SIZE",
    "SLURM_STEP_NUM_TASKS",
)
# PMIx and Cray PALS give a rank and no size.
_RANK_VARIABLES = ("PMIX_RANK", "PALS_RANKID")


def announced_size() -> int | None:
    """The number of ranks, or None where no launcher names one."""
    for name in _SIZE_VARIABLES:
        if os.environ.get(name, "").isdecimal():
            return int(os.environ[name])
    return None


def launched() -> bool:
    """Whether ``mpirun`` or ``srun`` started this process among several ranks. Starts no MPI."""
    if (size := announced_size()) is not None:
        return size > 1
    # Any other launcher is recognised once the script has imported MPI itself.
    mpi = sys.modules.get("mpi4py.MPI")
    if mpi is not None and mpi.Is_initialized() and not mpi.Is_finalized():
        return bool(mpi.COMM_WORLD.Get_size() > 1)
    return any(name in os.environ for name in _RANK_VARIABLES)
