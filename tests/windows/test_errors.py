"""Each mistake or mishap gives every rank an error that names it, and harms no version."""

import random
import shutil
import subprocess

import pytest
from windows.driver import PROGRAM, events, refusal, run

from harness import sample


def test_another_shape_under_an_old_name(cluster):
    run(cluster, steps=3, pmem_keep="all")
    assert "40000 bytes in version 3, not 50000" in refusal(cluster, size="40000,50000")
    assert "not 0" in refusal(cluster, size=0, pmem_version=1)
    assert "rank count is 2, not 3" in refusal(cluster, 3)
    assert "rank count is 2, not 1" in refusal(cluster, 1)
    assert "not 19500" in cluster.run(2, PROGRAM, "flavor=dynamic", check=False).stdout
    assert run(cluster) == [3, 3]


def test_a_name_in_use(cluster):
    job = cluster.start(1, PROGRAM, "steps=2", "end=hold")
    job.wait_for("persisted 0 2")
    assert "in use" in refusal(cluster, pmem_version="none")
    job.kill()
    assert run(cluster, 1) == [2]


def test_names(cluster):
    assert "no slash" in refusal(cluster, pmem_name="../w")
    assert "255 bytes" in refusal(cluster, pmem_name="n" * 256)
    assert not cluster.stored()
    for name in ["..", 'a "b"\n%r *', "é" * 127]:
        assert run(cluster, 1, pmem_name=name, steps=1) == [0]
        assert run(cluster, 1, pmem_name=name) == [1]


def test_a_missing_store(cluster):
    cluster.spread()
    run(cluster, sync="wait", steps=2)
    (cluster.shm / "1").rename(cluster.shm / "away")
    assert "rank 1 are missing" in refusal(cluster)
    shutil.rmtree(cluster.shm / "1")
    (cluster.shm / "away").rename(cluster.shm / "1")
    assert run(cluster) == [2, 2]


def test_a_store_that_missed_a_run_is_not_believed(cluster):
    cluster.spread()
    run(cluster, sync="wait", steps=2)
    shutil.copytree(cluster.shm / "1", cluster.shm / "old")
    run(cluster, sync="wait", steps=2)
    cluster.lose(1)
    (cluster.shm / "old").rename(cluster.shm / "1")
    assert "rank 1 are missing" in refusal(cluster)


def test_a_store_that_cannot_be_made(cluster):
    (cluster.dir / "file").touch()
    assert "pmem_path cannot be" in refusal(cluster, pmem_path=cluster.dir / "file/store")


@pytest.fixture
def small(cluster):
    """A file system of 1 MiB."""
    path = cluster.shm / "1"
    path.mkdir()
    mount = ["mount", "-t", "tmpfs", "-o", "size=1m", "tmpfs", path]
    if subprocess.run(mount, capture_output=True).returncode != 0:
        pytest.skip("may not mount a small tmpfs")
    yield path
    subprocess.run(["umount", "-l", path], check=True)


def test_a_full_store(cluster, small):
    cluster.spread()
    assert "store is full" in refusal(cluster, size=600000)
    assert not cluster.stored()
    assert "store is full" in refusal(cluster, size=300000, steps=9, pmem_keep="all")
    assert run(cluster, size=300000) == [3, 3]


def test_damage_gives_right_data_or_a_named_error(cluster):
    run(cluster, 1, steps=3, size=9000)
    saved = cluster.dir / "saved"
    shutil.copytree(cluster.shm, saved)
    chance = random.Random(1)
    harms = ["flip", "shorten"] + sample([], ["delete", "empty", "zero"] + ["flip"] * 20)
    refused = set()
    for path in [path for path in cluster.stored() if path.stat().st_size]:
        for harm in harms:
            shutil.rmtree(cluster.shm)
            shutil.copytree(saved, cluster.shm)
            data = bytearray(path.read_bytes())
            used = len(data.rstrip(b"\0"))
            data[chance.randrange(used)] ^= (harm == "flip") << chance.randrange(8)
            size = {"shorten": chance.randrange(used), "empty": 0}.get(harm, len(data))
            path.write_bytes(bytes(size) if harm == "zero" else data[:size])
            if harm == "delete":
                path.unlink()
            result = cluster.run(1, PROGRAM, "size=9000", check=False)
            if result.returncode == 0:
                assert events(result.stdout, "restored") == {0: 3}
            else:
                assert result.returncode == 3 and "damaged" in result.stdout, str(result)
                refused.add(path.name.split(".")[0])
    assert refused == {"head", "index", "data"}


def test_an_older_version_outlives_a_damaged_one(cluster):
    run(cluster, steps=2, pmem_keep=2)
    newest = max(cluster.shm.glob("store/sets/*/1/data.*"), key=lambda path: path.read_bytes()[0])
    newest.write_bytes(b"x" + newest.read_bytes()[1:])
    assert "version 2 is damaged" in refusal(cluster)
    assert run(cluster, pmem_version=1) == [1, 1]
