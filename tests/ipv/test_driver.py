"""The command line, compile errors, and which runs count as the same problem."""

import pytest
from ipv.programs import build, methods, resumed_at

from harness import BUILD, SOURCE, configured

HEAD = """#include <mpi.h>
#include <stdlib.h>
void work(double *u, double **rows, int n, MPI_Request *request) {
"""
PRAGMA = "#pragma mpipmem persist(u[0:n])\n"
LOOP = "for (int k = 0; k < n; k++)\n"

# The body of `work`, which starts on line 4; the line of the error; a part of its text.
ERRORS = [
    ("#pragma mpipmem keep(u[0:n])\n" + LOOP + ";", 4, "expected 'persist"),
    ("#pragma mpipmem persist()\n" + LOOP + ";", 4, "expected an array"),
    ("#pragma mpipmem persist(u[0:])\n" + LOOP + ";", 4, "needs an array and a count"),
    ("#pragma mpipmem persist(u[n])\n" + LOOP + ";", 4, "is not a section"),
    ("#pragma mpipmem persist(u[0:n]\n" + LOOP + ";", 4, "in parentheses"),
    ("#pragma mpipmem persist(u[0:n]) often\n" + LOOP + ";", 4, "unexpected 'often'"),
    ("#pragma mpipmem persist(w[0:n])\n" + LOOP + ";", 4, "undeclared identifier 'w'"),
    ("#pragma mpipmem persist(u)\n" + LOOP + ";", 4, "holds pointers"),
    ("#pragma mpipmem persist(n) scratch(rows[0:n])\n" + LOOP + ";", 4, "holds pointers"),
    ("#pragma mpipmem persist(n) every(0)\n" + LOOP + ";", 4, "at least 1"),
    ("#pragma mpipmem persist(n) keep keep\n" + LOOP + ";", 4, "stands twice"),
    (PRAGMA + "u[0] = 1;", 4, "must be followed by a for, while or do loop"),
    (PRAGMA + "do u[0] = 1; while (0);", 4, "never repeats"),
    (PRAGMA + LOOP + "{\n" + PRAGMA + "while (n--) u[n] = 0; }", 7, "inside another"),
    (PRAGMA + LOOP + "u[k] = rand();", 6, "rand keeps a state"),
    (PRAGMA + LOOP + "u = realloc(u, k);", 6, "frees memory"),
    (PRAGMA + LOOP + "{ *u = 1; u = malloc(8); }", 6, "allocated in one iteration"),
    (PRAGMA + LOOP + "MPI_Ibarrier(MPI_COMM_WORLD, request);", 6, "still pending"),
    (PRAGMA + LOOP + "MPI_Wait(request, MPI_STATUS_IGNORE);", 6, "before the iteration"),
]
PARALLEL = "#pragma omp parallel\n"
OPENMP_ERRORS = [
    (PARALLEL + "{\n" + PRAGMA + LOOP + "u[k] = k; }", 6, "inside a parallel region"),
    (PRAGMA + LOOP + "u[k] = k;\n} void team(void) {\n" + PARALLEL + "work(0, 0, 0, 0);", 4,
     "inside a parallel region"),
    (PRAGMA + "#pragma omp parallel for\n" + LOOP + "u[k] = k;", 5, "cannot itself be parallel"),
    ("#pragma omp parallel for\n" + PRAGMA + LOOP + "u[k] = k;", 5, "must be a for loop"),
    (PRAGMA + LOOP + "{\n#pragma omp task\nu[k]++; }", 7, "tasks"),
    ("static int seed;\n#pragma omp threadprivate(seed)\n" + PRAGMA + LOOP + PARALLEL + "seed++;",
     9, "thread-local"),
]  # fmt: skip

TEAM = """void work(double *u, double **rows, int n, void *request);
int main(void) {
    static double u[9];
#pragma omp parallel
    work(u, 0, 9, 0);
}
"""

MAIN = r"""
#include <mpi.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#define PERSIST _Pragma("mpipmem persist(u[:SIZE])")
void scale(double *u, int n, double factor);
int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    double *u = calloc(SIZE, sizeof *u);
    u[0] = 1;
    if (argc > 0)
        PERSIST
        for (int k = 0; k < 9; k++) {
            scale(u, SIZE, 1.5);
            printf("step %d\n", k);
            if (argc > 1 && k == atoi(argv[1]))
                raise(SIGKILL);
        }
    else
        return 1;
    printf("%g\n", u[0]);
    return MPI_Finalize();
}
"""
SCALE = "void scale(double *u, int n, double factor) { while (n--) u[n] *= factor; }\n"
STEPS = [f"step {k}\n" for k in range(9)]


def write_sources(cluster):
    (cluster.dir / "main.c").write_text(MAIN)
    (cluster.dir / "scale.c").write_text(SCALE)


def check_resumes(cluster, program, method):
    killed = cluster.run(None, cluster.dir / program, 4, check=False)
    assert killed.stdout.startswith("".join(STEPS[:4]))
    result = cluster.run(None, cluster.dir / program, 99, verbose=1)
    assert result.stdout == "".join(STEPS[4:]) + "38.4434\n"
    assert methods(result.stderr)["u"][0] == method


