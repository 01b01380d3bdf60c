"""pmem_redundancy=parity: states and windows come back from the other stores of their group."""

import itertools
import random
import shutil
import subprocess

import pytest
import windows.driver as windows
from state.script import OBJECTS, opened, refused, restore, run, versions
from windows.test_damage import flip

from harness import SOURCE, configured, sample

# Sizes differ, some objects are on one rank only, and few end on a page.
UNEVEN = f"{OBJECTS} copied:none:0 @0tracked:wide:700001 @2copied:odd:4097"


@pytest.fixture
def parity(cluster):
    return cluster.spread().hint(failsafe="log", redundancy="parity")


def save(cluster):
    """Returns a function that puts the stores back as they are now."""
    shutil.copytree(cluster.shm, cluster.dir / "saved")

    def put_back():
        shutil.rmtree(cluster.shm)
        shutil.copytree(cluster.dir / "saved", cluster.shm)

    return put_back


def room(cluster):
    return sum(path.stat().st_blocks for path in cluster.stored())


def on_stores(cluster, stores):
    """Steps that put rank R on the store stores[R]."""
    return " ".join(f"@{r}hint:pmem_path:{cluster.shm}/{s}" for r, s in enumerate(stores))


@pytest.mark.parametrize(
    "ranks, copies", sample([(3, 1), (4, 2)], [(3, 1), (8, 1), (5, 2), (6, 3)])
)
def test_every_loss_up_to_the_limit_and_one_beyond(parity, ranks, copies):
    parity.hint(copies=copies)
    made = run(parity, ranks, f"open:s {UNEVEN} run:2 overlap:4 end ghosts close")
    assert "mpipmem" not in made.stderr
    put_back = save(parity)
    for count in range(sample(copies, 1), copies + 1):
        for lost in itertools.combinations(range(ranks), count):
            parity.lose(*lost)  # of what the last open rebuilt, too
            assert restore(parity, ranks, UNEVEN) == 4, lost
    put_back()
    parity.lose(*range(copies + 1))
    refused(parity, ranks, "open:s", "open", "missing")


def test_small_changes_and_new_objects(parity):
    """Most commits here add differences to the last parity, some of it from an earlier run."""
    parity.hint(copies=2, keep=2)
    first, later = "sparse:a:900000 copied:b:9", "sparse:a:900000 sparse:c:300001:9"
    run(parity, 4, f"open:s {first} run:5 close open:s {first} run:7 close")
    parity.lose(1, 2)
    run(parity, 4, f"open:s {first} run:9 remove:b sparse:c:300001:9 run:13 close")
    parity.lose(0, 3)
    assert restore(parity, 4, f"{later} close hint:pmem_version:12 open:s {later}") == 12


def test_only_changed_pages_are_encoded_again(parity):
    """A page of parity that no change reaches keeps a mark, which encoding it would wipe out."""
    job = parity.start(2, "tests/state/script", "open:s", "tracked:t:2000000", "commit", "commit",
                       "await:go", "poke", "commit", "close")  # fmt: skip
    job.wait_for("rank 0: awaits")
    for path in parity.shm.glob("0/sets/*/0/data.*"):
        if path.read_bytes()[8:16] == b"MPMSETPY":
            with path.open("r+b") as file:
                file.seek(50 * 4096)
                file.write(b"mark")
    (parity.dir / "go").touch()
    assert job.wait().returncode == 0
    assert any(b"mark" in path.read_bytes() for path in parity.stored())


def test_eight_stores_take_a_seventh_more_room(parity):
    steps = "open:s copied:a:1000000 pair:b:1000000 run:3 close"
    run(parity, 8, steps)
    with_parity = room(parity)
    parity.lose(5)
    run(parity, 8, steps, failsafe="node", redundancy="copy")
    assert 1.1 < with_parity / room(parity) <= 1.2


def test_each_group_may_lose_a_store(parity):
    parity.hint(group=2)  # stores 0, 2 and 4, and stores 1 and 3
    run(parity, 5, f"open:s {UNEVEN} run:2 close")
    parity.lose(0, 3)
    assert restore(parity, 5, UNEVEN) == 2
    parity.lose(1, 3)
    refused(parity, 5, "open:s", "open", "missing")


def test_stores_with_more_ranks_than_others_and_ranks_that_move(parity):
    before, after = on_stores(parity, "aaabc"), on_stores(parity, "bcaca")
    run(parity, 5, f"{before} open:s {UNEVEN} run:3 close")
    for lost, places in [("a", before), ("b", after), ("c", after), ("a", before)]:
        parity.lose(lost)
        assert opened(run(parity, 5, f"{places} open:s {UNEVEN} close"), 5) == 3


