"""Files that change their names, or have several; and hints that pass from one file to the next."""

import json
import os
import shutil
import sys

import pytest
from cache.crashes import MIB, OPEN, assert_no_litter, crash, script, warnings

from harness import FULL


def versions(cluster, name):
    return [at["version"] for at in json.loads(cluster.tool("versions", name, "--json").stdout)]


def restored(cluster, name):
    (cluster.dir / name).unlink()
    cluster.tool("restore", name)
    return (cluster.dir / name).read_bytes()


def test_an_open_file_may_get_other_names(cluster):
    """Its handles agree under all of them, and the last write wins."""
    (cluster.dir / "run").mkdir()
    steps = ["open,0,world,rw,run/a", f"write,0,{MIB}r,9,1"]
    changes = {"run/b": "mv run/a run/b", "run/c": "ln run/b run/c", "moved/b": "mv run moved"}
    for i, (name, command) in enumerate(changes.items(), 1):
        steps += ["barrier", f"0/sh,{command}", "barrier", f"open,{i},world,rw,{name}"]
        steps += [f"read,{i},{MIB}r,9,{i}", f"write,{i},{MIB}r,9,{i + 1}"]
    assert script(cluster.spread(), 2, *steps, *(f"close,{i}" for i in (3, 2, 1, 0))).stderr == ""
    assert sorted(os.listdir(cluster.dir / "moved")) == ["b", "c"]
    assert (cluster.dir / "moved/b").read_bytes() == b"\4" * 9 + bytes(MIB - 9) + b"\4" * 9
    assert_no_litter(cluster)


def test_a_rename_keeps_the_programs_locks(cluster):
    """Closing any descriptor of a file would drop them."""
    (cluster.dir / "old").touch()
    (cluster.dir / "probe.py").write_text("import os\nos.lockf(os.open('new', 2), os.F_TEST, 0)")
    steps = (OPEN, "lock,old", "rename,old,new", f"?sh,{sys.executable} -S probe.py")
    assert "os.lockf" in script(cluster, None, *steps, failsafe="checkpoint").stderr


@pytest.mark.parametrize(
    "hints",
    [{}, {"checkpoint_dir": "kept", "checkpoint_format": "delta", "drain": "background"}],
    ids=["beside", "apart"],
)
def test_versions_follow_a_rename(cluster, hints):
    cluster.hint(failsafe="checkpoint", **hints)
    steps = []
    for byte in (1, 2):
        # Only a full run lets the background drains of the two checkpoints race.
        if steps and hints and not FULL:
            script(cluster, None, *steps)
            steps = []
        steps += ["open,0,world,rw,c.tmp", f"write,0,0,9,{byte}", "close,0", "rename,c.tmp,c"]
    steps += ["open,0,world,rw,a", "write,0,0,9,3", "sync,0", "rename,a,b", "write,0,0,5,4"]
    steps += ["close,0", "open,0,world,rw,d", "sh,ln d e; rm d", "write,0,0,9,5", "close,0"]
    assert script(cluster, None, *steps).stderr == ""

    (cluster.dir / "c").rename(cluster.dir / "unseen")
    result = cluster.tool("restore", "unseen", check=False)
    assert result.returncode == 1 and "if it was renamed from c" in result.stderr
    (cluster.dir / "unseen").rename(cluster.dir / "c")
    assert restored(cluster, "c") == b"\2" * 9 and restored(cluster, "b") == b"\4" * 5 + b"\3" * 4
    assert hints or versions(cluster, "c") == versions(cluster, "b") == [1, 2]
    assert restored(cluster, "e") == b"\5" * 9


def test_versions_of_long_names_and_of_hints_handed_on(cluster):
    names = ["first", "n" * 255, "n" * 254 + "m"]
    steps = []
    for byte, name in enumerate(names, 1):
        steps += [f"open,0,world,rw,{name}", f"write,0,0,9,{byte}", "hand-on,0", "close,0"]
    assert script(cluster, None, *steps, failsafe="checkpoint").stderr == ""
    assert [restored(cluster, name) for name in names] == [b"\1" * 9, b"\2" * 9, b"\3" * 9]

    # A version that was asked for is not asked for again by the next open.
    steps = ["open,0,world,rw,first,pmem_version=1", "write,0,0,9,7", "hand-on,0", "close,0"]
    script(cluster, None, *steps, "open,0,world,rw,first", "read,0,0,9,7", failsafe="checkpoint")


