/* Before the first iteration: the problem is loaded and checked. */
#include "esr/solver.h"

#include "esr/io/output.h"
#include "esr/protect/open.h"

static int load(esr_solver *solver)
{
    int part = solver->comm.part;
    if (solver->system.loaded || solver->comm.deferred)
        return solver->comm.deferred;
    if (solver->user.matrix || solver->user.side)
        return esr_load(solver, MPI_COMM_NULL);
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

/* Before the first solve: if all parts are to come from the same files, they share the reading. */
static int load_together(esr_solver *solver)
{
    struct esr_comm *comm = &solver->comm;
    enum { NO_FILE, MATRIX, RHS, BOTH, WAYS };
    int64_t taken[WAYS] = {0};
    int way = (solver->user.matrix ? MATRIX : 0) | (solver->user.rhs ? RHS : 0);
    if (comm->part >= 0)
        taken[solver->system.loaded || comm->deferred ? NO_FILE : way] = true;
    ESR_TRY(esr_max(comm, taken, WAYS));
    if (comm->part < 0 || taken[NO_FILE] || taken[MATRIX] + taken[RHS] + taken[BOTH] > 1)
        return MPI_SUCCESS;
    ESR_TRY(esr_comm_gather_parts(comm));
    esr_defer(comm, esr_load(solver, comm->of_parts));
    return MPI_SUCCESS;
}

static int prepare(esr_solver *solver)
{
    struct esr_system *system = &solver->system;
    struct esr_cg *cg = &solver->cg;
    ESR_TRY(esr_system_prepare(system));
    double **const vectors[] = {&cg->r, &cg->q, &cg->p, &solver->protection.ring.x};
    for (size_t i = 0; i < CORE_COUNT(vectors); i++)
        if (!*vectors[i] && !(*vectors[i] = esr_alloc(system->rows, sizeof(double))))
            return core_fail_memory();
    esr_cg_configure(cg, system);
    if (system->preconditioner.apply && !solver->user.test)
        cg->enough = 0.99 * solver->options.rtol * solver->options.rtol * system->bb;
    return MPI_SUCCESS;
}

int esr_take_part(esr_solver *solver)
{
    ESR_TRY(load(solver));
    if (solver->comm.deferred)
        return solver->comm.deferred;
    ESR_TRY(prepare(solver));
    return esr_protection_take_part(&solver->protection);
}

/* Gives callbacks and checkpoints their communicator, and says what they rule out. */
static int admit_blocking_calls(esr_solver *solver)
{
    struct esr_comm *comm = &solver->comm;
    bool callbacks = esr_system_has_callbacks(&solver->system);
    if (comm->rank == 0 && comm->spares > 0 && esr_comm_survives(comm))
        core_warn_once("the spares will stay idle: %s that waits for a dead rank cannot be "
                       "interrupted, so a death ends the job; %s",
                       callbacks ? "a callback" : "a checkpoint",
                       esr_restart_advice(&solver->options));
    if (comm->rank == 0 && callbacks && solver->user.chose_precond)
        core_warn_once("precond has no effect with the user's operator or preconditioner");
    if (comm->part < 0)
        return MPI_SUCCESS;
    ESR_TRY(esr_comm_gather_parts(comm));
    MPI_Errhandler handler;
    PMPI_Comm_get_errhandler(solver->errors, &handler);
    PMPI_Comm_set_errhandler(comm->of_parts, handler);
    PMPI_Errhandler_free(&handler);
    return MPI_SUCCESS;
}

int esr_set_up(esr_solver *solver)
{
    struct esr_comm *comm = &solver->comm;
    struct esr_system *system = &solver->system;
    if (comm->part == 0 && solver->user.output)
        esr_defer(comm, esr_check_output(solver->user.output));
    if (!system->parts && comm->parts > 1)
        ESR_TRY(load_together(solver));
    if (comm->part >= 0)
        esr_defer(comm, load(solver));
    ESR_TRY(esr_system_summarize(system, solver->options.symmetrize));
    if (solver->options.max_iter < 0)
        solver->options.max_iter = esr_default_max_iter(system);
    if (esr_may_block(&solver->protection))
        ESR_TRY(admit_blocking_calls(solver));
    if (comm->part >= 0)
        esr_defer(comm, prepare(solver));
    return esr_agree_deferred(comm);
}