def test_damage_is_mended_and_never_takes_the_state_back(parity):
    pair = "pair:grid:200000"
    run(parity, 3, f"open:s {pair} run:2 close")
    flip(parity, 1, 1, 200000)
    assert restore(parity, 3, pair) == 2
    for path in parity.shm.glob("[02]/sets/*/*/data.*"):
        if path.stat().st_size != 200000:
            path.write_bytes(b"")
    assert restore(parity, 3, pair) == 2
    next(parity.shm.glob("1/sets/*/1/head")).write_bytes(b"")
    run(parity, 3, f"open:s {pair} run:3 close", keep=2)
    shares = [p for p in parity.shm.glob("0/sets/*/0/data.*") if p.stat().st_size != 200000]
    newest = max(shares, key=lambda path: int.from_bytes(path.read_bytes()[24:32], "little"))
    newest.write_bytes(b"")
    parity.lose(1)
    refused(parity, 3, "open:s", "open", "missing", keep=2)


def test_a_state_moves_between_copies_and_parity(parity):
    run(parity, 3, f"open:s {OBJECTS} run:1 close", failsafe="node", redundancy="copy")
    assert restore(parity, 3) == 1
    for lost, redundancy in [(0, "copy"), (1, "parity"), (2, "parity")]:
        parity.lose(lost)
        assert restore(parity, 3, redundancy=redundancy) == 1
    assert len(list(parity.shm.glob("*/sets/*/*/head"))) == 3
    run(parity, 3, f"open:s {OBJECTS} drop", threads="disable")
    assert parity.stored() == []


def test_direct_memory_gets_copies(parity):
    objects = f"{OBJECTS} @1direct:d:5000"
    made = run(parity, 3, f"open:s {objects} commit close")
    assert "ring copies" in made.stderr
    put_back = save(parity)
    for lost in (0, 1):
        put_back()
        parity.lose(lost)
        assert opened(run(parity, 3, f"open:s behind {objects} close"), 3) == 1


def test_a_failed_commit_leaves_the_parity_whole(parity):
    objects = "sparse:a:300000 pair:b:9000"
    steps = "run:3 @1limit:4096 -commit -commit @1limit:-1 run:6 @1limit:4096 -commit close"
    assert run(parity, 3, f"open:s {objects} {steps}", keep="all").stdout.count("failed") == 9
    parity.lose(2)
    assert restore(parity, 3, objects) == 6


@pytest.mark.parametrize("sync", ["fence", "wait", "unlock"])
def test_windows(parity, sync):
    options = {"sync": sync, "size": "40000,900000,1"}
    for turn, lost in enumerate([1, 0]):
        assert windows.run(parity, 3, steps=3, **options) == [3 * turn] * 3
        parity.lose(lost)
    assert windows.run(parity, 3, **options) == [6] * 3


def test_a_rank_that_persists_alone_keeps_the_others_safe(parity):
    """Rank 0 moves on, but the parity of ranks 1 and 2 still needs its version 2."""
    assert windows.run(parity, 3, steps=2) == [0] * 3
    parity.run(3, windows.PROGRAM, "alone=3")
    parity.tool("prune", "w", "--keep", 1)
    put_back = save(parity)
    for lost in range(3):
        put_back()
        parity.lose(lost)
        assert windows.run(parity, 3) == [5, 2, 2]


def test_a_loss_beyond_the_ring_copies_takes_no_rank_back(parity):
    """Store 2 has a copy of rank 1, but nothing knows of the persists of rank 0."""
    windows.run(parity, 3, sync="wait", steps=3)
    parity.lose(0, 1)
    for _ in range(2):  # the first must leave the loss as plain as it found it
        assert "rank 0 are missing" in windows.refusal(parity, 3, sync="wait")
    on_one_store = {"pmem_path": parity.shm / "2", "pmem_failsafe": "node"}
    assert "rank 0 are missing" in windows.refusal(parity, 3, **on_one_store)


def killed_opens(cluster, quick, **hints):
    """Yields after an open that is killed at the persist points `quick`, or at each in turn."""
    put_back = save(cluster)
    for point in sample(quick, itertools.count(1)):
        put_back()
        cut = cluster.run(3, windows.PROGRAM, check=False, flush="cpu",
                          test_power_loss=f"1:{point}", **hints)  # fmt: skip
        assert "error" not in cut.stdout, cut
        if cut.returncode == 0:
            assert point > max(quick), "the open has too few persist points"
            return
        yield point


@pytest.mark.parametrize(
    "sync, redundancy",
    sample([("fence", "parity")], list(itertools.product(["fence", "wait"], ["parity", "copy"]))),
)
def test_a_killed_open_hides_no_loss(parity, sync, redundancy):
    """Store 1 had the ring copy of rank 0. It gets its own shard back, from the parity or a ring
    copy, and must not then pass for a store that was never lost."""
    windows.run(parity, 3, sync=sync, steps=2, alone=3)
    parity.lose(1)
    said = ""
    for point in killed_opens(parity, [26], redundancy=redundancy):
        parity.lose(0)
        result = parity.run(3, windows.PROGRAM, check=False)
        restored = windows.events(result.stdout, "restored")
        assert restored == {0: 5, 1: 2, 2: 2} or "rank 0 are missing" in result.stdout, point
        said += result.stdout
    assert "lost more stores than pmem_copies" in said, "the parity could never be solved"


