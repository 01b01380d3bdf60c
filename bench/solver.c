/* The solver: its speed beside PETSc's, and what each kind of protection costs. */
#include "config.h"

#include "bench.h"
#include "solver_problem.h"

#include "core/base/util.h"

#include <limits.h>
#include <malloc.h>
#include <mpipmem.h>
#include <stdio.h>
#include <unistd.h>

enum { PAPER_SIDE = 42, PAPER_LAYERS = 100 }; /* 176,400 rows a rank */

struct variant {
    const char *name, *protect, *backend, *transport, *failsafe;
    bool on_disk;
    int copies;
};

static const struct variant NONE = {.name = "unprotected", .protect = "none"};
static const struct variant LOCAL = {.name = "local, file", .protect = "local"};
static const struct variant LOG = {.name = "local, log", .protect = "local", .failsafe = "log"};
static const struct variant MEMORY = {.name = "memory, one copy", .protect = "memory"};
static const struct variant DISK = {
    .name = "local, file on disk with msync", .protect = "local", .on_disk = true};
static const struct variant PRD = {.name = "prd", .protect = "prd"};
static const struct variant PUT = {.name = "prd, by put", .protect = "prd", .transport = "put"};

struct result {
    double per_iteration, rest, ram_bytes, persistent_bytes;
    double heap_bytes; /* that this rank's handle holds after the solve */
};

static void set_number(MPI_Info info, const char *key, int number)
{
    char text[16];
    snprintf(text, sizeof text, "%d", number);
    MPI_Info_set(info, key, text);
}

static MPI_Info make_info(const struct bench *bench, const struct variant *variant, int iterations)
{
    MPI_Info info = bench_info(bench, true);
    MPI_Info_set(info, "protect", variant->protect);
    MPI_Info_set(info, "backend", variant->backend ? variant->backend : "file");
    MPI_Info_set(info, "transport", variant->transport ? variant->transport : "auto");
    MPI_Info_set(info, "pmem_failsafe", variant->failsafe ? variant->failsafe : "node");
    MPI_Info_set(info, "rtol", "0");
    set_number(info, "max-iter", iterations);
    set_number(info, "copies", CORE_MAX(variant->copies, 1));
    if (variant->on_disk) {
        char path[PATH_MAX];
        snprintf(path, sizeof path, "%s/%%r", bench->dir);
        MPI_Info_set(info, "pmem_path", path);
        MPI_Info_set(info, "pmem_flush", "msync");
    }
    return info;
}

static double figure(const mpipmem_pcg *pcg, const char *name)
{
    double value = 0;
    BENCH_MPI(mpipmem_pcg_get(pcg, name, &value));
    return value;
}

static double heap_bytes(void)
{
#if __GLIBC_PREREQ(2, 33)
    struct mallinfo2 heap = mallinfo2();
    return (double)(heap.uordblks + heap.hblkhd);
#else
    struct mallinfo heap = mallinfo(); /* its counts wrap at 4 GiB */
    return (double)(unsigned)heap.uordblks + (unsigned)heap.hblkhd;
#endif
}

static struct result run(const struct bench *bench, MPI_Comm comm, const struct problem *problem,
                         const struct variant *variant, int iterations)
{
    MPI_Info info = make_info(bench, variant, iterations);
    mpipmem_pcg *pcg;
    int part, parts;
    double heap = heap_bytes(), start = MPI_Wtime();
    BENCH_MPI(mpipmem_pcg_create(comm, info, &pcg));
    BENCH_MPI(mpipmem_pcg_part(pcg, &part, &parts));
    if (part >= 0)
        BENCH_MPI(mpipmem_pcg_set_rows(pcg, problem->first, problem->rows, problem->start,
                                       problem->columns, problem->values, problem->b, NULL));
    BENCH_MPI(mpipmem_pcg_solve(pcg));
    bench_require(figure(pcg, "iterations") == iterations && figure(pcg, "resumed_at") < 0,
                  "the solver did not take the iterations that were asked for");
    struct result result = {figure(pcg, "seconds_per_iteration"), 0, figure(pcg, "ram_bytes"),
                            figure(pcg, "persistent_bytes"), heap_bytes() - heap};
    result.rest = MPI_Wtime() - start - iterations * result.per_iteration;
    BENCH_MPI(mpipmem_pcg_free(&pcg));
    MPI_Info_free(&info);
    return result;
}

