#include "esr/protect/checkpoint.h"

#include "state/state.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

enum { X, R, P, VECTORS };

/* By default, the solve goes on for this many times as long as the last checkpoint took. */
enum { WORK_PER_COST = 20 };

/* Two r . z within this share of each other come from the same preconditioner. */
static const double ROUNDING = 1e-9;

/* ---- Opening and closing ---- */

static int open_state(struct esr_protection *protection, MPI_Comm comm, int64_t version)
{
    char name[CORE_NAME_MAX];
    (void)snprintf(name, sizeof name, "%s-%016" PRIx64, protection->options->name,
                   esr_system_sketch(protection->system));
    struct core_hints hints = protection->hints;
    hints.failsafe = CORE_LEVEL_NODE | CORE_LEVEL_CHECKPOINT;
    hints.redundancy = CORE_REDUNDANCY_COPY;
    hints.checkpoint_every = 1;
    hints.version = version;
    hints.recover = CORE_RECOVER_VERSION; /* any checkpoint leads to the same solution */
    MPI_Info info;
    PMPI_Info_create(&info);
    core_hints_report(&hints, info);
    if (!hints.namespace_given) /* the default one follows a directory that is moved */
        PMPI_Info_delete(info, "pmem_namespace");
    int code = mpipmem_state_open(comm, name, info, &protection->checkpoint.state);
    PMPI_Info_free(&info);
    return esr_class_of(code);
}

static int add_value(mpipmem_state *state, const char *key, MPI_Datatype type, void *value)
{
    int code = mpipmem_state_shape(state, key, type, 0, NULL, NULL, NULL, NULL);
    return esr_class_of(code ? code : mpipmem_state_add(state, key, value, sizeof(double)));
}

static int add_keys(struct esr_checkpoint *checkpoint, const struct esr_system *system)
{
    static const char *const KEYS[VECTORS] = {[X] = "x", [R] = "r", [P] = "p"};
    int64_t rows = (int64_t)system->rows;
    for (int v = 0; v < VECTORS; v++) {
        ESR_TRY(
            esr_class_of(mpipmem_state_shape(checkpoint->state, KEYS[v], MPI_DOUBLE, 1,
                                             &system->total.rows, &system->first, &rows, NULL)));
        ESR_TRY(esr_class_of(mpipmem_state_alloc_pair(checkpoint->state, KEYS[v],
                                                      system->rows * sizeof(double),
                                                      &checkpoint->last[v], &checkpoint->next[v])));
    }
    ESR_TRY(add_value(checkpoint->state, "iteration", MPI_INT64_T, &checkpoint->iteration));
    return add_value(checkpoint->state, "rz", MPI_DOUBLE, &checkpoint->rz);
}

static int open_on_parts(struct esr_protection *protection)
{
    MPI_Comm comm;
    ESR_TRY(core_from_mpi(PMPI_Comm_dup(protection->comm->of_parts, &comm)));
    PMPI_Comm_set_errhandler(comm, MPI_ERRORS_RETURN);
    int error = open_state(protection, comm, protection->hints.version);
    if (error == MPI_ERR_IO) { /* the stores may still have what the solve needs */
        if (protection->comm->rank == 0)
            core_warn("the solver's checkpoint is lost: %s", core_message());
        error = open_state(protection, comm, CORE_VERSION_NONE);
    }
    PMPI_Comm_free(&comm);
    return error ? error : add_keys(&protection->checkpoint, protection->system);
}

int esr_checkpoint_open(struct esr_protection *protection)
{
    struct esr_checkpoint *checkpoint = &protection->checkpoint;
    if (!checkpoint->wanted)
        return MPI_SUCCESS;
    checkpoint->iteration = ESR_NO_STATE;
    checkpoint->ended = core_now();
    if (protection->comm->part >= 0)
        esr_defer(protection->comm, open_on_parts(protection));
    return esr_agree_deferred(protection->comm);
}

