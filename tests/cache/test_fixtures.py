"""What released versions left in stores must be recovered by this one.

tests/fixtures/cache-1.tar.xz holds two stores on a disk, the file and its marker, from a job with
pmem_failsafe=log that was killed after writing WRITES to 2 MiB of "o", the last of them in flight.
A cache knows its file by its full name, so the archive is unpacked where it was made.
"""

import fcntl
import os
import shutil
import tarfile
from pathlib import Path

import pytest
from cache.crashes import MIB

from harness import SOURCE

PLACE = Path("/tmp/mpipmem-fixture")
WRITES = [(10, 100, 1), (500, 7, 2), (MIB + 70_000, 64, 3), (2 * MIB, 9, 4), (MIB - 900, 2000, 5)]


@pytest.fixture
def unpacked(cluster):
    lock = os.open(PLACE.parent, os.O_RDONLY)
    fcntl.flock(lock, fcntl.LOCK_EX)
    shutil.rmtree(PLACE, ignore_errors=True)
    with tarfile.open(SOURCE / "tests/fixtures/cache-1.tar.xz") as archive:
        for member in archive:
            member.uid, member.gid, member.uname, member.gname = os.geteuid(), os.getegid(), "", ""
            archive.extract(member, PLACE)
    cluster.env["MPIPMEM_PATH"] = str(PLACE / "stores/%r")
    yield PLACE / "data"
    shutil.rmtree(PLACE)
    os.close(lock)


@pytest.mark.parametrize("lost", [None, 1])
def test_format_1(cluster, unpacked, lost):
    if lost:
        shutil.rmtree(PLACE / f"stores/{lost}")
    assert "crashed" in cluster.tool("ls").stdout
    # Unpacking has made another file of it, so the data has to be forced in.
    cluster.tool("recover", unpacked, "--force")
    expected = bytearray(b"o" * (2 * MIB))
    for offset, length, byte in WRITES:
        expected[offset : offset + length] = bytes([byte]) * length
    assert unpacked.read_bytes() == expected
    assert not (PLACE / ".data.mpipmem").exists()
