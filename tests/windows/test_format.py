"""Stores that the first release made, which every later one must open."""

import subprocess

from state.script import restore
from windows.driver import run

from harness import SOURCE


def test_format_1(cluster):
    archive = SOURCE / "tests/fixtures/sets-format1.tar.gz"
    subprocess.run(["tar", "-xzf", archive, "--no-same-owner", "-C", cluster.shm], check=True)
    cluster.spread().env["MPIPMEM_NAMESPACE"] = "format1"
    assert run(cluster, size="5000,100", pmem_version=2) == [2, 2]
    assert run(cluster, size="5000,100", steps=1) == [3, 3]
    assert restore(cluster, 2, "copied:clock:24 tracked:table:9000 pair:grid:5000") == 3
