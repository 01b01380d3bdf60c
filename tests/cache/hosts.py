"""Hosts in network and mount namespaces of their own, which see no store but their own."""

import contextlib
import os
import subprocess
import tempfile
from pathlib import Path

import pytest

from harness import configured, is_open_mpi

# Hydra takes this for ssh. The hosts' addresses exist only within the namespaces.
LAUNCHER = """#!/bin/sh
[ "$1" = -x ] && shift
host=$1
shift
mkdir -p {shm}/"${{host##*-}}"
exec ip netns exec "$host" unshare --uts sh -c \\
    "hostname $host && mount --bind {shm}/${{host##*-}} {shm} && exec $*"
"""
HUB = "10.99.0.254"


def ip(words):
    subprocess.run(["ip", *words.split()], check=True, capture_output=True)


@contextlib.contextmanager
def separate_hosts(cluster, count):
    """Within the block, rank N of every job runs on host N, whose store lies in `shm/N`."""
    if is_open_mpi():
        pytest.skip("the launcher is not Hydra")
    prefix = f"mpipmem{os.getpid()}"
    hub, hosts = f"{prefix}-hub", [f"{prefix}-{number}" for number in range(count)]
    with contextlib.ExitStack() as stack:
        try:
            for name in (hub, *hosts):
                ip(f"netns add {name}")
                stack.callback(ip, f"netns delete {name}")
                ip(f"-n {name} link set lo up")
            ip(f"-n {hub} link add switch up type bridge")
        except (OSError, subprocess.CalledProcessError):
            pytest.skip("cannot make network namespaces")
        ip(f"-n {hub} address add {HUB}/24 dev switch")
        for number, host in enumerate(hosts):
            ip(f"-n {hub} link add port{number} up master switch type veth peer eth0 netns {host}")
            ip(f"-n {host} address add 10.99.0.{number + 1}/24 dev eth0")
            ip(f"-n {host} link set eth0 up")

        launcher = Path(stack.enter_context(tempfile.TemporaryDirectory())) / "launch"
        launcher.write_text(LAUNCHER.format(shm=cluster.shm))
        launcher.chmod(0o700)
        cluster.mpiexec = ["ip", "netns", "exec", hub, configured("MPIEXEC"), "-localhost", HUB]
        cluster.mpiexec += [
            "-launcher",
            "ssh",
            "-launcher-exec",
            launcher,
            "-hosts",
            ",".join(hosts),
        ]
        cluster.env.update(UCX_TLS="tcp,self", UCX_NET_DEVICES="eth0", FI_TCP_IFACE="eth0")
        yield
