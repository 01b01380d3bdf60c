"""Fail-safe level 3, through MPI-IO and the tool."""

import os
import shutil
import stat
import time

import pytest
from versions.versions import SCRIPT, WRITER, listing, model, numbers, restored, same, write

from harness import FULL, SOURCE, Cluster


@pytest.mark.parametrize(
    ("ranks", "spread", "form"), [(1, False, "delta"), (3, True, "full"), (3, True, "delta")]
)
def test_each_change_leaves_a_version(cluster, ranks, spread, form):
    if spread:
        cluster.spread()
    began = time.time()
    result = write(cluster, ranks, SCRIPT + " open sync close", checkpoint_format=form, keep="all")
    assert result.stderr == ""
    expected, found = model(SCRIPT), listing(cluster)
    assert [(e["version"], e["bytes"]) for e in found] == [
        (number, len(data)) for number, data in enumerate(expected, 1)
    ]
    assert [e["format"] for e in found] == ["full", form, form, form]
    assert all(began - 1 <= e["time"] <= time.time() + 1 for e in found)
    for number, data in enumerate(expected, 1):
        assert same(restored(cluster, number), data)
    if form == "full":
        assert same((cluster.dir / "f.versions/3.full").read_bytes(), expected[2])
    else:
        assert found[3]["stored"] <= 8192
    assert cluster.tool("verify", "f").stdout.count("is sound") == 4
    assert cluster.stored() == []


@pytest.mark.parametrize("form", ["full", "delta"])
def test_rollback_after_losing_everything(cluster, form):
    hints = {"checkpoint_format": form, "checkpoint_dir": "safe/place", "keep": 3}
    write(cluster.spread(), 2, SCRIPT, **hints)
    expected = model(SCRIPT)
    (cluster.dir / "f").unlink()
    shutil.rmtree(cluster.shm)
    again = "pmem_version=latest open dump:latest close pmem_version=2 open write:5:5:9 close"
    write(cluster, 3, again, **hints)
    assert same((cluster.dir / "latest").read_bytes(), expected[3])
    assert numbers(cluster, **hints) == [3, 4, 5]
    assert same(restored(cluster, 5, **hints), model("write:5:5:9 close", expected[1])[0])
    assert not (cluster.dir / "f.versions").exists()


def test_reading_a_version_leaves_the_file_alone(cluster):
    """With no versions yet, `latest` opens the file as it is."""
    write(cluster.spread(), 2, f"pmem_version=latest {SCRIPT} pmem_version=3 look dump:third close")
    expected = model(SCRIPT)
    assert same((cluster.dir / "third").read_bytes(), expected[2])
    assert same((cluster.dir / "f").read_bytes(), expected[3])
    assert sorted(os.listdir(cluster.dir)) == ["f", "f.versions", "third"]
    assert numbers(cluster) == [3, 4]


def test_versions_of_format_1_are_read_and_built_on(cluster):
    script = "open write:0:900:1 sync size:700 write:800:9:2 sync write:5:5:3 close"
    shutil.copytree(SOURCE / "tests/fixtures/history-1", cluster.dir / "f.versions")
    assert [(e["version"], e["format"]) for e in listing(cluster)] == [(2, "delta"), (3, "delta")]
    assert [restored(cluster, number) for number in (2, 3)] == model(script)[1:]
    more = "pmem_version=latest open write:0:1:4 close"
    write(cluster, 1, more, checkpoint_format="delta")
    assert restored(cluster, 4) == model(f"{script} {more}")[3]


def test_rollback_drops_unsynced_writes(cluster):
    script = "open write:0:9000:1 sync write:0:100:2 hang"
    for way in ("hint", "tool"):
        job = cluster.start(2, WRITER, way, *script.split(), failsafe="checkpoint")
        job.wait_for("hanging")
        job.kill()
    cluster.tool("restore", "tool")
    write(cluster, 2, "open close", file="tool")
    write(cluster, 2, "pmem_version=1 open close", file="hint")
    for way in ("hint", "tool"):
        assert same((cluster.dir / way).read_bytes(), model(script)[0])


