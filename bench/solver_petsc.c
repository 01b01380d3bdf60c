/* PETSc's CG with its AIJ matrix: the baseline of the solver, and of the plug-in. */
#include "config.h"

#ifdef HAVE_PETSC

#include "bench.h"
#include "solver_problem.h"

#include <petscksp.h>

#define PETSC(call) bench_require((call) == 0, #call)

PetscErrorCode PetscDLLibraryRegister_mpipmem_petsc(void);

static Mat assemble(const struct problem *problem)
{
    PetscInt rows = (PetscInt)problem->rows, entries = (PetscInt)problem->start[rows];
    PetscInt *row, *column;
    Mat matrix;
    PETSC(PetscMalloc2(entries, &row, entries, &column));
    for (PetscInt i = 0; i < rows; i++) {
        for (int64_t e = problem->start[i]; e < problem->start[i + 1]; e++) {
            row[e] = (PetscInt)problem->first + i;
            column[e] = (PetscInt)problem->columns[e];
        }
    }
    PETSC(MatCreate(PETSC_COMM_WORLD, &matrix));
    PETSC(MatSetSizes(matrix, rows, rows, PETSC_DETERMINE, PETSC_DETERMINE));
    PETSC(MatSetType(matrix, MATAIJ));
    PETSC(MatSetPreallocationCOO(matrix, entries, row, column));
    PETSC(MatSetValuesCOO(matrix, problem->values, ADD_VALUES));
    PETSC(PetscFree2(row, column));
    return matrix;
}

static int finalize(MPI_Comm comm, int key, void *value, void *context)
{
    (void)comm, (void)key, (void)value, (void)context;
    return PetscFinalize();
}

/* PETSc then lives until MPI_Finalize. */
static void initialize(void)
{
    if (PetscInitializeCalled)
        return;
    int key;
    PETSC(PetscOptionsSetValue(NULL, "-no_signal_handler", NULL));
    PETSC(PetscInitializeNoArguments());
    PETSC(PetscDLLibraryRegister_mpipmem_petsc());
    MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, finalize, &key, NULL);
    MPI_Comm_set_attr(MPI_COMM_SELF, key, NULL);
    MPI_Comm_free_keyval(&key);
}

double problem_time_petsc(const struct problem *problem, int iterations)
{
    initialize();
    Mat matrix = assemble(problem);
    Vec x, b;
    KSP ksp;
    PC pc;
    PETSC(VecCreateMPIWithArray(PETSC_COMM_WORLD, 1, (PetscInt)problem->rows, PETSC_DECIDE,
                                problem->b, &b));
    PETSC(VecDuplicate(b, &x));
    PETSC(KSPCreate(PETSC_COMM_WORLD, &ksp));
    PETSC(KSPSetOperators(ksp, matrix, matrix));
    PETSC(KSPSetType(ksp, KSPCG));
    PETSC(KSPSetNormType(ksp, KSP_NORM_UNPRECONDITIONED));
    PETSC(KSPGetPC(ksp, &pc));
    PETSC(PCSetType(pc, PCJACOBI));
    /* A first short solve takes the set-up and the page faults out of the time. */
    PETSC(KSPSetTolerances(ksp, 0, 0, PETSC_DEFAULT, 2));
    PETSC(KSPSolve(ksp, b, x));
    PETSC(KSPSetTolerances(ksp, 0, 0, PETSC_DEFAULT, iterations));

    double start = bench_start();
    PETSC(KSPSolve(ksp, b, x));
    double seconds = bench_stop(start);

    PetscInt done;
    PETSC(KSPGetIterationNumber(ksp, &done));
    bench_require(done == iterations, "PETSc stopped early");
    PETSC(KSPDestroy(&ksp));
    PETSC(VecDestroy(&x));
    PETSC(VecDestroy(&b));
    PETSC(MatDestroy(&matrix));
    return seconds / iterations;
}

/* A KSP's whole life, and then the second solve within it. The PC is set up already. */
static PetscInt sample_ksp(const char *type, PC pc, Vec b, Vec x)
{
    KSP ksp;
    PetscInt iterations;
    KSPConvergedReason reason;
    double start = bench_start();
    PETSC(KSPCreate(PETSC_COMM_WORLD, &ksp));
    PETSC(KSPSetPC(ksp, pc));
    PETSC(KSPSetType(ksp, type));
    PETSC(KSPSetFromOptions(ksp));
    PETSC(KSPSolve(ksp, b, x));
    double life = bench_stop(start);
    start = bench_start();
    PETSC(KSPSolve(ksp, b, x));
    bench_sample("a later solve", type, "s", bench_stop(start));
    PETSC(KSPGetIterationNumber(ksp, &iterations));
    PETSC(KSPGetConvergedReason(ksp, &reason));
    bench_require(reason > 0, "PETSc did not converge");
    start = bench_start();
    PETSC(KSPDestroy(&ksp));
    bench_sample("create, solve and destroy", type, "s", life + bench_stop(start));
    bench_sample("iterations", type, "", iterations);
    return iterations;
}

void problem_compare_esrcg(const struct bench *bench, const struct problem *problem,
                           const char *preconditioner)
{
    char path[PATH_MAX];
    Vec x, b;
    PC pc;
    initialize();
    snprintf(path, sizeof path, "%s/%%r", bench->store);
    PETSC(PetscOptionsSetValue(NULL, "-ksp_esrcg_path", path));
    Mat matrix = assemble(problem);
    PETSC(VecCreateMPIWithArray(PETSC_COMM_WORLD, 1, (PetscInt)problem->rows, PETSC_DECIDE,
                                problem->b, &b));
    PETSC(VecDuplicate(b, &x));
    PETSC(PCCreate(PETSC_COMM_WORLD, &pc));
    PETSC(PCSetType(pc, preconditioner));
    PETSC(PCSetOperators(pc, matrix, matrix));
    PETSC(PCSetUp(pc));
    PETSC(PCApply(pc, b, x)); /* that ends the set-up of its parts */
    for (int repeat = 0; repeat < bench->repeats; repeat++) {
        PetscInt plain = sample_ksp(KSPCG, pc, b, x);
        bench_require(labs(sample_ksp("esrcg", pc, b, x) - plain) <= 1, "the iterations differ");
    }
    PETSC(PCDestroy(&pc));
    PETSC(VecDestroy(&x));
    PETSC(VecDestroy(&b));
    PETSC(MatDestroy(&matrix));
}

#endif