def test_a_job_elsewhere_learns_of_a_crash_under_a_former_name(cluster):
    crash(cluster, None, OPEN, "write,0,0,9,1")
    with open((cluster.dir / "data").rename(cluster.dir / "new"), "ab") as file:
        file.write(b"which hides the rename")
    result = script(cluster, None, "?open,0,world,ro,new", path=cluster.shm / "elsewhere")
    assert "out of reach" in result.stdout


def move_and_crash(cluster, old, new, **hints):
    for name in (old, new):
        (cluster.dir / name).parent.mkdir(exist_ok=True)
    steps = (f"open,0,world,rw,{old}", "0/write,0,0,9,7", f"0/rename,{old},{new}")
    crash(cluster.spread(), 2, *steps, writeback="sync", **hints)


@pytest.mark.parametrize("old", ["tmp/c", "tmp/c.tmp"])
def test_a_loss_is_noticed_after_a_rename_to_another_directory(cluster, old):
    move_and_crash(cluster, old, "c")
    cluster.lose(0, 1)
    steps = ("?open,0,world,ro,c", f"open,0,world,rw,{old}", "close,0", "?open,0,world,ro,c")
    assert script(cluster, None, *steps).stdout.count("is missing") == 2


@pytest.mark.parametrize("unseen", [False, True])
def test_a_replica_follows_its_file_to_another_directory(cluster, unseen):
    move_and_crash(cluster, "tmp/c", "c", failsafe="log")
    cluster.lose(0)
    if unseen:
        (note,) = cluster.dir.glob("tmp/.c.mpipmem/*.left")
        note.unlink()
    assert ("set aside" in cluster.tool("recover", "tmp/c", check=False).stderr) == unseen
    cluster.tool("recover", "c")
    assert (cluster.dir / "c").read_bytes() == b"\7" * 9


def test_a_rename_that_did_not_come_about_loses_nothing(cluster):
    move_and_crash(cluster, "tmp/x", "c")
    draft = (cluster.dir / "c").rename(cluster.dir / "tmp/x")
    (cluster.dir / "c").write_bytes(b"old")
    assert warnings(cluster.tool("recover", "c")) == []
    assert (draft.read_bytes(), (cluster.dir / "c").read_bytes()) == (b"\7" * 9, b"old")
    assert_no_litter(cluster)


def test_a_copy_of_a_renamed_file_leaves_the_original_alone(cluster):
    move_and_crash(cluster, "tmp/x", "out/c")
    shutil.copytree(cluster.dir / "out", cluster.dir / "copy")
    assert "is a copy" in cluster.tool("recover", "copy/c", check=False).stderr
    cluster.tool("recover", "out/c")
    assert (cluster.dir / "out/c").read_bytes() == b"\7" * 9
    assert list(cluster.dir.glob("*/.*")) == []


def test_deleting_a_file_spares_the_data_of_one_that_had_its_name(cluster):
    crash(cluster, None, OPEN, "write,0,0,9,7", writeback="sync")
    (cluster.dir / "old").mkdir()
    moved = (cluster.dir / "data").rename(cluster.dir / "old/data")
    (cluster.dir / "data").touch()
    assert "set aside" in script(cluster, None, "delete,data").stderr
    cluster.tool("recover", moved)
    assert moved.read_bytes() == b"\7" * 9


def test_a_rename_to_where_no_marker_can_be_made_warns(cluster):
    (cluster.dir / "out").mkdir()
    (cluster.dir / "out/.c.mpipmem").write_text("in the way")
    result = script(cluster, None, OPEN, "write,0,0,9,7", "rename,data,out/c", "close,0")
    assert "cannot create a marker beside" in result.stderr
