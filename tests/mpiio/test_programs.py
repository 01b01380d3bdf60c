"""Unchanged programs, relinked or under `mpipmem run`, against their plain runs."""

import os
import random
import re
import shutil
import struct
import subprocess
import time
from pathlib import Path

import pytest

from harness import BUILD, SOURCE, configured, relink_flags, sample

HERE = SOURCE / "tests/mpiio"
MPI_BIN = Path(configured("MPICC")).parent
RUN = ["mpipmem", "run", "--"]


def build(cluster, compiler, source, name, *flags):
    program = cluster.dir / name
    command = [MPI_BIN / compiler, HERE / source, "-o", program, *flags]
    subprocess.run(command, check=True, cwd=cluster.dir)
    return program


def shown_flags(compiler):
    return subprocess.check_output([MPI_BIN / compiler, "-show"], text=True).split()


def package_flags(package, missing):
    """From pkg-config, which looks in MPI's own prefix first."""
    path = {"PKG_CONFIG_PATH": str(MPI_BIN.parent / "lib/pkgconfig")}
    command = ["pkg-config", "--cflags", "--libs", package]
    found = subprocess.run(command, env={**os.environ, **path}, capture_output=True, text=True)
    if found.returncode != 0:
        pytest.skip(missing)
    return found.stdout.split()


def written_through_cache(result):
    """The bytes that all ranks' counters report."""
    return sum(int(count) for count in re.findall(r"\bbytes_written=(\d+)", result.stderr))


def cached_runs(cluster, plain, relinked=None):
    """Runs the command `plain` in every way, and yields the name of each run's file."""
    ways = {"run": [*RUN, *plain], **({"relinked": [relinked]} if relinked else {})}
    for stores in ("store", "%r"):
        for way, command in ways.items():
            name = f"{way}-{len(stores)}"
            result = cluster.run(3, *command, name, path=cluster.shm / stores, verbose=1)
            assert written_through_cache(result) > 0.9 * (cluster.dir / name).stat().st_size
            assert cluster.stored() == []
            yield cluster.dir / name


def test_hdf5(cluster):
    if MPI_BIN != Path("/usr/bin") or not shutil.which("h5diff"):
        pytest.skip("needs the system's MPICH, and hdf5-tools")
    hdf5 = package_flags("hdf5-mpich", "needs libhdf5-mpich-dev")
    plain = build(cluster, "mpicc", "hdf5_app.c", "plain", *hdf5)
    relinked = build(cluster, "mpicc", "hdf5_app.c", "relinked", *hdf5, *relink_flags())
    assert cluster.run(3, plain, "plain.h5", verbose=1).stderr == ""
    for file in cached_runs(cluster, [plain], relinked):
        assert cluster.run(None, "h5diff", "--compare", "plain.h5", file).stdout == ""


def test_hdf5_files_are_as_of_a_flush_after_a_kill(cluster):
    if MPI_BIN != Path("/usr/bin"):
        pytest.skip("needs the system's MPICH")
    hdf5 = package_flags("hdf5-mpich", "needs libhdf5-mpich-dev")
    program, chance = build(cluster, "mpicc", "hdf5_rows.c", "rows", *hdf5), random.Random(1)
    for turn in range(sample(6, 200)):
        options = {"path": cluster.shm / ("%r" if turn % 2 else "store"), "commit": "sync"}
        job = cluster.start(2, *RUN, program, "write", f"{turn}.h5", **options)
        job.wait_for("flushed\n" * 2)
        time.sleep(chance.random() / 20)
        flushes = job.kill().stdout.count("flushed")
        cluster.tool("recover", f"{turn}.h5", **options)
        assert int(cluster.run(None, program, "check", f"{turn}.h5").stdout) >= flushes


def test_pnetcdf(cluster):
    if not (MPI_BIN / "pnetcdf-config").exists():
        pytest.skip("needs PnetCDF in MPI's prefix")
    plain = build(cluster, "mpicc", "pnetcdf_app.c", "plain", "-lpnetcdf")
    relinked = build(cluster, "mpicc", "pnetcdf_app.c", "relinked", "-lpnetcdf", *relink_flags())
    cluster.run(3, plain, "plain.nc")
    for file in cached_runs(cluster, [plain], relinked):
        assert file.read_bytes() == (cluster.dir / "plain.nc").read_bytes()


