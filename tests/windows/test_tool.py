"""`mpipmem ls`, `verify`, `prune` and `rm` on windows."""

from windows.driver import PROGRAM, refusal, run


def test_listing_and_removing(cluster):
    name = 'a "b"\nc'
    cluster.spread()
    run(cluster, steps=3, pmem_name=name)
    rows = [line for line in cluster.tool("ls").stdout.splitlines() if "window" in line]
    assert len(rows) == 2 and all("v3" in row and 'a "b"\\' in row for row in rows)
    cluster.tool("rm", name)
    assert not cluster.stored()
    assert cluster.tool("rm", name, check=False).returncode != 0


def test_verify_names_damage_and_loss(cluster):
    cluster.spread()
    run(cluster, steps=3, pmem_keep=2)
    assert cluster.tool("verify", "w").stdout.count("ok, at version 3") == 2
    path = next(cluster.shm.glob("1/sets/*/1/data.*"))
    path.write_bytes(b"x" * 40000)
    damaged = cluster.tool("verify", "w", check=False)
    assert damaged.returncode == 1 and f"{path} fails its checksum" in damaged.stdout
    cluster.lose(1)
    lost = cluster.tool("verify", "w", check=False)
    assert lost.returncode == 1 and "rank 1" in lost.stderr and "missing" in lost.stderr


def test_verify_counts_ring_copies_and_empty_ranks(cluster):
    cluster.spread()
    run(cluster, steps=1, pmem_failsafe="log")
    run(cluster, steps=1, pmem_name="target", size="9000,0")
    cluster.lose(1)
    cluster.run(2, "mpipmem", "verify", "w")
    cluster.tool("verify", "target")


def test_a_set_that_cannot_be_read_can_be_removed(cluster):
    run(cluster, 1, steps=1)
    head = next(cluster.shm.glob("store/sets/*/0/head"))
    head.write_bytes(b"")
    key = head.parent.parent.name
    assert any(key in row and "damaged" in row for row in cluster.tool("ls").stdout.splitlines())
    cluster.tool("rm", key)
    assert not cluster.stored()


def test_prune(cluster):
    run(cluster, steps=5, pmem_keep="all")
    cluster.tool("prune", "w", "--keep", 2)
    assert run(cluster, pmem_version=4) == [4, 4]
    assert "does not keep" in refusal(cluster, pmem_version=3)


def test_rm_spares_what_is_open_or_ambiguous(cluster):
    run(cluster, 1, steps=1, pmem_namespace="one")
    job = cluster.start(1, PROGRAM, "pmem_namespace=two", "steps=2", "end=hold")
    job.wait_for("persisted 0 2")
    assert "MPIPMEM_NAMESPACE" in cluster.tool("rm", "w", check=False).stderr
    assert "in use" in cluster.tool("rm", "w", namespace="two", check=False).stderr
    job.kill()
    cluster.tool("rm", "w", namespace="one")
    assert run(cluster, 1, pmem_namespace="two") == [2]
    assert run(cluster, 1, pmem_namespace="one") == [0]
