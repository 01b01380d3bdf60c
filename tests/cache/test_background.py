"""pmem_drain=background: syncs and closes return before the file system has the data."""

import os
import re

import pytest
from cache.crashes import MIB, OPEN, assert_no_litter, crash, script, start_script
from cache.mounts import small_mount

from harness import BUILD, wait_until

FETCHED = "info,0,mpipmem_store_bytes_fetched"
FAILED = "sh,sleep 0.2"  # by then a drain to a full disk has failed, but nothing depends on that


@pytest.fixture(autouse=True)
def background(cluster):
    cluster.env["MPIPMEM_DRAIN"] = "background"


def checkpoint(name, number, size=2 * MIB):
    writes = [f"{rank}/write,0,{rank * size // 2},{size // 2},{number}" for rank in (0, 1)]
    return [f"open,0,world,rw,{name}", *writes, "close,0"]


@pytest.mark.parametrize("cache_size", ["1G", "1M"])
def test_finalize_waits_for_every_drain(cluster, cache_size):
    steps = [step for number in range(1, 13) for step in checkpoint(f"c{number % 4}", number)]
    assert script(cluster.spread(), 2, *steps, cache_size=cache_size).stderr == ""
    assert sorted(os.listdir(cluster.dir)) == ["c0", "c1", "c2", "c3"]
    for number in range(9, 13):
        assert (cluster.dir / f"c{number % 4}").read_bytes() == bytes([number]) * (2 * MIB)


def test_reading_back_fetches_nothing_unless_the_file_has_changed(cluster):
    def fetched(*steps):
        return set(re.findall(r"fetched=(\d+)", script(cluster, 2, *steps, "close,0").stdout))

    read = ("open,0,world,ro,data", f"read,0,0,{2 * MIB},1", FETCHED)
    assert fetched(*checkpoint("data", 1), *read) == {"0"}
    assert fetched(*read) == {"0"}
    with open(cluster.dir / "data", "r+b") as file:
        file.write(b"x" * 9)
    assert fetched("open,0,world,ro,data", "read,0,0,9,120", FETCHED) != {"0"}


def test_renames_and_unlinks_while_the_drain_is_pending(cluster):
    steps = []
    for number in range(1, 6):
        steps += [*checkpoint("c.tmp", number), f"0/rename,c.tmp,c{number}"]
        steps += [f"0/unlink,c{number - 1}"] * (number > 1) + ["barrier"]
    steps += ["open,0,world,ro,c5", f"read,0,0,{2 * MIB},5", "close,0"]
    assert script(cluster.spread(), 2, *steps).stderr == ""
    assert os.listdir(cluster.dir) == ["c5"]
    assert (cluster.dir / "c5").read_bytes() == b"\5" * (2 * MIB)


def stalled(cluster, *steps, between=()):
    """Checkpoint 2 is closed and renamed over checkpoint 1, but the disk has no room for it."""
    (cluster.dir / "target/c").write_bytes(b"\1" * MIB)
    steps = (*checkpoint("target/c.tmp", 2), *between, "0/rename,target/c.tmp,target/c", *steps)
    job = start_script(cluster.spread(), 2, *steps)
    job.wait_for("paused")
    return job


def test_a_kill_after_the_rename_loses_nothing(cluster):
    with small_mount(cluster.dir / "target", "2m") as remount:
        stalled(cluster, "pause,never").kill()
        remount("size=8m")
        script(cluster, 2, "open,0,world,ro,target/c", f"read,0,0,{2 * MIB},2", "close,0")
        assert os.listdir(cluster.dir / "target") == ["c"]


def test_a_checkpoint_that_replaced_one_from_another_directory_is_no_copy(cluster):
    (cluster.dir / "drafts").mkdir()
    steps = []
    for i in (0, 1):
        steps += [f"open,{i},world,rw,drafts/c", f"write,{i},0,9,{i + 1}", "rename,drafts/c,c"]
    crash(cluster, None, *steps, writeback="sync")
    assert "is a copy" not in cluster.tool("recover", "c", check=False).stderr
    assert (cluster.dir / "c").read_bytes() == b"\2" * 9


