"""The ranks of a job as a ``concurrent.futures`` executor."""

from __future__ import annotations

import sys
import threading
import time
from collections.abc import Iterator
from concurrent.futures import Executor
from contextlib import contextmanager
from typing import TYPE_CHECKING, NoReturn, cast

from optuna_race._workers.threads import one_thread
from optuna_race.mpi import _job

if TYPE_CHECKING:
    from mpi4py.MPI import Intracomm


@contextmanager
def executor() -> Iterator[Executor | None]:
    """Lend the other ranks to rank 0, for ``optuna_race.optimize(executor=...)``.

    Only rank 0 enters the block. The other ranks run its tasks and exit when it ends, so open the
    study inside the block, and use one block for the whole script. Without a launcher, or with one
    rank, the block gets None, with which ``optimize`` runs locally.

    An exception leaves the block as usual. If tasks are still running two seconds later, the job
    is aborted with that exception's exit status.

    Example:
        >>> with mpi.executor() as pool:  # doctest: +SKIP
        ...     study = optuna.create_study(sampler=RaceSampler(), pruner=FriedmanPruner())
        ...     optuna_race.optimize(study, objective, max_runs=1000, executor=pool)
    """
    comm = _job.world()
    if comm is None:
        yield None
        return
    from mpi4py.futures import MPICommExecutor

    _job.set_unavailable(
        "The worker ranks serve one mpi.executor() block and then exit. Do all parallel work in "
        "that block, with its pool."
    )
    if comm.Get_rank() != 0:
        _work(comm)
    # Without pkl5, Open MPI cannot send more than 2 GiB at once.
    lender = MPICommExecutor(comm, backoff=_job.LONGEST_PAUSE_SECONDS, use_pkl5=True)
    pool = cast(Executor, lender.__enter__())
    try:
        yield pool
        pool.shutdown()
    except BaseException as error:
        _dismiss(comm, pool, error)
        raise


def _work(comm: Intracomm) -> NoReturn:
    from mpi4py.futures import MPICommExecutor

    try:
        with one_thread():
            # Not a with statement, whose exit would swallow errors on a worker.
            MPICommExecutor(comm).__enter__()
    except BaseException as error:
        try:
            _job.report(comm, error)
            if isinstance(error, KeyboardInterrupt):
                time.sleep(_job.GRACE_SECONDS)  # Rank 0 has had the same signal.
        finally:
            _job.abort(comm, _job.exit_status(error))
    sys.exit(0)


def _dismiss(comm: Intracomm, pool: Executor, error: BaseException) -> None:
    """Send the workers home behind the caller's back, and abort if they are still busy."""

    def watch() -> None:
        shutdown.join(_job.GRACE_SECONDS)
        if shutdown.is_alive():
            _job.abort(comm, _job.exit_status(error))

    shutdown = threading.Thread(target=lambda: pool.shutdown(cancel_futures=True))
    shutdown.start()
    threading.Thread(target=watch).start()
