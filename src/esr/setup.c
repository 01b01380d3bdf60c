/* Before the first iteration: the problem is loaded and checked, and its protection is opened. */
#include "esr/solver.h"

#include "esr/io/output.h"
#include "esr/protect/open.h"

static int load(esr_solver *solver)
{
    int part = solver->comm.part;
    if (solver->system.loaded || solver->comm.deferred)
        return solver->comm.deferred;
    if (solver->user.matrix || solver->user.side)
        return esr_load(solver);
    if (solver->user.loader) {
        int error =
            solver->user.loader(solver, part, solver->comm.parts, solver->user.loader_context);
        if (error != MPI_SUCCESS)
            return core_fail(error > 0 ? error : MPI_ERR_OTHER, "the loader failed for part %d",
                             part);
    }
    if (!solver->system.loaded)
        return core_fail(MPI_ERR_ARG, "rank %d has no rows for part %d, and no loader gave it any",
                         solver->comm.rank, part);
    return MPI_SUCCESS;
}

static int allocate_vectors(esr_solver *solver)
{
    size_t rows = solver->protection.ring.rows = solver->system.matrix.rows;
    ESR_TRY(esr_halo_create(&solver->system.halo, &solver->comm, &solver->system.matrix,
                            solver->system.parts));
    solver->cg = esr_cg_make(&solver->system.halo, &solver->comm.compute);
    solver->cg.r = esr_alloc(rows, sizeof(double));
    solver->cg.q = esr_alloc(rows, sizeof(double));
    solver->protection.ring.x = esr_alloc(rows, sizeof(double));
    solver->cg.p = esr_alloc(rows, sizeof(double));
    bool all = solver->cg.r && solver->cg.q && solver->protection.ring.x && solver->cg.p;
    return all ? MPI_SUCCESS : core_fail_memory();
}

int esr_take_part(esr_solver *solver)
{
    if (solver->comm.deferred)
        return solver->comm.deferred;
    ESR_TRY(load(solver));
    const struct esr_summary *known = &solver->system.parts[solver->comm.part];
    const struct esr_summary *own = &solver->system.matrix.summary;
    if (own->first != known->first || own->rows != known->rows || own->digest != known->digest)
        return core_fail(MPI_ERR_OTHER, "the data of part %d has changed since the solve began",
                         solver->comm.part);
    if (!solver->system.halo.comm)
        ESR_TRY(allocate_vectors(solver));
    ESR_TRY(esr_protection_take_part(&solver->protection));
    solver->protection.ready = true;
    return MPI_SUCCESS;
}

static int learn_problem(esr_solver *solver)
{
    struct esr_comm *comm = &solver->comm;
    if (comm->part == 0 && solver->user.output)
        esr_defer(&solver->comm, esr_check_output(solver->user.output));
    if (comm->part >= 0)
        esr_defer(&solver->comm, load(solver));
    return esr_system_summarize(&solver->system, comm);
}

int esr_set_up(esr_solver *solver)
{
    ESR_TRY(learn_problem(solver));
    if (solver->options.max_iter < 0)
        solver->options.max_iter = esr_default_max_iter(&solver->system);
    int error = esr_protection_open(&solver->protection);
    if (error == ESR_BROKEN)
        return error;
    esr_defer(&solver->comm, error);
    if (solver->comm.part >= 0)
        esr_defer(&solver->comm, esr_take_part(solver));
    solver->protection.hints.version =
        CORE_VERSION_LATEST; /* starting afresh is for the first opening */
    return esr_agree_deferred(&solver->comm);
}
