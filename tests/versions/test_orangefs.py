"""The cache on a real OrangeFS volume, through its mount and through libpvfs2.

MPIPMEM_TEST_ORANGEFS names a writable directory on the mount. For `pvfs2:` names the build needs
--with-orangefs, and the volume must be in /etc/pvfs2tab or $PVFS2TAB_FILE.
"""

import os
import shutil
import tempfile
from pathlib import Path

import pytest
from cache.crashes import MIB, crash, script
from versions.versions import SCRIPT, WRITER, model, numbers, restored, same, write

from harness import configured

VOLUME = os.environ.get("MPIPMEM_TEST_ORANGEFS")


@pytest.fixture(params=["", "pvfs2:"], ids=["mount", "native"])
def prefix(request):
    if not VOLUME:
        pytest.skip("MPIPMEM_TEST_ORANGEFS is not set")
    if request.param and not configured("ORANGEFS_LIBS"):
        pytest.skip("not configured --with-orangefs")
    return request.param


@pytest.fixture
def file(prefix):
    """A file's path on the mount, in a directory of its own."""
    directory = Path(tempfile.mkdtemp(prefix="mpipmem-test-", dir=VOLUME))
    yield directory / "f"
    shutil.rmtree(directory)


def test_backend(cluster, prefix, file):
    cluster.run(None, "tests/unit/test_backend", f"{prefix}{file.parent}")


def test_versions_and_rollback(cluster, prefix, file):
    name, expected = f"{prefix}{file}", model(SCRIPT)
    result = write(cluster.spread(), 2, SCRIPT, name, failsafe="all", checkpoint_format="delta")
    assert result.stderr == ""
    assert same(file.read_bytes(), expected[3])
    assert numbers(cluster, name) == [3, 4]
    assert same(restored(cluster, 4, name), expected[3])
    cluster.tool("verify", name)
    # The FUSE client caches names, so the mount looks again only after the last replacement.
    file.unlink()
    write(cluster, 2, "pmem_version=3 open dump:third close", name)
    assert same((cluster.dir / "third").read_bytes(), expected[2])
    cluster.tool("restore", name)
    assert same(file.read_bytes(), expected[3])
    assert not list(file.parent.glob(".*"))


@pytest.mark.parametrize("lost", [(), (1,)], ids=["killed", "store lost"])
def test_recovery(cluster, prefix, file, lost):
    name, steps = f"{prefix}{file}", "open write:0:3000000:1 sync write:1000:9000000:2"
    hints = {"failsafe": "log", "writeback": "sync"}
    job = cluster.spread().start(2, WRITER, name, *steps.split(), "hang", **hints)
    job.wait_for("hanging")
    job.kill()
    assert file.stat().st_size == 3000000
    cluster.lose(*lost)
    write(cluster, 2, "open close", name, **hints)
    assert same(file.read_bytes(), model(steps + " sync")[1])


def test_a_replaced_file_wins(cluster, prefix, file):
    name, steps = f"{prefix}{file}", "open write:0:9000:1 sync write:0:100:2 hang"
    job = cluster.start(1, WRITER, name, *steps.split(), writeback="sync")
    job.wait_for("hanging")
    job.kill()
    file.unlink()
    file.write_bytes(b"n" * 9000)
    write(cluster, 1, "open close", name, failsafe="node")
    assert same(file.read_bytes(), b"n" * 9000)


def fill(size, byte):
    """Steps in which two ranks write half of the file each."""
    return [f"{rank}/write,0,{rank * size // 2},{size // 2},{byte}" for rank in (0, 1)]


@pytest.mark.parametrize("cache_size", ["1G", "1M"], ids=["fits", "spills"])
@pytest.mark.parametrize(("commit", "kept"), [("sync", 2), ("close", 1)])
def test_a_kill_leaves_the_last_commit(cluster, prefix, file, commit, kept, cache_size):
    """Checkpoint N has N MiB. The first is closed, the second synced, and the third neither."""
    name = f"{prefix}{file}"
    opening = f"open,0,world,rw,{name}"
    steps = [opening, *fill(MIB, 1), "close,0", opening]
    steps += ["resize,0,0", *fill(2 * MIB, 2), "sync,0", "resize,0,0", *fill(3 * MIB, 3)]
    crash(cluster.spread(), 2, *steps, commit=commit, cache_size=cache_size)
    script(cluster, 2, opening, f"size,0,{kept * MIB}", "close,0")
    assert same(file.read_bytes(), bytes([kept]) * (kept * MIB))
    assert os.listdir(file.parent) == [file.name]


def test_a_kill_before_the_first_commit_leaves_no_file(cluster, prefix, file):
    name = f"{prefix}{file}"
    crash(cluster.spread(), 2, f"open,0,world,rw,{name}", *fill(MIB, 1), commit="close")
    cluster.tool("recover", name)
    assert os.listdir(file.parent) == []


@pytest.mark.parametrize("killed", [False, True], ids=["finalized", "killed"])
def test_a_rename_while_the_drain_is_pending(cluster, prefix, file, killed):
    """The program renames through the mount, by whichever name it has written."""
    steps, size = [], 16 * MIB
    for number in (1, 2):
        steps += [f"open,0,world,rw,{prefix}{file}.tmp", *fill(size, number), "close,0"]
        steps += [f"0/rename,{file}.tmp,{file}", "barrier"]
    reading = (f"open,0,world,ro,{prefix}{file}", f"read,0,0,{size},2", "close,0")
    if killed:
        script(cluster.spread(), 2, *steps, "die", check=False, drain="background")
        script(cluster, 2, *reading)
    else:
        assert script(cluster.spread(), 2, *steps, *reading, drain="background").stderr == ""
    assert same(file.read_bytes(), b"\2" * size)
    assert os.listdir(file.parent) == [file.name]


@pytest.mark.parametrize("drain", ["wait", "background"])
def test_sync_barrier_sync_between_separate_opens(cluster, prefix, file, drain):
    """The size stays, and the rounds are quicker than the volume's time stamps, of a second."""
    steps = [f"open,0,self,rw,{prefix}{file}"]
    for number in range(1, 7):
        steps += [f"{number // 2 % 2}/write,0,0,{MIB},{number}", "sync,0", "barrier", "sync,0"]
        steps += [f"size,0,{MIB}", f"read,0,0,{MIB},{number}", "sync,0", "barrier", "sync,0"]
    file.touch()
    assert script(cluster.spread(), 2, *steps, "close,0", drain=drain).stderr == ""
    assert same(file.read_bytes(), b"\6" * MIB)
    assert os.listdir(file.parent) == [file.name]


def test_a_name_on_no_volume_is_refused(cluster):
    """The table is this test's own and holds no volume at that name, so no server is asked."""
    table = cluster.dir / "pvfs2tab"
    table.write_text("tcp://127.0.0.1:1/unused /no/such/mount pvfs2 defaults 0 0\n")
    cluster.env.update(PVFS2TAB_FILE=str(table))
    cluster.env.pop("PVFS2EP", None)
    result = write(cluster, 2, "open", "pvfs2:/elsewhere/f", check=False)
    advice = "no OrangeFS volume" if configured("ORANGEFS_LIBS") else "--with-orangefs"
    assert result.stdout.count(advice) == 2, result
