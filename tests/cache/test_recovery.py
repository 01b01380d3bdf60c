"""What the next open makes of a crash, after all that may have happened since."""

import itertools
import os
import random
import re
import shutil
import signal

import pytest
from cache.crashes import (
    MIB,
    OPEN,
    Scribe,
    assert_no_litter,
    crash,
    flip,
    flip_runs,
    let_minutes_pass,
    script,
    start_script,
    warnings,
)

from harness import BUILD, sample

OLD = b"o" * (3 * MIB)
WRITES = ("0/write,0,10,100,1", f"1/write,0,{MIB - 5000},10000,2", f"0/write,0,{3 * MIB},50,3")
NEW = (
    OLD[:10] + b"\1" * 100 + OLD[110 : MIB - 5000] + b"\2" * 10000 + OLD[MIB + 5000 :] + b"\3" * 50
)


def crashed(cluster, **options):
    """A file that holds OLD, and would hold NEW once recovered."""
    data = cluster.dir / "data"
    data.write_bytes(OLD)
    crash(cluster, 2, OPEN, *WRITES, **options)
    assert data.read_bytes() == OLD
    return data


def overwrite(path, content, offset=0):
    with open(path, "r+b") as file:
        os.pwrite(file.fileno(), content, offset)


def rewrite_keeping_times(path):
    status = path.stat()
    overwrite(path, b"x" * len(OLD))
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


def replace_with_a_copy(path):
    shutil.copy2(path, path.with_name("copy"))
    path.with_name("copy").rename(path)


