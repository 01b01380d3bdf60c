/* The loader of the ready-made problems. */
#include "esr/io/problem.h"
#include "esr/solver.h"

#include <stdlib.h>

static int load_block(esr_solver *solver, const struct esr_block *block)
{
    double *b = esr_alloc((size_t)block->count, sizeof *b);
    if (!b)
        return core_fail_memory();
    int error = solver->user.rhs ? esr_mtx_vector(solver->user.rhs, block, b) : MPI_SUCCESS;
    for (int64_t i = 0; !solver->user.rhs && i < block->count; i++)
        for (int64_t e = block->start[i]; e < block->start[i + 1]; e++)
            b[i] += block->value[e];
    if (error == MPI_SUCCESS)
        error = esr_system_set_rows(&solver->system,
                                    &(struct esr_rows){block->first, block->count, block->start,
                                                       block->column, block->value},
                                    b, NULL, solver->options.precond);
    esr_pattern_free(&solver->system.pattern); /* the user does not know it */
    free(b);
    return error;
}

int esr_load(esr_solver *solver)
{
    int part = solver->comm.part;
    int parts = solver->comm.parts;
    struct esr_block block;
    int error = solver->user.matrix ? esr_mtx_matrix(solver->user.matrix, part, parts, &block)
                                    : esr_poisson(solver->user.side, part, parts, &block);
    if (error == MPI_SUCCESS)
        error = load_block(solver, &block);
    esr_block_free(&block);
    return error;
}
