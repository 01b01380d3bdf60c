/* The steps of the preconditioned conjugate gradient method. The solve takes them on all parts, and
 * reconstruction on the lost ones. */
#ifndef ESR_LINALG_CG_H
#define ESR_LINALG_CG_H

#include "esr/linalg/halo.h"
#include "esr/linalg/vector.h"

struct esr_cg {
    struct esr_halo *halo;
    const struct esr_group *group;
    const bool *among;   /* the group's parts, or NULL for all */
    const double *scale; /* Jacobi's, or NULL */
    double *x, *p, *r;
    double *q; /* A p, and then z for IC(0). Other preconditioners never store z. */
    double rr, rz, beta;
};

/* Sets up for the system's own preconditioner. The caller supplies the vectors. */
struct esr_cg esr_cg_make(struct esr_halo *halo, const struct esr_group *group);

/* z = P r, rr = r . r and rz = r . z, from a new r. Sets beta to 0. */
int esr_cg_restart(struct esr_cg *cg);

/* r -= alpha q, then z, rr and rz as above, and beta = rz / (the previous rz). */
int esr_cg_descend(struct esr_cg *cg, double alpha);

/* The step x += alpha p, p = z + beta p, for esr_vector_advance. */
struct esr_step esr_cg_step(const struct esr_cg *cg, double alpha);

/* q = b - A x over all parts, and `*qq` = q . q. */
int esr_cg_residual(struct esr_cg *cg, double *qq);

#endif