static int iterations_of(const struct bench *bench, int iterations)
{
    return bench->quick ? 5 : iterations;
}

static void sample_time(const struct bench *bench, const char *group, MPI_Comm comm,
                        const struct problem *problem, const struct variant *variant,
                        int iterations)
{
    struct result result = run(bench, comm, problem, variant, iterations_of(bench, iterations));
    bench_sample(group, variant->name, "ms", 1e3 * result.per_iteration);
}

static struct problem cube(const struct bench *bench, int64_t side, int parts)
{
    side = bench->quick ? side / 8 : side;
    return problem_poisson(side, side, CORE_MIN(bench->rank, parts - 1), parts);
}

static void compare(const struct bench *bench, const char *group, struct problem problem,
                    bool with_petsc, int iterations)
{
    for (int repeat = 0; repeat < bench->repeats; repeat++) {
#ifdef HAVE_PETSC
        if (with_petsc)
            bench_sample(group, "PETSc, unprotected", "ms",
                         1e3 * problem_time_petsc(&problem, iterations_of(bench, iterations)));
#else
        if (with_petsc && repeat == 0)
            bench_skip("no PETSc for this MPI was found, so the solver is its own baseline");
#endif
        sample_time(bench, group, MPI_COMM_WORLD, &problem, &NONE, iterations);
        sample_time(bench, group, MPI_COMM_WORLD, &problem, &LOCAL, iterations);
    }
    problem_free(&problem);
}

BENCH_SUITE(solver_petsc, "solver-petsc", "an iteration of Jacobi CG, beside PETSc's")
{
    compare(bench, "Poisson 71", cube(bench, 71, bench->ranks), true, 150);
    compare(bench, "irregular, 500,000 rows",
            problem_irregular(bench->quick ? 2000 : 500000, bench->rank, bench->ranks), true, 50);
}

BENCH_SUITE(solver_large, "solver-large", "persisting every iteration, far beyond the caches")
{
    compare(bench, "Poisson 128", cube(bench, 128, bench->ranks), false, 100);
}

static void compare_plug_in(const struct bench *bench, const char *preconditioner)
{
#ifdef HAVE_PETSC
    struct problem problem = cube(bench, 128, bench->ranks);
    problem_compare_esrcg(bench, &problem, preconditioner);
    problem_free(&problem);
#else
    (void)bench, (void)preconditioner;
    bench_skip("no PETSc for this MPI was found");
#endif
}

BENCH_SUITE(esrcg_jacobi, "esrcg-jacobi", "the PETSc plug-in beside cg, with Jacobi")
{
    compare_plug_in(bench, "jacobi");
}

BENCH_SUITE(esrcg_gamg, "esrcg-gamg", "the PETSc plug-in beside cg, with algebraic multigrid")
{
    compare_plug_in(bench, "gamg");
}

/* A barrier that spins would take from the other ranks whatever their cores share. */
static void sleep_until_all_come(void)
{
    MPI_Request request;
    MPI_Ibarrier(MPI_COMM_WORLD, &request);
    for (int come = 0; MPI_Test(&request, &come, MPI_STATUS_IGNORE), !come;)
        usleep(1000);
}

/* The last rank is the PRD rank, or sleeps while the others run unprotected. */
static void compare_prd(const struct bench *bench, const char *group, struct problem problem,
                        int iterations)
{
    MPI_Comm compute;
    bool serves = bench->rank == bench->ranks - 1;
    MPI_Comm_split(MPI_COMM_WORLD, serves, 0, &compute);
    for (int repeat = 0; repeat < bench->repeats; repeat++) {
        if (!serves)
            sample_time(bench, group, compute, &problem, &NONE, iterations);
        sleep_until_all_come();
        sample_time(bench, group, MPI_COMM_WORLD, &problem, &PRD, iterations);
        sample_time(bench, group, MPI_COMM_WORLD, &problem, &PUT, iterations);
    }
    MPI_Comm_free(&compute);
    problem_free(&problem);
}

static struct problem paper_problem(const struct bench *bench, int parts)
{
    return problem_poisson(bench->quick ? 8 : PAPER_SIDE, (int64_t)PAPER_LAYERS * parts,
                           CORE_MIN(bench->rank, parts - 1), parts);
}

