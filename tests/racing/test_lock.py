import errno
import multiprocessing
import os
import shutil
import signal
import time

import optuna
import pytest
from optuna.storages import JournalStorage
from optuna.storages.journal import BaseJournalBackend

from optuna_race import open_journal
from optuna_race._study.lock import sole_driver
from tests.racing.targets import new_study

pytestmark = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
fork = multiprocessing.get_context("fork")


@pytest.fixture
def study(tmp_path):
    return new_study(storage=open_journal(tmp_path / "work" / "j"))


@pytest.fixture
def driver(study):
    """Starts a process that takes the lock, does something, and waits."""
    ready = fork.Event()

    def drive(action):
        with sole_driver(study):
            action()
            ready.set()
            time.sleep(600)

    def start(action):
        processes.append(fork.Process(target=drive, args=[action]))
        processes[-1].start()
        assert ready.wait(60)
        return processes[-1]

    processes = []
    yield start
    for process in processes:
        process.kill()
        process.join()


def test_the_lock_outlasts_a_copy_of_its_folder(study, driver, tmp_path):
    driver(lambda: shutil.copytree(tmp_path / "work", tmp_path / "backup"))
    with pytest.raises(RuntimeError, match="is driving"), sole_driver(study):
        pass


def test_a_file_system_without_locks_gets_a_warning(study, log, monkeypatch):
    def refuse(*arguments):
        raise OSError(errno.ENOSYS, "Function not implemented")

    monkeypatch.setattr("fcntl.flock", refuse)
    with sole_driver(study):
        assert "Cannot lock" in log.text


def test_a_forked_child_does_not_keep_a_dead_drivers_lock(study, driver):
    child = fork.SimpleQueue()

    def leave_a_child():
        if os.fork() == 0:
            child.put(os.getpid())
            time.sleep(600)

    process = driver(leave_a_child)
    pid = child.get()
    try:
        process.kill()
        process.join()
        with sole_driver(study):
            os.kill(pid, 0)
    finally:
        os.kill(pid, signal.SIGKILL)


def test_only_a_storage_that_cannot_be_locked_gets_a_warning(study, log):
    class Unknown(list, BaseJournalBackend):
        append_logs = list.extend

        def read_logs(self, log_number_from):
            return self[log_number_from:]

    with sole_driver(study), sole_driver(optuna.create_study()):
        assert "cannot be locked" not in log.text
    with sole_driver(new_study(storage=JournalStorage(Unknown()))):
        assert "cannot be locked" in log.text
