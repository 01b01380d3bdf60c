"""What the cache's tests share: the scripted program, and a seeded writer that crashes."""

import os
import random
import re
import shutil
import time

from harness import wait_until

MIB = 1 << 20
OPEN = "open,0,world,rw,data"


def script(cluster, ranks, *steps, **options):
    """Runs tests/cache/script, whose source lists the steps."""
    return cluster.run(ranks, "tests/cache/script", *steps, **options)


def start_script(cluster, ranks, *steps, **options):
    return cluster.start(ranks, "tests/cache/script", *steps, **options)


def crash(cluster, ranks, *steps, **options):
    """Takes the steps, and then kills every rank."""
    job = start_script(cluster, ranks, *steps, "pause,never", **options)
    job.wait_for("paused never")
    job.kill()


def warnings(result):
    """What a run has printed, beside the line that tells of a complete recovery."""
    lines = result.stderr.splitlines()
    return [line for line in lines if not re.search(r": recovered \d+ bytes that a crashed", line)]


def assert_only_killed(result):
    """No check has failed, but for a call that found a dead rank's change half done."""
    said = result.stdout + result.stderr
    assert "failed:" not in result.stderr or "it changed the cache" in said, result


def flip_runs(path, run):
    """Damages every stretch of a file that starts with these bytes."""
    for found in re.finditer(re.escape(run) + b"+", path.read_bytes()):
        flip(path, found.start() + len(run) // 2)


def assert_no_litter(cluster):
    assert cluster.stored() == [], cluster.stored()
    assert [path for path in cluster.shm.glob("*/*")] == []
    assert [path for path in cluster.dir.iterdir() if path.name.startswith(".")] == []


def flip(path, offset):
    with open(path, "r+b") as file:
        byte = os.pread(file.fileno(), 1, offset)
        os.pwrite(file.fileno(), bytes([byte[0] ^ 0x55]), offset)


def let_minutes_pass(cluster):
    """As they do in a reboot. A marker that a cut has emptied counts as a live job's while new."""
    for marker in cluster.dir.glob(".*.mpipmem/*"):
        os.utime(marker, (time.time() - 300,) * 2)


class Scribe:
    """One run of tests/cache/scribe on the file `data`, from a clean slate."""

    def __init__(self, cluster, ranks, seed, slab=3 * MIB // 2, **options):
        self.cluster, self.ranks, self.seed, self.slab = cluster, ranks, seed, slab
        self.options = options
        self.random = random.Random(seed)
        for path in [*cluster.dir.iterdir(), *cluster.shm.iterdir()]:
            shutil.rmtree(path) if path.is_dir() else path.unlink()
        if seed % 2:
            for name in ("before", "data"):
                (cluster.dir / name).write_bytes(b"\xf0\xf1\xf2" * (slab * (ranks or 1) // 4))

    def start(self, rounds, **more):
        arguments = ("write", "data", self.seed, rounds, self.slab)
        options = {**self.options, **more}
        return self.cluster.start(self.ranks, "tests/cache/scribe", *arguments, **options)

    def steps(self):
        """How many steps rank 0 has finished."""
        return int.from_bytes((self.cluster.dir / "steps").read_bytes()[:8], "little")

    def start_and_let_run(self, **more):
        job = self.start(10**9, **more)
        job.wait_for("writing")
        goal = self.random.randrange(100)
        wait_until(lambda: self.steps() >= goal or job.process.poll() is not None, "progress")
        time.sleep(self.random.random() / 200)
        assert job.process.poll() is None, job.wait()
        return job

    def kill_at_random(self, **more):
        """Kills one rank, which takes the job with it, or all at once."""
        job = self.start_and_let_run(**more)
        job.kill([self.random.randrange(self.ranks)] if self.random.random() < 0.3 else None)

    def cut_power(self, rounds, point):
        """Returns whether the run had that many persist points."""
        result = self.start(rounds, test_power_loss=f"{self.seed + point}:{point}").wait()
        assert_only_killed(result)
        let_minutes_pass(self.cluster)
        return result.returncode != 0

    def check(self, in_flight="whole", check=True):
        arguments = ("check", "data", self.seed, self.ranks or 1, self.slab, in_flight)
        return self.cluster.run(None, "tests/cache/scribe", *arguments, check=check).returncode == 0
