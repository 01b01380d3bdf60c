/* The steps of the preconditioned conjugate gradient method. The solve takes them on all parts, and
 * reconstruction on the lost ones. */
#ifndef ESR_LINALG_CG_H
#define ESR_LINALG_CG_H

#include "esr/linalg/system.h"
#include "esr/linalg/vector.h"

/* One of the system's two operators, or none. */
enum esr_map { ESR_NO_MAP, ESR_A, ESR_P };

struct esr_cg {
    struct esr_system *system;
    const struct esr_group *group;
    enum esr_map product; /* A, but when reconstruction solves with P */
    enum esr_map precond; /* with none, z is r times `scale`, and is never stored */
    const double *scale;  /* or NULL */

    /* Two ways to work on a diagonal block. */
    const bool *among; /* only these parts are in the group */
    bool outside;      /* or all are, and on this one every vector is zero */

    double *x, *p, *r;
    double *r_copy; /* or NULL: each new r goes there too */
    double *q;      /* the product with p, and then z */
    double rr, rz, beta;
    double zz; /* only if z is stored */

    double enough; /* if not 0, an rr at which the solve will want no further z */
    bool lacks_z;  /* it has come to that, so p is no search direction */
};

/* Sets up a solve of the system on all its parts. Keeps the vectors. */
void esr_cg_configure(struct esr_cg *cg, struct esr_system *system);

/* out = the map applied to `in`, and `*dot` is this part's share of in . out. */
int esr_cg_apply(const struct esr_cg *cg, enum esr_map map, const double *in, double *out,
                 double *dot);

/* r = from - alpha q, z = P r, rr = r . r and rz = r . z. Sets beta to 0. */
int esr_cg_start(struct esr_cg *cg, const double *from, double alpha);

/* The same for the r that is there. */
int esr_cg_restart(struct esr_cg *cg);

/* r -= alpha q, then z, rr and rz as above, and beta = rz / (the previous rz). */
int esr_cg_descend(struct esr_cg *cg, double alpha);

/* The step x += alpha p, p = z + beta p, for esr_vector_advance. */
struct esr_step esr_cg_step(const struct esr_cg *cg, double alpha);

/* q = b - A x over all parts, and `*qq` = q . q. */
int esr_cg_residual(struct esr_cg *cg, double *qq);

#endif
