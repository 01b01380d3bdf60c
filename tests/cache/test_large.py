"""Large accesses, which take ways of their own."""

import re

import pytest
from cache.crashes import MIB, OPEN, crash, script, start_script


def chunks(count):
    return b"".join(bytes([chunk + 1]) * MIB for chunk in range(count))


def stored_bytes(cluster):
    return sum(path.stat().st_blocks * 512 for path in cluster.stored())


@pytest.mark.parametrize("writeback, bounded", [("background", True), ("sync", False)])
def test_a_stream_passes_through_little_of_the_store(cluster, writeback, bounded):
    """One rank is far ahead, so the other writes into holes. A touch asks for their witnesses."""
    steps = [f"{chunk % 2}/write,0,{chunk * MIB},{MIB},{chunk + 1}" for chunk in range(150)]
    crash(cluster, 2, OPEN, *steps[1::2], "barrier", *steps[::2], writeback=writeback)
    assert (stored_bytes(cluster) < 20 * MIB) == bounded
    (cluster.dir / "data").touch()
    assert cluster.tool("recover", "data").stderr == ""
    assert (cluster.dir / "data").read_bytes() == chunks(150)


def test_a_stream_keeps_witnesses_of_what_it_has_written_behind(cluster):
    crash(
        cluster,
        1,
        OPEN,
        *(f"write,0,{chunk * MIB},{MIB},1" for chunk in range(10)),
        "write,0,0,9,2",
    )
    data = cluster.dir / "data"
    wanted = b"x" * data.stat().st_size
    assert wanted
    data.write_bytes(wanted)
    assert "rewritten" in cluster.tool("recover", "data", check=False).stderr
    assert data.read_bytes() == wanted


def test_a_stream_is_read_back_through_little_of_the_store(cluster):
    steps = [f"{verb},0,0,{60 * MIB},1" for verb in ("write", "read")]
    crash(cluster, 1, OPEN, *steps)
    assert stored_bytes(cluster) < 20 * MIB


def test_a_stream_that_is_killed_loses_no_write_that_returned(cluster):
    steps = [OPEN]
    for chunk in range(100):
        steps += [f"{chunk % 2}/write,0,{chunk * MIB},{MIB},{chunk + 1}"]
        steps += ["pause,."] * (chunk % 2)
    for pauses in (5, 12, 23):
        job = start_script(cluster, 2, *steps, "pause,never")
        job.wait_for("paused .\n" * pauses)
        done = 2 * job.kill().stdout.count("paused .")
        assert cluster.tool("recover", "data").stderr == ""
        data = (cluster.dir / "data").read_bytes()
        assert data[: done * MIB] == chunks(done)
        for chunk in range(done, len(data) // MIB):
            assert data[chunk * MIB :][:MIB] in (bytes(MIB), bytes([chunk + 1]) * MIB)
        (cluster.dir / "data").unlink()


def test_blocks_that_are_evicted_while_they_are_lent(cluster):
    """Rank 0 reads a chunk of rank 1's store, where rank 1's own reads keep taking its slots."""
    (cluster.dir / "data").write_bytes(chunks(8))
    steps = [f"0/read,0,{MIB + 9},{MIB - 9},2"] * 450
    steps += [f"1/read,0,{chunk * MIB},{MIB},{chunk + 1}" for chunk in (3, 5, 7)] * 150
    script(cluster.spread(), 2, OPEN, *steps, "close,0", cache_size="1M")


def test_reading_in_order_fetches_ahead_and_reading_at_random_does_not(cluster):
    (cluster.dir / "data").write_bytes(chunks(4))

    def fetched(*blocks):
        reads = [f"read,0,{block << 16},9,{block // 16 + 1}" for block in blocks]
        result = script(cluster, 1, OPEN, *reads, "info,0,mpipmem_store_bytes_fetched", "close,0")
        return int(re.search(r"=(\d+)", result.stdout)[1]) >> 16

    assert fetched(3, 40, 20) == 3
    assert fetched(0, 1, 2) == 16