CHANGES = {
    "deleted": lambda path: path.unlink(),
    "recreated": lambda path: (path.unlink(), path.write_bytes(OLD)),
    "replaced": replace_with_a_copy,
    "same size": lambda path: path.write_bytes(b"x" * len(OLD)),
    "same size and times": rewrite_keeping_times,
    "emptied": lambda path: path.write_bytes(b""),
    "one byte": lambda path: overwrite(path, b"x", 50),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_changed_file_wins(cluster, change):
    data = crashed(cluster.spread())
    CHANGES[change](data)
    wanted = data.read_bytes() if data.exists() else b""
    (warning,) = script(cluster, 2, OPEN, "close,0").stderr.splitlines()
    assert "set aside" in warning
    assert not warnings(script(cluster, 1, OPEN, "close,0"))
    assert data.read_bytes() == wanted
    assert "set-aside" in cluster.tool("ls").stdout

    overwrite(data, OLD)
    cluster.tool("recover", "data", "--force")
    assert data.read_bytes() == NEW
    assert_no_litter(cluster)


def test_a_change_to_other_bytes_is_no_rewrite(cluster):
    """The job may have written a header by POSIX."""
    data = crashed(cluster.spread())
    overwrite(data, b"x" * MIB, 2 * MIB)
    assert not warnings(script(cluster, 2, OPEN, "close,0"))
    assert data.read_bytes() == NEW[: 2 * MIB] + b"x" * MIB + NEW[3 * MIB :]


def test_a_restart_that_looks_by_posix_finds_the_data(cluster):
    data = crashed(cluster.spread())
    assert "recovered 10150 bytes" in script(cluster, 2).stderr
    assert data.read_bytes() == NEW


def test_a_file_rewritten_after_a_kill_at_any_point_wins(cluster):
    for point in range(10, 130, sample(9, 1)):
        scribe = Scribe(cluster, None, 3, 200_000)
        with cluster.disk.stays_on():
            assert scribe.cut_power(8, point)
        data = cluster.dir / "data"
        wanted = b"\xff" * data.stat().st_size
        overwrite(data, wanted)
        cluster.tool("recover", "data", check=False)
        assert data.read_bytes().startswith(wanted), point


def test_a_touch_loses_nothing(cluster):
    cluster.spread()
    for seed in range(sample(6, 60)):
        scribe = Scribe(cluster, 2, seed, cache_size="1G" if seed % 3 else "1M")
        scribe.kill_at_random()
        (cluster.dir / "data").touch()
        (cluster.dir / "data").chmod(0o600)
        assert cluster.tool("recover", "data").stderr == ""
        scribe.check()


def test_in_doubt_pmem_recover_decides(cluster):
    """A journal cannot tell another program's bytes from later writes of its own lost store."""
    data = cluster.dir / "data"
    data.write_bytes(b"o" * 99)
    crash(cluster.spread(), 2, OPEN, "1/write,0,0,99,1", failsafe="log")
    cluster.lose(1)
    overwrite(data, b"x" * 99)
    assert "may have been changed" in script(cluster, 1, "?" + OPEN).stdout
    assert cluster.tool("recover", "data", check=False).returncode == 1
    assert "set aside" in script(cluster, 1, OPEN, "read,0,0,9,120", recover="discard").stderr
    cluster.tool("recover", "data", "--force")
    assert data.read_bytes() == b"\1" * 99


@pytest.mark.parametrize("spread", [False, True])
def test_what_the_cache_still_holds_is_not_fetched_again(cluster, spread):
    if spread:
        cluster.spread()
    (cluster.dir / "data").write_bytes(OLD)
    # If ranks of several stores read a block, chance decides in each run which store owns it.
    read = "0/" * spread + f"read,0,100,{len(OLD) - 100},111"
    crash(cluster, 2, OPEN, read, "0/write,0,0,100,1")
    result = script(cluster, 2, OPEN, read, "read,0,0,100,1", "info,0,mpipmem_store_bytes_fetched")
    # The block that was written may have lost its frame.
    assert max(map(int, re.findall(r"fetched=(\d+)", result.stdout))) <= 1 << 16

    crash(cluster, 2, "open,0,world,ro,data", read)
    overwrite(cluster.dir / "data", b"x" * len(OLD))
    script(cluster, 2, OPEN, f"read,0,0,{len(OLD)},120", "close,0")
    assert_no_litter(cluster)


def test_data_out_of_reach_is_never_passed_over(cluster):
    data = crashed(cluster.spread())
    elsewhere = {"path": cluster.shm / "elsewhere"}
    for step in ("?" + OPEN, "?open,0,self,ro,data", "?" + OPEN + ",pmem_cache=disable"):
        assert (
            f"{cluster.shm}/0 is lost or out of reach"
            in script(cluster, 1, step, **elsewhere).stdout
        )
    result = cluster.tool("recover", "data", "--force", check=False, **elsewhere)
    assert result.returncode == 1 and "out of reach" in result.stderr
    script(cluster, 1, "open,0,self,ro,data,pmem_cache=disable", "read,0,10,100,1", "close,0")
    assert data.read_bytes() == NEW


@pytest.mark.parametrize("policy", ["partial", "discard"])
def test_going_on_without_a_store(cluster, policy):
    data = crashed(cluster.spread())
    (cluster.shm / "1").rename(cluster.shm / "away")
    assert "out of reach" in script(cluster, 2, OPEN, "close,0", recover=policy).stderr
    wanted = NEW[:110] + OLD[110:] + b"\3" * 50 if policy == "partial" else OLD
    assert data.read_bytes() == wanted

    shutil.rmtree(cluster.shm / "1")
    (cluster.shm / "away").rename(cluster.shm / "1")
    script(cluster, 2, OPEN, "close,0")
    assert data.read_bytes() == wanted and "crashed" not in cluster.tool("ls").stdout
    cluster.tool("rm", "data")
    assert_no_litter(cluster)


def test_a_lost_store_with_nothing_unsynced_is_no_loss(cluster):
    crash(cluster.spread(), 2, OPEN, f"0/write,0,0,{2 * MIB},1", "sync,0", "0/write,0,0,5,2")
    cluster.lose(1)
    assert not warnings(script(cluster, 2, OPEN, "read,0,0,5,2", f"read,0,5,{2 * MIB - 5},1"))


def test_separate_opens_of_one_file_all_come_back(cluster):
    """Each changes the block, and the time stamp, under the others."""
    writes = [f"{rank}/write,0,{rank * 100},100,{rank + 1}" for rank in range(3)]
    crash(cluster.spread(), 3, "open,0,self,rw,data", *writes, "barrier", "1/close,0")
    reads = [step[2:].replace("write", "read") for step in writes]
    assert not warnings(script(cluster, 3, "open,0,self,ro,data", *reads, "close,0"))
    assert_no_litter(cluster)


def test_a_sweep_after_a_cut_in_a_recovery_leaves_nothing_missing(cluster):
    cluster.spread()
    for point in itertools.count(1, sample(5, 1)):
        Scribe(cluster, 2, 0)
        data = crashed(cluster)
        cut = cluster.tool("recover", "data", check=False, test_power_loss=f"1:{point}").returncode
        cluster.tool("prune")
        assert cluster.tool("recover", "data").stderr == "" and data.read_bytes() == NEW
        if not cut:
            break
    assert point > 20


def test_a_sweep_after_a_cut_in_the_first_write_leaves_nothing_missing(cluster):
    for point in itertools.count(1):
        Scribe(cluster, None, 0)
        steps = (OPEN, "write,0,0,9,1", "die")
        script(cluster, None, *steps, check=False, test_power_loss=f"1:{point}")
        let_minutes_pass(cluster)
        cluster.tool("prune")
        assert cluster.tool("recover", "data", check=False).stderr == "", point
        if (cluster.dir / "data").exists() and (cluster.dir / "data").read_bytes() == b"\1" * 9:
            break


def test_a_delete_drops_what_a_crash_left(cluster):
    crashed(cluster.spread())
    assert not warnings(script(cluster, 2, "0/delete,data", "barrier", OPEN, "size,0,0", "close,0"))
    assert_no_litter(cluster)


def test_no_level_no_promise_but_a_warning(cluster):
    data = crashed(cluster, failsafe="none")
    assert "no fail-safe level" in script(cluster, 2, OPEN, "close,0").stderr
    assert data.read_bytes() == OLD
    assert_no_litter(cluster)


def test_a_handler_of_the_programs_keeps_sigterm(cluster):
    job = start_script(cluster, None, "handle-sigterm", OPEN, "write,0,0,9,1", "pause,never")
    job.wait_for("paused")
    job.process.send_signal(signal.SIGTERM)
    assert job.wait().returncode == 42
    script(cluster, None, OPEN, "read,0,0,9,1")


def damage(path, chance):
    """Shortens a file, or flips a byte of its records."""
    size = path.stat().st_size
    if chance.random() < 0.25:
        os.truncate(path, chance.randrange(min(size, chance.choice([300, 40_000, size]))))
    else:
        starts = rb"MPM[A-Z]{5}|\x01{100}|\x02{1000,}|\x03{50}"
        places = [found.start() for found in re.finditer(starts, path.read_bytes())]
        flip(path, min(max(chance.choice(places) + chance.randrange(-128, 128), 0), size - 1))


def test_damage_gives_right_data_or_a_named_error(cluster):
    cluster.spread()
    chance, outcomes = random.Random(1), set()
    for _ in range(sample(14, 300)):
        Scribe(cluster, 2, 0)
        data = crashed(cluster, failsafe=chance.choice(["node", "log"]))
        pieces = [path for path in cluster.stored() if path.suffix == ".pool"]
        for path in chance.sample([*pieces, *cluster.dir.glob(".data.mpipmem/*")], 2):
            damage(path, chance)
        cluster.tool("ls")
        result = cluster.tool("recover", "data", check=False)
        outcomes.add(result.returncode)
        if result.returncode:
            assert result.returncode == 1 and "is damaged" in result.stderr, result
            assert cluster.tool("verify", "data", check=False).returncode == 1
        else:
            assert data.read_bytes() == NEW
    assert outcomes == {0, 1}


def test_a_damaged_record_that_was_drained_is_not_taken_for_a_stranger_s_write(cluster):
    crash(cluster, 1, OPEN, "write,0,0,3000,1", "write,0,0,3000,2", writeback="sync")
    overwrite(cluster.dir / "data", b"\2" * 3000)  # as by a drain that the kill cut short
    (pool,) = cluster.shm.glob("*/*.pool")
    flip_runs(pool, b"\2" * 2000)
    assert "is damaged" in script(cluster, 1, "?" + OPEN).stdout


def test_damage_to_a_shard_with_no_marker_is_noticed(cluster):
    (cluster.dir / ".data.mpipmem").write_text("in the way")
    crash(cluster.spread(), 2, OPEN, "0/write,0,0,3000,2", writeback="sync")
    (pool,) = cluster.shm.glob("0/*.pool")
    flip_runs(pool, b"\2" * 2000)
    assert "is damaged" in script(cluster, 1, "?" + OPEN).stdout


def test_a_kill_while_a_marker_is_made_does_not_pass_for_a_live_job(cluster):
    crash(cluster.spread(), 2, OPEN, "0/write,0,0,9,1", f"1/write,0,{MIB},9,2")
    cluster.lose(0, 1)
    whole, blank = cluster.dir.glob(".data.mpipmem/*.dirty")
    blank.write_bytes(b"")
    assert "is missing" in script(cluster, 1, "?" + OPEN).stdout
    whole.unlink()
    blank.touch()
    assert cluster.tool("recover", "data").stderr == ""
    os.utime(blank, (2**32, 2**32))  # by a clock that has been set back, it is not new either
    cluster.tool("recover", "data")
    assert not blank.exists()


def test_separate_opens_come_back_from_a_cut_at_any_point(cluster):
    """Also within a write-back, or a recovery, that changes the block under the other one."""
    cluster.spread()
    opens = ["open,0,self,rw,data", "0/write,0,0,9,1", "1/write,0,9,9,2"]
    for point in range(1, 60, sample(4, 1)):
        Scribe(cluster, 2, 1)
        crash(cluster, 2, *opens)
        cluster.tool("recover", "data", check=False, test_power_loss=f"1:{point}")
        assert cluster.tool("recover", "data").stderr == ""
        assert (cluster.dir / "data").read_bytes()[:19] == b"\1" * 9 + b"\2" * 9 + b"\xf0"


@pytest.mark.parametrize("spread", [False, True])
def test_blocks_that_went_stale_before_the_crash_are_not_kept(cluster, spread):
    if spread:
        cluster.spread()
    data = cluster.dir / "data"
    data.write_bytes(OLD)
    job = start_script(cluster, 2, OPEN, "read,0,0,9,111", "pause,go", WRITES[2], "pause,never")
    job.wait_for("paused go")
    overwrite(data, b"h" * 9)
    (cluster.dir / "go").touch()
    job.wait_for("paused never")
    job.kill()
    script(cluster, 2, OPEN, "read,0,0,9,104", f"read,0,{3 * MIB},50,3")


def test_a_failed_recovery_vouches_for_no_later_rewrite(cluster):
    data = crashed(cluster)
    limited = ["sh", "-c", 'trap "" XFSZ; ulimit -f 6144; exec "$@"', "sh", BUILD / "mpipmem"]
    assert "too large" in cluster.run(None, *limited, "recover", "data", check=False).stderr
    data.write_bytes(wanted := b"x" * (4 * MIB))
    assert cluster.tool("recover", "data", check=False).returncode == 1
    assert data.read_bytes() == wanted


@pytest.mark.parametrize(
    "old, new, name", [("run", "moved", "moved/data"), ("run/data", "other", "other")]
)
def test_a_moved_file_is_followed(cluster, old, new, name):
    (cluster.dir / "run").mkdir()
    crash(cluster, None, "open,0,world,rw,run/data", "write,0,0,9,1")
    (cluster.dir / old).rename(cluster.dir / new)
    script(cluster, None, f"open,0,world,ro,{name}", "read,0,0,9,1", "close,0")
    assert not list(cluster.dir.glob("**/.*.mpipmem")) and cluster.stored() == []


def test_an_epilogue_recovers_every_file(cluster):
    crash(cluster.spread(), 2, "0/open,0,self,rw,0", "1/open,0,self,rw,1", "write,0,0,9,1")
    assert cluster.run(2, "mpipmem", "recover", "--all").stdout.count("recovered 9 bytes") == 2
    assert [(cluster.dir / name).read_bytes() for name in "01"] == [b"\1" * 9] * 2


def test_a_clock_that_counts_whole_seconds(cluster):
    """Stamps from before a change of size then have the same ctime as later ones."""
    cluster.spread().env["LD_PRELOAD"] += f":{BUILD}/tests/cache/.libs/libcoarse.so"
    crash(cluster, 2, OPEN, f"0/write,0,0,{2 * MIB},1", "sync,0", "resize,0,0", "0/write,0,0,9,2")
    assert not warnings(script(cluster, 2, OPEN, "size,0,9", "read,0,0,9,2", "close,0"))
    data = crashed(cluster)
    overwrite(data, b"x" * len(OLD))
    assert "rewritten" in script(cluster, 2, OPEN, "read,0,0,200,120").stderr


@pytest.mark.parametrize(
    "options", [{"cache_size": "1K"}, {"failsafe": "log"}], ids=["lane", "journal"]
)
def test_data_with_no_witness_never_overwrites_a_rewritten_file(cluster, options):
    cluster.spread()
    data = cluster.dir / "data"
    steps = (OPEN, f"0/write,0,{MIB},9000,1", "barrier", "sync,0", "close,0")
    for point in range(30, 90, sample(5, 1)):
        Scribe(cluster, 2, 1)
        script(cluster, 2, *steps, check=False, test_power_loss=f"1:{point}", **options)
        if "failsafe" in options:
            shutil.rmtree(cluster.shm / "1", ignore_errors=True)
        overwrite(data, b"x" * MIB, MIB)
        cluster.tool("recover", "data", check=False)
        assert data.read_bytes()[MIB : 2 * MIB] == b"x" * MIB, point
