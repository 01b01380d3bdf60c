"""One round of the soak: a job is killed at a random moment, and what it was promised is checked.

A seed gives the kind, the ranks, the hints and the victims. The moment also depends on the machine.
"""

import functools
import random
import shutil
import signal
import time

import solver.solving as solving
import state.script as state
import versions.versions as history
import windows.driver as windows
from cache.crashes import MIB, OPEN, Scribe, assert_no_litter, script, warnings

from harness import Cluster, configured, wait_until


class TooLate(Exception):
    """The job ended before the kill, so the round proves nothing."""


class Chance(random.Random):
    def hints(self, **choices):
        """Leaves each hint at its default half of the time."""
        return {key: self.choice(values) for key, values in choices.items() if self.random() < 0.5}

    def layout(self, cluster, losing):
        """Gives the ranks, the hints that protect them, and the stores to lose."""
        ranks = self.randint(1 + losing, 3 + losing)
        if losing or self.random() < 0.5:
            cluster.spread()
        # With test_power_loss the kill is a power cut too.
        hints = self.choice([{}, {"flush": "cpu"}, {"test_power_loss": self.randint(1, 99)}])
        if not losing:
            return ranks, hints, []
        copies = self.randint(1, min(2, ranks - 1))
        return ranks, {**hints, "failsafe": "log", "copies": copies}, self.some(ranks, copies)

    def redundancy(self, losing):
        return self.hints(redundancy=["parity"]) if losing and configured("ISAL_LIBS") else {}

    def some(self, ranks, count=None):
        return self.sample(range(ranks), count or self.randint(1, ranks))


def files(cluster, chance, losing):
    """Returns whether recovery was in doubt, which docs/recovery.md allows after a loss."""
    ranks, hints, lost = chance.layout(cluster, losing)
    hints |= chance.hints(cache_size=["512K", "1M"], prefetch=["eager"], writeback=["sync"])
    if losing:
        hints |= chance.hints(failsafe=["all", "log,-node"], log_size=["200K"])
    scribe = Scribe(cluster, ranks, chance.getrandbits(20), MIB + 300, **hints)
    scribe.kill_at_random()
    cluster.lose(*lost)
    if chance.random() < 0.5:
        result = cluster.tool("recover", "data", check=False)
    else:
        result = script(cluster, chance.randint(1, 3), OPEN, "close,0", check=False)
    in_doubt = losing and "may have been changed since" in result.stdout + result.stderr
    if in_doubt:
        cluster.tool("recover", "data", "--force")
    else:
        assert result.returncode == 0 and not warnings(result), result
    scribe.check("bytes" if losing else "whole")
    assert_no_litter(cluster)
    return in_doubt


def file_versions(cluster, chance):
    """The file goes too. Each sync that returned has left a version, and those listed are exact."""
    ranks, hints, _ = chance.layout(cluster, losing=False)
    hints |= chance.hints(checkpoint_format=["delta"], keep=[1, 3])
    syncs = [
        f"write:{chance.randrange(2 * MIB)}:{chance.randint(1, MIB) >> chance.randrange(12) | 1}"
        f":{key} sync"
        for key in range(200)  # MPICH's launcher takes no more than 1,000 arguments
    ]
    steps = " ".join(["open", *syncs]).split()
    job = cluster.start(ranks, history.WRITER, "f", *steps, "hang", failsafe="checkpoint", **hints)
    job.wait_for("done\n" * chance.randint(1, 8))
    time.sleep(chance.random() / 100)
    returned = job.kill(chance.some(ranks)).stdout.count("done")
    if returned == len(syncs):
        raise TooLate
    shutil.rmtree(cluster.shm)
    (cluster.dir / "f").unlink()
    listed = history.numbers(cluster)
    assert listed[-1] >= returned, (listed, returned)
    expected = history.model(" ".join(syncs[: listed[-1]]))
    for number in listed:
        assert history.restored(cluster, number) == expected[number - 1], number


def window(cluster, chance, losing):
    ranks, hints, lost = chance.layout(cluster, losing)
    hints |= chance.redundancy(losing)
    cluster.hint(**hints, **chance.hints(keep=[2, 3], track=["compare", "copy"]))
    options = {
        "flavor": chance.choice(["allocate", "create", "dynamic", "shared"]),
        "sync": chance.choice(["fence", "fence", "wait", "test", "flush", "unlock"]),
        "size": chance.choice([40_000, 300_000]),
    }
    output = windows.kill_at_random(cluster, chance, ranks, **options)
    cluster.lose(*lost)
    windows.check_recovery(cluster, ranks, [0] * ranks, output, **options)


