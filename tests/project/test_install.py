"""The installed tree, as an ordinary user meets it."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from harness import BUILD, SOURCE, configured

PROGRAM = SOURCE / "examples/records.c"


@pytest.fixture
def prefix(cluster):
    """A staged install, moved: only the paths in its text files are rewritten."""
    if "sanitize" in configured("CFLAGS"):
        pytest.skip("programs built without a sanitizer cannot use a library built with one")
    cluster.run(None, "make", "-s", "-C", BUILD, "install", f"DESTDIR={cluster.dir}/stage")
    original = configured("prefix")
    moved = Path(f"{cluster.dir}/stage{original}")
    for path in [*moved.glob("lib/pkgconfig/*"), *moved.glob("lib/cmake/*/*")]:
        path.write_text(path.read_text().replace(original, str(moved)))
    cluster.env.update(PKG_CONFIG_PATH=str(moved / "lib/pkgconfig"), MPICC=configured("MPICC"))
    cluster.env.update(MPIEXEC=configured("MPIEXEC"))
    return moved


def assert_cached(cluster, program):
    result = cluster.run(2, cluster.dir / program, "write", "data", 10, verbose=1)
    assert result.stderr.count("bytes_written=640") == 2


def flags(cluster, *options):
    return cluster.run(None, "pkg-config", "--cflags", "--libs", *options, "mpipmem").stdout.split()


def test_the_main_job_runs_for_an_ordinary_user(cluster, prefix):
    for part in ("scripts/demo", "examples/records.c"):
        (cluster.dir / part).parent.mkdir()
        shutil.copy(SOURCE / part, cluster.dir / part)
    command = ["bash", cluster.dir / "scripts/demo", prefix]
    if os.geteuid() == 0:
        cluster.dir.chmod(0o755)
        subprocess.run(["chmod", "-R", "a+rX", cluster.dir], check=True)
        command = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups", *command]
    output = cluster.run(None, *command, env={"LD_PRELOAD": "", "HOME": "/nowhere"}).stdout
    assert re.search(r"recovered \d+ bytes\n.*\n(\d+) of \1 records are there", output)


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
    assert [
        line for line in exported.splitlines() if not re.search(" (P?MPI_|mpipmem_|MPIPMEM_)", line)
    ] == []

    for shared in prefix.glob("lib/libmpipmem.so*"):
        shared.unlink()
    cluster.run(None, mpicc, PROGRAM, *flags(cluster, "--static"), "-o", "static")
    assert_cached(cluster, "static")


def test_the_readmes_three_uses(cluster, prefix):
    commands = re.findall("```sh\n(.*?)```", (SOURCE / "README.md").read_text(), re.DOTALL)[1]
    (cluster.dir / "examples").symlink_to(SOURCE / "examples")
    ours = (
        f'mpicc() {{ "$MPICC" "$@"; }}; mpiexec() {{ "$MPIEXEC" "$@"; }}; PATH={prefix}/bin:$PATH\n'
    )
    script = ours + commands.replace("/dev/shm/try", str(cluster.shm))
    output = cluster.run(
        None, "bash", "-e", "-c", script, env={"LD_LIBRARY_PATH": str(prefix / "lib")}
    )
    assert "2000 of 2000 records" in output.stdout and re.search(r"\n +1 .* 128000 ", output.stdout)
