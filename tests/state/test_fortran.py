"""The Fortran module, in programs that are built as users build theirs."""

import subprocess

import pytest

from harness import SOURCE, configured, relink_flags


def build(cluster, source, *flags):
    if not configured("MPIFC"):
        pytest.skip("built without the Fortran module")
    program = cluster.dir / "program"
    command = [configured("MPIFC"), "-O2", *flags, SOURCE / source, *relink_flags(), "-o", program]
    subprocess.run(command, check=True, cwd=cluster.dir)
    return program


@pytest.mark.parametrize("flags", [[], ["-DF08"]], ids=["mpi", "mpi_f08"])
def test_every_call(cluster, flags):
    program = build(cluster, "tests/state/bindings.F90", *flags)
    assert cluster.run(2, program).stdout.count("passed") == 2
    assert cluster.run(2, program, "again").stdout.count("passed") == 2


def test_the_example_ends_as_if_undisturbed(cluster):
    rod = (2, build(cluster, "examples/state_rod.f90"), 300)
    undisturbed = cluster.run(*rod).stdout
    assert cluster.run(*rod, check=False, flush="cpu", test_power_loss="2:200").returncode != 0
    resumed = cluster.run(*rod)
    assert "resuming after step" in resumed.stderr
    assert resumed.stdout == undisturbed and undisturbed.startswith("heat ")
