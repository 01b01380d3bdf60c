"""An ordinary open recovers what the first release left, or says why it does not.

Each job began with 2 MiB of "o", wrote SYNCED, synced, wrote UNSYNCED and died, except as noted.
"""

import os

import pytest
from cache.crashes import MIB, OPEN, assert_no_litter, flip, script
from cache.format1 import unpack

SYNCED = [(100, 5000, 1), (MIB + 100, 5000, 2)]
UNSYNCED = [(10, 200, 3), (500, 7, 4), (70_000, 200_000, 5), (MIB - 300, 600, 6)]
UNSYNCED += [(MIB + 70_000, 64, 7), (MIB + 70_100, 1, 8), (2 * MIB + 50, 9, 9)]

# A power cut tore one more write in the cache's blocks, so only the write buffer has it whole.
IN_FLIGHT = {
    "small-in-flight": (70_010, 450, 10),
    "large-in-flight": (120_000, 30_000, 10),
    "in-flight-on-two": (MIB - 900, 2000, 10),
}
REWRITTEN = b"x" * (2 * MIB)


def after(writes, start=b"o" * (2 * MIB)):
    contents = bytearray(start)
    for offset, length, byte in writes:
        contents = contents.ljust(offset + length, b"\0")
        contents[offset : offset + length] = bytes([byte]) * length
    return contents


def holds(data, contents):
    """Spares pytest the comparison of megabytes."""
    return data.read_bytes() == contents


def reopen(cluster, ranks=None):
    """Returns the warnings, but for the line that tells of a recovery."""
    said = script(cluster, ranks, OPEN, "close,0").stderr.splitlines()
    return [line for line in said if "recovered" not in line]


@pytest.mark.parametrize(
    "case, ranks, lost",
    [
        ("one-store", None, []),
        ("two-stores", None, []),
        ("two-stores", 3, []),
        ("in-write-back", 2, []),  # died in a second sync
        ("log", 2, []),
        ("log", None, [0]),
        ("log", 2, [1]),
    ],
)
def test_an_open_recovers(cluster, case, ranks, lost):
    data = unpack(cluster, case)
    assert not holds(data, after(SYNCED + UNSYNCED))
    assert "crashed" in cluster.tool("ls").stdout
    cluster.lose(*lost)
    assert reopen(cluster, ranks) == []
    assert holds(data, after(SYNCED + UNSYNCED))
    assert_no_litter(cluster)


@pytest.mark.parametrize("case", IN_FLIGHT)
def test_a_write_in_flight_comes_back_whole(cluster, case):
    data = unpack(cluster, case, rebooted=True)
    assert reopen(cluster) == []
    assert holds(data, after([*SYNCED, *UNSYNCED, IN_FLIGHT[case]]))
    assert_no_litter(cluster)


def test_a_new_time_stamp_loses_nothing(cluster):
    data = unpack(cluster, "two-stores")
    ctime = data.stat().st_ctime_ns
    while data.stat().st_ctime_ns == ctime:
        os.utime(data)
    assert cluster.tool("recover", "data").stderr == ""
    assert holds(data, after(SYNCED + UNSYNCED))


@pytest.mark.parametrize(
    "case, lost", [("two-stores", [1]), ("two-stores", [0, 1]), ("log", [0, 1])]
)
def test_a_marker_tells_of_lost_data(cluster, case, lost):
    data = unpack(cluster, case)
    cluster.lose(*lost)
    assert "out of reach" in script(cluster, None, "?" + OPEN).stdout
    assert holds(data, after(SYNCED))


def test_a_marker_tells_that_nothing_was_lost(cluster):
    data = unpack(cluster, "synced")  # died before UNSYNCED
    cluster.lose(0, 1)
    assert reopen(cluster) == []
    assert holds(data, after(SYNCED))
    assert_no_litter(cluster)


def test_a_damaged_journal_is_not_applied_in_silence(cluster):
    unpack(cluster, "log")
    cluster.lose(0)
    (journal,) = cluster.shm.glob("1/*/*.journal")
    flip(journal, 100_000)
    assert "damaged" in script(cluster, None, "?" + OPEN).stdout


def rewrite(data):
    ctime = data.stat().st_ctime_ns
    while data.stat().st_ctime_ns == ctime:
        data.write_bytes(REWRITTEN)


def replace(data):
    data.with_name("new").write_bytes(REWRITTEN)
    data.with_name("new").rename(data)


def check_set_aside(cluster, data):
    assert reopen(cluster) == [] and holds(data, REWRITTEN)
    cluster.tool("prune")
    assert "set-aside" in cluster.tool("ls").stdout
    cluster.tool("recover", "data", "--force")
    found, expected = data.read_bytes(), after(UNSYNCED, REWRITTEN)
    assert len(found) == len(expected)
    for offset, length, _ in UNSYNCED:
        assert found[offset : offset + length] == expected[offset : offset + length]
    assert_no_litter(cluster)


@pytest.mark.parametrize("case, change", [("one-store", rewrite), ("log", replace)])
def test_a_changed_file_wins(cluster, case, change):
    data = unpack(cluster, case)
    change(data)
    (warning,) = reopen(cluster)
    assert "set aside" in warning
    check_set_aside(cluster, data)


def test_what_was_set_aside_stays_until_it_is_forced_in(cluster):
    check_set_aside(cluster, unpack(cluster, "set-aside"))  # after the file was REWRITTEN
