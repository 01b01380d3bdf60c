/* Preconditioners z = P r. Each uses only its rank's diagonal block, so P has no entry between
 * ranks, and reconstruction gets r from z without communication. */
#ifndef ESR_LINALG_PRECOND_H
#define ESR_LINALG_PRECOND_H

#include "esr/base/esr.h"

enum esr_precond_kind { ESR_PRECOND_NONE, ESR_PRECOND_JACOBI, ESR_PRECOND_IC0 };

/* P is the identity, D^-1, or (L D L')^-1 with a unit lower triangular L. */
struct esr_precond {
    enum esr_precond_kind kind;
    int32_t rows;
    bool indefinite;      /* the block showed that the matrix is not positive definite */
    double *pivots;       /* D^-1: of the factor for IC(0), else of the block's diagonal */
    struct esr_csr lower; /* L, below its diagonal */
};

/* Makes one in a zeroed structure, or makes it again for new values. Only IC(0) reads more of the
 * block than its diagonal. */
int esr_precond_make(struct esr_precond *precond, enum esr_precond_kind kind,
                     const struct esr_csr *block);
void esr_precond_free(struct esr_precond *precond);

/* z = P r for IC(0). The other kinds are applied inside the vector loops. */
void esr_precond_solve(const struct esr_precond *precond, const double *r, double *z);

/* Turns z into the r for which z = P r. */
void esr_precond_undo(const struct esr_precond *precond, double *z);

#endif
