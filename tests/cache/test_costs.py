"""What the cache takes: bytes moved, requests, descriptors and address space. All are counts."""

import os
import re

import pytest
from cache.crashes import MIB, OPEN, assert_no_litter, script, start_script

from harness import BUILD, configured, sample


def counters(result, name):
    return [int(value) for value in re.findall(rf"mpipmem_{name}=(\d+)", result.stdout)]


def info(name, handle=0):
    return f"info,{handle},mpipmem_{name}"


@pytest.mark.parametrize("levels, copies", [("node", 0), ("log", 1)])
def test_a_rank_that_writes_its_own_range_keeps_it_in_its_store(cluster, levels, copies):
    size, count = 47008, 150
    steps = [f"{i // count}/write,0,{i * size},{size},1" for i in range(3 * count)]
    infos = (info("bytes_remote"), info("message_bytes"))
    result = script(cluster.spread(), 3, OPEN, *steps, *infos, "close,0", failsafe=levels)
    assert max(counters(result, "bytes_remote")) <= 0.02 * count * size
    for sent in counters(result, "message_bytes"):
        assert copies <= sent / (count * size) <= copies + 0.04
    assert (cluster.dir / "data").read_bytes() == b"\1" * (3 * count * size)


@pytest.mark.parametrize("commit", ["write", "sync"])
def test_no_store_has_more_requests_as_stores_are_added(cluster, commit):
    """With 9 stores, one has a parent and all four children already."""

    def busiest(ranks):
        write = (f"write,0,{16 * MIB}r,9,1", "barrier", f"0/size,0,{16 * MIB * (ranks - 1) + 9}")
        steps = (OPEN, *write, "sync,0", "close,0", OPEN, info("store_requests"), "close,0")
        result = script(cluster.spread(), ranks, *steps, commit=commit)
        (cluster.dir / "data").unlink()
        return max(counters(result, "store_requests"))

    assert 0 < busiest(sample(14, 32)) <= busiest(9)


def test_growth_deep_in_the_tree_of_the_stores_is_seen_by_all(cluster):
    steps = [OPEN]
    for step, rank in enumerate((6, 5, 1, 6, 6, 0, 3, 5), 1):
        end = step * MIB + 9
        steps += [f"{rank}/write,0,{end - 9},9,1", "barrier", f"size,0,{end}", "barrier"]
    script(cluster.spread(), 7, *steps, "resize,0,5", "6/write,0,5,4,1", "barrier", "size,0,9")


@pytest.mark.parametrize("start", ["resize,0,8388608", "barrier"], ids=["holes", "beyond the end"])
def test_new_ranges_are_not_fetched(cluster, start):
    steps = [f"{i % 2}/write,0,{i * 47008},47008,1" for i in range(100)]
    result = script(cluster.spread(), 2, OPEN, start, *steps, "sync,0", info("store_bytes_fetched"))
    # Only where a drain has already written to the block do a few records take a sample of it.
    assert [count < 16384 for count in counters(result, "store_bytes_fetched")] == [True, True]


def test_writes_with_gaps_are_not_drained_in_shreds(cluster):
    """Other ranks are likely to fill the gaps before the close."""
    writes = [f"write,0,{i * 100_500},100500,1" for i in range(100)]
    result = script(cluster, 1, OPEN, "view,0,1000,2000", *writes, info("store_bytes_written_back"))
    assert counters(result, "store_bytes_written_back") == [0]


def test_large_reads_fetch_no_byte_twice(cluster):
    (cluster.dir / "data").write_bytes(b"\1" * 400 * 47008)
    reads = [f"read,0,{i * 47008},47008,1" for i in range(0, 400, 2)]
    result = script(cluster, 1, OPEN, *reads, info("store_bytes_fetched"))
    assert counters(result, "store_bytes_fetched") == [200 * 47008]


