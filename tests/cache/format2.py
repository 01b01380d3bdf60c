"""Unpacks what jobs left behind in format 2, as if they had run in a test's own directories.

Each case in tests/fixtures/cache-2.tar.xz has the job's directory (`dir`), its stores on tmpfs
(`stores`), and in `origin.json` the paths of those two and the inode of each file then. An archive
keeps neither a file's identity nor its path, so these fields, the host and the boot id are
rewritten and resealed. Records stay as they were. docs/formats/cache.md has the layout.
"""

import json
import re
import socket
import struct
from pathlib import Path

from cache.format1 import checksum, extract, identity, sealed

# By magic, where a record has the file's identity, and the path with which it ends.
IDENTITY_AT = {b"MPMSHARD": 48, b"MPMDIRTY": 24}
PATH_AT = {b"MPMCPOOL": 48, b"MPMSHARD": 272, b"MPMDIRTY": 312}
BOOT_AT, STORE_AT = 32, 56


def readdress(path, cluster, origin, boot):
    """Rewrites each whole head, header or marker in a file."""
    contents = bytearray(path.read_bytes())
    for found in list(re.finditer(b"|".join(PATH_AT), contents)):
        magic, start = bytes(found[0]), found.start() - 8
        (length,) = struct.unpack_from("I", contents, start + 20)
        record = contents[start : start + length]
        if sealed(record) != record:
            continue
        if at := IDENTITY_AT.get(magic):
            (inode,) = struct.unpack_from("Q", record, at)
            if name := origin["inodes"].get(str(inode)):
                record[at : at + 24] = identity(cluster.dir / name)
        if magic == b"MPMCPOOL":
            struct.pack_into("Q", record, BOOT_AT, checksum(boot))
        if magic == b"MPMDIRTY":
            store = record[STORE_AT : PATH_AT[magic]].split(origin["stores"].encode())[1]
            here = f"{socket.gethostname()}:{cluster.shm}".encode()
            struct.pack_into("256s", record, STORE_AT, here + store)
        named = record[PATH_AT[magic] :].split(b"\0")[0]
        named = named.replace(origin["dir"].encode(), bytes(cluster.dir)) + b"\0"
        record[PATH_AT[magic] :] = named.ljust(length - PATH_AT[magic], b"\0")
        contents[start : start + len(record)] = sealed(record)
    path.write_bytes(contents)


def unpack(cluster, case, rebooted=False):
    """Returns the path of the file. The stores are those of cluster.spread()."""
    origin = json.loads(extract(cluster, "cache-2.tar.xz", case, "origin.json"))
    boot = b"another" if rebooted else Path("/proc/sys/kernel/random/boot_id").read_bytes()
    for path in [*cluster.shm.glob("*/*.pool"), *cluster.dir.glob(".*.mpipmem/*")]:
        if path.suffix not in (".spill", ".kept"):
            readdress(path, cluster, origin, boot)
    return cluster.dir / "data"
