"""A Slurm of the test's own on this host, whose nodes each see a store of their own.

It lives in a network namespace with nothing but loopback, so it meets no other Slurm.
"""

import contextlib
import os
import shutil
import subprocess
import time
from pathlib import Path

import pytest

from harness import BUILD, SOURCE, TIMEOUT, is_open_mpi, wait_until

NODES = ("n0", "n1", "n2", "n3")
CONFIGURATION = """
ClusterName=test
SlurmctldHost=localhost(127.0.0.1)
AuthInfo=socket={home}/munge.socket
SlurmUser=root
StateSaveLocation={home}/state
SlurmctldPidFile={home}/slurmctld.pid
SlurmdPidFile={home}/%n.pid
SlurmdSpoolDir={home}/%n
SlurmdParameters=config_overrides
ProctrackType=proctrack/linuxproc
MpiDefault=pmi2
MailProg=/bin/true
KillWait=5
Epilog={home}/epilog
SchedulerParameters=batch_sched_delay=0,sched_interval=1
PartitionName=all Nodes=ALL Default=YES
"""


def skip_unless_wanted():
    if os.environ.get("MPIPMEM_TEST_SLURM") != "1":
        pytest.skip("it starts daemons and takes minutes, so only with MPIPMEM_TEST_SLURM=1")
    if os.geteuid() or is_open_mpi() or not all(map(shutil.which, ("slurmctld", "slurmd", "ip"))):
        pytest.skip("needs root, MPICH, and Debian's slurm-wlm and iproute2")


def leave_any_job(cluster):
    """The tests may themselves run in a job, whose settings are not for theirs."""
    for key in [key for key in cluster.env if key.startswith(("SLURM_", "SBATCH_", "SRUN_"))]:
        del cluster.env[key]


class Slurm:
    """Node N's store is `shm/N`. As at many sites, it is wiped when a job ends."""

    def __init__(self, cluster, home):
        self.cluster, self.home, self.job, self.enter = cluster, home, None, None
        leave_any_job(cluster)
        cluster.env["SLURM_CONF"] = str(home / "slurm.conf")
        cluster.stand_in("mpipmem", f'exec {BUILD}/mpipmem "$@"')
        cluster.hint(path=cluster.shm / "node/store")
        self.configure()
        self.start()

    def configure(self):
        text = CONFIGURATION.format(home=self.home)
        for port, node in enumerate(NODES, 7000):
            text += f"NodeName={node} NodeAddr=127.0.0.1 Port={port} CPUs=2\n"
        (self.home / "slurm.conf").write_text(text)
        wipe = f"#!/bin/sh\n/bin/rm -rf {self.cluster.shm}/node/store\n"
        (self.home / "epilog").write_text(wipe)
        (self.home / "epilog").chmod(0o700)
        (self.home / "munge.key").write_bytes(os.urandom(128))
        (self.home / "munge.key").chmod(0o600)
        self.home.chmod(0o755)  # munged demands it

    def start(self):
        cluster, home = self.cluster, self.home
        files = " ".join(f"--{part}-file={home}/munge.{part}" for part in ("key", "pid", "seed"))
        # With 127.0.0.1 alone, the resolver takes the host to have no IPv4.
        network = "ip link set lo up && ip address add 127.0.0.2/8 dev lo"
        munged = f"exec munged -F --socket={home}/munge.socket {files}"
        first = cluster.start(None, "unshare", "--net", "sh", "-c", f"{network} && {munged}")
        first.wait_for("Created 2 work threads")
        self.enter = ("nsenter", "--net", f"--target={first.process.pid}")
        cluster.start(None, *self.enter, "slurmctld", "-D").wait_for("Running as primary")
        (cluster.shm / "node").mkdir()
        for node in NODES:
            (cluster.shm / node).mkdir()
            own = f"hostname {node} && mount --bind {cluster.shm}/{node} {cluster.shm}/node"
            slurmd = ("sh", "-c", f"{own} && exec slurmd -DN {node}")
            cluster.start(None, *self.enter, "unshare", "--mount", "--uts", *slurmd)
        self.wait_until(lambda: self.run("sinfo", "-ho", "%D %t") == f"{len(NODES)} idle", "nodes")

    def stop(self):
        """The cluster then ends the daemons."""
        if self.job:
            self.run("scancel", self.job)
        self.wait_until(lambda: not self.run("squeue", "-h"), "the job's end")

    def run(self, *command):
        """Not by the cluster, which would end the job with its sbatch."""
        place = {"env": self.cluster.env, "cwd": self.cluster.dir, "timeout": TIMEOUT}
        return subprocess.check_output([*self.enter, *command], text=True, **place).strip()

    def wait_until(self, condition, what):
        try:
            wait_until(lambda: condition() or time.sleep(0.2), what)
        except AssertionError as timeout:
            logs = [line for job in self.cluster.jobs for line in job.stderr.splitlines()[-12:]]
            queue = self.run("squeue", "-O", "State,Reason,RestartCnt,EligibleTime")
            raise AssertionError("\n".join([str(timeout), queue, *logs, self.output()])) from None

    def submit(self, *arguments, options=()):
        script = SOURCE / "examples/requeue.sbatch"
        fixed = ("--parsable", "--nodes=2", "--output=job.out")
        self.job = self.run("sbatch", *fixed, *options, script, *arguments)

    def output(self):
        log = self.cluster.dir / "job.out"
        return log.read_text() if log.exists() else ""

    def wait_for(self, text):
        self.wait_until(lambda: text in self.output(), repr(text))

    def show(self, field):
        return self.run("squeue", "-h", "--states=all", "-j", self.job, "-O", f"{field}:99")

    def wait_for_state(self, state, restarts):
        wanted = state, str(restarts)
        self.wait_until(lambda: (self.show("State"), self.show("RestartCnt")) == wanted, state)

    def restart(self, count, *changes):
        """Waits for the requeue, and spares the job the two minutes that Slurm then waits."""
        self.wait_for_state("PENDING", restarts=count)
        assert self.cluster.stored() == []
        # Not at once: a node may take a credential of the same second for the revoked one.
        self.run("scontrol", "update", f"JobId={self.job}", "StartTime=now+2", *changes)

    def pids(self, variable):
        """The processes of this Slurm that have this in their environment."""
        wanted = {f"SLURM_CONF={self.home}/slurm.conf".encode(), variable.encode()}
        for environment in Path("/proc").glob("[0-9]*/environ"):
            with contextlib.suppress(OSError):
                if wanted <= set(environment.read_bytes().split(b"\0")):
                    yield int(environment.parent.name)

    def pid_of(self, rank):
        (pid,) = self.pids(f"PMI_RANK={rank}")
        return pid

    def pid_of_script(self):
        pids = self.pids(f"SLURM_JOB_ID={self.job}")
        (pid,) = (p for p in pids if Path(f"/proc/{p}/comm").read_text() == "slurm_script\n")
        return pid
