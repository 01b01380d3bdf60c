"""Living with others: programs that count threads, profilers, wrapper scripts and containers."""

import subprocess

import pytest

from harness import BUILD, SOURCE, configured, is_open_mpi, relink_flags

HERE = SOURCE / "tests/neighbours"
GUEST = BUILD / "tests/neighbours/guest"
TOOL = BUILD / "mpipmem"
SCRIPT = BUILD / "tests/cache/script"
RUN = (TOOL, "run", "--")
KEEP = "-Wl,--no-as-needed"
MIB = 1 << 20


def test_the_thread_level_is_the_one_asked_for(cluster):
    for level in "0123":
        assert cluster.run(None, *RUN, GUEST, "threads", level).stdout == f"{level}\n"
    raised = {"MPIR_CVAR_DEFAULT_THREAD_LEVEL": "MPI_THREAD_MULTIPLE", "OMPI_MPI_THREAD_LEVEL": "3"}
    for env, level in (({}, "0\n"), (raised, "3\n")):
        assert cluster.run(None, *RUN, GUEST, "threads", env=env).stdout == level


def test_an_open_that_fails_prints_nothing(cluster):
    (cluster.dir / "data").touch()
    assert cluster.run(2, *RUN, GUEST, "probe").stderr == ""


def compile_to(cluster, name, *arguments):
    command = [configured("MPICC"), "-D_GNU_SOURCE", "-o", cluster.dir / name, *arguments]
    subprocess.run(command, check=True)
    return cluster.dir / name


@pytest.mark.parametrize("kind", ["STANDARD", "BOTH_NAMES"])
def test_a_profiler_sees_every_call_in_any_order(cluster, kind):
    profiler = compile_to(cluster, "p.so", HERE / "profiler.c", "-shared", "-fPIC", f"-D{kind}")
    guest = compile_to(cluster, "guest.o", HERE / "guest.c", "-c")
    shown = subprocess.check_output([configured("MPICC"), "-show"], text=True).split()
    mpi = [flag for flag in shown if flag.startswith(("-L", "-l"))]
    ours, library = relink_flags(), BUILD / ".libs/libmpipmem.so"

    def linked(*libraries):
        return compile_to(cluster, "linked", guest, KEEP, *libraries)

    def check(*command, preload=()):
        preload = ":".join(map(str, [cluster.env["LD_PRELOAD"], *preload]))
        result = cluster.spread().run(2, "env", f"LD_PRELOAD={preload}", *command, "write")
        assert result.stderr == "" and "pmem_cache=enable" in result.stdout
        assert result.stdout.endswith(f"={preload}\n") or command[0] == TOOL
        assert (cluster.dir / "profile").read_text() == "14 14 "
        assert (cluster.dir / "data").read_text() == "x" * 8
        (cluster.dir / "profile").unlink()

    check(*RUN, GUEST, preload=[profiler])
    check(GUEST, preload=[library, profiler])
    check(*RUN, linked(profiler))
    check(linked(profiler, *ours))
    check(linked(*ours, KEEP, profiler))
    check(linked(profiler, *mpi, *ours))


def test_the_tool_leaves_a_rank_to_its_program(cluster):
    wrapper = f"{TOOL} info && timeout 60 {TOOL} ls && exec {TOOL} run -- {GUEST} write"
    output = cluster.run(2, "sh", "-c", wrapper).stdout
    assert output.count("medium:") == 2 and "pmem_cache=enable" in output
    assert "medium:" in cluster.run(2, *RUN, GUEST, "system", f"{TOOL} info").stdout
    failed = cluster.run(1, "sh", "-c", f"{TOOL} rm absent; true").stderr
    assert "start it by mpiexec itself" in failed


@pytest.mark.parametrize("prefix", [(), ("timeout", 60), ("sh", "-c", '"$@"; true', "sh")])
def test_the_tool_is_the_rank_behind_a_prefix(cluster, prefix):
    """Then one rank speaks for the host."""
    assert cluster.run(2, *prefix, TOOL, "info").stdout.count("medium:") == 1


def contained(cluster, store, setup, *steps):
    """Two nodes, `a` and `b`, with two ranks each, and each rank in a mount namespace."""
    if is_open_mpi():
        pytest.skip("the launcher is not Hydra")
    if cluster.run(None, "unshare", "--mount", "true", check=False).returncode:
        pytest.skip("cannot make mount namespaces")
    enter = f'node={cluster.shm}/$(echo a a b b | cut -d" " -f$((PMI_RANK + 1))); {setup}'
    command = ("unshare", "--mount", "sh", "-ec", f'{enter}; exec "$@"', "sh", SCRIPT)
    (cluster.shm / "inside").mkdir(exist_ok=True)
    options = {"failsafe": "log", "path": cluster.shm / "inside" / store, "check": False}
    hosts = ("-launcher", "fork", "-hosts", "a:2,b:2")
    return cluster.run(4, *command, "open,0,world,rw,data", *steps, launcher=hosts, **options)


@pytest.mark.parametrize(
    "store, own", [("store", ""), ("%r", ""), ("store", "/$PMI_RANK")], ids=["node", "%r", "own"]
)
def test_copies_leave_the_node_with_a_container_for_each_rank(cluster, store, own):
    setup = f"mkdir -p $node{own}; mount --bind $node{own} {cluster.shm}/inside"
    writes = [f"{rank}/write,0,{rank * MIB},{MIB},7" for rank in range(4)]
    assert "error:" not in contained(cluster, store, setup, *writes, "die").stdout
    cluster.lose("a")
    result = contained(cluster, store, setup, f"read,0,0,{4 * MIB},7", "close,0")
    assert result.returncode == 0, result
