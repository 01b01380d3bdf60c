#!/usr/bin/env python3
"""Times what a death costs mpipmem-pcg: with a spare, and with a relaunch.

usage: solver_deaths.py BINDIR [SIDE [REPEATS]]

It uses the mpiexec on PATH, and two compute ranks. A time runs from the end of the iteration before
the kill to the end of the one that the kill interrupted.
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable

KILLED_IN = 20


def launch(command: list[str], ends: dict[int, float]) -> str:
    """Runs a command, and notes when each iteration first ended. Returns its output."""
    with subprocess.Popen(
        ["timeout", "600", *command], stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    ) as job:
        assert job.stdout and job.stderr
        for line in job.stderr:
            word = line.split(" ")[0]
            if word.isdigit():
                ends.setdefault(int(word), time.monotonic())
        return job.stdout.read()


def outage(*commands: list[str]) -> float:
    ends: dict[int, float] = {}
    for command in commands:
        launch([*command, "--kill", f"1@{KILLED_IN}", "--max-iter", str(KILLED_IN + 1)], ends)
    return ends[KILLED_IN] - ends[KILLED_IN - 1]


def iteration(command: list[str]) -> float:
    return float(json.loads(launch([*command, "--max-iter", "150"], {}))["seconds_per_iteration"])


def main(bindir: str, side: str = "71", repeats: str = "3") -> None:
    solve = [f"{bindir}/mpipmem-pcg", "--poisson", side, "--rtol", "0", "--json", "--monitor"]
    plain = ["mpiexec", "-n", "2", *solve]
    survive = ["-disable-auto-cleanup", f"{bindir}/mpipmem", "run", "--survive", "--"]
    if "Open MPI" in subprocess.check_output(["mpiexec", "--version"], text=True):
        survive = "--oversubscribe --with-ft ulfm --mca async_mpi_finalize 1".split()

    def spared(protect: str) -> list[str]:
        ranks = "4" if protect == "prd" else "3"
        return ["mpiexec", "-n", ranks, *survive, *solve, "--spares", "1", "--protect", protect]

    figures: dict[str, Callable[[], float]] = {
        "death, relaunch, local": lambda: outage(plain, plain),
        "death, spare, local": lambda: outage(spared("local")),
        "death, spare, prd": lambda: outage(spared("prd")),
        "death, spare, memory": lambda: outage(spared("memory")),
        "iteration, plain launch": lambda: iteration(plain),
        "iteration, with a spare": lambda: iteration(spared("local")),
    }
    samples: dict[str, list[float]] = {name: [] for name in figures}
    for _ in range(int(repeats)):
        for name, measure in figures.items():
            with tempfile.TemporaryDirectory(dir="/dev/shm") as store:
                os.environ.update(MPIPMEM_PATH=f"{store}/%r", MPIPMEM_FLUSH="cpu")
                samples[name].append(1e3 * measure())
    for name, times in samples.items():
        print(f"{name:26}{statistics.median(times):8.2f} ms ({min(times):.2f} to {max(times):.2f})")


if __name__ == "__main__":
    if not 2 <= len(sys.argv) <= 4 or sys.argv[1].startswith("-"):
        sys.exit(__doc__)
    main(*sys.argv[1:])