def states(cluster, chance, losing):
    ranks, hints, lost = chance.layout(cluster, losing)
    hints |= chance.redundancy(losing)
    hints |= chance.hints(keep=[2, 3], track=["compare", "copy"], flush_threads=[2])
    steps = f"open:s {state.OBJECTS} {chance.choice(['run', 'overlap', 'receive'])}:100000000"
    job = cluster.start(ranks, state.PROGRAM, *steps.split(), **hints)
    job.wait_for(f"committed {chance.randint(1, 12)}\n")
    time.sleep(chance.random() / 100)
    killed = job.kill(chance.some(ranks))
    assert "not of version" not in killed.stdout, killed
    cluster.lose(*lost)
    returned = max(state.versions(killed, "committed").values())
    restored = state.restore(cluster, ranks, **hints)
    assert restored >= returned, f"commit {returned} had returned, and it came back at {restored}"


def damaged_state(cluster, chance):
    """Sparse changes and ghost cells, a kill, and a flipped bit in each slot of some stores."""
    ranks, hints, victims = chance.layout(cluster, losing=True)
    hints |= chance.redundancy(True) | chance.hints(keep=[2, 3])
    objects = f"sparse:a:{chance.randint(1, 900_000)} pair:b:20000 @0sparse:c:300000"
    job = cluster.start(ranks, state.PROGRAM, *f"open:s {objects} run:100000000".split(), **hints)
    job.wait_for(f"committed {chance.randint(1, 12)}\n")
    time.sleep(chance.random() / 100)
    returned = max(state.versions(job.kill(chance.some(ranks)), "committed").values())
    cluster.tool("verify", "s")  # a power cut that is due comes first
    for store in victims:
        for path in cluster.shm.glob(f"{store}/sets/*/*/data.*"):
            if data := bytearray(path.read_bytes()):
                data[chance.randrange(len(data))] ^= 1 << chance.randrange(8)
                path.write_bytes(data)
    assert state.restore(cluster, ranks, objects, **hints) >= returned
    cluster.lose(*chance.some(ranks, len(victims)))
    assert state.restore(cluster, ranks, objects, **hints) >= returned


def state_versions(cluster, chance):
    """A kill or a SIGTERM, perhaps an epilogue, and a restart with some or all stores gone."""
    ranks, hints, _ = chance.layout(cluster, losing=False)
    cluster.hint(failsafe="checkpoint", **chance.hints(keep=[2, 3], checkpoint_every=[3, "0.002s"]))
    steps = f"open:s {state.OBJECTS} {chance.choice(['run', 'overlap', 'receive'])}:100000000"
    job = cluster.start(ranks, state.PROGRAM, *steps.split(), **hints)
    job.wait_for(f"committed {chance.randint(1, 60)}\n")
    copied = max(state.listed(cluster), default=0)
    ending = chance.choice(["kill", "epilogue", "term"])
    job.signal(signal.SIGTERM if ending == "term" else signal.SIGKILL, chance.some(ranks))
    ended = job.wait()
    assert "not of version" not in ended.stdout, ended
    if ending == "epilogue":
        cluster.tool("recover", "--all")
    if ending != "kill":  # the last commit to begin need not have ended
        copied = max(state.versions(ended, "committed").values()) - ("overlap" in steps)
    newest = max(state.listed(cluster), default=0)
    assert newest >= copied, (ending, copied, newest, ended)
    stores = sorted(store.name for store in cluster.shm.iterdir())
    cluster.lose(*chance.sample(stores, chance.randint(1, len(stores))))
    assert state.restore(cluster, ranks, recover="version") == newest


def window_versions(cluster, chance):
    """Each rank comes back at a version of its own, or after fences all at one."""
    ranks, hints, _ = chance.layout(cluster, losing=False)
    cluster.hint(failsafe="checkpoint", **hints)
    options = {
        "flavor": chance.choice(["allocate", "create", "dynamic", "shared"]),
        "sync": chance.choice(["fence", "fence", "wait", "flush", "unlock"]),
    }
    output = windows.kill_at_random(cluster, chance, ranks, **options)
    cluster.tool("recover", "--all")
    state.wipe(cluster)
    windows.check_recovery(cluster, ranks, [0] * ranks, output, **options)


