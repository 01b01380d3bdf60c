"""What plain MPI-IO allows on a shared machine: other users, other hosts, and their limits."""

import os
import shutil

import pytest
from cache.crashes import MIB, OPEN, crash, flip_runs, script, start_script, warnings
from cache.mounts import small_mount

from harness import BUILD

SCRIPT = BUILD / "tests/cache/script"
READ = "open,0,world,ro,data"

# Root without these obeys permissions, and still reaches a build tree of its own.
POWERS = "-dac_override,-dac_read_search,-fowner"
POWERLESS = ["setpriv", f"--bounding-set={POWERS}", f"--inh-caps={POWERS}"] * (os.geteuid() == 0)


def as_a_user(cluster, ranks, *steps, **options):
    return cluster.run(ranks, *POWERLESS, SCRIPT, *steps, **options)


def test_permissions_that_plain_mpi_io_gets_by_with(cluster):
    closed = cluster.dir / "closed"
    closed.mkdir()
    for name, mode in (("write-only", 0o200), ("closed/data", 0o600)):
        (cluster.dir / name).write_bytes(b"o" * 20)
        (cluster.dir / name).chmod(mode)
    closed.chmod(0o500)
    steps = ["open,0,world,wo,write-only", "open,1,world,rw,closed/data", "open,2,world,rw,late"]
    steps += ["0/sh,chmod 400 late", "barrier", *(f"write,{i},9r,9,1" for i in range(3))]
    steps += ["close,0", "close,2", "die"]
    result = as_a_user(cluster.spread(), 2, *steps, failsafe="log", check=False)
    assert "error:" not in result.stdout and "cannot create a marker" in result.stderr, result

    cluster.lose(0)
    as_a_user(cluster, 2, "open,0,world,ro,closed/data", "read,0,0,18,1", "close,0")
    closed.chmod(0o700)
    (cluster.dir / "write-only").chmod(0o600)
    assert (cluster.dir / "write-only").read_bytes() == b"\1" * 18 + b"oo"
    assert (cluster.dir / "late").read_bytes() == b"\1" * 18


def test_a_reader_who_may_change_nothing(cluster):
    """A complete file opens. An incomplete one does not, and loses nothing by the attempt."""
    steps = (OPEN, "write,0,0,9,1", "sync,0", "open,1,world,rw,part", "write,1,0,9,2")
    crash(cluster, None, *steps, writeback="sync")
    everything = [cluster.dir, *cluster.dir.rglob("*")]
    for path in everything:
        path.chmod(0o500)
    for store in (cluster.shm / "store", cluster.shm / "elsewhere"):
        steps = (READ, "read,0,0,9,1", "close,0", "?open,0,world,ro,part")
        assert "unsynced data" in as_a_user(cluster, None, *steps, path=store).stdout
    for path in everything:
        path.chmod(0o700)
    assert not warnings(script(cluster, None, "open,0,world,ro,part", "read,0,0,9,2"))


def test_no_room_for_a_marker(cluster):
    with small_mount(cluster.dir / "target", "1m,nr_inodes=2"):
        steps = ("open,0,world,rw,target/data", f"write,0,{MIB // 2}r,9,1", "die")
        result = script(cluster.spread(), 2, *steps, failsafe="log", check=False)
        assert "error:" not in result.stdout and "cannot create a marker" in result.stderr
        cluster.lose(1)
        cluster.tool("recover", "target/data")
        assert (cluster.dir / "target/data").read_bytes().count(1) == 18


def test_no_room_for_a_marker_fails_a_transaction_that_a_lost_store_would_tear(cluster):
    with small_mount(cluster.dir / "target", "1m,nr_inodes=2"):
        (cluster.dir / "target/data").write_bytes(b"old")
        steps = ("open,0,world,rw,target/data", "0/write,0,0,9,1")
        result = script(cluster.spread(), 2, *steps, commit="sync", check=False)
        assert "cannot create a marker" in result.stdout
        assert (cluster.dir / "target/data").read_bytes() == b"old"