@pytest.mark.parametrize("redundancy", sample(["parity"], ["parity", "copy"]))
def test_a_killed_open_of_ranks_that_moved_leaves_them_protected(parity, redundancy):
    windows.run(parity, 3, steps=2, alone=3)
    for old, new in [("0", "swap"), ("1", "0"), ("2", "1"), ("swap", "2")]:
        (parity.shm / old).rename(parity.shm / new)
    for point in killed_opens(parity, [80], redundancy=redundancy):
        parity.lose(point % 3)
        assert windows.run(parity, 3) == [5, 2, 2], point


def test_power_cuts_and_then_a_loss(parity):
    """Cuts fall in a rebuild, in the new parity of an open, and in commits."""
    objects = "sparse:a:200000 pair:b:9000"
    run(parity, 4, f"open:s {objects} run:2 close", group=2)
    put_back, chance = save(parity), random.Random(1)
    for point in itertools.count(1, sample(23, 1)):
        put_back()
        lost = chance.randrange(4)
        if point % 2:
            parity.lose(lost)
        cut = run(parity, 4, f"open:s {objects} run:5 close", check=False, flush="cpu",
                  test_power_loss=f"{chance.choice([1, 2])}:{point}")  # fmt: skip
        assert "not of version" not in cut.stdout and "failed" not in cut.stdout, cut
        shutil.rmtree(parity.shm / str(lost), ignore_errors=True)
        returned = max(versions(cut, "committed").values(), default=2)
        assert returned <= restore(parity, 4, objects) <= returned + 1, point
        if cut.returncode == 0:
            break


def test_rebuilt_shards_and_new_parity_outlast_a_power_cut(parity):
    """This seed keeps no line that was not flushed and fenced."""
    objects, cut = "sparse:a:200000 pair:b:9000", {"flush": "cpu", "test_power_loss": 1}
    run(parity, 3, f"open:s {objects} run:2 close")
    for lost, steps in [(0, ""), (1, "run:6")]:
        parity.lose(lost)
        assert "failed" not in run(parity, 3, f"open:s {objects} {steps} close", **cut).stdout
    parity.lose(2)
    assert restore(parity, 3, objects) == 6


def test_stores_on_a_disk(parity):
    """From there, data is packed and never sent from its mapping."""
    parity.hint(path=parity.dir / "%r")
    run(parity, 3, f"open:s {UNEVEN} run:3 close")
    for lost in "01":
        shutil.rmtree(parity.dir / lost)
        assert restore(parity, 3, UNEVEN, redundancy="copy") == 3


def test_a_rebuilt_parity_outlasts_a_power_cut(parity):
    objects = "sparse:a:20000"
    run(parity, 3, f"open:s {objects} run:2 close")
    put_back = save(parity)
    for point in itertools.count(1, sample(3, 1)):
        put_back()
        parity.lose(0)
        cut = run(parity, 3, f"open:s {objects} close", check=False, flush="cpu",
                  test_power_loss=f"1:{point}")  # fmt: skip
        assert "damaged" not in parity.tool("verify", "s", check=False).stderr, point
        if cut.returncode == 0:
            break
    parity.lose(1)
    assert restore(parity, 3, objects) == 2


def test_verify_counts_parity(parity):
    run(parity, 3, f"open:s {OBJECTS} run:2 close")
    parity.lose(1)
    assert "parity" in parity.tool("verify", "s").stdout
    parity.lose(0)
    assert "missing" in parity.tool("verify", "s", check=False).stderr


def test_hints_that_cannot_be_honoured(parity):
    refused(parity, 3, "open:s", "open", "pmem_group of at least 3", copies=2, group=2)
    refused(parity, 2, "open:s", "open", "needs 3 stores", copies=2)
    assert "without pmem_failsafe=log" in run(parity, 1, "open:s drop", failsafe="node").stderr
    assert parity.stored() == []


def test_a_build_without_isal_says_so(cluster):
    steps = "hint:pmem_failsafe:log hint:pmem_redundancy:parity open:s drop"
    if configured("ISAL_LIBS"):
        run(cluster.spread(), 2, steps)
    else:
        refused(cluster.spread(), 2, steps, "open", "ISA-L")


def test_format_2(parity):
    archive = SOURCE / "tests/fixtures/sets-format2.tar.gz"
    subprocess.run(["tar", "-xzf", archive, "--no-same-owner", "-C", parity.shm], check=True)
    parity.lose(0, 2)
    assert restore(parity, 4, "copied:clock:24 pair:grid:9000", namespace="format2", copies=2) == 2
