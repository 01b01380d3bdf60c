"""The tool on whole jobs: several names, directories, listings, and what it removes."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from cache.crashes import MIB, OPEN, assert_no_litter, crash, script, start_script
from cache.hosts import separate_hosts
from project.terminal import HASTE, on_a_terminal
from state.script import OBJECTS, run

from harness import BUILD, is_open_mpi

DATA = b"\1" * 9
CAP_DAC_READ_SEARCH = 1 << 2


def crash_with(cluster, *names, ranks=None, **hints):
    """Leaves these files empty, with DATA in the stores."""
    steps = []
    for handle, name in enumerate(names):
        (cluster.dir / name).parent.mkdir(parents=True, exist_ok=True)
        steps += [f"open,{handle},world,rw,{name}", f"0/write,{handle},0,9,1"]
    crash(cluster, ranks, *steps, **hints)


def whole(cluster):
    files = (path for path in cluster.dir.rglob("*") if path.is_file())
    return sorted(str(path.relative_to(cluster.dir)) for path in files if path.read_bytes() == DATA)


def rows(cluster, ranks=None):
    return json.loads(cluster.run(ranks, "mpipmem", "ls", "--json").stdout)


def names(cluster, top=None):
    return sorted({row["name"].removeprefix(f"{top or cluster.dir}/") for row in rows(cluster)})


@pytest.mark.parametrize("ranks", [None, 2])
def test_recover_takes_names_and_directories(cluster, ranks):
    def recover(*targets):
        output = cluster.run(ranks, "mpipmem", "recover", *targets).stdout
        return output.replace(f"{cluster.dir}/", "").splitlines()

    crash_with(cluster.spread(), "a", "b", "run/c", "run/deep/d", "run2/e", ranks=2)
    (cluster.dir / "run/up").symlink_to("..")
    first = ["a", "run/c", "run/deep/d"]
    assert recover("a", "run") == [f"{name}: recovered 9 bytes" for name in first]
    assert whole(cluster) == first
    assert recover("run/") == ["run/: nothing to recover"]
    assert recover("--all") == ["b: recovered 9 bytes", "run2/e: recovered 9 bytes"]
    assert len(whole(cluster)) == 5
    assert_no_litter(cluster)


def test_each_host_recovers_its_own_files(cluster):
    """Without a manager no rank could do it for another, though rank 0 finds all the markers."""
    with separate_hosts(cluster, 2):
        crash(cluster, 2, "0/open,0,self,rw,a", "1/open,0,self,rw,b", "write,0,0,9,1")
        cluster.run(2, "mpipmem", "recover", ".", threads="disable")
    assert whole(cluster) == ["a", "b"]


def test_a_directory_with_data_out_of_reach_fails_and_the_rest_is_recovered(cluster):
    crash_with(cluster, "run/lost")
    cluster.lose("store")
    crash_with(cluster, "run/near", "other")
    result = cluster.tool("recover", "run", "other", check=False)
    assert result.returncode == 1 and "run/lost is missing" in result.stderr
    assert "nothing to recover" not in result.stdout and whole(cluster) == ["other", "run/near"]
    cluster.tool("rm", "run")
    cluster.tool("recover", "run")


def test_a_name_that_is_nowhere_is_said_to_be_and_is_no_failure(cluster):
    (cluster.dir / "sound").touch()
    result = cluster.tool("recover", "typo", "sound")
    assert result.stdout == "typo: nothing to recover\nsound: nothing to recover\n"
    assert re.fullmatch("mpipmem: typo does not exist, and has no cached data.*\n", result.stderr)


def test_a_running_jobs_files_are_left_alone(cluster):
    crash_with(cluster, "run/dead")
    steps = ("open,0,world,rw,run/live", "write,0,0,9,1", "pause,go", "close,0")
    shutil.move(cluster.shm / "store", cluster.shm / "0")
    job = start_script(cluster.spread(), None, *steps, path=cluster.shm / "1")
    job.wait_for("paused go")
    assert "live is open in a job" in cluster.tool("recover", "run").stderr
    assert cluster.tool("recover", "--all").stderr == ""
    assert cluster.tool("rm", "run", check=False).returncode == 1
    assert [(row["state"], row["open"]) for row in rows(cluster)] == [("open", True)]
    (cluster.dir / "go").touch()
    assert job.wait().returncode == 0 and whole(cluster) == ["run/dead", "run/live"]


@pytest.mark.parametrize("ranks", [None, 2])
def test_rm_takes_names_and_directories_even_deleted_ones(cluster, ranks):
    crash_with(cluster, "a", "run/b", "run2/c", "gone/d")
    shutil.rmtree(cluster.dir / "gone")
    result = cluster.run(ranks, "mpipmem", "rm", "typo", "a", "run", "gone", check=False)
    assert result.returncode == 1 and "nothing is kept of typo" in result.stderr
    assert result.stdout.replace(f"{cluster.dir}/", "").splitlines() == [
        f"{name}: removed its cached data, with 9 unsynced bytes"
        for name in ("a", "run/b", "gone/d")
    ]
    assert names(cluster) == ["run2/c"] and (cluster.dir / "run/b").exists()


def test_rm_of_a_state_spares_a_directory_of_that_name_and_names_the_versions(cluster):
    steps = f"open:s {OBJECTS} run:1 close open:s {OBJECTS} run:2 close"
    run(cluster, None, steps, failsafe="checkpoint", keep="all")
    crash_with(cluster, "s/data")
    removed = re.compile(r"versions\S*: state s: removed version (\d+)")
    assert removed.findall(cluster.tool("prune", "s", "--keep", 1).stdout) == ["1"]
    assert removed.findall(cluster.tool("rm", "s").stdout) == ["2"]
    assert names(cluster) == ["s/data"]


@pytest.fixture(params=["searched", "asked"])
def top(request, cluster):
    """A directory in which prune can tell a deleted file from a moved one."""
    if request.param == "searched":
        (cluster.shm / "files").mkdir()
        return cluster.shm / "files"
    system = subprocess.check_output(["stat", "-fc", "%T", cluster.dir], text=True)
    capabilities = re.search(r"CapEff:\s*(\w+)", Path("/proc/self/status").read_text())[1]
    if not system.startswith("ext") or not int(capabilities, 16) & CAP_DAC_READ_SEARCH:
        pytest.skip("only root can open an inode, and only on ext4")
    return cluster.dir


def test_prune_names_what_goes_and_spares_what_may_be_wanted(cluster, top):
    spared = ["aside", "kept", "moved", "remade/data", "run/data"]
    crash_with(cluster, *(top / name for name in [*spared, "deleted", "replaced", "gone/data"]))
    for name in "run", "remade":
        (top / name).rename(top / f"{name}.old")
    (top / "remade").mkdir()
    for name in "moved", "aside":
        (top / name).rename(top / "run.old" / name)
    assert "set aside" in cluster.tool("recover", top / "aside", check=False).stderr
    (top / "deleted").unlink()
    (top / "new").write_text("new")
    (top / "new").rename(top / "replaced")
    shutil.rmtree(top / "gone")
    assert cluster.tool("prune", "--older-than", "1h").stdout == ""

    result = cluster.tool("prune")
    gone = re.findall(r"(\w+): removed .* 9 unsynced bytes: .* deleted or replaced", result.stdout)
    assert sorted(gone) == ["deleted", "replaced"] and "gone/data keeps" in result.stderr
    assert re.search("moved keeps .* has been moved.*`mpipmem recover`", result.stderr)
    assert "its directory is gone" in cluster.tool("prune", "--older-than", "0.000001").stdout
    assert names(cluster, top) == spared
    now = ["kept", "run.old/aside", "run.old/moved", "run.old/data", "remade.old/data"]
    cluster.tool("recover", *(top / name for name in now))
    assert [(top / name).read_bytes() for name in now] == [DATA] * len(now)


def test_prune_keeps_what_it_cannot_be_sure_of_unless_forced(cluster):
    """The empty directory is what a file system that is not mounted leaves."""
    crash_with(cluster, "kept", "mount/data")
    shutil.rmtree(cluster.dir / "mount")
    (cluster.dir / "mount").mkdir()
    result = cluster.tool("prune", "--older-than", "0.000001")
    assert re.search("data keeps .* may only have been moved.*prune --force", result.stderr)
    assert cluster.tool("prune", "kept", "--force", check=False).returncode == 2
    assert names(cluster) == ["kept", "mount/data"]
    assert "mount/data: removed" in cluster.tool("prune", "--force").stdout
    assert names(cluster) == ["kept"]


@pytest.mark.parametrize("by_hint", [False, True])
def test_restore_spares_the_data_of_a_file_that_was_moved_out_of_the_way(cluster, by_hint):
    steps = (OPEN, "write,0,0,5,2", "close,0", OPEN, "write,0,0,9,1")
    crash(cluster, None, *steps, failsafe="checkpoint")
    (cluster.dir / "saved").mkdir()
    (cluster.dir / "data").rename(cluster.dir / "saved/data")
    if by_hint:
        assert "set aside" in script(cluster, 2, OPEN + ",pmem_version=latest", "close,0").stderr
    else:
        assert "set aside" in cluster.tool("restore", "data").stderr
    cluster.tool("recover", "saved/data")
    assert whole(cluster) == ["saved/data"] and (cluster.dir / "data").read_bytes() == b"\2" * 5


def test_ls_gives_json_and_ages_and_info_the_use(cluster):
    def used():
        return sum(map(float, re.findall(r"used: (\S+) MiB", cluster.tool("info").stdout)))

    assert rows(cluster.spread()) == [] and used() == 0
    run(cluster, None, f"open:s {OBJECTS} run:3 close")
    name = 'a "b"\n\\'
    crash(cluster, None, f"open,0,world,rw,{name}", f"write,0,0,{2 * MIB},1", writeback="sync")
    file, state = rows(cluster)
    assert (file["kind"], file["state"], file["unsynced"]) == ("file", "crashed", 2 * MIB)
    assert (file["name"], file["store"]) == (f"{cluster.dir}/{name}", f"{cluster.shm}/0")
    assert (state["kind"], state["name"], state["version"], state["ranks"]) == ("state", "s", 3, 1)
    assert all(row["time"] > 0 and row["age"] >= 0 for row in (file, state))
    assert [row["name"] for row in rows(cluster, 2)] == [file["name"], "s"]
    blocks = sum(path.stat().st_blocks for path in cluster.stored())
    assert used() == pytest.approx(blocks * 512 / MIB, abs=0.06) and used() > 2

    # A pipe keeps the columns of the first release.
    assert cluster.tool("ls").stdout.split()[:5] == ["KIND", "UNSYNCED", "STATE", "STORE", "NAME"]
    for table in cluster.tool("ls", "--ages").stdout, on_a_terminal(cluster, "ls"):
        assert re.match(r"KIND +UNSYNCED +STATE +AGE +STORE.*\nfile +\d+ +crashed +\d+[sm] ", table)


def test_a_long_recovery_shows_its_progress_on_a_terminal(cluster):
    crash(cluster, None, OPEN, f"write,0,0,{8 * MIB},1", writeback="sync")
    screen = on_a_terminal(cluster, "recover", ".", env=HASTE)
    assert re.search(r"\rrecovering file 1 of 1: [\d.]+ MiB written\x1b\[K", screen)
    assert screen.endswith(f"\r\x1b[K{cluster.dir}/data: recovered {8 * MIB} bytes\r\n")


def test_the_tool_that_a_rank_starts_without_its_descriptors_works_alone(cluster):
    """As Python's subprocess does. The command line ends as the tool's, like that of a prefix."""
    call = "import subprocess, sys; subprocess.run(sys.argv[1:], check=True)"
    python = (sys.executable, "-S", "-c", call)
    if is_open_mpi():
        pytest.skip("Open MPI hands a rank no descriptor")
    assert cluster.run(2, *python, BUILD / "mpipmem", "info").stdout.count("medium:") == 2


def test_the_tool_that_a_rank_leaves_in_the_background_works_alone(cluster):
    """It starts once its parent has gone, and before the rank's MPI_Init."""
    orphan = f"(read _ <gate; exec {BUILD}/mpipmem info >told) &"
    wrapper = f"mkfifo gate told; sh -c '{orphan}'; echo >gate; cat told; exec \"$@\""
    result = cluster.run(1, "sh", "-c", wrapper, "sh", BUILD / "tests/cache/script", "barrier")
    assert "medium:" in result.stdout
