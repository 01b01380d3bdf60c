#include "esr/linalg/cg.h"

#include "esr/comm/reduce.h"

#include <string.h>

/* No iteration is expected to take rr down by more than this factor. */
static const double WITHIN_REACH = 1e6;

void esr_cg_configure(struct esr_cg *cg, struct esr_system *system)
{
    const struct esr_precond *precond = &system->matrix.precond;
    *cg = (struct esr_cg){.system = system,
                          .group = &system->comm->compute,
                          .product = ESR_A,
                          .x = cg->x,
                          .p = cg->p,
                          .r = cg->r,
                          .q = cg->q};
    if (system->preconditioner.apply || precond->kind == ESR_PRECOND_IC0)
        cg->precond = ESR_P;
    else if (precond->kind == ESR_PRECOND_JACOBI)
        cg->scale = precond->pivots;
}

static int apply(const struct esr_cg *cg, enum esr_map map, const double *in, double *out,
                 double *dot)
{
    if (map == ESR_A)
        ESR_TRY(esr_system_product(cg->system, cg->among, in, out, dot));
    else
        esr_system_precondition(cg->system, in, out);
    if (cg->outside)
        memset(out, 0, cg->system->rows * sizeof *out);
    return MPI_SUCCESS;
}

int esr_cg_apply(const struct esr_cg *cg, enum esr_map map, const double *in, double *out,
                 double *dot)
{
    ESR_TRY(apply(cg, map, in, out, dot));
    if (map == ESR_P)
        *dot = esr_vector_dot(cg->system->rows, in, out);
    return MPI_SUCCESS;
}

static int descend_along(struct esr_cg *cg, const double *from, double alpha, const double *q,
                         bool may_end)
{
    struct esr_system *system = cg->system;
    double sums[3] = {0};
    esr_vector_descend(system->rows, cg->r, cg->r_copy, from, alpha, q, cg->scale, sums);
    cg->lacks_z = false;
    if (may_end) { /* one more reduction, to save the last z */
        cg->rr = sums[0];
        ESR_TRY(esr_sum(system->comm, cg->group, &cg->rr, 1));
        cg->lacks_z = cg->rr <= cg->enough;
        if (cg->lacks_z)
            return MPI_SUCCESS;
    }
    if (cg->precond != ESR_NO_MAP) {
        ESR_TRY(apply(cg, cg->precond, cg->r, cg->q, &sums[1]));
        esr_vector_dots(system->rows, cg->r, cg->q, &sums[1]);
    }
    ESR_TRY(esr_sum(system->comm, cg->group, sums, CORE_COUNT(sums)));
    cg->rr = sums[0];
    cg->rz = sums[1];
    cg->zz = sums[2];
    return MPI_SUCCESS;
}

int esr_cg_start(struct esr_cg *cg, const double *from, double alpha)
{
    cg->beta = 0;
    return descend_along(cg, from, alpha, alpha != 0 ? cg->q : from, false);
}

int esr_cg_restart(struct esr_cg *cg)
{
    return esr_cg_start(cg, cg->r, 0);
}

int esr_cg_descend(struct esr_cg *cg, double alpha)
{
    double previous = cg->rz;
    ESR_TRY(descend_along(cg, cg->r, alpha, cg->q, cg->rr < WITHIN_REACH * cg->enough));
    cg->beta = cg->rz / previous;
    return MPI_SUCCESS;
}

struct esr_step esr_cg_step(const struct esr_cg *cg, double alpha)
{
    return (struct esr_step){.alpha = alpha,
                             .beta = cg->beta,
                             .x = cg->x,
                             .p = cg->p,
                             .x_next = cg->x,
                             .z = cg->precond != ESR_NO_MAP ? cg->q : cg->r,
                             .scale = cg->scale};
}

int esr_cg_residual(struct esr_cg *cg, double *qq)
{
    struct esr_system *system = cg->system;
    double sums[2];
    ESR_TRY(esr_system_product(system, NULL, cg->x, cg->q, sums));
    esr_vector_descend(system->rows, cg->q, NULL, system->b, 1, cg->q, NULL, sums);
    *qq = sums[0];
    return esr_sum(system->comm, cg->group, qq, 1);
}
