"""Rounds on windows and states."""

import signal
import time

import state.script as state
import windows.driver as windows
from soak.chance import TooLate

ENDLESS = 100_000_000


def kill_a_state(cluster, chance, ranks, hints, objects=state.OBJECTS, commits=("run",)):
    """Returns the last commit that had returned."""
    steps = f"open:s {objects} {chance.choice(commits)}:{ENDLESS}"
    job = cluster.start(ranks, state.PROGRAM, *steps.split(), **hints)
    killed = chance.kill(job, ranks, f"committed {chance.randint(1, 8)}\n")
    assert "not of version" not in killed.stdout, killed
    return max(state.versions(killed, "committed").values())


def window(cluster, chance, redundancy=None):
    """With a `redundancy`, stores are lost."""
    ranks, hints, lost = chance.layout(cluster, losing=bool(redundancy))
    hints |= {"redundancy": redundancy} if redundancy else {}
    cluster.hint(**hints, **chance.hints(keep=[2, 3], track=["compare", "copy"]))
    options = {
        "flavor": chance.choice(["allocate", "create", "dynamic", "shared"]),
        "sync": chance.choice(["fence", "fence", "wait", "test", "flush", "unlock"]),
        "size": chance.choice([40_000, 300_000]),
    }
    output = windows.kill_at_random(cluster, chance, ranks, **options)
    cluster.lose(*lost)
    windows.check_recovery(cluster, ranks, [0] * ranks, output, **options)


def states(cluster, chance, redundancy=None, recovery_dies=False):
    """With a `redundancy`, stores are lost."""
    ranks, hints, lost = chance.layout(cluster, losing=bool(redundancy))
    hints |= {"redundancy": redundancy} if redundancy else {}
    hints |= chance.hints(keep=[2, 3], track=["compare", "copy"], flush_threads=[2])
    returned = kill_a_state(cluster, chance, ranks, hints, commits=("run", "overlap", "receive"))
    cluster.lose(*lost)
    if recovery_dies:
        steps = f"open:s {state.OBJECTS} close"
        result = state.run(cluster, ranks, steps, check=False, **hints | chance.death(25))
        assert "not of version" not in result.stdout, result
        if result.returncode == 0:
            raise TooLate
    restored = state.restore(cluster, ranks, **hints)
    assert restored >= returned, f"commit {returned} had returned, and it came back at {restored}"


def killed_rebuilding(cluster, chance):
    states(cluster, chance, chance.redundancy(), recovery_dies=True)


def flipped_bits(cluster, chance):
    """Sparse changes and ghost cells, a kill, and a flipped bit in each slot of some stores."""
    ranks, hints, victims = chance.layout(cluster, losing=True)
    hints |= {"redundancy": chance.redundancy()} | chance.hints(keep=[2, 3])
    objects = f"sparse:a:{chance.randint(1, 300_000)} pair:b:20000 @0sparse:c:100000"
    returned = kill_a_state(cluster, chance, ranks, hints, objects)
    cluster.tool("verify", "s")  # a power cut that is due comes first
    for store in victims:
        for path in cluster.shm.glob(f"{store}/sets/*/*/data.*"):
            chance.flip(path)
    assert state.restore(cluster, ranks, objects, **hints) >= returned
    if chance.random() < 0.5:  # the open has mended the protection too
        cluster.lose(*chance.some(ranks, len(victims)))
        assert state.restore(cluster, ranks, objects, **hints) >= returned


def state_versions(cluster, chance):
    """A kill or a SIGTERM, perhaps an epilogue, and a restart with some or all stores gone."""
    ranks, hints, _ = chance.layout(cluster, losing=False)
    cluster.hint(failsafe="checkpoint", **chance.hints(keep=[2, 3], checkpoint_every=[3, "0.002s"]))
    steps = f"open:s {state.OBJECTS} {chance.choice(['run', 'overlap', 'receive'])}:{ENDLESS}"
    job = cluster.start(ranks, state.PROGRAM, *steps.split(), **hints)
    job.wait_for(f"committed {chance.randint(1, 30)}\n")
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
    count = chance.choice([len(stores), chance.randint(1, len(stores))])
    cluster.lose(*chance.sample(stores, count))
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
    for goal in ENDLESS, ENDLESS, 0:
        ranks = chance.choice([1, 1, 2, 2, 3, 4])
        job = cluster.start(ranks, "tests/state/arrays", dims, chance.randrange(999), goal, "close")
        if goal:
            job.wait_for(chance.choice(["opened", "committed"]))
            time.sleep(chance.random() / 100)
            job.signal(signal.SIGKILL, chance.some(ranks))
        result = job.wait()
        assert "wrong" not in result.stdout and "failed" not in result.stdout, result
        assert min(state.versions(result, "opened").values()) >= reached, (reached, result)
        reached = max([reached, *state.versions(result, "committed").values()])
    assert result.returncode == 0, result
