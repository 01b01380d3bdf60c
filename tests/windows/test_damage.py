"""Checksums of pairs, large objects' late slots, and what a commit writes to a disk."""

import re
import resource

import pytest
from state.script import PROGRAM, refused, restore, run

PAIR = "pair:grid:20000"
LARGE = "copied:a:4200001 tracked:b:4200001"


def flip(cluster, store, rank, size=20000):
    slots = cluster.shm.glob(f"{store}/sets/*/{rank}/data.*")
    (path,) = (path for path in slots if path.stat().st_size == size)
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 16
    path.write_bytes(data)


def test_a_flipped_bit_in_a_pair_is_found_and_mended(cluster):
    cluster.spread().hint(failsafe="log")
    run(cluster, 2, f"open:s {PAIR} run:2 overlap:3 close")
    flip(cluster, 0, 0)
    found = cluster.tool("verify", "s", check=False)
    assert found.returncode == 1 and found.stdout.count("fails its checksum") == 1
    assert restore(cluster, 2, PAIR) == 3
    flip(cluster, 1, 0)
    assert restore(cluster, 2, PAIR) == 3
    assert cluster.tool("verify", "s").stdout.count("ok, at version 3\n") == 4
    flip(cluster, 0, 0)
    flip(cluster, 1, 0)
    refused(cluster, 2, f"open:s {PAIR}", "open", "damaged")


def test_ghost_cells_spoil_no_checksum(cluster):
    cluster.spread().hint(failsafe="log")
    run(cluster, 2, f"open:s {PAIR} run:2 ghosts hold:grid commit ghosts close")
    assert cluster.tool("verify", "s").stdout.count("ok, at version 3\n") == 4
    cluster.lose(1)
    run(cluster, 2, f"open:s behind {PAIR} close")


def test_a_pair_moves_between_levels(cluster):
    cluster.spread()
    for version, level in enumerate(["node", "log", "node"], 1):
        run(cluster, 2, f"open:s {PAIR} run:{version} ghosts close", failsafe=level)
        said = cluster.tool("verify", "s").stdout
        assert ('could not check "grid"' in said) == (level == "node")


@pytest.mark.parametrize("commit", ["run", "overlap"])
def test_a_protected_pair_outlasts_a_failed_commit(cluster, commit):
    cluster.spread().hint(failsafe="log", keep="all")
    full = f"run:2 @1limit:4096 -scribble -{commit}:3 @1limit:-1 {commit}:4 close"
    assert run(cluster, 2, f"open:s {PAIR} {full}").stdout.count("failed") == 4
    cluster.lose(0)
    assert restore(cluster, 2, PAIR) == 4


def test_large_objects_get_their_slots_from_commits(cluster):
    cluster.spread().hint(failsafe="log")
    steps = "@1limit:1000000 -run:1 @1limit:-1 run:1 @1limit:1000000 -commit @1limit:-1 run:4"
    result = run(cluster, 2, f"open:s {LARGE} {steps} close")
    assert len(re.findall("failed: .*File too large", result.stdout)) == 4
    cluster.lose(1)
    run(cluster, 2, f"open:s {LARGE} run:7 close")
    assert restore(cluster, 2, LARGE) == 7


def test_a_commit_to_a_disk_writes_what_changed(cluster):
    """The kernel would cache the slots in large folios, and write each whole."""

    def written(steps):
        before = resource.getrusage(resource.RUSAGE_CHILDREN).ru_oublock
        cluster.run(None, PROGRAM, *steps.split(), path=cluster.dir / "store")
        return 512 * (resource.getrusage(resource.RUSAGE_CHILDREN).ru_oublock - before)

    size = 16 << 20
    start = written(f"open:s tracked:t:{size} commit drop")
    if start < size:
        pytest.skip("the working directory's file system does not count writes")
    assert written(f"open:s tracked:t:{size}{' poke commit' * 4} drop") - start < size / 4