def redivided_state(cluster, chance):
    """Two jobs are killed at any moment, and each next one has other ranks and other blocks."""
    cluster.hint(failsafe=chance.choice(["node", "checkpoint"]))
    if chance.random() < 0.5:
        cluster.spread()
    dims, reached = chance.randint(1, 3), 0
    for goal in 100000000, 100000000, 0:
        ranks = chance.randint(1, 4)
        job = cluster.start(ranks, "tests/state/arrays", dims, chance.randrange(999), goal, "close")
        if goal:
            job.wait_for(chance.choice(["opened", "committed"]))
            time.sleep(chance.random() / 30)
            job.signal(signal.SIGKILL, chance.some(ranks))
        result = job.wait()
        assert "wrong" not in result.stdout and "failed" not in result.stdout, result
        assert min(state.versions(result, "opened").values()) >= reached, (reached, result)
        reached = max([reached, *state.versions(result, "committed").values()])
    assert result.returncode == 0, result


SIDE = 32
X_PERIOD = 10


@functools.cache
def undisturbed():
    """The matrix, and the iterations that it takes."""
    matrix = solving.poisson(SIDE)
    with Cluster() as cluster:
        report = solving.solve(cluster, 1, f"--poisson {SIDE} --protect none", matrix)
    return matrix, report["iterations"]


def solve(cluster, chance, losing):
    """The same command resumes, as late as docs/solver.md says, and takes no more iterations."""
    matrix, iterations = undisturbed()
    modes = [name for name in solving.MODES if name.startswith("prd")]
    modes += [] if losing else ["file", "file", "pmemobj", "window"]
    protect, extra = solving.MODES[chance.choice(modes)]
    parts, period = chance.randint(2, 3), chance.choice([1, 1, 2, 5])
    flags = f"--poisson {SIDE} {protect} --period {period} --x-period {X_PERIOD} --monitor"
    cluster.spread().hint(**chance.hints(flush=["cpu"]))

    job, goal = solving.start(cluster, parts + extra, flags), chance.randint(1, iterations - 20)
    wait_until(lambda: len(job.ranks()) == parts + extra or job.has_ended(), "the ranks")
    known = job.ranks()
    wait_until(lambda: solving.last_iteration(job.stderr) >= goal or job.has_ended(), "progress")
    job.signal(signal.SIGKILL, chance.some(parts + extra), known)
    killed = job.wait()
    if (cluster.dir / "x.mtx").exists():
        raise TooLate
    done = solving.last_iteration(killed.stderr)
    assert done >= goal, killed

    lost = chance.some(parts) if losing else []
    cluster.lose(*lost)
    report = solving.solve(cluster, parts + extra, flags, matrix)
    lag = period + 1 + (X_PERIOD if len(lost) == parts else 0)
    assert (report["resumed_at"] or 0) >= done - lag, (flags, lost, done, report)
    assert abs(report["iterations"] - iterations) <= 2, report
    assert cluster.stored() == [], (flags, cluster.stored())


def solve_on(cluster, chance):
    """The job lives on: a spare takes the place of the rank that is killed."""
    matrix, iterations = undisturbed()
    protect, extra = chance.choice([("memory", 0), ("local", 0), ("prd", 1)])
    victim, moment = chance.randrange(2), chance.randint(1, iterations - 3)
    flags = f"--poisson {SIDE} --protect {protect} --spares 1 --kill {victim}@{moment}"
    report = solving.solve(cluster.spread(), 3 + extra, flags, matrix, survive=True)
    assert solving.recovered(report) == [([victim], moment)], (flags, report)
    assert abs(report["iterations"] - iterations) <= 2, report
    cluster.tool("prune")  # a dead rank leaves its locks
    assert cluster.stored() == [], (flags, cluster.stored())


KINDS = [
    ("file, killed", functools.partial(files, losing=False)),
    ("file, stores lost", functools.partial(files, losing=True)),
    ("file, all stores and the file lost", file_versions),
    ("window, killed", functools.partial(window, losing=False)),
    ("window, stores lost", functools.partial(window, losing=True)),
    ("state, killed", functools.partial(states, losing=False)),
    ("state, stores lost", functools.partial(states, losing=True)),
    ("state, bits flipped", damaged_state),
    ("state, from the file system", state_versions),
    ("state, on other ranks", redivided_state),
    ("window, from the file system", window_versions),
    ("solver, killed", functools.partial(solve, losing=False)),
    ("solver, stores lost", functools.partial(solve, losing=True)),
    ("solver, a spare takes over", solve_on),
]


def kind_of(seed):
    return KINDS[seed % len(KINDS)]


def play(seed):
    """Raises an exception if a promise is broken. Returns whether recovery was in doubt."""
    _, crash_and_check = kind_of(seed)
    for _ in range(50):
        with Cluster() as cluster:
            try:
                return bool(crash_and_check(cluster, Chance(seed)))
            except TooLate:
                continue
    raise AssertionError("the job always ended before the kill")