static bool has_two_ranks(const struct bench *bench)
{
    if (bench->ranks < 2)
        bench_skip("needs two ranks");
    return bench->ranks >= 2;
}

BENCH_SUITE(solver_prd, "solver-prd", "persisting every iteration on a PRD rank with its own core")
{
    if (!has_two_ranks(bench))
        return;
    compare_prd(bench, "176,400 rows a rank", paper_problem(bench, bench->ranks - 1), 200);
    compare_prd(bench, "Poisson 128", cube(bench, 128, bench->ranks - 1), 40);
}

BENCH_SUITE(solver_modes, "solver-modes", "NVM-ESR's back ends, beside in-memory ESR and a disk")
{
    const struct variant variants[] = {
        NONE,
        {"memory, a copy on every rank", "memory", .copies = bench->ranks - 1},
        LOCAL,
        {"local, pmemobj", "local", .backend = "pmemobj"},

#ifdef HAVE_PMEMBLK
        {"local, pmemblk", "local", .backend = "pmemblk"},
#endif
        {"local, window", "local", .backend = "window"},
        LOG,
        DISK,
    };
    if (!has_two_ranks(bench))
        return;
    struct problem problem = paper_problem(bench, bench->ranks);
    for (int repeat = 0; repeat < bench->repeats; repeat++)
        for (size_t i = 0; i < CORE_COUNT(variants); i++)
            sample_time(bench, "176,400 rows a rank", MPI_COMM_WORLD, &problem, &variants[i],
                        variants[i].on_disk || variants[i].backend ? 30 : 200);
    problem_free(&problem);
}

/* As in the NVM-ESR paper, each rank has the same rows however many there are. */
BENCH_SUITE(solver_ranks, "solver-ranks", "what protection costs on 1, 2, 4, ... ranks")
{
    const struct variant *const variants[] = {&NONE, &LOCAL, &DISK, &MEMORY, &LOG};
    for (int ranks = 1; ranks <= bench->ranks; ranks *= 2) {
        char group[32];
        MPI_Comm comm;
        snprintf(group, sizeof group, "%d ranks", ranks);
        MPI_Comm_split(MPI_COMM_WORLD, bench->rank >= ranks, 0, &comm);
        struct problem problem = paper_problem(bench, ranks);
        size_t count = CORE_COUNT(variants) - (ranks == 1 ? 2 : 0); /* those need a partner */
        for (int repeat = 0; repeat < bench->repeats && bench->rank < ranks; repeat++)
            for (size_t i = 0; i < count; i++)
                sample_time(bench, group, comm, &problem, variants[i],
                            variants[i]->on_disk ? 5 : 40);
        sleep_until_all_come();
        problem_free(&problem);
        MPI_Comm_free(&comm);
    }
}

/* The seconds of a whole step of implicit heat: the new data, and a solve from the last x. */
static double time_step(mpipmem_pcg *pcg, const double *values)
{
    const double *x;
    BENCH_MPI(mpipmem_pcg_solution(pcg, &(int64_t){0}, &(int64_t){0}, &x));
    double start = bench_start();
    if (values)
        BENCH_MPI(mpipmem_pcg_set_values(pcg, values));
    BENCH_MPI(mpipmem_pcg_set_rhs(pcg, x, x));
    BENCH_MPI(mpipmem_pcg_solve(pcg));
    return bench_stop(start);
}

static void sample_steps(const struct bench *bench, const struct problem *problem,
                         const struct variant *variant, bool new_values)
{
    enum { STEPS = 21 };
    char group[64];
    snprintf(group, sizeof group, "%s; new %s", variant->name, new_values ? "values and b" : "b");
    MPI_Info info = make_info(bench, variant, 1000);
    MPI_Info_set(info, "rtol", "1e-8");
    mpipmem_pcg *pcg;
    BENCH_MPI(mpipmem_pcg_create(MPI_COMM_WORLD, info, &pcg));
    BENCH_MPI(mpipmem_pcg_set_rows(pcg, problem->first, problem->rows, problem->start,
                                   problem->columns, problem->values, NULL, NULL));
    BENCH_MPI(mpipmem_pcg_set_rhs(pcg, problem->b, NULL));
    BENCH_MPI(mpipmem_pcg_solve(pcg));
    double whole[STEPS], loop[STEPS], iterations[STEPS];
    for (int step = 0; step < STEPS; step++) {
        whole[step] = time_step(pcg, new_values ? problem->values : NULL);
        iterations[step] = figure(pcg, "iterations");
        loop[step] = iterations[step] * figure(pcg, "seconds_per_iteration");
    }
    bench_sample(group, "its iterations", "ms", 1e3 * bench_median(loop, STEPS));
    bench_sample(group, "the whole step", "ms", 1e3 * bench_median(whole, STEPS));
    bench_sample("iterations in a step", group, "", bench_median(iterations, STEPS));
    BENCH_MPI(mpipmem_pcg_free(&pcg));
    MPI_Info_free(&info);
}

