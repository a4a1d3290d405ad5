"""What the launcher says about this process, read without starting MPI."""

from __future__ import annotations

import os

# Open MPI; MPICH, Intel MPI and Slurm's PMI-2; MVAPICH; Cray PALS; any srun step. SLURM_NTASKS is
# left out, since a batch script has it too.
_SIZE_VARIABLES = (
    "OMPI_COMM_WORLD_SIZE",
    "PMI_SIZE",
    "MV2_COMM_WORLD_SIZE",
    "SLURM_STEP_NUM_TASKS",
)


def announced_size() -> int | None:
    """The number of ranks, or None where no launcher names one."""
    for name in _SIZE_VARIABLES:
        if os.environ.get(name, "").isdecimal():
            return int(os.environ[name])
    return None


def launched() -> bool:
    """Whether ``mpirun`` or ``srun`` started this process among several ranks. Starts no MPI."""
    size = announced_size()
    if size is None:
        # These launchers give a rank and no size.
        return "PMIX_RANK" in os.environ or "PALS_RANKID" in os.environ
    return size > 1