def test_mpi4py(cluster):
    if not any(MPI_BIN.parent.glob("lib/python3*/site-packages/mpi4py")):
        pytest.skip("needs mpi4py in MPI's prefix")
    plain = [MPI_BIN / "python3", HERE / "mpi4py_app.py"]
    cluster.run(3, *plain, "plain")
    for file in cached_runs(cluster, plain):
        assert file.read_bytes() == (cluster.dir / "plain").read_bytes()


@pytest.mark.parametrize("binding", ["MPIF_H", "MPI", "MPI_F08"])
def test_fortran(cluster, binding):
    (cluster.dir / "probe.f90").write_text("use mpi_f08\nend\n")
    probe = [MPI_BIN / "mpif90", "-fsyntax-only", cluster.dir / "probe.f90"]
    if not probe[0].exists() or subprocess.run(probe, capture_output=True).returncode != 0:
        pytest.skip("needs the Fortran compiler that MPI was built with")
    flags = [f"-DUSE_{binding}", "-w"]
    plain = build(cluster, "mpif90", "bindings.F90", "plain", *flags)
    relinked = build(cluster, "mpif90", "bindings.F90", "relinked", *flags, *relink_flags())
    for stores, command in (("store", [relinked]), ("%r", [*RUN, plain])):
        cluster.run(2, *command, path=cluster.shm / stores, writeback="sync")
        assert (cluster.dir / "fortran").read_bytes() == struct.pack("2002i", *range(2002))
        (cluster.dir / "fortran").unlink()


def test_a_program_that_names_mpi_first_is_still_cached(cluster):
    mpi = [flag for flag in shown_flags("mpicxx") if flag.startswith(("-L", "-l"))]
    program = build(cluster, "mpicxx", "cxx_app.cpp", "app", *mpi, *relink_flags())
    assert written_through_cache(cluster.run(1, program, verbose=1)) == 8


def test_a_library_that_is_loaded_too_late_says_so(cluster):
    library = BUILD / ".libs/libmpipmem.so"
    mpi = re.search(r"/\S*/libmpi(ch)?\.so\S*", cluster.run(None, "ldd", library).stdout)[0]
    script = f"from ctypes import *; CDLL('{mpi}', RTLD_GLOBAL); print('once'); CDLL('{library}')"
    result = cluster.run(None, configured("PYTHON"), "-u", "-c", script)
    assert result.stdout == "once\n" and "MPI was loaded before" in result.stderr


def test_cxx(cluster):
    strict = ["-std=c++11", "-Wall", "-Wextra", "-Werror"]
    program = build(cluster, "mpicxx", "cxx_app.cpp", "app", *strict, *relink_flags())
    assert written_through_cache(cluster.run(1, program, verbose=1)) == 8
    assert (cluster.dir / "cxx").read_text() == "from C++"


def compile_text(cluster, name, text, *flags):
    command = ["cc", "-x", "c", "-", "-x", "none", "-o", name, *flags]
    subprocess.run(command, input=text, text=True, check=True, cwd=cluster.dir)
    return cluster.dir / name


def test_run_passes_on_arguments_and_status(cluster):
    script = 'echo "$LD_PRELOAD $1"; exit 7'
    result = cluster.tool("run", "--", "sh", "-c", script, "sh", "--json", check=False)
    library = (BUILD / ".libs/libmpipmem.so").resolve()
    assert result.stdout == f"{cluster.env['LD_PRELOAD']}:{library} --json\n"
    assert result.returncode == 7


def test_run_refuses_what_it_cannot_preload(cluster):
    static = compile_text(cluster, "static", "int main(void) { return 0; }", "-static")
    for program, reason in ((static, "linked statically"), ("./absent", "No such file")):
        result = cluster.tool("run", "--", program, check=False)
        assert result.returncode == 2 and reason in result.stderr


@pytest.mark.parametrize("late", [False, True], ids=["linked", "loaded late"])
def test_run_names_both_mpis_when_the_program_has_another(cluster, late):
    mpi = "int MPI_Init(void *a, void *b) { return 0; } int PMPI_Get_version(void) { return 0; }"
    other = compile_text(cluster, "libothermpi.so", mpi, "-shared", "-fPIC")
    main = "int MPI_Init(void *, void *); int main(void) { return MPI_Init(0, 0); }"
    command = [compile_text(cluster, "app", main, other, *(["-shared", "-fPIC"] if late else []))]
    if late:
        command = [configured("PYTHON"), "-c", f"import ctypes; ctypes.CDLL('{command[0]}').main()"]
    result = cluster.tool("run", "--", *command, check=False)
    (line,) = result.stderr.splitlines()
    assert result.returncode == 2 and "another MPI" in line
    assert str(other) in line and re.search(r"/libmpi(ch)?\.so", line)
