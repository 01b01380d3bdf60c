/* A PETSc program that knows nothing of mpipmem: some solves with the 5-point matrix.
 *
 *   -n N  the side   -solves N   -shift S  added to the diagonal   -scale S   -guess
 *   -shell  a MatShell   -nest  a MatNest with nested vectors   -ghosted  ghosted vectors
 *   -die_solve S -die_at K  rank 0 is killed there
 *   -fail_at N  the shell's Nth product fails on the other ranks
 *
 * Each solve prints "solve: iterations reason true-relative-residual". */
#if __has_include(<petscksp.h>)

#include <petscksp.h>
#include <signal.h>

static PetscInt solve, die_solve, die_at = -1, fail_at;

static PetscErrorCode die(KSP ksp, PetscInt iteration, PetscReal norm, void *context)
{
    (void)ksp, (void)norm, (void)context;
    if (solve == die_solve && iteration == die_at && PetscGlobalRank == 0)
        raise(SIGKILL);
    return 0;
}

static PetscErrorCode multiply(Mat shell, Vec in, Vec out)
{
    Mat inner = NULL;
    PetscCheck(PetscGlobalRank == 0 || --fail_at != 0, PETSC_COMM_SELF, PETSC_ERR_USER, "as asked");
    PetscCall(MatShellGetContext(shell, &inner));
    return MatMult(inner, in, out);
}

static PetscBool has(const char *option)
{
    PetscBool given = PETSC_FALSE;
    return PetscOptionsHasName(NULL, NULL, option, &given) == 0 && given;
}

static PetscErrorCode assemble(Mat *matrix)
{
    PetscInt n = 24, first, end;
    PetscReal shift = 0, scale = 1;
    PetscCall(PetscOptionsGetInt(NULL, NULL, "-n", &n, NULL));
    PetscCall(PetscOptionsGetReal(NULL, NULL, "-shift", &shift, NULL));
    PetscCall(PetscOptionsGetReal(NULL, NULL, "-scale", &scale, NULL));
    PetscCall(MatCreateAIJ(PETSC_COMM_WORLD, PETSC_DECIDE, PETSC_DECIDE, n * n, n * n, 5, NULL, 4,
                           NULL, matrix));
    PetscCall(MatGetOwnershipRange(*matrix, &first, &end));
    for (PetscInt row = first; row < end; row++) {
        const PetscInt columns[] = {row - n, row % n ? row - 1 : -1, row,
                                    (row + 1) % n ? row + 1 : -1, row + n < n * n ? row + n : -1};
        const PetscScalar values[] = {-1, -1, 4 + shift + 0.01 * (PetscReal)(row % 3), -1, -1};
        PetscCall(MatSetValues(*matrix, 1, &row, 5, columns, values, INSERT_VALUES));
    }
    PetscCall(MatAssemblyBegin(*matrix, MAT_FINAL_ASSEMBLY));
    PetscCall(MatAssemblyEnd(*matrix, MAT_FINAL_ASSEMBLY));
    return MatScale(*matrix, scale);
}

static PetscErrorCode disguise(Mat matrix, Mat *outer, Vec *x)
{
    PetscInt rows, n, ghost = 0;
    PetscCall(MatGetLocalSize(matrix, &rows, NULL));
    PetscCall(MatGetSize(matrix, &n, NULL));
    if (has("-shell")) {
        PetscCall(MatCreateShell(PETSC_COMM_WORLD, rows, rows, n, n, matrix, outer));
        PetscCall(MatShellSetOperation(*outer, MATOP_MULT, (void (*)(void))multiply));
    } else if (has("-nest")) {
        PetscCall(MatCreateNest(PETSC_COMM_WORLD, 2, NULL, 2, NULL,
                                (Mat[]){matrix, NULL, NULL, matrix}, outer));
        PetscCall(MatNestSetVecType(*outer, VECNEST));
    } else {
        PetscCall(MatDuplicate(matrix, MAT_COPY_VALUES, outer));
    }
    if (has("-ghosted"))
        return VecCreateGhost(PETSC_COMM_WORLD, rows, n, PetscGlobalRank > 0, &ghost, x);
    return MatCreateVecs(*outer, x, NULL);
}

static PetscErrorCode report(KSP ksp, Mat matrix, Vec b, Vec x)
{
    PetscInt iterations;
    KSPConvergedReason reason;
    PetscReal of_b, of_r;
    Vec r;
    PetscCall(KSPGetIterationNumber(ksp, &iterations));
    PetscCall(KSPGetConvergedReason(ksp, &reason));
    PetscCall(VecDuplicate(b, &r));
    PetscCall(MatMult(matrix, x, r));
    PetscCall(VecAXPY(r, -1, b));
    PetscCall(VecNorm(b, NORM_2, &of_b));
    PetscCall(VecNorm(r, NORM_2, &of_r));
    PetscCall(PetscPrintf(PETSC_COMM_WORLD, "solve: %d %s %.6e\n", (int)iterations,
                          KSPConvergedReasons[reason], of_r / of_b));
    return VecDestroy(&r);
}

int main(int argc, char **argv)
{
    PetscInt solves = 1;
    Mat matrix, outer;
    Vec x, b;
    KSP ksp;
    PetscCall(PetscInitialize(&argc, &argv, NULL, NULL));
    PetscCall(PetscOptionsGetInt(NULL, NULL, "-solves", &solves, NULL));
    PetscCall(PetscOptionsGetInt(NULL, NULL, "-die_solve", &die_solve, NULL));
    PetscCall(PetscOptionsGetInt(NULL, NULL, "-die_at", &die_at, NULL));
    PetscCall(PetscOptionsGetInt(NULL, NULL, "-fail_at", &fail_at, NULL));
    PetscCall(assemble(&matrix));
    PetscCall(disguise(matrix, &outer, &x));
    PetscCall(VecDuplicate(x, &b));
    PetscCall(KSPCreate(PETSC_COMM_WORLD, &ksp));
    PetscCall(KSPSetOperators(ksp, outer, has("-shell") ? matrix : outer));
    PetscCall(KSPSetInitialGuessNonzero(ksp, has("-guess")));
    if (die_at >= 0)
        PetscCall(KSPMonitorSet(ksp, die, NULL, NULL));
    PetscCall(KSPSetFromOptions(ksp));
    PetscCall(VecSet(x, 1));
    for (solve = 0; solve < solves; solve++) {
        PetscCall(VecCopy(x, b));
        PetscCall(KSPSolve(ksp, b, x));
        PetscCall(report(ksp, outer, b, x));
    }
    PetscCall(KSPDestroy(&ksp));
    PetscCall(VecDestroy(&x));
    PetscCall(VecDestroy(&b));
    PetscCall(MatDestroy(&outer));
    PetscCall(MatDestroy(&matrix));
    return PetscFinalize();
}

#endif
