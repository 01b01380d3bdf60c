#include "esr/linalg/system.h"

#include "esr/comm/reduce.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

/* A matrix is taken for symmetric if its skew is within this share of its mass. */
static const double ROUNDING = 1e-13;
/* The squares of the norms must stay far from the ends of the range of a double. */
static const double LEAST_B = 1e-100, MOST_B = 1e100;

static int add_up(const struct esr_summary *parts, int count, struct esr_summary *total)
{
    *total = (struct esr_summary){0};
    for (const struct esr_summary *part = parts; part < parts + count; part++) {
        if (part->first != total->rows)
            return core_fail(MPI_ERR_ARG,
                             "part %d begins at row %" PRId64 ", but those before it have %" PRId64
                             " rows",
                             (int)(part - parts), part->first, total->rows);
        total->rows += part->rows;
        total->last_column = CORE_MAX(total->last_column, part->last_column);
        total->digest = core_hash(&part->digest, sizeof part->digest, total->digest + part->first);
        total->unmatched += part->unmatched;
        total->skew += part->skew;
        total->mass += part->mass;
        total->bb += part->bb;
        total->b_most = fmax(total->b_most, part->b_most);
        total->indefinite |= part->indefinite;
    }
    return MPI_SUCCESS;
}

static int check_problem(const struct esr_summary *total)
{
    if (total->last_column >= total->rows)
        return core_fail(MPI_ERR_ARG, "column %" PRId64 " is outside a matrix of %" PRId64 " rows",
                         total->last_column, total->rows);
    if (total->unmatched != 0 || fabs(total->skew) > ROUNDING * total->mass)
        return core_fail(MPI_ERR_ARG, "the matrix is not symmetric; give both of its triangles");
    if (total->b_most > MOST_B || (total->b_most > 0 && total->b_most < LEAST_B))
        return core_fail(MPI_ERR_ARG, "the largest entry of b is %g; scale it to between %g and %g",
                         total->b_most, LEAST_B, MOST_B);
    return MPI_SUCCESS;
}

int esr_system_summarize(struct esr_system *system, struct esr_comm *comm)
{
    system->parts = esr_alloc((size_t)comm->parts, sizeof *system->parts);
    if (!system->parts)
        esr_defer(comm, core_fail_memory());
    ESR_TRY(esr_agree_deferred(comm));
    if (comm->part >= 0)
        system->parts[comm->part] = system->matrix.summary;
    ESR_TRY(esr_share(comm, system->parts, (size_t)comm->parts * sizeof *system->parts));
    ESR_TRY(add_up(system->parts, comm->parts, &system->total));
    return check_problem(&system->total);
}

void esr_system_free(struct esr_system *system)
{
    esr_halo_free(&system->halo);
    esr_matrix_free(&system->matrix);
    free(system->parts);
}
