#include "esr/linalg/cg.h"

#include "esr/comm/reduce.h"

struct esr_cg esr_cg_make(struct esr_halo *halo, const struct esr_group *group)
{
    const struct esr_precond *precond = &halo->matrix->precond;
    return (struct esr_cg){.halo = halo,
                           .group = group,
                           .scale = precond->kind == ESR_PRECOND_JACOBI ? precond->pivots : NULL};
}

static bool stores_z(const struct esr_cg *cg)
{
    return cg->halo->matrix->precond.kind == ESR_PRECOND_IC0;
}

static int descend_along(struct esr_cg *cg, double alpha, const double *q)
{
    const struct esr_matrix *matrix = cg->halo->matrix;
    double sums[2];
    esr_vector_descend(matrix->rows, cg->r, alpha, q, cg->scale, sums);
    if (stores_z(cg)) {
        esr_precond_solve(&matrix->precond, cg->r, cg->q);
        sums[1] = esr_vector_dot(matrix->rows, cg->r, cg->q);
    }
    ESR_TRY(esr_sum(cg->halo->comm, cg->group, sums, 2));
    cg->rr = sums[0];
    cg->rz = sums[1];
    return MPI_SUCCESS;
}

int esr_cg_restart(struct esr_cg *cg)
{
    cg->beta = 0;
    return descend_along(cg, 0, cg->r);
}

int esr_cg_descend(struct esr_cg *cg, double alpha)
{
    double previous = cg->rz;
    ESR_TRY(descend_along(cg, alpha, cg->q));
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
                             .z = stores_z(cg) ? cg->q : cg->r,
                             .scale = cg->scale};
}

int esr_cg_residual(struct esr_cg *cg, double *qq)
{
    const struct esr_matrix *matrix = cg->halo->matrix;
    ESR_TRY(esr_halo_product(cg->halo, NULL, cg->x, cg->q, qq));
    for (size_t i = 0; i < matrix->rows; i++)
        cg->q[i] = matrix->b[i] - cg->q[i];
    *qq = esr_vector_dot(matrix->rows, cg->q, cg->q);
    return esr_sum(cg->halo->comm, cg->group, qq, 1);
}
