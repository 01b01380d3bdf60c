/* PETSc's KSP type `esrcg`: the solver, with the KSP's Mat and PC as its callbacks and PETSc's own
 * convergence test. docs/petsc.md is the manual. */
#ifndef PETSC_ESRCG_H
#define PETSC_ESRCG_H

#include "esr/solver.h"

#include <petsc/private/kspimpl.h>

#if PETSC_VERSION_LT(3, 19, 0)
#define PETSC_SUCCESS 0
#endif

/* What a KSP of this type keeps. */
struct esrcg {
    MPI_Info options; /* for the solver */
    mpipmem_pcg *pcg; /* NULL until the first solve */
    bool placeable;   /* the work vectors can be laid over the solver's arrays */

    /* Of the solve under way. */
    PetscErrorCode error; /* the first in a callback */
    bool pc_failed;       /* in its set-up, on this rank */
    bool tested;          /* the convergence test has seen the initial residual */
};

enum { ESRCG_WORK_VECTORS = 2 };

PetscErrorCode esrcg_solve(KSP ksp);

/* Raises the error that the solver has just returned. */
#define ESRCG_CHECK(ksp, code)                                                                     \
    PetscCheck((code) == MPI_SUCCESS, PetscObjectComm((PetscObject)(ksp)), PETSC_ERR_LIB,          \
               "mpipmem: %s", core_message())

#endif
