"""Seeded histories of one file, held against the rules of docs/recovery.md.

Each round is a job that crashes, a few events, and a restart. `MPIPMEM_TEST_SEEDS=FIRST:END` picks
the seeds of a long run.
"""

import os
import random
import shutil

import pytest
from cache.crashes import warnings

from harness import BUILD, sample

SEEDS = range(*map(int, os.environ.get("MPIPMEM_TEST_SEEDS", f"0:{sample(2, 60)}").split(":")))
ROUNDS = 4

# All writes are of whole cells, which recovery's sample covers. Each rank has blocks of its own.
CELL = 200
CELLS = [[rank * (1 << 17) + i * 30_000 for i in range(4)] for rank in range(2)]
SIZE = CELLS[1][2]


def overlaid(content, writes):
    result = bytearray(content)
    for offset, byte in writes.items():
        result.extend(bytes(max(offset - len(result), 0)))
        result[offset : offset + CELL] = bytes([byte]) * CELL
    return bytes(result)


def cell_of(content, offset):
    return content[offset : offset + CELL].ljust(CELL, b"\0")


class History:
    """The file is `path`. The other attributes tell what has happened since the last crash."""

    def __init__(self, cluster, seed):
        self.cluster = cluster.spread().hint(writeback="sync")
        self.random = random.Random(seed)
        self.told = []
        self.count = 0
        self.path = cluster.dir / "run/data"
        self.path.parent.mkdir()
        self.path.write_bytes(b"\xff" * self.random.choice([0, SIZE, SIZE]))

    def fresh(self):
        """A number that no write or name has had."""
        self.count += 1
        return self.count

    def start(self, ranks, *steps, file=None, **hints):
        """In the file's directory, MPI_Init may recover it. Elsewhere, the open has to."""
        path = file or self.path
        where = self.cluster.dir / f"job{self.fresh()}"
        where.mkdir()
        where = self.random.choice([where, path.parent])
        self.told.append((ranks, where, path, steps, hints))
        command = ("env", "-C", where, BUILD / "tests/cache/script", f"open,0,world,rw,{path}")
        return self.cluster.start(ranks, *command, *steps, **hints)

    def choose_writes(self):
        cells = self.random.sample(CELLS[0] + CELLS[1], self.random.randint(1, 4))
        writes = {offset: self.fresh() for offset in cells}
        return writes, [f"{int(at in CELLS[1])}/write,0,{at},{CELL},{writes[at]}" for at in writes]

    def crash(self):
        before = self.path.read_bytes()
        self.synced, steps = self.choose_writes() if self.random.random() < 0.5 else ({}, [])
        self.unsynced, later = self.choose_writes()
        self.copies = self.random.randrange(2)
        steps = (*steps, "sync,0", "barrier", *later, "pause,never")
        job = self.start(2, *steps, failsafe="log" if self.copies else "node")
        job.wait_for("paused never")
        # This job may be the first to reach a store whose data was given up.
        assert all("set aside" in line for line in job.kill().stderr.splitlines())
        assert self.path.read_bytes() == overlaid(before, self.synced)
        self.name = self.path.name
        self.lost = set()
        self.changed = {}  # by others: cells, and their bytes
        self.replaced = self.given_up = self.cut = self.begun = False

    # ---- Events ----

    def kill_a_recovery(self):
        before, point = self.path.read_bytes(), self.random.randint(1, 25)
        self.told.append(point)
        with self.cluster.disk.stays_on():
            self.cluster.tool("recover", self.path, check=False, test_power_loss=f"1:{point}")
        after, applied = self.path.read_bytes(), overlaid(before, self.unsynced)
        assert after == before or not self.file_must_win(before)
        for offset in CELLS[0] + CELLS[1]:
            assert cell_of(after, offset) in (cell_of(before, offset), cell_of(applied, offset))
        self.begun = True

    def lose_a_store(self):
        self.lost.add(store := self.random.randrange(2))
        self.told.append(store)
        shutil.rmtree(self.cluster.shm / str(store), ignore_errors=True)

    def run_a_job_elsewhere(self):
        """It reaches none of the stores, so it may go on only if it is told to."""
        before, elsewhere = self.path.read_bytes(), self.cluster.shm / "elsewhere"
        writes, steps = self.choose_writes()
        steps = [step[2:] for step in steps] + ["close,0"]
        policy = self.random.choice(["strict", "discard"])
        result = self.start(1, *steps, recover=policy, path=elsewhere).wait()
        if result.returncode:
            assert policy == "strict" and "out of reach" in result.stdout, result
            assert self.path.read_bytes() == before
            return
        assert self.path.read_bytes() == overlaid(before, writes)
        if not (self.begun or self.replaced or self.given_up):
            assert policy == "discard" and "out of reach" in result.stderr, result
        self.changed.update(writes)
        self.given_up |= bool(result.stderr)

    def write_by_posix(self):
        offset, byte = self.random.choice(CELLS[0] + CELLS[1]), self.fresh()
        self.told.append(offset)
        with open(self.path, "r+b") as file:
            os.pwrite(file.fileno(), bytes([byte]) * CELL, offset)
        self.changed[offset] = byte

    def truncate(self):
        size = self.random.choice([0, CELLS[0][2], CELLS[1][1]])
        self.told.append(size)
        os.truncate(self.path, size)
        self.cut = True

    def copy_over(self):
        self.path.write_bytes(bytes([byte := self.fresh()]) * (CELLS[1][3] + CELL))
        self.changed = dict.fromkeys(CELLS[0] + CELLS[1], byte)

    def replace(self):
        shutil.copy2(self.path, copy := self.path.with_name("copy"))
        for name in self.path.parent.iterdir():
            if name.samefile(self.path) and name != self.path:
                name.unlink()
        copy.rename(self.path)
        self.replaced = True

    def touch(self):
        self.path.touch()
        self.path.chmod(0o640)

    def rename(self):
        self.path = self.path.rename(self.path.with_name(f"data{self.fresh()}"))

    def link(self):
        os.link(self.path, other := self.path.with_name(f"link{self.fresh()}"))
        self.path = other

    def rename_the_directory(self):
        self.path = (
            self.path.parent.rename(self.cluster.dir / f"run{self.fresh()}") / self.path.name
        )

    def open_a_copy_of_the_directory(self):
        copy = shutil.copytree(self.path.parent, self.cluster.dir / f"copy{self.fresh()}")
        before, marked = (
            self.path.read_bytes(),
            any(copy.glob(f".{self.path.name}.mpipmem/*.dirty")),
        )
        result = self.start(1, "close,0", file=copy / self.path.name).wait()
        assert result.returncode == 0 and result.stderr.count("is a copy of") == marked, result
        assert (copy / self.path.name).read_bytes() == before == self.path.read_bytes()

    EVENTS = [kill_a_recovery, kill_a_recovery, lose_a_store, lose_a_store, run_a_job_elsewhere]
    EVENTS += [write_by_posix, write_by_posix, truncate, copy_over, replace, touch, rename, link]
    EVENTS += [rename_the_directory, open_a_copy_of_the_directory]

    # ---- The rules ----

    def is_missing(self):
        dirty = {int(offset in CELLS[1]) for offset in self.unsynced}
        return len(self.lost) == 2 if self.copies else bool(dirty & self.lost)

    def is_overwritten(self, content):
        return any(
            cell_of(content, offset) == bytes([byte]) * CELL and offset in self.unsynced
            for offset, byte in self.changed.items()
        )

    def file_must_win(self, content):
        return self.replaced or self.given_up or self.is_overwritten(content)

    def restart(self):
        before = self.path.read_bytes()
        result = self.start(self.random.randint(1, 2), "close,0").wait()
        refused = result.returncode != 0
        if refused:
            doubtful = self.copies and self.lost and (self.changed or self.cut)
            assert self.is_missing() or doubtful, result
            assert "pmem_recover=" in result.stdout and self.path.read_bytes() == before, result
            result = self.start(1, "close,0", recover="discard").wait()
            assert result.returncode == 0 and warnings(result), result

        after, applied = self.path.read_bytes(), overlaid(before, self.unsynced)
        may_win = self.cut or self.changed.keys() & {*self.synced, *self.unsynced}
        if refused or self.file_must_win(before):
            assert after == before, result
        elif may_win or self.is_missing():
            assert after in (before, applied), result
        else:
            assert after == applied and not warnings(result), result
        # Writes never go, or come, in silence. Only an earlier recovery may have had the word.
        assert after == before or "recovered" in result.stderr, result
        unrelated = self.replaced and self.path.name != self.name
        told = warnings(result) or self.begun or self.given_up
        assert after == applied or told or unrelated, result

    def play(self):
        for _ in range(ROUNDS):
            self.crash()
            for event in self.random.choices(self.EVENTS, k=self.random.randint(1, 3)):
                self.told.append(event.__name__)
                event(self)
            self.restart()


@pytest.mark.parametrize("seed", SEEDS)
def test_a_restart_has_every_write_or_says_why_not(cluster, seed):
    history = History(cluster, seed)
    try:
        history.play()
    finally:
        print(*history.told, sep="\n")