def test_a_kill_after_two_renames_leaves_the_newer_checkpoint_and_nothing_else(cluster):
    again = ("barrier", *checkpoint("target/c.tmp", 3), "0/rename,target/c.tmp,target/c")
    with small_mount(cluster.dir / "target", "2m") as remount:
        stalled(cluster, *again, "pause,never").kill()
        remount("size=8m")
        assert "does not get" not in cluster.tool("recover", "target/c").stderr
        assert (cluster.dir / "target/c").read_bytes() == b"\3" * (2 * MIB)
        assert os.listdir(cluster.dir / "target") == ["c"]
        assert "c.tmp" not in cluster.tool("ls").stdout


@pytest.mark.parametrize("name", ["c", "c.tmp"])
def test_a_checkpoint_that_the_job_moved_out_of_the_way_keeps_its_data(cluster, name):
    """Another has its name, as if it had been replaced."""
    (cluster.dir / "old").mkdir()
    publish = [f"rename,{name},c"] * (name != "c")
    older = (f"open,0,world,rw,{name}", "write,0,0,9,1", *publish, "rename,c,old/c")
    newer = (f"open,1,world,rw,{name}", "write,1,0,9,2", *publish)
    crash(cluster, None, *older, *newer, drain="wait", writeback="sync")
    cluster.tool("recover", "c", check=False)
    cluster.tool("recover", "old/c")
    assert [(cluster.dir / at).read_bytes() for at in ("old/c", "c")] == [b"\1" * 9, b"\2" * 9]
    assert_no_litter(cluster)


@pytest.mark.parametrize("between", [[], [FAILED]], ids=["pending", "failed"])
def test_the_last_checkpoint_outlives_the_loss_of_every_store(cluster, between):
    with small_mount(cluster.dir / "target", "2m"):
        stalled(cluster, "pause,never", between=between).kill()
        cluster.lose(0, 1)
        refusal = script(cluster, 1, "?open,0,world,ro,target/c").stdout
        assert "is missing" in refusal
        (kept,) = cluster.dir.glob("target/.*.mpipmem/*.kept")
        assert kept.read_bytes() == b"\1" * MIB


def test_a_power_cut_that_empties_the_markers_is_noticed(cluster):
    """The marker of the rename has a disk of its own, which the drain cannot fill first."""
    target = cluster.dir / "target"
    with small_mount(target, "2m"), small_mount(target / ".c.mpipmem", "1m"):
        stalled(cluster, "pause,never").kill()
        cluster.lose(0, 1)
        for marker in cluster.dir.glob("target/.c.tmp.mpipmem/*"):
            if marker.suffix != ".kept":
                marker.write_bytes(b"")
                os.utime(marker, (1, 1))
        assert "is missing" in script(cluster, 1, "?open,0,world,ro,target/c").stdout
        script(cluster, 1, "open,0,world,rw,target/c.tmp", "close,0")
        (kept,) = cluster.dir.glob("target/.*.mpipmem/*.kept")
        assert kept.read_bytes() == b"\1" * MIB


def test_a_power_cut_after_a_rename_that_got_no_marker_is_noticed(cluster):
    (cluster.dir / ".c.mpipmem").write_text("in the way")
    # The library's rename must come before the disk's, which holds a lock that its flushes need.
    cluster.env["LD_PRELOAD"] += f":{BUILD}/.libs/libmpipmem.so"
    cluster.disk.watch(cluster.env, BUILD / "tests/.libs/libdisk.so", noting=True)
    crash(cluster.spread(), 1, "open,0,world,rw,c.tmp", "write,0,0,9,2", "rename,c.tmp,c")
    cluster.lose(0)
    _, unflushed = cluster.disk.unflushed()
    (marker,) = cluster.dir.glob(".c.tmp.mpipmem/*")
    if marker.stat().st_ino in unflushed:
        marker.write_bytes(b"")
    assert "is missing" in script(cluster, 1, "?open,0,world,ro,c").stdout


