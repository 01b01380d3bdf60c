"""What a state keeps, and what it refuses."""

import mmap
import re

import pytest
from state.script import OBJECTS, opened, refused, restore, run, versions


def test_every_kind_and_size_comes_back(cluster):
    objects = " ".join(
        f"{kind}:{kind}{size}:{size}"
        for kind in ("copied", "tracked", "pair")
        for size in (0, 1, 4097, 300001)
    )
    objects += " @1pair:only:77"
    assert "mpipmem" not in run(cluster, 3, f"open:s {objects} run:3 close").stderr
    assert opened(run(cluster, 3, f"open:s {objects} overlap:7 run:9 close"), 3) == 3
    assert opened(run(cluster, 3, f"open:s {objects} drop open:other drop"), 3) == 0
    assert cluster.stored() == []


def test_a_state_reopens_within_a_run(cluster):
    again = f"open:s {OBJECTS}"
    result = run(cluster, 2, f"{again} run:2 close {again} run:3 close {again} drop {again} drop")
    assert re.findall(r"rank 1: opened (\d)", result.stdout) == ["0", "2", "3", "0"]


def test_a_begun_commit_counts_once_it_ends(cluster):
    result = run(cluster, 2, f"open:s {OBJECTS} overlap:3 version @0die", check=False)
    assert versions(result, "version")[0] == 2
    assert restore(cluster, 2) == 2
    result = run(cluster, 2, f"open:s {OBJECTS} overlap:3 end end version overlap:4 close")
    assert versions(result, "version") == {0: 3, 1: 3}
    assert restore(cluster, 2) == 4


