"""Rounds on the solver."""

import functools
import signal

import solver.solving as solving
from soak.chance import TooLate

from harness import Cluster, wait_until

SIDE = 24
X_PERIOD = 10


@functools.cache
def undisturbed():
    """The matrix, and the iterations that it takes."""
    matrix = solving.poisson(SIDE)
    with Cluster() as cluster:
        report = solving.solve(cluster, 1, f"--poisson {SIDE} --protect none", matrix)
    return matrix, report["iterations"]


def resume(cluster, chance, losing):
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


def spare(cluster, chance):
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
