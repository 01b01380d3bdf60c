"""Unpacks what jobs left behind in format 1, as if they had run in a test's own directories.

tests/fixtures/cache-1-cases.tar.xz was made by commit 46eca87. Each case has the job's directory
(`dir`), its stores on tmpfs (`stores`) and the file's `ctime` then. Format 1 knows a file by its
name, inode, generation and birth time, and dates it by its ctime, none of which an archive keeps.
So these fields, and the boot id, are rewritten and resealed. docs/formats/cache.md has the layout.
"""

import ctypes
import fcntl
import os
import shutil
import struct
import tarfile
import tempfile
from pathlib import Path

from harness import SOURCE

xxh3 = ctypes.CDLL("libxxhash.so.0").XXH3_64bits_withSeed
xxh3.restype, xxh3.argtypes = ctypes.c_uint64, (ctypes.c_char_p, ctypes.c_size_t, ctypes.c_uint64)

AT_FDCWD, STATX_BTIME, FS_IOC_GETVERSION = -100, 0x800, 0x80087601
STAMP_AT = 8192 + 24


def checksum(data, seed=0):
    return xxh3(bytes(data), len(data), seed)


def identity(path):
    """The inode, the generation and the birth time, with 0 for what the file system lacks."""
    status = ctypes.create_string_buffer(256)
    assert ctypes.CDLL(None).statx(AT_FDCWD, bytes(path), 0, STATX_BTIME, status) == 0
    mask, seconds, nanoseconds = struct.unpack_from("I76xqI", status)
    birth = seconds * 10**9 + nanoseconds if mask & STATX_BTIME else 0
    with path.open() as file:
        try:
            (generation,) = struct.unpack("Q", fcntl.ioctl(file, FS_IOC_GETVERSION, bytes(8)))
        except OSError:
            generation = 0
    return struct.pack("QQq", path.stat().st_ino, generation, birth)


def sealed(record):
    struct.pack_into("I", record, 20, len(record))
    return struct.pack("Q", checksum(record[8:])) + record[8:]


def shift_dates(record, offsets, delay):
    """A date of 0 stands for none."""
    for offset in offsets:
        (date,) = struct.unpack_from("q", record, offset)
        struct.pack_into("q", record, offset, date and date + delay)


def readdress_piece(path, data, delay, boot):
    with path.open("r+b", buffering=0) as file:
        plan = bytearray(file.read(128)) + bytes(data) + b"\0"
        struct.pack_into("Q", plan, 40, checksum(boot))
        shift_dates(plan, [48], delay)
        plan[56:80] = identity(data)
        os.pwrite(file.fileno(), sealed(plan), 0)
        stamp = bytearray(os.pread(file.fileno(), 32, STAMP_AT))
        assert stamp[24:] == struct.pack("Q", checksum(stamp[:24]))
        shift_dates(stamp, [0, 16], delay)
        os.pwrite(file.fileno(), stamp[:24] + struct.pack("Q", checksum(stamp[:24])), STAMP_AT)


def readdress_marker(path, data, delay):
    marker = bytearray(path.read_bytes())
    head, *entries = (marker[at : at + 256] for at in range(0, len(marker), 256))
    head[32:56] = identity(data)
    head[60:] = struct.pack("I192s", checksum(bytes(data)) % 2**32, bytes(data)[-191:])
    for entry in entries:
        assert sealed(entry) == entry
        shift_dates(entry, [32, 48], delay)
    path.write_bytes(b"".join(map(sealed, [head, *entries])))


def extract(cluster, fixture, case, note):
    """Gives the cluster a case's directory and stores, and returns the text of its file `note`."""
    with (
        tempfile.TemporaryDirectory(dir=cluster.shm) as scratch,
        tarfile.open(SOURCE / "tests/fixtures" / fixture) as archive,
    ):
        for member in archive:
            if member.name.split("/")[0] == case:
                member.uid, member.gid = os.geteuid(), os.getegid()
                archive.extract(member, scratch)
        made = Path(scratch, case)
        for source, target in (("dir", cluster.dir), ("stores", cluster.spread().shm)):
            for path in (made / source).iterdir():
                shutil.move(path, target)
        return (made / note).read_text()


def unpack(cluster, case, rebooted=False):
    """Returns the path of the file. The stores are those of cluster.spread()."""
    ctime = int(extract(cluster, "cache-1-cases.tar.xz", case, "ctime"))
    data = cluster.dir / "data"
    delay = data.stat().st_ctime_ns - ctime

    boot = b"another" if rebooted else Path("/proc/sys/kernel/random/boot_id").read_bytes()
    name = "file-" + "".join(f"{checksum(bytes(data), seed):016x}" for seed in (0, 1))
    for folder in list(cluster.shm.glob("*/file-*")):
        for piece in folder.rename(folder.with_name(name)).glob("*-*"):
            readdress_piece(piece, data, delay, boot)
    for marker in cluster.dir.glob(".data.mpipmem/*"):
        readdress_marker(marker, data, delay)
    return data