def test_a_write_past_the_size_limit_fails_alone(cluster):
    steps = (OPEN, f"?write,0,{1 << 40},9,1", "write,0,0,9,2", "close,0", READ, "size,0,9")
    limited = ("sh", "-c", 'trap "" XFSZ; ulimit -f 100000000; exec "$@"', "sh", SCRIPT)
    assert "too large" in cluster.run(None, *limited, *steps).stdout


def test_a_deleted_files_data_does_not_fill_the_cache_in_silence(cluster):
    cluster.hint(cache_size="4M", writeback="sync")
    data = cluster.shm / "files/data"  # any user can search all of this file system
    data.parent.mkdir()
    writes = (f"write,0,{i * MIB},{MIB},1" for i in range(3))
    crash(cluster, None, f"open,0,world,rw,{data}", *writes)
    data.unlink()
    steps = ("open,0,world,rw,next", *(f"write,0,{i * MIB},{MIB},2" for i in range(3)), "close,0")
    assert "mpipmem prune" in script(cluster, None, *steps).stderr
    cluster.tool("prune")
    assert cluster.stored() == [] and os.listdir(data.parent) == []
    assert os.listdir(cluster.dir) == ["next"]


def test_a_reader_on_a_host_that_sees_no_locks(cluster):
    """It reads what is synced, and leaves the live job's marker alone."""
    steps = (OPEN, "write,0,0,9,1", "sync,0", "pause,go", "write,0,0,9,2", "pause,never")
    job = start_script(cluster, None, *steps, writeback="sync")
    preload = f"{cluster.env['LD_PRELOAD']}:{BUILD}/tests/cache/.libs/libunlocked.so"
    elsewhere = {"path": cluster.shm / "elsewhere", "env": {"LD_PRELOAD": preload}}
    job.wait_for("paused go")
    script(cluster, None, READ, "read,0,0,9,1", "close,0", **elsewhere)
    (cluster.dir / "go").touch()
    job.wait_for("paused never")
    assert "out of reach" in script(cluster, None, "?" + READ, **elsewhere).stdout
    script(cluster, None, READ, "read,0,0,9,1", "close,0", path=cluster.shm / "near")
    job.kill()
    assert "out of reach" in script(cluster, None, "?" + OPEN, **elsewhere).stdout


def test_sync_barrier_sync_where_writes_move_no_time_stamp(cluster):
    (cluster.dir / "data").write_bytes(b"o" * 9)
    cluster.spread().env["LD_PRELOAD"] += f":{BUILD}/tests/cache/.libs/libcoarse.so"
    steps = ["open,0,self,rw,data", "read,0,0,9,111"]
    for byte in range(1, 5):
        steps += ["barrier", f"{byte % 2}/write,0,0,9,{byte}", "sync,0", "barrier", "sync,0"]
        steps += [f"read,0,0,9,{byte}"]
    script(cluster, 2, *steps, "close,0")


def test_a_store_that_is_deleted_under_a_job(cluster):
    steps = (OPEN, "write,0,0,9,1", "pause,go", "sync,0", "write,0,9,9,2", "pause,never")
    job = start_script(cluster, None, *steps, writeback="sync")
    job.wait_for("paused go")
    shutil.rmtree(cluster.shm / "store")
    (cluster.dir / "go").touch()
    job.wait_for("paused never")
    assert "deleted" in job.kill().stderr
    assert (cluster.dir / "data").read_bytes() == b"\1" * 9 + b"\2" * 9


@pytest.mark.parametrize("levels", ["node", "log"])
def test_a_flipped_bit_is_healed_from_a_replica_or_named(cluster, levels):
    crash(cluster.spread(), 2, OPEN, "0/write,0,0,9000,90", failsafe=levels)
    (pool,) = cluster.shm.glob("0/**/*.pool")
    whole = pool.read_bytes()
    flip_runs(pool, b"Z" * 9000)
    assert pool.read_bytes() != whole
    result = cluster.tool("recover", "data", check=False)
    if levels == "log":
        assert result.returncode == 0 and (cluster.dir / "data").read_bytes() == b"Z" * 9000
    else:
        assert "is damaged" in result.stderr and (cluster.dir / "data").read_bytes() == b""
