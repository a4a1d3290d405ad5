"""``study.optimize`` on every rank, against a journal that rank 0 keeps."""

from __future__ import annotations

import os
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from optuna_race._workers.threads import one_thread
from optuna_race.mpi import _job

if TYPE_CHECKING:
    from mpi4py.MPI import Intracomm
    from optuna.storages import JournalStorage


def run(
    main: Callable[[JournalStorage], object], path: str | os.PathLike[str]
) -> JournalStorage | None:
    """Call ``main(storage)`` on every rank but 0, which keeps the journal file for them all.

    Without a launcher, or with one rank, ``main`` is called once, on the file itself. Under a
    launcher, an exception or ``sys.exit`` in ``main`` ends the whole job with its exit status.

    Args:
        main: Names its study and passes ``load_if_exists=True``, so that the ranks share it.
        path: The journal, which is created or continued. Only rank 0 touches it.

    Returns:
        Once every ``main`` has returned: the storage on rank 0, and None on the other ranks.

    Example:
        >>> def main(storage):
        ...     study = optuna.create_study(study_name="x", storage=storage, load_if_exists=True)
        ...     study.optimize(objective, n_trials=100)
        >>> if storage := mpi.run(main, "tuning.log"):  # doctest: +SKIP
        ...     print(optuna.load_study(study_name="x", storage=storage).best_params)
    """
    # Not at the top, so that an executor's workers never load Optuna.
    from optuna_race._study.journal import JournalFile, absolute_path, open_journal
    from optuna_race.mpi._server import Server

    if not callable(main):
        raise TypeError(f"main must be a function that takes the storage, but got {main!r}.")
    path = absolute_path(path)
    world = _job.world()
    if world is None:
        storage = open_journal(path)
        main(storage)
        return storage

    _job.set_unavailable("The ranks are busy with mpi.run(). Make this call after it has returned.")
    try:
        # A communicator of its own leaves the script free to send messages too.
        comm, duplicated = world.Idup()
        _job.wait_for(duplicated.Test)
        if world.Get_rank() == 0:
            Server(comm, JournalFile(path)).serve()
            stop = None
        else:
            stop = _work(comm, main, path)
        _finish(comm, stop)
    except BaseException as error:
        try:
            _job.report(world, error)
        finally:
            _job.abort(world, _job.exit_status(error))
    _job.set_unavailable(None)
    if stop is not None:
        raise stop
    return open_journal(path) if world.Get_rank() == 0 else None


def _work(
    comm: Intracomm, main: Callable[[JournalStorage], object], path: Path
) -> BaseException | None:
    """Run ``main``, and hand back a request to stop that is no failure."""
    from optuna_race.mpi._storage import Connection, RankStorage

    connection = Connection(comm)
    stop = None
    try:
        with one_thread():
            main(RankStorage(connection, path))
    except (KeyboardInterrupt, SystemExit) as error:
        if isinstance(error, SystemExit) and _job.exit_status(error) != 0:
            raise
        stop = error
    connection.close()
    return stop


def _finish(comm: Intracomm, stop: BaseException | None) -> None:
    """Wait for the other ranks: to their end, or only briefly after a request to stop."""
    everyone_done = comm.Ibarrier().Test
    if stop is None:
        _job.wait_for(everyone_done)
    elif not _job.wait_for(everyone_done, _job.GRACE_SECONDS) or _job.exit_status(stop) != 0:
        raise stop
    comm.Free()