def test_recovered_writes_reach_the_next_delta(cluster):
    hints = {"failsafe": "checkpoint", "checkpoint_format": "delta"}
    first, second = "open write:0:3000000:1 sync write:2000000:100:2", "open write:9:9:3 close"
    job = cluster.spread().start(2, WRITER, "f", *first.split(), "hang", **hints)
    job.wait_for("hanging")
    job.kill()
    write(cluster, 2, second, **hints)
    assert same(restored(cluster, numbers(cluster)[-1]), model(f"{first} {second}")[-1])


def test_every_keep_and_prune(cluster):
    script = "open " + " ".join(f"write:{i}:10:{i} sync sync" for i in range(7)) + " close"
    write(cluster, 1, script, checkpoint_every=3, keep="all")
    assert numbers(cluster) == [1, 2, 3]
    assert [restored(cluster, n) for n in (1, 2, 3)] == [model(script)[i] for i in (2, 5, 6)]
    directory = cluster.dir / "f.versions"
    for name in ("4.manifest", "4.full", "notes.txt"):
        (directory / name).write_text("left here")
    assert "kept 2 of 3" in cluster.tool("prune", "f").stdout
    cluster.tool("prune", "f", "--keep", 1)
    assert sorted(os.listdir(directory)) == ["3.full", "3.manifest", "3.ok", "lock", "notes.txt"]
    write(cluster, 1, script)
    assert numbers(cluster) == [9, 10]


@pytest.mark.parametrize("every, count", [("1h", 1), ("0.000000001s", 3)])
def test_a_time_between_versions(cluster, every, count):
    script = "open write:0:10:1 sync sync write:1:10:2 sync write:2:10:3 close"
    write(cluster, 2, script, checkpoint_every=every, keep="all")
    assert len(numbers(cluster)) == count and restored(cluster, count) == model(script)[-1]


def test_files_share_a_checkpoint_directory(cluster):
    for key, name in enumerate(("a/f", "b/f")):
        (cluster.dir / name).parent.mkdir()
        write(cluster, 1, f"open write:0:5:{key} close", file=name, checkpoint_dir="all")
    shutil.rmtree(cluster.dir / "a")
    assert restored(cluster, 1, "a/f", checkpoint_dir="all") == bytes([1, 2, 3, 4, 5])
    assert restored(cluster, 1, "b/f", checkpoint_dir="all") == bytes([2, 3, 4, 5, 6])


def test_a_name_of_255_bytes(cluster):
    for key, name in enumerate(("n" * 255, "n" * 254 + "m")):
        write(cluster, None, f"open write:0:1:{key} close", file=name)
        assert restored(cluster, 1, name) == bytes([key + 1])
    assert cluster.tool("prune", ".", "--keep", 1).stdout == ""


@pytest.mark.parametrize("hints", [{}, {"checkpoint_dir": "apart"}])
def test_prune_clears_what_rotation_leaves(cluster, hints):
    cluster.hint(**hints)
    for name in "kept", "c", "b", "a", "d":
        write(cluster, None, "open write:0:1:1 sync write:0:1:2 close", file=name)
        if name != "kept":
            (cluster.dir / name).unlink()

    def left():
        return sorted(path.name.split(".")[0] for path in cluster.dir.rglob("*.versions"))

    assert cluster.tool("prune", ".", "--older-than", "1h").stdout == ""
    assert cluster.tool("prune", ".").stdout.count("removed") == 2 and left() == ["a", "d", "kept"]
    cluster.tool("prune", ".", "--keep", 1, "--older-than", "0.000001")
    assert left() == ["d", "kept"]
    assert "kept 2 of 2" in cluster.tool("prune", "kept", "--older-than", "1h").stdout
    assert "kept 1 of 2" in cluster.tool("prune", "kept", "--older-than", "0.000001").stdout
    assert cluster.tool("prune", "--older-than", "soon", check=False).returncode == 2


