import errno
import os
import pickle
import random
import re
import socket
import sqlite3
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from types import SimpleNamespace

import optuna
import pytest
from optuna.storages import JournalStorage
from optuna.storages.journal import JournalFileBackend, JournalFileOpenLock, JournalFileSymlinkLock
from optuna.testing.pytest_storages import StorageTestCase

from optuna_race._study import journal as _journal
from optuna_race._study.journal import JournalFile, open_journal


@pytest.fixture
def path(tmp_path):
    return tmp_path / "study.log"


def ours(path):
    return optuna.create_study(study_name="s", storage=open_journal(path), load_if_exists=True)


def optunas(path):
    return optuna.load_study(study_name="s", storage=JournalStorage(JournalFileBackend(str(path))))


def add(study, *values):
    for value in values:
        study.tell(study.ask(), value)


def values(study):
    return [trial.value for trial in study.trials]


def append(path, data):
    with path.open("ab") as file:
        file.write(data)


class TestConformance(StorageTestCase):
    @pytest.fixture
    def storage(self, path):
        return open_journal(path)


def test_a_relative_path_outlives_a_change_of_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    study = ours("runs/study.log")
    monkeypatch.chdir(tmp_path / "runs")
    add(pickle.loads(pickle.dumps(study)), 1.0)
    assert values(optunas(tmp_path / "runs" / "study.log")) == [1.0]
    assert os.listdir() == ["study.log"]


def test_a_file_cut_at_any_byte_resumes_with_its_whole_records(path):
    JournalFile(path).append_logs([{"op_code": 2, "n": n, "x": {"op_code": 0}} for n in range(2)])
    whole = path.read_bytes()
    ends = [i for i, byte in enumerate(whole) if byte == ord("\n")]
    for size in range(len(whole)):
        path.write_bytes(whole[:size])
        JournalFile(path).append_logs([{"op_code": 2, "n": "new"}])
        kept = [n for n, end in enumerate(ends) if end <= size]
        assert [log["n"] for log in JournalFileBackend(str(path)).read_logs(0)] == [*kept, "new"]


@pytest.mark.parametrize(
    "debris", [b'{"op_code":7,"work', b"\0" * 50, b'{"op_code":3,"x":"' + b"y" * 20_000], ids=len
)
def test_opening_makes_a_torn_file_safe_for_optunas_writer(path, debris):
    add(ours(path), 1.0)
    append(path, debris)
    open_journal(path)
    add(optunas(path), 2.0)
    assert values(optunas(path)) == [1.0, 2.0]


def test_a_record_torn_by_another_writer_is_mended_by_the_next_write(path):
    study = ours(path)
    follower = optunas(path)
    append(path, b'{"op_code":4,"work')
    assert values(study) == values(follower) == []
    add(study, 1.0)
    assert values(study) == values(follower) == [1.0]


def test_a_record_that_optuna_fused_with_a_torn_one_is_recovered(path):
    add(ours(path), 1.0)
    append(path, b'{"op_code":4,"work')
    note = {"op_code": 2, "worker_id": "w", "study_id": 0, "user_attr": {"k": {"op_code": 1}}}
    JournalFileBackend(str(path)).append_logs([note])
    add(ours(path), 2.0)
    assert optunas(path).user_attrs == {"k": {"op_code": 1}}
    assert values(optunas(path)) == [1.0, 2.0]


def test_damage_in_the_middle_is_refused_with_the_part_that_can_be_kept(path):
    add(ours(path), 1.0, 2.0)
    lines = path.read_bytes().splitlines(keepends=True)
    damaged = b"".join([*lines[:3], b"oops\n", *lines[4:]])
    path.write_bytes(damaged)
    with pytest.raises(ValueError, match=rf"Record 4 .* first {len(b''.join(lines[:3]))} bytes"):
        open_journal(path)
    assert path.read_bytes() == damaged


