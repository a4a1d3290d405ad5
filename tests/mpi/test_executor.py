import os
import signal

import pytest

from optuna_race import mpi


def test_without_a_launcher_the_block_gets_no_pool():
    with mpi.executor() as pool:
        assert pool is None


def test_workers_serve_on_one_thread_and_exit_without_entering_the_block(job):
    script = """
        import pytest, threadpoolctl

        def meet(n):
            tell(f"task{n}")
            wait(f"task{1 - n}")
            threads = {pool["num_threads"] for pool in threadpoolctl.threadpool_info()}
            return RANK, list(threads), os.environ["OMP_NUM_THREADS"]

        with mpi.executor() as pool:
            tell(f"inside{RANK}", sorted(pool.map(meet, [0, 1])))
            assert isinstance(pool.submit(int, "x").exception(), ValueError)
            assert pool.submit(sys.exit, 3).exception().code == 3
            assert pool.submit(abs, -1).result() == 1
        tell(f"after{RANK}")
        with pytest.raises(RuntimeError, match="serve one"), mpi.executor():
            pass
    """
    job.start(script, 3).succeed()
    assert job.told("inside0") == [[1, [1], "1"], [2, [1], "1"]]
    assert [p.stem for p in sorted(job.folder.glob("[ia]*.json"))] == ["after0", "inside0"]


def test_an_error_in_the_block_can_be_handled_and_a_chosen_thread_count_is_kept(job):
    script = """
        try:
            with mpi.executor() as pool:
                raise KeyError(pool.submit(os.getenv, "OMP_NUM_THREADS").result())
        except KeyError as error:
            time.sleep(2.5)  # Past the moment at which busy workers would be aborted.
            tell("handled", error.args[0])
    """
    assert job.start(script, 2, {"OMP_NUM_THREADS": "2"}).succeed().told("handled") == "2"


@pytest.mark.parametrize("first", ["before", "inside"])
def test_numba_compiles_on_one_thread_and_afterwards(job, first):
    script = f"""
        import subprocess
        from optuna_race._workers.threads import one_thread

        os.sched_getaffinity = lambda pid: range(4)

        def compile_and_count():
            import numba

            numba.njit(lambda: 0)()
            return numba.get_num_threads()

        if {first == "before"}:
            compile_and_count()
        seen = []
        for _ in range(2):
            with one_thread():
                inherited = subprocess.getoutput("echo $NUMBA_NUM_THREADS $OMP_NUM_THREADS")
                seen.append([compile_and_count(), inherited])
        tell("seen", [*seen, compile_and_count()])
    """
    afterwards = 4 if first == "before" else 1
    assert job.start(script).succeed().told("seen") == [[1, "1 1"], [1, "1 1"], afterwards]


def test_a_task_may_be_larger_than_2_gib(job):
    script = """
        from mpi4py import MPI

        with mpi.executor() as pool:
            limited = MPI.Get_version() < (4, 0)
            tell("size", pool.submit(len, bytes(2**31)).result() if limited else None)
    """
    if (size := job.start(script, 2).succeed().told("size")) is None:
        pytest.skip("only MPI libraries before version 4 of the standard have this limit")
    assert size == 2**31


STUCK = """
    def stuck():
        tell("running", os.getpid())
        time.sleep(3600)

    with mpi.executor() as pool:
        future = pool.submit(stuck)
        wait("go")
        ACTION
"""


@pytest.mark.parametrize(("action", "status"), [("1 / 0", 1), ("sys.exit(3)", 3)])
def test_an_error_on_rank_0_does_not_wait_for_running_tasks(job, action, status):
    job.start(STUCK.replace("ACTION", action), 2).told("running")
    job.tell("go")
    assert job.finish() == status
    assert ("ZeroDivisionError" in job.output) == (status == 1)


@pytest.mark.parametrize("n_ranks", [2, 3], ids=["all busy", "one idle"])
def test_ctrl_c_ends_the_job(job, n_ranks):
    job.start(STUCK.replace("ACTION", "pass"), n_ranks).told("running")
    job.process.send_signal(signal.SIGINT)
    assert job.finish() in (130, 1)  # MPICH, Open MPI


def test_a_killed_worker_ends_the_job(job):
    os.kill(job.start(STUCK.replace("ACTION", "pass"), 2).told("running"), signal.SIGKILL)
    assert job.finish() != 0
