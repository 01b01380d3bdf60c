"""These tests need an interpreter with mpi4py, NumPy and SciPy: .ci/other-mpis python makes one."""

import os
import textwrap

import pytest

from harness import BUILD, SOURCE

PREAMBLE = """\
import os, signal, sys
import mpipmem
import numpy as np
from mpi4py import MPI
comm = MPI.COMM_WORLD
rank, size = comm.rank, comm.size

def die():
    comm.Barrier()
    os.kill(os.getpid(), signal.SIGKILL)

def fails(kind, text, function, *arguments, **keywords):
    try:
        function(*arguments, **keywords)
    except kind as error:
        assert text in str(error), error
        return error
    raise AssertionError(f"no error about {text}")

"""


class Python:
    """Runs scripts that find the build tree as they would an install: by the tool on the PATH."""

    def __init__(self, cluster, program):
        self.cluster, self.program = cluster, program
        self.prefix = cluster.dir / "prefix"
        for name, target in {
            "lib/libmpipmem.so.1": ".libs/libmpipmem.so.1",
            "lib/mpipmem": ".libs/mpipmem",
            "bin/mpipmem": "mpipmem",
        }.items():
            (self.prefix / name).parent.mkdir(parents=True, exist_ok=True)
            (self.prefix / name).symlink_to(BUILD / target)
        cluster.env.update(
            PATH=f"{self.prefix}/bin:{cluster.env['PATH']}",
            PKG_CONFIG_LIBDIR="/nowhere",
            PKG_CONFIG_PATH="",
            PYTHONPATH=str(SOURCE / "python"),
            PYTHONDONTWRITEBYTECODE="1",
            OPENBLAS_NUM_THREADS="1",
        )

    def write(self, code, name="app.py", preamble=PREAMBLE):
        (self.cluster.dir / name).write_text(preamble + textwrap.dedent(code))
        return name

    def run(self, ranks, *arguments, **options):
        return self.cluster.run(ranks, self.program, *arguments, **options)

    def __call__(self, ranks, code, *arguments, dies=False, **options):
        """A failed assertion on any rank ends the job."""
        abort = "sys.excepthook = lambda *e: (sys.__excepthook__(*e), os._exit(1))\n"
        script = self.write(code, preamble=PREAMBLE + abort)
        result = self.run(ranks, script, *arguments, check=not dies, **options)
        assert not dies or (result.returncode and "Traceback" not in result.stderr), result
        return result


@pytest.fixture
def python(cluster):
    if not os.environ.get("MPIPMEM_TEST_PYTHON"):
        pytest.skip("MPIPMEM_TEST_PYTHON names no interpreter with mpi4py for this MPI")
    return Python(cluster, os.environ["MPIPMEM_TEST_PYTHON"])
