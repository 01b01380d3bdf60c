/* The loader of the ready-made problems. */
#include "core/rpc/collective.h"
#include "esr/io/problem.h"
#include "esr/solver.h"

#include <stdlib.h>

static int make_rows(const esr_solver *solver, MPI_Comm comm, struct esr_block *block, double **b)
{
    int part = solver->comm.part;
    int parts = solver->comm.parts;
    ESR_TRY(solver->user.matrix ? esr_mtx_matrix(solver->user.matrix, comm,
                                                 solver->options.symmetrize, part, parts, block)
                                : esr_poisson(solver->user.side, part, parts, block));
    *b = esr_alloc((size_t)block->count, sizeof **b);
    if (!*b)
        return core_fail_memory();
    for (int64_t i = 0; !solver->user.rhs && i < block->count; i++)
        for (int64_t e = block->start[i]; e < block->start[i + 1]; e++)
            (*b)[i] += block->value[e];
    return MPI_SUCCESS;
}

int esr_load(esr_solver *solver, MPI_Comm comm)
{
    struct esr_block block;
    double *b = NULL;
    int error = make_rows(solver, comm, &block, &b);
    if (comm != MPI_COMM_NULL)
        error = core_agree(comm, error);
    if (error == MPI_SUCCESS && solver->user.rhs)
        error = esr_mtx_vector(solver->user.rhs, comm, &block, b);
    struct esr_rows rows = {block.first, block.count, block.start, block.column, block.value};
    if (error == MPI_SUCCESS)
        error = esr_system_set_rows(&solver->system, &rows, b, NULL, solver->options.precond);
    esr_pattern_free(&solver->system.pattern); /* the user does not know it */
    esr_block_free(&block);
    free(b);
    return error;
}