def test_the_last_checkpoint_outlives_markers_that_were_given_up(cluster):
    target = cluster.dir / "target"
    with small_mount(target, "2m"):
        stalled(cluster, "pause,never").kill()
        cluster.lose(0, 1)
        cluster.tool("recover", "target/c", check=False, recover="discard")
        (kept,) = target.glob(".c.tmp.mpipmem/*")
        # One marker of the cache was out of sight then.
        stray = kept.with_name(kept.name.replace(".kept", ".moved"))
        stray.touch()
        os.utime(stray, (1, 1))
        script(cluster, 1, "open,0,world,rw,target/c.tmp", "close,0")
        assert list(kept.parent.iterdir()) == [kept]


def test_a_replaced_file_is_kept_for_each_drain_that_is_not_over(cluster):
    with small_mount(cluster.dir / "target", "2m"):
        (cluster.dir / "target/c").write_bytes(b"\1" * MIB)
        steps = ["open,0,world,rw,target/c.tmp", "open,1,world,rw,target/other"]
        steps += [f"write,{handle},0,{MIB * 3 // 2},2" for handle in (0, 1)]
        steps += ["close,0", "close,1", "rename,target/c.tmp,target/c"]
        crash(cluster, 1, *steps, writeback="sync")
        for name in ("c.tmp", "other"):
            (kept,) = cluster.dir.glob(f"target/.{name}.mpipmem/*.kept")
            assert kept.read_bytes() == b"\1" * MIB


def test_the_last_checkpoint_stays_if_the_drain_has_failed_and_no_link_can_be_made(cluster):
    target = cluster.dir / "target"
    with small_mount(target, "2m") as remount:
        (target / "c").write_bytes(b"\1" * MIB)
        steps = (*checkpoint("target/c.tmp", 2), FAILED, "pause,go", "0/unlink,target/c")
        job = start_script(cluster, 2, *steps)
        job.wait_for("paused")
        inodes = os.statvfs(target)
        remount(f"nr_inodes={inodes.f_files - inodes.f_ffree}")
        (cluster.dir / "go").touch()
        assert job.wait().returncode
        assert (target / "c").read_bytes() == b"\1" * MIB


def test_a_drain_that_fails_keeps_the_data_and_fails_finalize(cluster):
    with small_mount(cluster.dir / "target", "1m") as remount:
        result = script(cluster, 2, *checkpoint("target/data", 1), check=False)
        assert result.returncode and "No space left" in result.stderr
        remount("size=8m")
        cluster.tool("recover", "target/data")
        assert (cluster.dir / "target/data").read_bytes() == b"\1" * (2 * MIB)


def test_a_kill_after_the_close_loses_nothing(cluster):
    crash(cluster.spread(), 2, *checkpoint("data", 1, 32 * MIB), failsafe="log")
    cluster.lose(1)
    cluster.tool("recover", "data")
    assert (cluster.dir / "data").read_bytes() == b"\1" * (32 * MIB)


def test_pmem_writeback_after_shows_a_growing_file(cluster):
    start_script(cluster, 1, OPEN, "write,0,0,9,1", "pause,never", writeback_after=1)
    data = cluster.dir / "data"
    wait_until(lambda: data.exists() and data.read_bytes() == b"\1" * 9, "the write-back")


def test_a_death_before_a_rename_is_not_taken_for_a_live_job(cluster):
    """It has left the marker of the rename empty."""
    (cluster.dir / "data").write_bytes(b"old")
    (cluster.dir / ".data.mpipmem").mkdir()
    (cluster.dir / f".data.mpipmem/{1:016x}-{2:016x}-0.moved").touch()
    assert cluster.tool("recover", "data").stderr == ""
    assert (cluster.dir / "data").read_bytes() == b"old"
