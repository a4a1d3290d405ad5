"""A Slurm cluster of one node on this machine's loopback, apart from any that is configured."""

import contextlib
import os
import shutil
import socket
import subprocess
import time

import pytest

from tests.mpi.conftest import TIMEOUT

PROGRAMS = ("munged", "slurmctld", "slurmd", "sbatch")
CONFIGURATION = """
ClusterName=local
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort={ports[0]}
SlurmdPort={ports[1]}
SlurmUser=root
AuthType=auth/munge
AuthInfo=socket={folder}/munge.sock
CommunicationParameters=NoInAddrAny,NoCtldInAddrAny
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
JobAcctGatherType=jobacct_gather/none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=batch_sched_delay=0
SlurmdParameters=config_overrides
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
MailProg=/bin/true
ReturnToService=2
NodeName={host} NodeAddr=127.0.0.1 CPUs=16 State=UNKNOWN
PartitionName=main Nodes=ALL Default=YES State=UP
"""


class Slurm:
    def __init__(self, folder):
        inherited = {k: v for k, v in os.environ.items() if not k.startswith(("SLURM", "SBATCH"))}
        self.env = inherited | {"SLURM_CONF": str(folder / "slurm.conf")}

    def __call__(self, *command, cwd=None):
        return subprocess.check_output(command, cwd=cwd, env=self.env, text=True).strip()

    def queue(self):
        return self("squeue", "--noheader", "--format=%i").split()

    def outcome(self, job):
        """Waits for the job to end."""
        wait_until(lambda: job not in self.queue())
        return self("squeue", "--noheader", "--states=all", "--format=%T", f"--jobs={job}")


def wait_until(condition):
    deadline = time.monotonic() + TIMEOUT
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.5)


@contextlib.contextmanager
def local_slurm(folder):
    if not all(map(shutil.which, PROGRAMS)):
        pytest.skip("no Slurm: install Debian's slurmctld, slurmd, slurm-client and munge")
    if os.geteuid() != 0:
        pytest.skip("only root can start slurmd")
    slurm, host = Slurm(folder), socket.gethostname().split(".")[0]
    with socket.create_server(("127.0.0.1", 0)) as a, socket.create_server(("127.0.0.1", 0)) as b:
        ports = a.getsockname()[1], b.getsockname()[1]
    (folder / "slurm.conf").write_text(CONFIGURATION.format(host=host, ports=ports, folder=folder))
    (folder / "munge.key-file").write_bytes(os.urandom(128))
    files = [f"--{kind}={folder}/munge.{kind}" for kind in ("key-file", "pid-file", "seed-file")]

    with contextlib.ExitStack() as stack:

        def start(*command):
            log = stack.enter_context((folder / f"{command[0]}.log").open("w"))
            daemon = subprocess.Popen(command, env=slurm.env, stdout=log, stderr=log)
            stack.enter_context(daemon)
            stack.callback(daemon.terminate)

        start("munged", "--foreground", "--force", f"--socket={folder}/munge.sock", *files)
        wait_until((folder / "munge.sock").exists)
        start("slurmctld", "-D")
        start("slurmd", "-D")
        wait_until(lambda: slurm("sinfo", "--noheader", "--format=%T") == "idle")
        try:
            yield slurm
        finally:
            slurm("scancel", "--partition=main")
            wait_until(lambda: not slurm.queue())
