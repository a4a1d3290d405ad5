"""What the launcher says about this process, read without starting MPI."""

import os
import sys

# Set to 0 in a process that inherits a launcher's variables but is no rank of its job.
SWITCH = "OPTUNA_RACE_MPI"

# Open MPI; MPICH, Intel MPI and Slurm's PMI-2; MVAPICH; any srun step. SLURM_NTASKS is left out,
# since a batch script has it too.
_SIZE_VARIABLES = (
    "OMPI_COMM_WORLD_SIZE",
    "PMI_SIZE",
    "MV2_COMM_WORLD_SIZE",
    "SLURM_STEP_NUM_TASKS",
)
# PMIx, Cray PALS and Hydra's -pmi-port give a rank and no size.
_BARE_RANK_VARIABLES = ("PMIX_RANK", "PALS_RANKID", "PMI_ID")
# These alone lead no MPI library to the job, and programs pick a GPU or a scratch folder by them.
_HARMLESS_VARIABLES = (
    "PMI_RANK",
    "OMPI_COMM_WORLD_RANK",
    "OMPI_COMM_WORLD_LOCAL_RANK",
    "PALS_LOCAL_RANKID",
    "SLURM_STEP_GPUS",
)
# Finding srun's step and no server behind it, an MPI library aborts.
_STEP_PREFIXES = ("SLURM_STEP", "SLURM_SRUN_", "SLURM_PMI", "I_MPI_PMI")
_JOB_PREFIXES = ("PMI_", "PMIX_", "OMPI_", "PALS_", "MV2_COMM_WORLD_SIZE")
_RANK_VARIABLES = ("PMI_RANK", "OMPI_COMM_WORLD_RANK", *_BARE_RANK_VARIABLES)


def announced_size() -> int | None:
    """The number of ranks, or None where no launcher names one."""
    return _first_number(_SIZE_VARIABLES)


def is_worker_rank() -> bool:
    """Whether an MPI launcher gave this process a rank other than 0."""
    return launched() and bool(_first_number(_RANK_VARIABLES))


def launched() -> bool:
    """Whether ``mpirun`` or ``srun`` started this process among several ranks. Starts no MPI.

    With ``OPTUNA_RACE_MPI=0`` in the environment it is false, and the process works alone.
    """
    if os.environ.get(SWITCH) == "0":
        return False
    if (size := announced_size()) is not None:
        return size > 1
    # Any other launcher is recognised once the script has imported MPI itself.
    mpi = sys.modules.get("mpi4py.MPI")
    if mpi is not None and mpi.Is_initialized() and not mpi.Is_finalized():
        return bool(mpi.COMM_WORLD.Get_size() > 1)
    return any(name in os.environ for name in _BARE_RANK_VARIABLES)


def environment_outside_job() -> dict[str, str]:
    """For a program that a rank starts, whose ``MPI_Init`` would else try to join as that rank."""
    dropped = _STEP_PREFIXES + _JOB_PREFIXES * (_first_number(_RANK_VARIABLES) is not None)
    kept = (*_HARMLESS_VARIABLES, "OMPI_ALLOW_RUN_AS_ROOT")
    return {n: x for n, x in os.environ.items() if n.startswith(kept) or not n.startswith(dropped)}


def _first_number(names: tuple[str, ...]) -> int | None:
    values = (os.environ.get(name, "") for name in names)
    return next((int(value) for value in values if value.isdecimal()), None)
