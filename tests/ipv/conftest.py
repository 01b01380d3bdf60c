import functools
from pathlib import Path

import pytest

from harness import BUILD, Cluster, configured


@pytest.fixture(autouse=True)
def needs_the_compiler():
    if not (BUILD / "mpipmem-ipv").exists():
        pytest.skip("mpipmem-ipv was not built")


@pytest.fixture(scope="module")
def workshop():
    """A directory for programs that several cases share."""
    with Cluster() as made:
        yield made


@pytest.fixture
def openmp(cluster):
    """Gives programs three threads."""
    if not Path(configured("LLVM_LIBDIR"), "libomp.so").exists():
        pytest.skip("LLVM's OpenMP runtime is not installed")
    cluster.env.update(OMP_NUM_THREADS="3", OMP_WAIT_POLICY="passive")
    # LLVM's runtime leaves a file behind when a test kills its process.
    marks = functools.partial(Path("/dev/shm").glob, "__KMP_REGISTERED_LIB_*")
    before = set(marks())
    yield
    for mark in set(marks()) - before:
        if not Path("/proc", mark.name.split("_")[5]).exists():
            mark.unlink(missing_ok=True)