def test_permissions(cluster):
    file, directory = cluster.dir / "f", cluster.dir / "f.versions"
    file.touch()
    file.chmod(0o640)
    write(cluster.spread(), 2, "open write:0:3000000:1 close")
    assert all(path.stat().st_mode & 0o077 == 0 for path in (directory, *directory.iterdir()))
    file.chmod(0o600)
    cluster.tool("restore", "f")
    assert stat.S_IMODE(file.stat().st_mode) == 0o600
    file.unlink()
    cluster.tool("restore", "f")
    assert stat.S_IMODE(file.stat().st_mode) == 0o640


def test_damage_and_absence_are_named(cluster):
    write(cluster.spread(), 2, SCRIPT)
    with open(cluster.dir / "f.versions/4.full", "r+b") as version:
        version.seek(4100000)
        version.write(b"\0")
    for wanted, complaint in (("latest", "4.full is damaged"), (1, "has no version 1")):
        result = write(cluster, 2, f"pmem_version={wanted} open", check=False)
        assert result.stdout.count(complaint) == 2, result
    result = cluster.tool("verify", "f", check=False)
    assert result.returncode == 1
    assert "version 3 is sound" in result.stdout
    assert "version 4 of" in result.stderr
    os.truncate(cluster.dir / "f.versions/4.manifest", 20)
    os.mkfifo(cluster.dir / "pipe")
    for command, complaint in (
        (["restore", "f"], "4.manifest is damaged"),
        (["versions", "f", "--json"], "4.manifest is damaged"),
        (["restore", "f", "--version", 9], "has no version 9"),
        (["restore", "f", "--version", 3, "--to", "pipe"], "not a regular file"),
        (["restore", "other"], "has no versions"),
    ):
        result = cluster.tool(*command, check=False)
        assert result.returncode != 0 and complaint in result.stderr, result
    assert same((cluster.dir / "f").read_bytes(), model(SCRIPT)[3])


def test_a_version_that_cannot_be_made_fails_on_all_ranks(cluster):
    (cluster.dir / "f.versions").write_text("in the way")
    script = "open write:0:3000000:1 sync close"
    result = write(cluster.spread(), 2, script, check=False)
    assert result.stdout.count("sync failed") == 2, result
    assert "f.versions" in result.stdout
    assert same((cluster.dir / "f").read_bytes(), model(script)[0])


def test_two_jobs_take_turns(cluster):
    def script(offset):
        return ["open", *[f"write:{offset}:1000:1", "sync"] * 20, "close"]

    hints = {"failsafe": "checkpoint", "keep": "all"}
    jobs = [
        cluster.start(1, WRITER, "f", *script(i * 1000), path=cluster.shm / str(i), **hints)
        for i in range(2)
    ]
    for job in jobs:
        result = job.wait()
        assert result.stdout == "done\n" * 21, result
    assert numbers(cluster) == list(range(1, 41))
    cluster.tool("verify", "f")


def test_a_kill_at_persist_points_on_two_stores():
    """unit.history_cuts tries every point on one rank, and loses what was not flushed."""
    script = "open write:0:2200000:1 sync write:1048000:1000:2 sync write:9:2000000:3 close"
    hints = {"failsafe": "checkpoint,-node", "checkpoint_format": "delta", "keep": 1}
    expected = model(script)
    for point in range(1, 1000, 1 if FULL else 11):
        with Cluster() as cluster:
            cluster.spread()
            result = write(cluster, 2, script, check=False, test_power_loss=f"1:{point}", **hints)
            found = numbers(cluster)
            assert max(found, default=0) >= result.stdout.count("done"), (point, result)
            for number in found:
                assert same(restored(cluster, number), expected[number - 1]), point
            if result.returncode == 0:
                assert found == [3] and point > 20
                return
    pytest.fail("the run never got through")
