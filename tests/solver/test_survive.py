"""Ranks really die, and spares take their places."""

import contextlib
import itertools
import os
import random
import shutil
import signal
import subprocess
import time

import pytest
from solver.solving import (
    MODES,
    check,
    fail,
    last_iteration,
    poisson,
    recovered,
    solve,
    start,
)

from harness import BUILD, is_open_mpi, sample, wait_until


def wait_for_iteration(job, iteration):
    def reached():
        return last_iteration(job.stderr) >= iteration or job.process.poll() is not None

    wait_until(reached, f"iteration {iteration}")


def test_spares_replace_killed_ranks(cluster):
    cluster.spread()
    matrix = poisson(14)
    last = solve(cluster, 3, "--poisson 14 --protect none", matrix)["iterations"]
    for (protect, extra), kills in [
        (MODES["memory"], [([0], 1), ([2], last)]),
        (("--protect memory --copies 2 --period 3", 0), [([0, 1], 11)]),
        (MODES["file"], [([1], 5), ([1], 12)]),
        (MODES["pmemobj"], [([0, 2], 9)]),
        (MODES["window"], [([0], 9), ([1], 10)]),
        (MODES["prd-pmemobj"], [([0], 9), ([2], 20)]),
        (MODES["prd-twice"], [([1, 2], 9)]),
    ]:
        words = "".join(f" --kill {','.join(map(str, ranks))}@{at}" for ranks, at in kills)
        flags = f"--poisson 14 {protect} --spares 2{words}"
        report = solve(cluster, 5 + extra, flags, matrix, survive=True)
        assert recovered(report) == kills, flags
        assert abs(report["iterations"] - last) <= 2 and report["resumed_at"] is None
        assert sum(path.stat().st_size for path in cluster.stored()) == 0, flags
        cluster.tool("prune")  # a dead rank leaves its locks
        assert cluster.stored() == [], flags


def test_nothing_fails_or_only_a_spare(cluster):
    for kills in "", "--kill 2@5":
        report = solve(cluster, 3, f"--poisson 10 --spares 1 {kills}", poisson(10), survive=True)
        assert report["recoveries"] == [] and cluster.stored() == []
    fail(cluster, 2, "--matrix absent.mtx", "absent.mtx", status=2, survive=True)


def test_where_surviving_is_impossible(cluster):
    for ranks, flags, survive, cause in [
        (3, "--spares 1 --kill 1@5 --kill 0@12", True, "no spare is left"),
        (2, "--kill 0@12", True, "no spare is left"),
        (4, "--protect prd --spares 1 --kill 3@12", True, "PRD rank 3 died"),
        (3, "--spares 1 --kill 1@12", False, "spares will stay idle"),
    ]:
        flags = f"--poisson 12 {flags}"
        fail(cluster, ranks, flags, cause, "again resumes", status=None, survive=survive)
        # Whether the new run can survive does not matter.
        assert solve(cluster, ranks, flags, poisson(12), survive=not survive)["resumed_at"] >= 10
    flags = "--poisson 12 --protect memory --spares 2 --kill 1,2@5"
    fail(cluster, 5, flags, "more failures than", status=None, survive=True)
    fail(cluster, 2, "--poisson 12 --kill 0,1@5", status=None, survive=True)


def test_the_job_fails_if_all_ranks_are_killed(cluster):
    job = start(cluster, 3, "--poisson 60 --spares 1 --monitor", survive="watchdogs")
    wait_for_iteration(job, 1)
    result = job.kill([0, 1, 2])
    failed = result.returncode != 0 and "again" in result.stderr
    assert failed or (cluster.dir / "x.mtx").exists(), result


def test_a_death_before_the_solve_ends_the_job(cluster):
    if is_open_mpi():
        pytest.skip("under ULFM, MPI_Init itself waits for ever")
    script = cluster.dir / "dies"
    script.write_text('#!/bin/sh\n[ "${PMI_RANK:-$PMIX_RANK}" != 1 ] || kill -9 $$\nexec "$@"\n')
    script.chmod(0o700)
    fail(cluster, 3, "--poisson 8 --spares 1", status=None, survive=True, wrapper=[script])