int esr_checkpoint_close(struct esr_protection *protection, bool spent)
{
    struct esr_checkpoint *checkpoint = &protection->checkpoint;
    int64_t version = 0;
    int code = MPI_SUCCESS;
    if (!checkpoint->wanted || !esr_comm_is_whole(protection->comm))
        return MPI_SUCCESS;
    if (checkpoint->state) {
        mpipmem_state_version(checkpoint->state, &version);
        code = spent || version == 0 ? mpipmem_state_drop(&checkpoint->state)
                                     : mpipmem_state_close(&checkpoint->state);
    }
    return esr_agree(protection->comm, esr_class_of(code));
}

/* ---- Taking ---- */

bool esr_checkpoint_is_due(const struct esr_protection *protection)
{
    const struct esr_checkpoint *checkpoint = &protection->checkpoint;
    int64_t every = protection->hints.checkpoint_every;
    int64_t last = CORE_MAX(checkpoint->iteration, 0);
    if (!checkpoint->state || protection->iteration <= last ||
        protection->iteration % protection->options->period != 0)
        return false;
    if (every > 1)
        return protection->iteration / every > last / every;
    return core_now() - checkpoint->ended >=
           (every < 0 ? -every : WORK_PER_COST * checkpoint->cost);
}

/* A copy that is still under way would make the state pass this commit over, so that is waited for.
 * So is a handle's first, before which the loss of the stores would lose everything. */
static int commit(struct esr_checkpoint *checkpoint)
{
    ESR_TRY(snapshot_set_save(checkpoint->state->kept));
    ESR_TRY(esr_class_of(mpipmem_state_commit(checkpoint->state)));
    bool is_first = !checkpoint->taken_before;
    checkpoint->taken_before = true;
    return is_first ? snapshot_set_save(checkpoint->state->kept) : MPI_SUCCESS;
}

void esr_checkpoint_take(struct esr_protection *protection)
{
    struct esr_checkpoint *checkpoint = &protection->checkpoint;
    const struct esr_cg *cg = protection->cg;
    if (!checkpoint->state)
        return;
    int64_t began = core_now();
    const double *const vectors[VECTORS] = {[X] = cg->x, [R] = cg->r, [P] = cg->p};
    for (int v = 0; v < VECTORS && cg->system->rows > 0; v++)
        memcpy(checkpoint->next[v], vectors[v], cg->system->rows * sizeof(double));
    checkpoint->iteration = protection->iteration;
    checkpoint->rz = cg->rz;
    esr_defer(protection->comm, commit(checkpoint));
    checkpoint->ended = core_now();
    checkpoint->cost = checkpoint->ended - began;
}

/* ---- Restoring ---- */

int esr_checkpoint_restore(struct esr_protection *protection, const struct esr_scratch *scratch,
                           bool *foreign)
{
    const struct esr_checkpoint *checkpoint = &protection->checkpoint;
    struct esr_cg *cg = protection->cg;
    size_t rows = cg->system->rows;
    cg->x = protection->ring.x;
    double *const vectors[VECTORS] = {[X] = cg->x, [R] = cg->r, [P] = cg->p};
    for (int v = 0; v < VECTORS && rows > 0; v++)
        memcpy(vectors[v], checkpoint->last[v], rows * sizeof(double));
    bool own = false;
    ESR_TRY(esr_check_residual(cg, checkpoint->iteration, scratch, &own));
    *foreign = !own;

    /* The ring wants p as z + beta (the previous p), and any such pair will do. */
    ESR_TRY(esr_cg_restart(cg));
    bool goes_on = fabs(cg->rz - checkpoint->rz) <= ROUNDING * fabs(cg->rz);
    struct esr_step step = esr_cg_step(cg, 0);
    for (size_t i = 0; i < rows; i++) {
        double z = step.scale ? step.scale[i] * step.z[i] : step.z[i];
        cg->p[i] = goes_on ? cg->p[i] : z;
        scratch->previous[i] = cg->p[i] - z;
    }
    cg->beta = goes_on;
    return MPI_SUCCESS;
}
