/* Before the first iteration: the problem is loaded and checked, and its protection is opened. */
#include "esr/protect/redundancy.h"

#include "core/stores.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

/* A matrix is taken for symmetric if its skew is within this share of its mass. */
static const double ROUNDING = 1e-13;
/* The squares of the norms must stay far from the ends of the range of a double. */
static const double LEAST_B = 1e-100, MOST_B = 1e100;

static int load(esr_solver *solver)
{
    int part = solver->team.part;
    if (!solver->loaded && !solver->trouble && solver->user.loader) {
        int error =
            solver->user.loader(solver, part, solver->team.parts, solver->user.loader_context);
        if (error != MPI_SUCCESS)
            return core_fail(error > 0 ? error : MPI_ERR_OTHER, "the loader failed for part %d",
                             part);
    }
    if (!solver->loaded)
        return core_fail(MPI_ERR_ARG, "rank %d has no rows for part %d, and no loader gave it any",
                         solver->team.rank, part);
    return MPI_SUCCESS;
}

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

/* The name covers all that decides the iterates and where they are kept, but not when to stop. */
static void name_state(esr_solver *solver)
{
    const struct esr_options *options = &solver->options;
    bool prd = options->protect == ESR_PROTECT_PRD;
    const int64_t shape[] = {options->precond,   options->protect,       options->backend,
                             options->period,    options->prd_ranks,     prd * options->copies,
                             solver->total.rows, prd * options->x_period};
    (void)snprintf(solver->name, sizeof solver->name, "%s-%016" PRIx64, options->name,
                   core_hash(shape, sizeof shape, solver->total.digest));
}

int esr_hints_of(const esr_solver *solver, int rank, struct core_hints *hints)
{
    *hints = solver->hints;
    hints->keep = 1;
    hints->failsafe = CORE_LEVEL_NODE;
    if (rank == solver->team.rank)
        return MPI_SUCCESS;
    char path[PATH_MAX];
    ESR_TRY(core_path_expand_as(solver->hints.path, solver->world_rank[rank], path));
    char *to = hints->path; /* a pattern that expands to just that */
    for (const char *c = path; *c; c++) {
        if (to + 2 >= hints->path + sizeof hints->path)
            return core_fail(MPI_ERR_BAD_FILE, "pmem_path is too long");
        if (*c == '%')
            *to++ = '%';
        *to++ = *c;
    }
    *to = '\0';
    return MPI_SUCCESS;
}

static int open_history(esr_solver *solver)
{
    static const struct esr_vault_ops *const BACKENDS[] = {
        [ESR_BACKEND_FILE] = &esr_vault_file,
        [ESR_BACKEND_PMEMOBJ] = &esr_vault_pmemobj,
        [ESR_BACKEND_WINDOW] = &esr_vault_window,
    };
    const struct esr_options *options = &solver->options;
    struct esr_history *history = &solver->history;
    history->period = options->period;
    if (options->protect == ESR_PROTECT_NONE)
        return MPI_SUCCESS;
    /* The PRD ranks have p, and may be one state behind. */
    history->x_slots = options->protect == ESR_PROTECT_PRD ? 3 : 2;
    history->p_slots = options->protect == ESR_PROTECT_PRD ? 0 : esr_p_slots(options->period);

    /* A spare goes on in the store of the rank that it replaces, where a new run will look. */
    struct core_hints hints;
    char name[CORE_NAME_MAX];
    ESR_TRY(esr_hints_of(solver, solver->team.part, &hints));
    (void)snprintf(name, sizeof name, "%s.%d", solver->name, solver->team.part);
    bool in_memory = options->protect == ESR_PROTECT_MEMORY;
    return esr_history_open(history, in_memory ? &esr_vault_memory : BACKENDS[options->backend],
                            name, &hints);
}

static int allocate_vectors(esr_solver *solver)
{
    size_t rows = solver->history.rows = solver->system.rows;
    ESR_TRY(esr_halo_create(&solver->halo, &solver->team, &solver->system, solver->parts));
    solver->cg = esr_cg_make(&solver->halo, &solver->team.compute);
    solver->cg.r = esr_alloc(rows, sizeof(double));
    solver->cg.q = esr_alloc(rows, sizeof(double));
    solver->history.x = esr_alloc(rows, sizeof(double));
    solver->cg.p = esr_alloc(rows, sizeof(double));
    bool all = solver->cg.r && solver->cg.q && solver->history.x && solver->cg.p;
    return all ? MPI_SUCCESS : core_fail_memory();
}

int esr_take_part(esr_solver *solver)
{
    if (solver->trouble)
        return solver->trouble;
    ESR_TRY(load(solver));
    const struct esr_summary *known = &solver->parts[solver->team.part];
    const struct esr_summary *own = &solver->system.summary;
    if (own->first != known->first || own->rows != known->rows || own->digest != known->digest)
        return core_fail(MPI_ERR_OTHER, "the data of part %d has changed since the solve began",
                         solver->team.part);
    if (!solver->halo.team)
        ESR_TRY(allocate_vectors(solver));
    if (solver->copies && solver->copies_ops->take_part)
        ESR_TRY(solver->copies_ops->take_part(solver));
    ESR_TRY(open_history(solver));
    solver->ready = true;
    return MPI_SUCCESS;
}

static int learn_problem(esr_solver *solver)
{
    struct esr_team *team = &solver->team;
    solver->parts = esr_alloc((size_t)team->parts, sizeof *solver->parts);
    if (!solver->parts)
        esr_trouble(solver, core_fail_memory());
    if (team->part == 0 && solver->user.output)
        esr_trouble(solver, esr_check_output(solver->user.output));
    if (team->part >= 0)
        esr_trouble(solver, load(solver));
    ESR_TRY(esr_agree_on_trouble(solver));
    if (team->part >= 0)
        solver->parts[team->part] = solver->system.summary;
    ESR_TRY(esr_share(team, solver->parts, (size_t)team->parts * sizeof *solver->parts));
    ESR_TRY(add_up(solver->parts, team->parts, &solver->total));
    return check_problem(&solver->total);
}

int esr_set_up(esr_solver *solver)
{
    ESR_TRY(learn_problem(solver));
    if (solver->options.max_iter < 0)
        solver->options.max_iter = esr_default_max_iter(solver);
    name_state(solver);

    if (solver->options.protect == ESR_PROTECT_MEMORY)
        solver->copies_ops = &esr_copies_in_memory;
    if (solver->options.protect == ESR_PROTECT_PRD)
        solver->copies_ops = &esr_copies_on_prd;
    int error = solver->copies_ops ? solver->copies_ops->open(solver) : MPI_SUCCESS;
    if (error == ESR_BROKEN)
        return error;
    esr_trouble(solver, error);
    if (solver->team.part >= 0)
        esr_trouble(solver, esr_take_part(solver));
    solver->hints.version = CORE_VERSION_LATEST; /* starting afresh is for the first opening */
    return esr_agree_on_trouble(solver);
}