@pytest.fixture
def two_hosts():
    """Two network namespaces, joined to each other and to nothing else."""
    names = [f"mpipmem-solver-{os.getpid()}-{host}" for host in range(2)]
    steps = [f"netns add {name}" for name in names]
    steps.append(f"-n {names[0]} link add eth0 type veth peer name eth0 netns {names[1]}")
    for host, name in enumerate(names):
        steps.append(f"-n {name} address add 192.0.2.{host + 1}/24 dev eth0")
        steps += [f"-n {name} link set {link} up" for link in ("lo", "eth0")]
    if not shutil.which("ip") or is_open_mpi():
        pytest.skip("needs iproute2 and MPICH")
    try:
        if any(subprocess.run(["ip", *step.split()]).returncode for step in steps):
            pytest.skip("cannot make network namespaces")
        shows = [["ip", "-n", name, "link", "show", "eth0"] for name in names]
        wait_until(lambda: all(b"state UP" in subprocess.check_output(s) for s in shows), "links")
        yield names[0][:-1]
    finally:
        for name in names:
            subprocess.run(["ip", "netns", "delete", name])


def test_deaths_are_seen_across_hosts(cluster, two_hosts):
    script = cluster.dir / "host"
    script.write_text(f'#!/bin/sh\nexec ip netns exec {two_hosts}$((PMI_RANK % 2)) "$@"\n')
    script.chmod(0o700)
    flags = "--poisson 14 --protect prd --spares 2 --kill 0@9 --kill 1@20 --json --out x.mtx"
    command = [script, BUILD / "mpipmem", "run", "--survive", "--", BUILD / "mpipmem-pcg"]
    launcher = "-disable-auto-cleanup -launcher fork -hosts a:1,b:1".split()
    result = cluster.spread().run(5, *command, *flags.split(), launcher=launcher)
    assert recovered(check(cluster, result, poisson(14))) == [([0], 9), ([1], 20)]


def test_a_slow_rank_is_not_dead(cluster):
    job = start(cluster, 3, "--poisson 50 --spares 1 --monitor", survive=True)
    wait_for_iteration(job, 1)
    job.signal(signal.SIGSTOP, [1])
    time.sleep(sample(1, 45))
    job.signal(signal.SIGCONT, [1])
    assert check(cluster, job.wait(), poisson(50))["recoveries"] == []


def kill_if_solving(cluster, pid):
    """Kills a rank, unless the solve has got to its end first. Stopped, the rank holds that off."""
    with contextlib.suppress(ProcessLookupError):
        os.kill(pid, signal.SIGSTOP)
        solving = not (cluster.dir / "x.mtx").exists()
        os.kill(pid, signal.SIGKILL if solving else signal.SIGCONT)
        return solving
    return False


def test_a_death_while_the_solution_is_written(cluster):
    """The leader is then in the middle of a long message from a rank that has given it up."""
    cluster.spread()
    flags, matrix = "--poisson 36 --protect local --spares 2 --monitor", poisson(36)
    last = check(cluster, start(cluster, 5, flags, survive=True).wait(), matrix)["iterations"]
    for _ in range(sample(3, 30)):
        job = start(cluster, 5, flags, survive=True)
        wait_for_iteration(job, 1)
        pids = job.ranks()
        wait_for_iteration(job, last)
        if 2 in pids:
            kill_if_solving(cluster, pids[2])
        check(cluster, job.wait(), matrix)


def test_kills_from_outside(cluster):
    cluster.spread()
    chance, matrix, jobs_hit = random.Random(9), poisson(36), 0
    modes = itertools.cycle(
        [("--protect memory --copies 2", 0), MODES["file"], ("--protect prd", 1)]
    )
    stories = itertools.cycle(["rank 0", "together", "in turn", "in a recovery"])
    while jobs_hit < sample(4, 100):
        (protect, extra), story = next(modes), next(stories)
        flags = f"--poisson 36 {protect} --period {chance.choice([1, 1, 3])} --spares 2 --monitor"
        job = start(cluster, 5 + extra, flags, survive=True)
        wait_for_iteration(job, 1)
        pids, killed = job.ranks(), set()
        wait_for_iteration(job, chance.randrange(1, 70))
        time.sleep(chance.random() / 500)
        for victim in [0] if story == "rank 0" else chance.sample(range(3), 2):
            if victim in pids and kill_if_solving(cluster, pids[victim]):
                killed.add(victim)
            if story == "in turn":
                wait_for_iteration(job, last_iteration(job.stderr) + 5)
            if story == "in a recovery":
                time.sleep(chance.random() / 50)
        report = check(cluster, job.wait(), matrix)
        assert {rank for ranks, _ in recovered(report) for rank in ranks} == killed, (flags, report)
        jobs_hit += bool(killed)
        print(jobs_hit, story, protect, recovered(report), flush=True)
