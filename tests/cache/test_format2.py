"""An ordinary open recovers what jobs left in format 2, or says why it does not.

Each job began with the file OLD, wrote SYNCED, synced, wrote UNSYNCED and died, except as noted.
"""

import pytest
from cache.crashes import OPEN, assert_no_litter, script, warnings
from cache.format2 import unpack

OLD = b"o" * 300_000
SYNCED = [(100, 5000, 1), (200_100, 5000, 2)]
UNSYNCED = [(10, 200, 3), (200_500, 7, 4), (20_000, 70_000, 5), (210_000, 64, 6), (300_050, 9, 7)]
ACROSS_STORES = (196_000, 1200, 8)
STRIDED = [(1000 + 16 * rank + 48 * run, 8, 1 + rank) for rank in (0, 1) for run in range(2000)]
SCATTERED = [(at, 300, 1 + at % 7) for at in range(50, 900_000, 30_000)]
SCATTERED += [(at, 65_536, 9) for at in range(1 << 20, 3 << 19, 65_536)]


def after(writes, start=OLD):
    contents = bytearray(start)
    for offset, length, byte in writes:
        contents = contents.ljust(offset + length, b"\0")
        contents[offset : offset + length] = bytes([byte]) * length
    return contents


EXPECTED = {
    "one-store": after(SYNCED + UNSYNCED),
    "two-stores": after(SYNCED + UNSYNCED),
    "log": after(SYNCED + UNSYNCED),
    # It died within one more write, of which only the intent is whole.
    "intent": after([*SYNCED, *UNSYNCED, ACROSS_STORES]),
    # Two ranks wrote only through views.
    "strided": after(STRIDED),
    # Under pmem_commit=sync. "committed" cut the file before UNSYNCED, and died in the next sync.
    "uncommitted": after(SYNCED),
    "committed": after(UNSYNCED, after(SYNCED)[:3000]),
    # It wrote only SCATTERED, which overflowed the store, and died in the close that commits it.
    "spilled": after(SCATTERED),
    # Under pmem_drain=background it wrote a new file, closed it and renamed it over OLD.
    "renamed": after(UNSYNCED, b""),
}


def holds(data, contents):
    """Spares pytest the comparison of the bytes."""
    return data.read_bytes() == contents


@pytest.mark.parametrize(
    "case, ranks, lost",
    [*((case, None, []) for case in EXPECTED), ("two-stores", 2, []), ("log", None, [0])],
)
def test_an_open_recovers(cluster, case, ranks, lost):
    # Only "intent" was flushed in a way that outlasts a reboot.
    data = unpack(cluster, case, rebooted=case == "intent")
    assert case == "uncommitted" or not holds(data, EXPECTED[case])
    cluster.lose(*lost)
    assert warnings(script(cluster, ranks, OPEN, "close,0")) == []
    assert holds(data, EXPECTED[case])
    assert_no_litter(cluster)


def test_a_marker_tells_of_lost_data(cluster):
    data = unpack(cluster, "two-stores")
    cluster.lose(0, 1)
    assert "out of reach" in script(cluster, None, "?" + OPEN).stdout
    assert holds(data, after(SYNCED))


def test_a_new_file_with_no_commit_is_removed(cluster):
    data = unpack(cluster, "creating")  # under pmem_commit=close, with no OLD
    assert data.exists() and "committed nothing" in script(cluster, None).stderr
    assert not data.exists()


def test_what_was_set_aside_stays_until_it_is_forced_in(cluster):
    rewritten = b"x" * len(OLD)
    data = unpack(cluster, "set-aside")  # by an open that found the file rewritten
    assert script(cluster, None, OPEN, "close,0").stderr == "" and holds(data, rewritten)
    assert "set-aside" in cluster.tool("ls").stdout
    cluster.tool("recover", "data", "--force")
    assert holds(data, after(UNSYNCED, rewritten))
    assert_no_litter(cluster)
