"""Installing the package, and how it finds and loads the library."""

import re
import shutil

import pytest
from cache.mounts import small_mount

from harness import BUILD, SOURCE, configured

OPEN = "import mpipmem; mpipmem.State('s').drop(); print(mpipmem.__file__)"


def test_pip_installs_from_the_tree_and_from_a_git_url(cluster, python):
    litter = shutil.ignore_patterns("build", "*.egg-info", "__pycache__")
    shutil.copytree(SOURCE / "python", cluster.dir / "tree/python", ignore=litter)
    author = ("-c", "user.name=test", "-c", "user.email=test@example.org")
    for command in (("init",), ("add", "."), (*author, "commit", "-m", "All")):
        cluster.run(None, "git", "-C", "tree", *command)
    pip = "-m pip install --no-build-isolation --no-deps --no-index --no-compile --target".split()
    sources = {"a": "./tree/python", "b": f"git+file://{cluster.dir}/tree#subdirectory=python"}
    for target, source in sources.items():
        env = {"PYTHONPATH": str(cluster.dir / target)}
        python.run(None, *pip, target, source, env=env)
        assert (cluster.dir / target / "mpipmem/py.typed").exists()
        assert (cluster.dir / target / f"mpipmem-{configured('VERSION')}.dist-info").exists()
        assert f"/{target}/mpipmem/" in python.run(None, "-c", OPEN, env=env).stdout


def test_the_library_is_found_by_pkg_config_or_named_as_missing(cluster, python):
    (cluster.dir / "mpipmem.pc").write_text(
        f"libdir={python.prefix}/lib\nName: mpipmem\nDescription: -\nVersion: 1\n"
    )
    env = {"PATH": "/usr/bin:/bin"}
    code = f"{OPEN}; print(mpipmem._library.find_tool())"
    found = python.run(None, "-c", code, env={**env, "PKG_CONFIG_PATH": str(cluster.dir)})
    assert f"{python.prefix}/bin/mpipmem" in found.stdout
    missing = python.run(None, "-c", OPEN, env={"PATH": "/nowhere"}, check=False)
    assert re.search("ImportError: cannot find libmpipmem.*PKG_CONFIG_PATH", missing.stderr)


def test_an_mpi4py_of_another_mpi_is_refused(cluster, python):
    (cluster.dir / "mpi4py").mkdir()
    (cluster.dir / "mpi4py/__init__.py").touch()
    (cluster.dir / "other.c").write_text("int PMPI_Get_version(void) { return 0; }\n")
    cluster.run(None, "cc", "-shared", "-fPIC", "other.c", "-o", "mpi4py/MPI.so")
    result = python.run(None, "-c", OPEN, check=False)
    assert re.search("ImportError: mpi4py uses the MPI in .*MPI.so, but .*MPICC", result.stderr)


def test_a_late_import_says_so_unless_the_library_was_preloaded(cluster, python):
    # What makes PyPI's mpi4py run on Debian's MPICH without the package.
    cluster.env["LD_PRELOAD"] += f":{BUILD}/.libs/mpipmem/mpich-alias.so"
    code = "from mpi4py import MPI; import mpipmem; print(mpipmem.Window.allocate('w', 8).version)"
    result = python.run(None, "-c", code, check=False)
    assert result.returncode == 1 and not result.stdout
    assert re.search("RuntimeWarning: MPI was started without mpipmem", result.stderr)
    assert re.search("Error: MPI was started without mpipmem.*mpipmem run", result.stderr)
    result = cluster.tool("run", "--", python.program, "-c", code)
    assert result.stdout == "0\n" and "mpipmem" not in result.stderr


def test_files_are_cached_without_mpipmem_run(cluster, python):
    code = """
        file = MPI.File.Open(comm, "data", MPI.MODE_CREATE | MPI.MODE_WRONLY)
        file.Write_at(3 * rank, b"abc")
        die()
    """
    python(2, code, dies=True, writeback="sync")
    assert (cluster.dir / "data").read_bytes() == b""
    cluster.tool("recover", "data")
    assert (cluster.dir / "data").read_bytes() == b"abcabc"


@pytest.mark.parametrize("change", ["os.replace('c.tmp', 'c')", "os.remove('c', dir_fd=here)"])
def test_the_cache_sees_a_checkpoint_replaced_or_deleted(cluster, python, change):
    """The disk has no room for the new one, so the old one must be kept."""
    code = f"""
        os.chdir("target")
        here = os.open(".", os.O_RDONLY)
        file = MPI.File.Open(comm, "c.tmp", MPI.MODE_CREATE | MPI.MODE_WRONLY)
        for offset in range(0, 2 << 20, 1 << 19):
            file.Write_at(offset, bytes(1 << 19))
        file.Close()
        {change}
        die()
    """
    with small_mount(cluster.dir / "target", "2m"):
        (cluster.dir / "target/c").write_bytes(old := b"\1" * (1 << 20))
        python(None, code, dies=True, drain="background")
        (kept,) = cluster.dir.glob("target/.*.mpipmem/*.kept")
        assert kept.read_bytes() == old


def test_the_manuals_programs_run(cluster, python):
    blocks = re.findall(r"```python\n(.*?)```", (SOURCE / "docs/python.md").read_text(), re.S)
    printed = python.run(
        2, python.write("".join(blocks), preamble=""), env={"PYTHONUNBUFFERED": ""}
    )
    assert sorted(printed.stdout.splitlines()) == sorted(["10000.0", "1 [1.]", "converged 50"] * 2)
