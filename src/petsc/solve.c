/* KSPSolve. The norms, the tests and their order are those of PETSc's `cg`. */
#include "config.h"

#ifdef HAVE_PETSC

#include "petsc/esrcg.h"

#include <math.h>

static PetscErrorCode copy_into(Vec vector, const double *from, size_t rows)
{
    PetscScalar *array = NULL;
    PetscFunctionBegin;
    PetscCall(VecGetArrayWrite(vector, &array));
    PetscCall(PetscArraycpy(array, from, rows));
    PetscCall(VecRestoreArrayWrite(vector, &array));
    PetscFunctionReturn(PETSC_SUCCESS);
}

/* ---- The Mat and the PC as callbacks ---- */

static PetscErrorCode apply_to_vectors(KSP ksp, enum esr_map map, Vec in, Vec out)
{
    Mat matrix = NULL;
    PetscFunctionBegin;
    if (map == ESR_P)
        PetscFunctionReturn(KSP_PCApply(ksp, in, out));
    PetscCall(PCGetOperators(ksp->pc, &matrix, NULL));
    PetscCall(KSP_MatMult(ksp, matrix, in, out));
    PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode apply(KSP ksp, enum esr_map map, const double *in, double *out)
{
    const struct esrcg *self = ksp->data;
    size_t rows = self->pcg->system.rows;
    Vec *work = ksp->work;
    PetscFunctionBegin;
    if (self->placeable) {
        PetscCall(VecPlaceArray(work[0], in));
        PetscCall(VecPlaceArray(work[1], out));
        PetscErrorCode error = apply_to_vectors(ksp, map, work[0], work[1]);
        PetscCall(VecResetArray(work[0]));
        PetscCall(VecResetArray(work[1]));
        PetscCall(error);
    } else {
        const PetscScalar *result = NULL;
        PetscCall(copy_into(work[0], in, rows));
        PetscCall(apply_to_vectors(ksp, map, work[0], work[1]));
        PetscCall(VecGetArrayRead(work[1], &result));
        PetscCall(PetscArraycpy(out, result, rows));
        PetscCall(VecRestoreArrayRead(work[1], &result));
    }
    if (self->pc_failed && rows > 0) /* the next norm tells all ranks */
        out[0] = INFINITY;
    PetscFunctionReturn(PETSC_SUCCESS);
}

/* An error may be this rank's alone, while the others wait for it inside PETSc. So the solve
 * returns without another word to them, as PETSc's own would, and the program decides. */
static int abandon_on_error(struct esrcg *self)
{
    self->pcg->comm.broken |= self->error != PETSC_SUCCESS;
    return self->error ? MPI_ERR_OTHER : MPI_SUCCESS;
}

static int call(KSP ksp, enum esr_map map, const double *in, double *out)
{
    struct esrcg *self = ksp->data;
    if (!self->error)
        self->error = apply(ksp, map, in, out);
    return abandon_on_error(self);
}

static int multiply(MPI_Comm comm, const double *in, double *out, void *ksp)
{
    (void)comm;
    return call(ksp, ESR_A, in, out);
}

static int precondition(MPI_Comm comm, const double *in, double *out, void *ksp)
{
    (void)comm;
    return call(ksp, ESR_P, in, out);
}

/* ---- The convergence test ---- */

static PetscReal norm_of(KSP ksp, const struct esr_cg *cg)
{
    switch (ksp->normtype) {
    case KSP_NORM_PRECONDITIONED:
        return sqrt(cg->zz);
    case KSP_NORM_UNPRECONDITIONED:
        return sqrt(cg->rr);
    case KSP_NORM_NATURAL:
        return sqrt(fabs(cg->rz));
    default:
        return 0;
    }
}

/* A relative tolerance goes by the initial residual, which a resumed solve has not seen. The KSP's
 * solution is still the initial guess. */
static PetscErrorCode test_initial_residual(KSP ksp)
{
    Vec r = ksp->work[0];
    Vec z = ksp->work[1];
    struct esr_cg first = {0};
    KSPConvergedReason unused = KSP_CONVERGED_ITERATING;
    PetscFunctionBegin;
    PetscCall(VecSet(r, 0));
    if (!ksp->guess_zero)
        PetscCall(apply_to_vectors(ksp, ESR_A, ksp->vec_sol, r));
    PetscCall(VecAYPX(r, -1, ksp->vec_rhs));
    PetscCall(apply_to_vectors(ksp, ESR_P, r, z));
    PetscCall(VecDot(r, r, &first.rr));
    PetscCall(VecDot(r, z, &first.rz));
    PetscCall(VecDot(z, z, &first.zz));
    PetscCall(ksp->converged(ksp, 0, norm_of(ksp, &first), &unused, ksp->cnvP));
    PetscFunctionReturn(PETSC_SUCCESS);
}

/* Ends the solve in the iteration that cannot be taken. */
static PetscErrorCode break_down(KSP ksp, KSPConvergedReason reason)
{
    PetscFunctionBegin;
    PetscCheck(reason > 0 || !ksp->errorifnotconverged, PetscObjectComm((PetscObject)ksp),
               PETSC_ERR_NOT_CONVERGED, "KSPSolve has not converged: %s",
               KSPConvergedReasons[reason]);
    ksp->its++;
    ksp->reason = reason;
    PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode test(KSP ksp, struct esr_cg *cg, PetscInt iteration)
{
    struct esrcg *self = ksp->data;
    bool is_default = ksp->converged == KSPConvergedDefault;
    bool unchecked =
        iteration > 0 && iteration <= ksp->chknorm - 1 && ksp->normtype != KSP_NORM_NATURAL;
    PetscReal norm = unchecked ? 0 : norm_of(ksp, cg);
    PetscFunctionBegin;
    if (!self->tested && iteration > 0) {
        if (cg->system->comm->rank == 0)
            core_warn("KSPSolve resumes at iteration %" PetscInt_FMT, iteration);
        PetscCall(test_initial_residual(ksp));
    }
    self->tested = true;
    ksp->its = iteration;
    KSPCheckNorm(ksp, norm);
    ksp->rnorm = norm;
    if (ksp->numbermonitors > 0 || !is_default) /* they may look at it */
        PetscCall(copy_into(ksp->vec_sol, cg->x, cg->system->rows));
    PetscCall(KSPLogResidualHistory(ksp, norm));
    PetscCall(KSPMonitor(ksp, iteration, norm));
    PetscCall(ksp->converged(ksp, iteration, norm, &ksp->reason, ksp->cnvP));
    if (ksp->reason)
        PetscFunctionReturn(PETSC_SUCCESS);

    KSPCheckDot(ksp, cg->rz);
    if (iteration >= PetscMax(ksp->max_it, 1))
        ksp->reason = KSP_DIVERGED_ITS;
    else if (cg->rz == 0)
        PetscCall(break_down(ksp, KSP_CONVERGED_ATOL));
    else if (cg->beta < 0)
        PetscCall(break_down(ksp, KSP_DIVERGED_INDEFINITE_PC));
    bool foreseeable = is_default && ksp->normtype == KSP_NORM_UNPRECONDITIONED && !cg->lacks_z;
    cg->enough = foreseeable ? 0.99 * ksp->ttol * ksp->ttol : 0;
    PetscFunctionReturn(PETSC_SUCCESS);
}

static bool is_over(struct esr_cg *cg, int64_t iteration, void *context)
{
    KSP ksp = context;
    struct esrcg *self = ksp->data;
    if (!self->error)
        self->error = test(ksp, cg, (PetscInt)iteration);
    return abandon_on_error(self) || ksp->reason != KSP_CONVERGED_ITERATING;
}

/* ---- The solve ---- */

static PetscErrorCode give_problem(KSP ksp, mpipmem_pcg *pcg)
{
    PetscInt first = 0;
    PetscInt end = 0;
    const PetscScalar *b = NULL;
    const PetscScalar *x0 = NULL;
    PetscFunctionBegin;
    pcg->system.verbatim = true;
    pcg->user.test = is_over;
    pcg->user.test_context = ksp;
    PetscCall(VecGetOwnershipRange(ksp->vec_rhs, &first, &end));
    ESRCG_CHECK(ksp, mpipmem_pcg_set_operator(pcg, first, end - first, multiply, ksp));
    ESRCG_CHECK(ksp, mpipmem_pcg_set_preconditioner(pcg, precondition, ksp));
    PetscCall(VecGetArrayRead(ksp->vec_rhs, &b));
    PetscCall(VecGetArrayRead(ksp->vec_sol, &x0));
    ESRCG_CHECK(ksp, mpipmem_pcg_set_rhs(pcg, b, ksp->guess_zero ? NULL : x0));
    PetscCall(VecRestoreArrayRead(ksp->vec_sol, &x0));
    PetscCall(VecRestoreArrayRead(ksp->vec_rhs, &b));
    PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode esrcg_solve(KSP ksp)
{
    struct esrcg *self = ksp->data;
    mpipmem_pcg *pcg = self->pcg;
    PetscFunctionBegin;
    self->error = PETSC_SUCCESS;
    self->tested = false;
    self->pc_failed = ksp->reason == KSP_DIVERGED_PC_FAILED;
    ksp->reason = KSP_CONVERGED_ITERATING;
    ksp->its = 0;
    PetscCall(give_problem(ksp, pcg));
    int code = mpipmem_pcg_solve(pcg);
    PetscCall(self->error);
    ESRCG_CHECK(ksp, code);

    if (ksp->reason != KSP_DIVERGED_PC_FAILED) /* that has marked the solution as void */
        PetscCall(copy_into(ksp->vec_sol, pcg->cg.x, pcg->system.rows));
    if (pcg->report.reason == ESR_INDEFINITE)
        PetscCall(break_down(ksp, KSP_DIVERGED_INDEFINITE_MAT));
    if (pcg->report.reason == ESR_OVERFLOW) {
        ksp->its++;
        KSPCheckDot(ksp, INFINITY);
    }
    PetscFunctionReturn(PETSC_SUCCESS);
}

#endif