def test_a_file_that_is_deleted_on_close_is_never_drained(cluster):
    steps = ("open,0,world,scratch,data", f"write,0,{5 * MIB}r,{5 * MIB},1", "pause,go", "close,0")
    job = start_script(cluster.spread(), 2, *steps, failsafe="all")
    job.wait_for("paused")
    with open(cluster.dir / "data", "rb") as data:
        (cluster.dir / "go").touch()
        assert job.wait().returncode == 0
        assert data.read() == b""
    assert os.listdir(cluster.dir) == ["go"]
    assert_no_litter(cluster)


def test_an_open_input_leaves_room_for_the_output(cluster):
    """Under `log`, a write that finds no room is drained and flushed by itself."""
    (cluster.dir / "input").write_bytes(b"\7" * (12 * MIB))
    steps = ["open,1,world,ro,input,pmem_prefetch=eager", f"read,1,0,{12 * MIB},7", OPEN]
    steps += [f"0/write,0,{i * 4096},4096,1" for i in range(200)]
    steps += [info("store_bytes_written_back"), "close,0", "close,1"]
    result = script(cluster.spread(), 2, *steps, failsafe="log", cache_size="4M", writeback="sync")
    assert counters(result, "store_bytes_written_back") == [0, 0]


def test_an_open_file_takes_one_descriptor_more_than_a_plain_one(cluster):
    def descriptors_of_50(**hints):
        opens = [[f"open,{i},world,rw,file{i}", f"write,{i},9r,9,1"] for i in range(51)]
        steps = (*opens[0], "pause,go", *sum(opens[1:], []), "pause,never")
        job, counts = start_script(cluster, 2, *steps, **hints), []
        for pause in ("go", "never"):
            job.wait_for(f"paused {pause}")
            counts.append(len(os.listdir(f"/proc/{job.ranks()[0]}/fd")))
            (cluster.dir / "go").touch()
        job.kill()
        (cluster.dir / "go").unlink()
        return counts[1] - counts[0]

    assert descriptors_of_50(cache="disable") + 50 >= descriptors_of_50()


@pytest.mark.parametrize(
    "limit, last", [("n 700", "enable"), ("v 6000000", "enable"), ("f 4096", "disable")]
)
def test_the_limits_that_a_program_keeps_hold_for_the_library(cluster, limit, last):
    """MPICH itself takes 16 MiB of addresses for each file. A pool of 4 MiB has too few shards."""
    if limit.startswith("v") and "-fsanitize" in configured("CFLAGS"):
        pytest.skip("a sanitizer takes terabytes of addresses")
    steps = [s for i in range(250) for s in (f"open,{i},world,rw,f{i}", f"write,{i},0,65536,1")]
    steps += ["info,249,pmem_cache", *(f"close,{i}" for i in range(250))]
    command = ("bash", "-c", f'ulimit -{limit} && exec "$@"', "bash", BUILD / "tests/cache/script")
    result = cluster.run(None, *command, *steps, env={"UCX_TLS": "self,tcp"})
    assert result.stdout == f"pmem_cache={last}\n"
    assert len(result.stderr.splitlines()) == result.stderr.count("is full") == (last == "disable")
    assert all((cluster.dir / f"f{i}").read_bytes() == b"\1" * 65536 for i in range(250))


def test_a_rank_that_dies_inside_a_write_holds_up_no_other(cluster):
    """Its shell keeps the launcher from ending the job."""
    steps = ["0/open,0,self,rw,data", "barrier", "1/open,0,self,rw,data", "barrier"]
    steps += ["1/die-writing,0", "await,dead", "write,0,0,9,1", "sync,0", "info,0,pmem_cache"]
    command = ("sh", "-c", '"$@"; touch dead; sleep 100', "sh", BUILD / "tests/cache/script")
    cluster.start(2, *command, *steps, "await,never").wait_for("pmem_cache=enable")
    assert (cluster.dir / "data").read_bytes() == b"\1" * 9