@pytest.mark.parametrize(
    "resave",
    [
        lambda data: data.replace(b"\n", b"\r\n"),
        lambda data: b"\xef\xbb\xbf" + data,
        lambda data: data.rstrip(),
        lambda data: b"\n" + data.replace(b"\n", b"\n\n"),
    ],
    ids=["crlf", "bom", "no final newline", "blank lines"],
)
def test_a_file_saved_by_an_editor_reads_the_same(path, resave):
    add(ours(path), 1.0)
    path.write_bytes(resave(path.read_bytes()))
    add(ours(path), 2.0)
    assert values(ours(path)) == [1.0, 2.0]


@pytest.mark.parametrize(
    "content", ["sqlite", "notes", "\nnotes", '{"a": 1}', '{"op_code":2}\r{"op_code":2}\r']
)
def test_another_kind_of_file_is_refused_and_left_alone(path, content):
    if content == "sqlite":
        with closing(sqlite3.connect(path)) as database:
            database.execute("create table t (x)")
    else:
        path.write_text(content)
    before = path.read_bytes()
    with pytest.raises(ValueError, match="not an Optuna journal"):
        open_journal(path)
    assert path.read_bytes() == before


def test_a_url_is_refused():
    with pytest.raises(ValueError, match="URL"):
        open_journal("sqlite:///study.db")


def test_a_file_replaced_while_in_use_is_noticed(path):
    study = ours(path)
    path.write_bytes(b"")
    with pytest.raises(RuntimeError, match="cut or replaced"):
        values(study)


@pytest.mark.parametrize("lacking", [1, 20, 10**6], ids=["newline", "part", "all"])
def test_a_full_disk_names_the_file_and_leaves_nothing_of_the_record(path, lacking, monkeypatch):
    study, write, parts = ours(path), os.write, []

    def write_until_full(descriptor, data):
        if parts:
            raise OSError(errno.ENOSPC, "No space left on device")
        if data.startswith(b'{"op_code"'):
            parts.append(data := data[:-lacking])
        return write(descriptor, data)

    add(study, 1.0)
    with monkeypatch.context() as patch:
        patch.setattr(os, "write", write_until_full)
        for _ in ("in the record", "in the lock file"):
            message = rf"{re.escape(str(path))}: No space left.* same call again"
            with pytest.raises(OSError, match=message) as caught:
                study.ask()
            assert caught.value.errno == errno.ENOSPC
            assert values(study) == [1.0]
    assert os.listdir(path.parent) == [path.name]
    add(optunas(path), 2.0)
    add(study, 3.0)
    assert values(study) == values(optunas(path)) == [1.0, 2.0, 3.0]


def test_a_refused_write_is_raised_once(path):
    study = ours(path)
    trial = study.ask()
    trial.suggest_float("x", 0, 1)
    study.tell(trial, 1.0)
    with pytest.raises(optuna.exceptions.UpdateFinishedTrialError):
        trial.set_user_attr("late", True)
    clashing = study.ask()
    with pytest.raises(ValueError, match="different distribution kind"):
        clashing.suggest_categorical("x", ["a"])
    study.tell(clashing, 2.0)
    assert study.trials == optunas(path).trials
    assert values(study) == [1.0, 2.0]


def test_an_optuna_without_a_private_name_that_we_need_is_refused_at_once(path, monkeypatch):
    monkeypatch.delattr(JournalStorage, "_write_log")
    with pytest.raises(RuntimeError, match=r"needs JournalStorage\._write_log"):
        open_journal(path)


def test_records_larger_than_a_block_are_read_whole(path, monkeypatch):
    monkeypatch.setattr(_journal, "BLOCK_BYTES", 64)
    logs = [{"op_code": 2, "text": "x" * n} for n in (0, 1000, 3, 0, 0, 200, 40, 5000, 1)]
    journal = JournalFile(path)
    journal.append_logs(logs)
    assert list(journal.read_logs(0)) == logs
    assert list(journal.read_logs(4)) == logs[4:]


