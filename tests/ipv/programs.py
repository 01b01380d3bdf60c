"""Builds a program with and without mpipmem-ipv, and reads what the runtime reports."""

import functools
import re
from dataclasses import dataclass
from pathlib import Path

from harness import configured

ARRAY = re.compile(r"rank 0: (.+): (in place|copied), (\d+) bytes, (\d+) bytes copied")


@dataclass
class Program:
    plain: Path
    transformed: Path
    report: str


@functools.cache
def build(cluster, source, *flags):
    plain, transformed = (cluster.dir / f"{source.stem}{suffix}" for suffix in (".plain", ""))
    cxx = ["-DMPICH_SKIP_MPICXX", "-DOMPI_SKIP_MPICXX", "-lstdc++"] * (source.suffix == ".cpp")
    cluster.run(None, configured("MPICC"), *flags, source, "-o", plain, *cxx, "-lm")
    report = cluster.run(None, "mpipmem-ipv", *flags, source, "-o", transformed, "-lm").stderr
    return Program(plain, transformed, report)


def resumed_at(result, rank=0):
    """For each loop that the run ended, the commit that it started from."""
    return [int(at) for at in re.findall(rf"rank {rank}: resumed at (\d+)", result.stderr)]


def methods(text):
    """Maps each array to its method, and to the times that it was copied whole."""
    return {name: (how, int(copied) / int(size)) for name, how, size, copied in ARRAY.findall(text)}
