"""Stores and targets that are full or cannot be written to."""

import contextlib
import os
import subprocess

import pytest
from cache.crashes import MIB, OPEN, assert_no_litter, crash, script, start_script
from cache.mounts import small_mount

from harness import BUILD


def fill(path):
    with open(path, "wb", buffering=0) as file, contextlib.suppress(OSError):
        while True:
            file.write(bytes(4096))


@pytest.mark.parametrize("size, levels", [("2m", "node"), ("12m", "node"), ("12m", "log")])
def test_a_store_smaller_than_the_file(cluster, size, levels):
    writes = [f"{i % 2}/write,0,{i * MIB // 4},{MIB // 4},{i}" for i in range(80)]
    with small_mount(cluster.shm / "small", size):
        options = {"path": cluster.shm / "small/%r", "cache_size": "1G", "log_size": "1G"}
        crash(cluster, 2, OPEN, *writes, failsafe=levels, **options)
        cluster.tool("recover", "data", **options)
    assert (cluster.dir / "data").read_bytes() == b"".join(
        bytes([i]) * (MIB // 4) for i in range(80)
    )


def test_a_store_that_others_fill(cluster):
    with small_mount(cluster.shm / "small", "16m"):
        cluster.env["MPIPMEM_PATH"] = str(cluster.shm / "small/store")
        steps = [
            OPEN,
            "write,0,0,10,1",
            "pause,go",
            f"write,0,10,{8 * MIB},2",
            f"?write,0,0,{MIB},3",
        ]
        job = start_script(cluster, 1, *steps, "?open,1,world,rw,other", "close,0")
        job.wait_for("paused")
        fill(cluster.shm / "small/ballast")
        (cluster.dir / "go").touch()
        result = job.wait()
        assert result.returncode == 0 and "error" not in result.stdout, result
        assert (cluster.dir / "data").read_bytes() == b"\3" * MIB + b"\2" * (7 * MIB + 10)


def test_pmem_cache_size_bounds_all_files_together(cluster):
    steps = [f"open,{i},world,rw,file{i}" for i in range(3)]
    steps += [f"write,{i},0,{8 * MIB},{i + 1}" for i in range(3)]
    job = start_script(cluster, 1, *steps, "pause,go", cache_size="4M", writeback="sync")
    job.wait_for("paused")
    assert 4 * MIB < sum(path.stat().st_blocks * 512 for path in cluster.stored()) < 5 * MIB
    (cluster.dir / "go").touch()
    assert job.wait().returncode == 0
    assert all(
        (cluster.dir / f"file{i}").read_bytes() == bytes([i + 1]) * (8 * MIB) for i in range(3)
    )


def test_clean_leftovers_give_way_and_unsynced_ones_stay(cluster):
    (cluster.dir / "input").write_bytes(b"\7" * (3 * MIB))
    crash(cluster, 1, "open,1,world,ro,input", f"read,1,0,{3 * MIB},7", OPEN, "write,0,0,10,1")
    assert [line.split()[2] for line in sorted(cluster.tool("ls").stdout.splitlines()[1:])] == [
        "clean",
        "crashed",
    ]
    # A job that started in the same directory would recover the file.
    (cluster.dir / "other").mkdir()
    elsewhere = ("sh", "-c", 'cd other && exec "$@"', "sh", BUILD / "tests/cache/script")
    steps = ("open,0,world,rw,big", *(f"write,0,{i * MIB},{MIB},2" for i in range(3)), "close,0")
    cluster.run(1, *elsewhere, *steps, cache_size="4M")
    cluster.tool("prune")
    (row,) = cluster.tool("ls").stdout.splitlines()[1:]
    assert row.split() == [
        "file",
        "10",
        "crashed",
        str(cluster.shm / "store"),
        str(cluster.dir / "data"),
    ]


def test_a_full_or_read_only_target_loses_nothing(cluster):
    with small_mount(cluster.dir / "target", "1m") as remount:
        steps = ["open,0,world,rw,target/data", *(f"0/write,0,{i * MIB},{MIB},1" for i in range(3))]
        steps += ["?sync,0"]
        result = script(cluster.spread(), 2, *steps, f"read,0,0,{3 * MIB},1", "?close,0")
        assert result.stdout.count("No space left") == 4 and "mpipmem recover" in result.stdout
        assert cluster.tool("recover", "target/data", check=False).returncode == 1

        remount("size=8m,ro")
        assert "Read-only" in script(cluster, 1, "?open,0,world,ro,target/data").stdout
        remount("rw")
        script(cluster, 1, "open,0,world,ro,target/data", f"read,0,0,{3 * MIB},1", "close,0")
        assert os.listdir(cluster.dir / "target") == ["data"]
        assert_no_litter(cluster)


def test_a_given_store_that_cannot_be_used_is_an_error(cluster):
    (cluster.shm / "real").mkdir()
    (cluster.shm / "link").symlink_to("real")
    for path in (cluster.shm / "link", "/proc/nowhere"):
        result = script(cluster, 2, "?" + OPEN, path=path)
        (line,) = result.stderr.splitlines()
        assert "pmem_path" in line and str(path) in line and result.stdout.count("error:") == 2
    assert os.listdir(cluster.shm / "real") == []


def test_a_default_store_that_cannot_be_used_is_a_warning(cluster):
    del cluster.env["MPIPMEM_PATH"]
    if subprocess.run(["unshare", "--mount", "true"], capture_output=True).returncode:
        pytest.skip("cannot make a mount namespace")
    private = f'mount -t tmpfs tmpfs /dev/shm && touch /dev/shm/mpipmem-{os.geteuid()} && exec "$@"'
    program = BUILD / "tests/cache/script"
    steps = (OPEN, "write,0,0,9,1", "info,0,pmem_cache", "close,0", OPEN, "read,0,0,9,1", "close,0")
    result = cluster.run(None, "unshare", "--mount", "sh", "-c", private, "sh", program, *steps)
    assert result.stdout == "pmem_cache=disable\n" and len(result.stderr.splitlines()) == 1


def losing_disk(cluster):
    cluster.env["LD_PRELOAD"] += f":{BUILD}/tests/cache/.libs/liblosing.so"
    (cluster.dir / "losing").touch()
    return cluster


def test_a_flush_that_fails_leaves_the_data_to_the_next_sync(cluster):
    result = script(losing_disk(cluster), 1, OPEN, "write,0,0,9,1", "?sync,0", "sync,0", "close,0")
    assert "error:" in result.stdout and (cluster.dir / "data").read_bytes() == b"\1" * 9


def test_a_flush_that_fails_after_blocks_became_clean_fails_every_later_sync(cluster):
    steps = (OPEN, f"write,0,0,{8 * MIB},1", "?sync,0", "?sync,0", "?close,0")
    errors = script(losing_disk(cluster), 1, *steps, cache_size="1M").stdout.splitlines()
    assert len(errors) == 3 and all("may be lost" in error for error in errors[1:])