@pytest.mark.parametrize("lock_class", [JournalFileSymlinkLock, JournalFileOpenLock])
def test_a_write_waits_for_optunas_lock(path, lock_class, monkeypatch):
    monkeypatch.setattr(_journal, "STALE_LOCK_SECONDS", 600)
    journal, lock = JournalFile(path), lock_class(str(path))
    lock.acquire()
    writer = threading.Thread(target=journal.append_logs, args=([{"op_code": 2}],))
    writer.start()
    writer.join(0.3)
    written_early = path.read_bytes()
    lock.release()
    writer.join()
    assert (written_early, path.read_bytes()) == (b"", b'{"op_code":2}\n')


@pytest.mark.parametrize("lock_class", [JournalFileSymlinkLock, JournalFileOpenLock])
def test_a_lock_is_left_to_optunas_slow_writer_as_long_as_optuna_leaves_it(
    path, lock_class, monkeypatch
):
    journal, lock, now = JournalFile(path), lock_class(str(path)), [0]

    def sleep(seconds):
        now[0] += 1
        if now[0] == lock.grace_period:
            lock.release()

    monkeypatch.setattr(_journal, "time", SimpleNamespace(monotonic=lambda: now[0], sleep=sleep))
    lock.acquire()
    journal.append_logs([{"op_code": 2}])
    assert now[0] == lock.grace_period


def test_optunas_abandoned_lock_is_broken(path, monkeypatch):
    monkeypatch.setattr(_journal, "STALE_LOCK_SECONDS", 0.1)
    study = ours(path)
    JournalFileSymlinkLock(str(path)).acquire()
    add(study, 1.0)
    assert values(optunas(path)) == [1.0]


@pytest.mark.timeout(60)
def test_a_dead_owners_lock_is_broken_without_the_wait(path, monkeypatch):
    monkeypatch.setattr(_journal, "STALE_LOCK_SECONDS", 600)
    with subprocess.Popen([sys.executable, "-c", ""]) as owner:
        pass
    path.with_name("study.log.lock").write_text(f"{socket.gethostname()} {owner.pid}")
    add(ours(path), 1.0)
    assert values(optunas(path)) == [1.0]


def test_trials_written_beside_optunas_writer_keep_their_own_results(path, monkeypatch):
    monkeypatch.setattr(_journal, "STALE_LOCK_SECONDS", 600)

    def work(study):
        study.sampler = optuna.samplers.RandomSampler()
        study.optimize(lambda trial: trial.suggest_float("x", 0, 1), n_trials=25)

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(work, [ours(path), ours(path), optunas(path)]))
    trials = optunas(path).trials
    assert len(trials) == 75
    assert all(trial.value == trial.params["x"] for trial in trials)


WRITER = """
import itertools, os, sys
from optuna_race._study import journal as _journal

_journal.STALE_LOCK_SECONDS = 0.1
journal = _journal.JournalFile(sys.argv[1])
for _ in sys.stdin:
    if (pid := os.fork()) == 0:
        for n in itertools.count():
            journal.append_logs([{"op_code": 2, "pid": os.getpid(), "n": n, "pad": "x" * 9000}])
            os.write(1, b"%d %d\\n" % (os.getpid(), n))
    os.waitpid(pid, 0)
    os.write(1, b"dead\\n")
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork and SIGKILL")
def test_sigkill_at_random_moments_loses_no_acknowledged_record(path):
    rng = random.Random(0)
    acknowledged = set()
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", WRITER, path], **pipes) as parent:
        for _ in range(12):
            print(file=parent.stdin, flush=True)
            line = parent.stdout.readline()
            time.sleep(rng.uniform(0, 0.004))
            os.kill(int(line.split()[0]), 9)
            while line != "dead\n":
                acknowledged.add(tuple(map(int, line.split())))
                line = parent.stdout.readline()
    JournalFile(path)
    stored = [(log["pid"], log["n"]) for log in JournalFileBackend(str(path)).read_logs(0)]
    assert len(stored) == len(set(stored))
    assert acknowledged <= set(stored)