BENCH_SUITE(solver_steps, "solver-steps", "short solves on one handle, beside their iterations")
{
    const double step = 0.3; /* over the square of a cell's width */
    struct problem problem = cube(bench, 40, bench->ranks);
    for (int64_t i = 0; i < problem.rows; i++)
        for (int64_t e = problem.start[i]; e < problem.start[i + 1]; e++)
            problem.values[e] =
                step * problem.values[e] + (problem.columns[e] == problem.first + i);
    for (int repeat = 0; repeat < bench->repeats; repeat++) {
        sample_steps(bench, &problem, &LOCAL, false);
        sample_steps(bench, &problem, &LOCAL, true);
        if (bench->ranks > 1)
            sample_steps(bench, &problem, &LOG, false);
    }
    problem_free(&problem);
}

static void sample_bytes(const struct bench *bench, const struct variant *variant, int parts)
{
    struct problem problem = paper_problem(bench, parts);
    struct result result = run(bench, MPI_COMM_WORLD, &problem, variant, 2);
    double vector = (double)problem.n * sizeof(double);
    bench_sample("RAM", variant->name, "vectors", result.ram_bytes / vector);
    bench_sample("persistent", variant->name, "vectors", result.persistent_bytes / vector);
    problem_free(&problem);
}

BENCH_SUITE(solver_footprint, "solver-footprint", "what protection takes, in vectors of length n")
{
    if (!has_two_ranks(bench))
        return;
    sample_bytes(bench, &LOCAL, bench->ranks);
    sample_bytes(bench, &PRD, bench->ranks - 1);
    for (int copies = 1; copies < bench->ranks; copies = 2 * copies + 1) {
        char name[32];
        snprintf(name, sizeof name, "memory, copies %d", copies);
        sample_bytes(bench, &(struct variant){name, "memory", .copies = copies}, bench->ranks);
    }
}

static void sample_row(const struct bench *bench, const char *name, const struct problem *problem)
{
    struct result result = run(bench, MPI_COMM_WORLD, problem, &LOCAL, iterations_of(bench, 20));
    double rows = (double)problem->n;
    bench_sample("an iteration", name, "ns/row", 1e9 * result.per_iteration / rows);
    bench_sample("set-up", name, "ns/row", 1e9 * result.rest / rows);
    bench_sample("RAM", name, "B/row", result.heap_bytes / (double)problem->rows);
    bench_sample("persistent", name, "B/row", result.persistent_bytes / rows);
}

/* The first size fits a server's cache, and the others lie far beyond it. */
BENCH_SUITE(solver_growth, "solver-growth", "the cost of a row, at ten times the rows")
{
    static const struct {
        const char *name;
        int64_t side;
    } SIZES[] = {{"Poisson 59", 59}, {"Poisson 128", 128}, {"Poisson 276", 276}};
    int roomy = bench->quick || sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE) >= 15 * CORE_GIB;
    MPI_Allreduce(MPI_IN_PLACE, &roomy, 1, MPI_INT, MPI_LAND, MPI_COMM_WORLD);
    if (!roomy)
        bench_skip("the largest size needs a host with 16 GiB");
    size_t sizes = CORE_COUNT(SIZES) - !roomy;

    struct problem problems[CORE_COUNT(SIZES)];
    for (size_t i = 0; i < sizes; i++)
        problems[i] = cube(bench, SIZES[i].side, bench->ranks);
    for (int repeat = 0; repeat < bench->repeats; repeat++)
        for (size_t i = 0; i < sizes; i++)
            sample_row(bench, SIZES[i].name, &problems[i]);
    for (size_t i = 0; i < sizes; i++)
        problem_free(&problems[i]);
}