def check_errors(cluster, errors, *flags):
    for body, line, text in errors:
        (cluster.dir / "bad.c").write_text(f"{HEAD}{body}\n}}\n")
        result = cluster.run(None, "mpipmem-ipv", *flags, "-c", "bad.c", check=False)
        assert result.returncode == 1 and f"bad.c:{line}:" in result.stderr, (body, result)
        assert text in result.stderr and not (cluster.dir / "bad.o").exists()


def test_compile_errors_name_the_file_and_line(cluster):
    check_errors(cluster, ERRORS)


def test_threads_that_cannot_be_resumed_are_refused(cluster, openmp):
    check_errors(cluster, OPENMP_ERRORS, "-fopenmp")
    # A region in a file that is out of sight shows only when the program runs.
    (cluster.dir / "work.c").write_text(f"{HEAD}{PRAGMA}{LOOP}{{\n#pragma omp barrier\n}}}}")
    (cluster.dir / "team.c").write_text(TEAM)
    cluster.run(None, "mpipmem-ipv", "-fopenmp", "-c", "work.c")
    cluster.run(None, configured("MPICC"), "-fopenmp", "-c", "team.c")
    cluster.run(None, "mpipmem-ipv", "-fopenmp", "team.o", "work.o")
    result = cluster.run(None, cluster.dir / "a.out", check=False)
    assert result.returncode != 0 and "work.c:4: two threads" in result.stderr


def test_a_pragma_in_preprocessed_source_is_not_dropped(cluster):
    (cluster.dir / "other.i").write_text(f"{HEAD}{PRAGMA}{LOOP};}}")
    result = cluster.run(None, "mpipmem-ipv", "-c", "other.i", check=False)
    assert result.returncode == 1 and "other.i:4: error" in result.stderr


def test_the_command_line(cluster):
    assert "persist(" in cluster.run(None, "mpipmem-ipv", "--help").stdout
    version = cluster.run(None, "mpipmem-ipv", "--version").stdout
    assert version == f"mpipmem-ipv {configured('VERSION')}\n"
    assert cluster.run(None, "mpipmem-ipv", check=False).returncode == 2
    assert cluster.run(None, "mpipmem-ipv", "absent.c", check=False).returncode == 1

    # Compiled together, without optimization, the array is followed into the other file.
    write_sources(cluster)
    flags = ["-D", "SIZE=1000", "-Wall", "-Wextra", "-Werror"]
    report = cluster.run(None, "mpipmem-ipv", *flags, "main.c", "scale.c").stderr
    assert "u: in place: its first update, at scale.c:1, covers all of it" in report
    check_resumes(cluster, "a.out", "in place")

    # So it is when they are compiled apart. Only mpipmem-ipv can link that.
    cluster.run(None, "mpipmem-ipv", *flags, "-O3", "-g", "-MMD", "-c", "main.c", "scale.c")
    assert (cluster.dir / "main.d").read_text().startswith("main.o: main.c")
    assert cluster.run(None, "mpipmem-ipv", "main.o", "scale.o", "-oapart").stderr == report
    check_resumes(cluster, "apart", "in place")
    plain = cluster.run(None, configured("MPICC"), "main.o", "scale.o", check=False)
    assert "__mpipmem_persist" in plain.stderr

    # An object file of mpicc's is out of sight, but this one plainly has no variables.
    cluster.run(None, configured("MPICC"), "-c", "scale.c")
    report = cluster.run(None, "mpipmem-ipv", "main.o", "scale.o", "-oapart").stderr
    assert "u: copied: the loop calls scale at main.c:15" in report
    check_resumes(cluster, "apart", "copied")
    assert cluster.run(None, "mpipmem-ipv", "--quiet", *flags, "-S", "main.c").stderr == ""
    assert "mpipmem_ipv_commit" in (cluster.dir / "main.s").read_text()


def test_it_works_installed(cluster):
    root = cluster.dir / "root"
    targets = ["install-libLTLIBRARIES", "install-libLIBRARIES", "install-binPROGRAMS"]
    only = [f"DESTDIR={root}", "bin_PROGRAMS=mpipmem-ipv"]
    cluster.run(None, "make", "-s", "-C", BUILD, *targets, *only, env={"MAKEFLAGS": ""})
    write_sources(cluster)
    compiler = f"{root}{configured('prefix')}/bin/mpipmem-ipv"
    cluster.run(None, compiler, "-O2", "-DSIZE=1000", "main.c", "scale.c")
    assert str(root) in cluster.run(None, "ldd", "a.out").stdout
    check_resumes(cluster, "a.out", "in place")


@pytest.mark.parametrize("case", ["overlapped", "swapped_halos"])
def test_a_lost_store_comes_back_from_its_neighbour(workshop, cluster, case):
    program = build(workshop, SOURCE / "tests/ipv/messages.c", "-O2")
    cluster.spread().env["MPIPMEM_FAILSAFE"] = "log"
    plain = cluster.run(3, program.plain, case, 3000, -1, 0)
    cluster.run(3, program.transformed, case, 3000, 7, 0, check=False)
    cluster.lose(1)
    result = cluster.run(3, program.transformed, case, 3000, -1, 0, verbose=1)
    assert result.stdout == plain.stdout and resumed_at(result) == [7]
