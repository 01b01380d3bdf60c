"""What `mpipmem` does with the state that a dead solve has left."""

import os
import re

from solver.solving import MODES, fail, poisson, solve

POOL = "--poisson 6 --backend pmemobj"


def listed(cluster):
    """The (kind, state, name) of each line of `mpipmem ls`."""
    return re.findall(r"^(\w+) +0 +(\S+) +\S+ +(\S+) \(", cluster.tool("ls").stdout, re.MULTILINE)


def test_every_state_can_be_found_and_removed(cluster):
    for mode in "file", "window", "prd-pmemobj":
        protect, extra = MODES[mode]
        fail(cluster, 1 + extra, f"--poisson 6 {protect} --kill 0@4", status=None)
    pieces = listed(cluster)
    assert {kind for kind, _, _ in pieces} == {"solver", "window", "pool"}
    for _, _, name in pieces:
        assert ": ok" in cluster.tool("verify", name).stdout
        cluster.tool("rm", name)
    assert cluster.stored() == []


def test_pools_of_two_namespaces_a_damaged_and_a_partial_one(cluster):
    for namespace in "a", "b", "c":
        fail(cluster, 1, f"{POOL} --kill 0@4", status=None, namespace=namespace)
    name = listed(cluster)[0][2]
    assert listed(cluster) == [("pool", "kept", name)] * 3
    refusal = cluster.tool("rm", name, check=False)
    assert refusal.returncode == 2 and "several namespaces" in refusal.stderr
    cluster.tool("rm", name, namespace="a")
    cluster.tool("prune")
    assert solve(cluster, 1, POOL, poisson(6), namespace="b")["resumed_at"] == 3

    (pool,) = cluster.stored()
    pool.write_bytes(bytes(pool.stat().st_size))
    verdict = cluster.tool("verify", name, check=False)
    assert verdict.returncode == 1 and "damaged" in verdict.stdout
    pool.rename(f"{pool}.new")
    assert listed(cluster) == [("pool", "partial", name)]
    cluster.tool("prune")
    assert cluster.stored() == []


def test_a_pool_in_use_stays(cluster):
    """The solve cannot end, since nobody reads its solution."""
    os.mkfifo(cluster.dir / "pipe")
    job = cluster.start(1, "mpipmem-pcg", *POOL.split(), "--monitor", "--out", "pipe")
    job.wait_for("1 ")
    cluster.tool("prune")
    ((_, state, name),) = listed(cluster)
    refusal = cluster.tool("rm", name, check=False)
    assert state == "kept,open" and refusal.returncode == 1 and "in use" in refusal.stderr
    job.kill()
    assert listed(cluster) == [("pool", "kept", name)]
