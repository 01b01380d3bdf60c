"""Runs the shell blocks of the README and the manual, on an installed tree."""

import re
from dataclasses import dataclass

import pytest

from harness import BUILD, SOURCE, configured, is_open_mpi, pages


@dataclass
class Run:
    """Commands that go `before` and `after` a block, and a pattern for all that is printed."""

    prints: str
    before: str = ""
    after: str = ""


RELINK = "$(pkg-config --cflags --libs mpipmem)"
APP = f"cp {SOURCE}/tests/project/app.c . && mpicc app.c -o app"
CRASH = f"mpiexec -n 2 {BUILD}/tests/cache/script open,0,world,rw,result.dat write,0,0,9,1 die"
MATRIX = r"printf '%%%%MatrixMarket matrix array real symmetric\n2 2\n2\n1\n2\n' >A.mtx"

# A block is known by its page, or the start of that, and a phrase in it.
RUNS = {
    ("README.md", "checkpoint.c"): Run("is torn.*resuming"),
    ("docs/algorithms.md", "./cg"): Run(
        r"kept \d+ of [1-9]", f"mpicc examples/algorithms/cg.c {RELINK} -lm -o cg"
    ),
    ("docs/ipv.md", "mpipmem-ipv"): Run(
        r"x: in place(.* iterations){2}", "sed s/1000000/10000/ examples/ipv/cg.c >cg.c"
    ),
    ("docs/mpiio.md", "app.c"): Run(
        "(bytes_written=8 .*){5}", f"{APP}; export MPIPMEM_VERBOSE=1", "mpiexec -n 1 ./a.out"
    ),
    ("docs/performance.md", "plot.py"): Run(r"cache-walk\.png", after="ls plots"),
    ("docs/performance/", "mpipmem-bench"): Run(r" \([\d.]+ to [\d.]+\)  x\d+\.\d{3}\n"),
    ("docs/recovery.md", "mpipmem ls"): Run("crashed.*recovered 9 bytes", f"! {CRASH}"),
    ("docs/report.md", "MPIPMEM_REPORT"): Run(
        r'125\.0 KiB .* file data: survives a crash.*"bytes_read": [1-9]', after="cat report.json"
    ),
    ("docs/restarts.md", "state_ring.c"): Run(r"steps 100 to 200: heat 0\.03986.*arrays/u\.npy"),
    ("docs/solver.md", "A.mtx"): Run("(converged.*){3}", MATRIX),
    ("docs/solver.md", "--spares"): Run("converged"),
    ("docs/state.md", "app.f90"): Run(
        r"heat +\d\.\d{17}E", "cp examples/state_rod.f90 app.f90", "./a.out 9"
    ),
    ("docs/tutorial.md", "tutorial.c"): Run("(steps 60 to 100.*){3}"),
    ("docs/versions.md", "./app"): Run("7777$", f"{APP} {RELINK}", "cat before.dat"),
}
CANNOT_RUN = {
    ("README.md", "scripts/demo"): "they install packages and start these tests; .ci/run runs them",
    ("docs/tutorial.md", "scripts/demo"): "it installs packages; .ci/run runs it",
    ("docs/install.md", "autoreconf"): "a whole build; .ci/tarball does that",
    ("docs/clusters.md", "ndctl"): "it needs persistent memory, and formats it",
    ("docs/slurm.md", "sbatch"): "it needs Slurm; test_slurm.py runs the like",
    ("docs/contributing.md", "soak"): "it takes minutes; tests/soak plays its first rounds",
    ("docs/petsc.md", "esrcg"): "it needs PETSc; tests/solver/test_petsc.py runs the like",
    ("docs/orangefs.md", "orangefs"): "they need OrangeFS and a volume",
}


def blocks():
    for path in pages():
        found = re.findall(
            r"^```(?:sh|bash|shell|console)\n(.*?)^```", path.read_text(), re.M | re.S
        )
        if path.name == "tutorial.md":  # after the install, its steps share one shell
            found[1:] = ["".join(found[1:])]
        for block in found:
            yield str(path.relative_to(SOURCE)), re.sub(r"(?m)^\$ ", "", block)


def rows(table, page, block):
    return [row for row in table if page.startswith(row[0]) and row[1] in block]


def test_every_block_is_run_or_excused():
    table, used = [*RUNS, *CANNOT_RUN], set()
    for page, block in blocks():
        found = rows(table, page, block)
        assert len(found) == 1, f"{page} needs one row in RUNS or CANNOT_RUN for:\n{block}"
        used.update(found)
    assert used == set(table)


def as_run_here(block):
    """Drops the command under another MPI's name, and requires failure of `# dies` or `# fails`."""
    block = re.sub(rf"(?m)^# {'MPICH' if is_open_mpi() else 'Open MPI'}.*\n.*\n", "", block)
    return re.sub(r"(?m)^(.*?) *# (dies|fails)\b.*", r"if \1; then exit 1; fi", block)


@pytest.mark.parametrize(
    "block, run",
    [
        pytest.param(block, RUNS[row], id=page)
        for page, block in blocks()
        for row in rows(RUNS, page, block)
    ],
)
def test_the_block_runs(cluster, prefix, block, run):
    if "mpipmem-ipv" in block and not (prefix / "bin/mpipmem-ipv").exists():
        pytest.skip("mpipmem-ipv was not built")
    if "mpifort" in block and not configured("MPIFC"):
        pytest.skip("built without the Fortran module")
    if "plot.py" in block:
        pytest.importorskip("matplotlib")
    tools = {name: configured(name.upper()) for name in ("mpicc", "mpiexec")}
    tools |= {"mpifort": configured("MPIFC"), "python3": configured("PYTHON")}
    for name, command in tools.items():
        cluster.stand_in(name, f'exec {command} "$@"')
    # The one liberty: benchmarks take small sizes, once. The last --repeats counts.
    briefly = f"--quick --repeats 1 --store {cluster.shm}"
    cluster.stand_in("mpipmem-bench", f'exec {prefix}/bin/mpipmem-bench "$@" {briefly}')
    for name in ("examples", "bench"):
        (cluster.dir / name).symlink_to(SOURCE / name)
    promised = re.findall(r"# .*\bprints: (.*)", block)
    block = as_run_here(block).replace("/dev/shm/", f"{cluster.shm}/")
    script = "\n".join(["exec 2>&1", run.before, block, run.after])
    # The install was moved away from its programs' run path.
    env = {"LD_LIBRARY_PATH": str(prefix / "lib")}
    result = cluster.run(None, "bash", "-e", "-c", script, env=env)
    assert re.search(run.prints, result.stdout, re.DOTALL), result
    assert re.search(".*".join(map(re.escape, promised)), result.stdout, re.DOTALL), result