@pytest.mark.parametrize("track", ["auto", "compare", "copy", "mprotect"])
def test_each_tracking_method_misses_nothing(cluster, track):
    table = "tracked:table:2500000"
    steps = "run:12" if track == "mprotect" else "run:4 receive:7 run:12"
    result = run(cluster, 2, f"open:s {table} {steps} close", track=track, verbose=1)
    assert restore(cluster, 2, table) == 12
    method, changed = re.search(r"track=(\w+) .*pages_changed=(\d+)", result.stderr).groups()
    assert method in (("uffd", "compare") if track == "auto" else (track,))
    assert (int(changed) == 12 * (2500000 // mmap.PAGESIZE)) == (track == "copy")


def test_threads_share_copies_and_flushes(cluster):
    objects = "copied:a:2500001 tracked:b:2500001 pair:c:2500001"
    hints = {"flush_threads": 3, "flush": "cpu", "huge_pages": "disable"}
    steps = f"open:s {objects} run:2 overlap:4 end die"
    run(cluster, 1, steps, check=False, test_power_loss=1, **hints)
    assert restore(cluster, 1, objects) == 4


def test_a_disk_no_manager_and_no_close(cluster):
    hints = {"path": cluster.dir / "store", "threads": "disable"}
    run(cluster, 2, f"open:s {OBJECTS} run:1 overlap:3", **hints)
    assert restore(cluster, 2, **hints) == 2


def test_older_versions_can_be_opened(cluster):
    run(cluster, 2, f"open:s {OBJECTS} run:4 overlap:6 close", keep=3)
    assert restore(cluster, 2, f"close hint:pmem_version:4 open:s {OBJECTS}", keep=3) == 4
    refused(cluster, 2, "hint:pmem_version:1 open:s", "open", "is 1", keep=3)
    run(cluster, 2, f"hint:pmem_version:5 open:s {OBJECTS} run:9 close", keep=3)
    assert restore(cluster, 2) == 9
    fresh = run(cluster, 2, "hint:pmem_version:none open:s pair:grid:64 run:1 close")
    assert opened(fresh, 2) == 0
    assert restore(cluster, 2, "pair:grid:64") == 1


def test_keys_come_and_go(cluster):
    changed = "copied:clock:24 tracked:table:90000:2 pair:late:5000:2"
    steps = "remove:grid remove:table tracked:table:90000:2 pair:late:5000:2"
    run(cluster, 2, f"open:s {OBJECTS} run:2 {steps} run:5 close")
    run(cluster, 2, f"open:s {changed} copied:newer:8:5 run:6 close")
    assert restore(cluster, 2, f"{changed} copied:newer:8:5") == 6


RENAMED = OBJECTS.replace("grid", "mesh") + ":2"
MISTAKES = [
    # ranks, steps, the call that fails, words of its message, the ranks that see it
    (2, "open:s pair:grid:20008", "pair", ["grid", "20000", "20008"], None),
    (2, "open:s @1tracked:table:1", "tracked", ["table", "150000"], [1]),
    (2, "open:s copied:clock:0", "copied", ["clock", "24"], None),
    (2, f"open:s {RENAMED} run:3", "run", ['"grid"', '"mesh"'], None),
    (2, f"open:s {RENAMED} overlap:3", "overlap", ['"grid"'], None),
    (2, f"open:s @0{OBJECTS} run:3", "run", ["clock"], None),
    (2, "open:s -pair:grid:8 copied:clock:24 tracked:table:150000 run:3", "run", ["grid"], None),
    (1, "open:s", "open", ["rank count is 2"], None),
    (3, "open:s", "open", ["rank count is 2"], None),
    (2, "open:s copied:clock:24 copied:clock:24", "copied", ["clock", "already"], None),
    (2, "open:s copied::8", "copied", ["key"], None),
    (2, "open:s null", "null", ["NULL"], None),
    (2, "open:s copied:clock:24 hold:clock", "hold", ["clock", "not a pair"], None),
    (2, "open:s remove:grid", "remove", ["grid", "not been added"], None),
    (2, "open:s tracked:vast:-1", "tracked", ["vast"], None),
    (2, "open:s pair:vast:-1", "pair", ["vast"], None),
    (2, "open:a/b", "open", ["slash"], None),
    (2, "open:s open:s", "open", ["in use"], None),
    (2, "@1hint:pmem_track:sometimes open:s", "open", ["pmem_track", "sometimes"], None),
    (2, "open:s close close", "close", ["not open"], None),
]  # fmt: skip


def test_mistakes_are_named_and_keep_the_last_commit(cluster):
    run(cluster, 2, f"open:s {OBJECTS} run:2 close")
    for ranks, steps, call, words, on in MISTAKES:
        refused(cluster, ranks, steps, call, *words, on=on)
    assert restore(cluster, 2) == 2


def test_objects_wait_for_a_begun_commit(cluster):
    refused(cluster, 2, f"open:s {OBJECTS} overlap:1 copied:late:8", "copied", "commit_end")
    assert restore(cluster, 2) == 1


def test_errors_reach_the_communicator_s_handler(cluster):
    run(cluster, 1, f"open:s {OBJECTS} run:1 close")
    result = run(cluster, 1, "fatal open:s -pair:grid:8 version", check=False)
    assert result.returncode != 0 and "grid" in result.stderr
    assert versions(result, "version") == {}


@pytest.mark.parametrize("commit", ["run", "overlap"])
def test_a_full_store_fails_every_rank_and_keeps_the_last_commit(cluster, commit):
    run(cluster, 2, f"open:s {OBJECTS} run:2 close")
    start = f"open:s {OBJECTS} @1limit:4096"
    refused(cluster, 2, f"{start} pair:more:999999:2", "pair", "more", on=[1])
    refused(cluster, 2, f"{start} {commit}:9", commit, "File too large", keep="all")
    assert restore(cluster, 2) >= 2


@pytest.mark.parametrize("retry", ["run", "overlap"])
def test_a_commit_that_found_no_room_can_be_tried_again(cluster, retry):
    full = f"run:2 @1limit:4096 -scribble -scribble @1limit:-1 {retry}:3 end"
    cut = {"flush": "cpu", "test_power_loss": 1, "check": False}
    result = run(cluster, 2, f"open:s pair:grid:20000 {full} die", **cut)
    assert result.stdout.count("scribble failed") == 4
    assert restore(cluster, 2, "pair:grid:20000") == 3


def test_a_damaged_store_is_named_and_left_alone(cluster):
    cluster.spread()
    run(cluster, 2, f"open:s {OBJECTS} run:2 close")
    files = {path: path.read_bytes() for path in cluster.stored() if path.stat().st_size}
    victims = [path for path in files if path.relative_to(cluster.shm).parts[0] == "1"]
    for damage in (lambda data: b"\xa5" * len(data), lambda data: data[: len(data) // 2]):
        for path in victims:
            path.write_bytes(damage(files[path]))
        refused(cluster, 2, f"open:s {OBJECTS}", "open", "damaged")
        for path in victims:
            path.write_bytes(files[path])
    assert restore(cluster, 2) == 2


def test_the_tool_lists_verifies_and_removes_a_state(cluster):
    cluster.spread()
    run(cluster, 2, f"open:plate {OBJECTS} run:3 close")
    assert re.search(r"state.* v3 .*plate", cluster.tool("ls").stdout)
    cluster.tool("verify", "plate")
    for path in cluster.stored():
        if path.stat().st_size == 150000:
            path.write_bytes(b"\x01" * 150000)
    damaged = cluster.tool("verify", "plate", check=False)
    assert damaged.returncode == 1 and "checksum" in damaged.stdout
    refused(cluster, 2, f"open:plate {OBJECTS}", "open", "damaged")
    cluster.tool("rm", "plate")
    assert cluster.stored() == []


def test_a_lost_store_needs_the_log(cluster):
    cluster.spread()
    run(cluster, 3, f"open:s {OBJECTS} run:3 overlap:5 close", failsafe="log")
    for lost, version in ((1, 5), (2, 6)):
        cluster.lose(lost)
        result = run(cluster, 3, f"open:s {OBJECTS} run:{version + 1} close", failsafe="log")
        assert opened(result, 3) == version
    run(cluster, 3, f"open:bare {OBJECTS} run:1 close")
    cluster.lose(0)
    refused(cluster, 3, "open:bare", "open", "rank 0")
