"""A loop's state of format 2 is resumed by the same source, built by any later mpipmem-ipv."""

import platform
import shutil

import pytest

from harness import SOURCE, configured


@pytest.mark.skipif(platform.machine() != "x86_64", reason="the state holds a hash of Clang's code")
def test_a_state_of_format_2_is_resumed(cluster):
    archive = SOURCE / "tests/fixtures/ipv-format2.tar.gz"
    cluster.run(None, "tar", "-xzf", archive, "--no-same-owner", "-C", cluster.shm)
    shutil.move(cluster.shm / "loop.c", cluster.dir)
    cluster.run(None, "mpipmem-ipv", "-O2", "loop.c", "-o", "loop")
    cluster.run(None, configured("MPICC"), "-O2", "loop.c", "-o", "plain")
    whole = cluster.run(None, cluster.dir / "plain", -1, 2).stdout
    resumed = cluster.run(None, cluster.dir / "loop", -1, 2, namespace="fixture").stdout
    assert resumed == whole[whole.index("7\n") :] and cluster.stored() == []
