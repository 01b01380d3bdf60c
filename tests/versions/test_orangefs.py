"""The cache on a real OrangeFS volume, through its mount and through libpvfs2.

MPIPMEM_TEST_ORANGEFS names a writable directory on the mount. For `pvfs2:` names the build needs
--with-orangefs, and the volume must be in /etc/pvfs2tab or $PVFS2TAB_FILE.
"""

import os
import shutil
import tempfile
from pathlib import Path

import pytest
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
    name, script = f"{prefix}{file}", "open write:0:3000000:1 sync write:1000:9000000:2"
    hints = {"failsafe": "log", "writeback": "sync"}
    job = cluster.spread().start(2, WRITER, name, *script.split(), "hang", **hints)
    job.wait_for("hanging")
    job.kill()
    assert file.stat().st_size == 3000000
    cluster.lose(*lost)
    write(cluster, 2, "open close", name, **hints)
    assert same(file.read_bytes(), model(script + " sync")[1])


def test_a_replaced_file_wins(cluster, prefix, file):
    name, script = f"{prefix}{file}", "open write:0:9000:1 sync write:0:100:2 hang"
    job = cluster.start(1, WRITER, name, *script.split(), writeback="sync")
    job.wait_for("hanging")
    job.kill()
    file.unlink()
    file.write_bytes(b"n" * 9000)
    write(cluster, 1, "open close", name, failsafe="node")
    assert same(file.read_bytes(), b"n" * 9000)


def test_a_name_on_no_volume_is_refused(cluster):
    """The table is this test's own and holds no volume at that name, so no server is asked."""
    table = cluster.dir / "pvfs2tab"
    table.write_text("tcp://127.0.0.1:1/unused /no/such/mount pvfs2 defaults 0 0\n")
    cluster.env.update(PVFS2TAB_FILE=str(table))
    cluster.env.pop("PVFS2EP", None)
    result = write(cluster, 2, "open", "pvfs2:/elsewhere/f", check=False)
    advice = "no OrangeFS volume" if configured("ORANGEFS_LIBS") else "--with-orangefs"
    assert result.stdout.count(advice) == 2, result
