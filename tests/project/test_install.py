"""Configuring, and the installed tree as an ordinary user meets it."""

import os
import re
import shutil

import pytest

from harness import SOURCE, configured

PROGRAM = SOURCE / "examples/records.c"


def assert_cached(cluster, program):
    result = cluster.run(2, cluster.dir / program, "write", "data", 10, verbose=1)
    assert result.stderr.count("bytes_written=640") == 2


def flags(cluster, *options):
    return cluster.run(None, "pkg-config", "--cflags", "--libs", *options, "mpipmem").stdout.split()


def test_the_main_job_runs_for_an_ordinary_user(cluster, prefix):
    for part in ("scripts/demo", "examples/records.c", "examples/checkpoint.c"):
        (cluster.dir / part).parent.mkdir(exist_ok=True)
        shutil.copy(SOURCE / part, cluster.dir / part)
    command = ["bash", cluster.dir / "scripts/demo", prefix]
    if os.geteuid() == 0:
        cluster.run(None, "chmod", "-R", "a+rX", cluster.dir)
        command = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups", *command]
    output = cluster.run(None, *command, env={"LD_PRELOAD": "", "HOME": "/nowhere"}).stdout
    assert re.search(r"recovered \d+ bytes\n.*\n(\d+) of \1 records are there", output)
    assert re.search("plain MPI: restart is torn.*\n.*resuming from step 11", output)


def test_every_way_of_linking_keeps_the_interposer(cluster, prefix):
    mpicc = configured("MPICC")
    cluster.run(None, mpicc, "-Wl,--as-needed", *flags(cluster), PROGRAM, "-o", "first")
    assert_cached(cluster, "first")

    (cluster.dir / "CMakeLists.txt").write_text(
        "cmake_minimum_required(VERSION 3.13)\nproject(app C)\nfind_package(MPI)\n"
        f"find_package(mpipmem 1.0 REQUIRED)\nadd_executable(app {PROGRAM})\n"
        "target_link_libraries(app PRIVATE MPI::MPI_C mpipmem::mpipmem)\n"
    )
    options = (f"-DCMAKE_PREFIX_PATH={prefix}", f"-DMPI_C_COMPILER={mpicc}")
    cluster.run(None, "cmake", "-S", ".", "-B", "cmake", *options)
    cluster.run(None, "cmake", "--build", "cmake")
    assert_cached(cluster, "cmake/app")

    exported = cluster.run(None, "nm", "-D", "--defined-only", prefix / "lib/libmpipmem.so").stdout
    ours = " (P?MPI_|mpipmem_|MPIPMEM_|(remove|unlink(at)?|rename(at2?)?)$)"
    assert [line for line in exported.splitlines() if not re.search(ours, line)] == []


def test_the_static_library_keeps_the_interposer(cluster, prefix):
    if not (prefix / "lib/libmpipmem.a").exists():
        pytest.skip("configured with --disable-static")
    shutil.copy(prefix / "lib/libmpipmem.a", cluster.dir)
    words = flags(cluster, "--static", f"--define-variable=libdir={cluster.dir}")
    cluster.run(None, configured("MPICC"), PROGRAM, *words, "-o", "static")
    assert_cached(cluster, "static")


def configure(cluster, *arguments, **options):
    mpicc = f"MPICC={configured('MPICC')}"
    return cluster.run(
        None, SOURCE / "configure", mpicc, *arguments, env={"LD_PRELOAD": ""}, **options
    )


@pytest.fixture
def out_of_tree():
    if (SOURCE / "config.status").exists():
        pytest.skip("a tree that is built in place cannot be configured again elsewhere")


def test_configure_names_all_that_is_missing(cluster, out_of_tree):
    result = configure(cluster, "PKG_CONFIG_LIBDIR=/nowhere", "PKG_CONFIG_PATH=", check=False)
    assert result.returncode == 1
    packages = re.findall(r"\(Debian: (.*)\)", result.stderr)
    assert packages == ["libpmem-dev", "libpmemobj-dev", "libxxhash-dev", "zlib1g-dev"]


def test_configure_says_what_it_leaves_out(cluster, out_of_tree):
    said = configure(cluster, "LLVM_CONFIG=/bin/false", "MPIFC=/bin/false").stdout
    for part, remedy in [
        ("OrangeFS", "--with-orangefs"),
        ("Fortran module", "gfortran"),
        ("mpipmem-ipv", "llvm-14-dev"),
    ]:
        assert re.search(rf"{part}: left out .*{remedy}", said), said
