/* The public functions. */
#include "esr/solver.h"

#include "core/rpc/collective.h"
#include "core/rpc/stores.h"
#include "esr/protect/open.h"
#include "ft/finalize.h"

#include <stdlib.h>
#include <string.h>

static int raise_on(const mpipmem_pcg *pcg, int error)
{
    return core_raise_comm(pcg ? pcg->errors : MPI_COMM_SELF, error);
}

static int refuse(const mpipmem_pcg *pcg, const char *function, const char *cause)
{
    return raise_on(pcg, core_fail(MPI_ERR_ARG, "%s: %s", function, cause));
}

#define REQUIRE(pcg, condition, cause)                                                             \
    do {                                                                                           \
        if (!(pcg) || !(condition))                                                                \
            return refuse(pcg, __func__, (pcg) ? (cause) : "the handle is NULL");                  \
    } while (0)

static const char NULL_ARGUMENT[] = "an argument is NULL";
static const char TOO_EARLY[] = "an argument is NULL, or no solve has ended";

static int read_options(mpipmem_pcg *pcg, MPI_Comm comm, MPI_Info info)
{
    int rank = 0;
    int size = 0;
    PMPI_Comm_rank(comm, &rank);
    PMPI_Comm_size(comm, &size);
    ESR_TRY(core_hints_refuse(comm, esr_options_read(&pcg->options, info, size, rank == 0)));
    ESR_TRY(core_hints_load(comm, CORE_STATE, pcg->options.name, info, &pcg->protection.hints));

    char value[MPI_MAX_INFO_VAL + 1];
    pcg->user.chose_precond =
        pcg->options.precond != ESR_PRECOND_NONE && core_info_get(info, "precond", value);

    int error = MPI_SUCCESS;
    if (!core_all_equal(comm, core_hash(&pcg->options, sizeof pcg->options, 0)))
        error = core_fail(MPI_ERR_INFO_VALUE, "the solver's options differ between ranks");
    if (pcg->protection.hints.version != CORE_VERSION_LATEST &&
        pcg->protection.hints.version != CORE_VERSION_NONE)
        error = core_fail(MPI_ERR_INFO_VALUE, "the solver takes pmem_version latest or none");
    return core_hints_refuse(comm, error);
}

static int create(mpipmem_pcg *pcg, MPI_Comm comm, MPI_Info info)
{
    MPI_Errhandler handler;
    ESR_TRY(core_from_mpi(PMPI_Comm_dup(MPI_COMM_SELF, &pcg->errors)));
    PMPI_Comm_get_errhandler(comm, &handler);
    PMPI_Comm_set_errhandler(pcg->errors, handler);
    PMPI_Errhandler_free(&handler);

    ESR_TRY(read_options(pcg, comm, info));
    ESR_TRY(core_agree(comm, core_world_ranks(comm, &pcg->protection.world_rank)));
    struct esr_comm *ranks = &pcg->comm;
    int error = esr_comm_create(ranks, comm, (int)pcg->options.spares, (int)pcg->options.prd_ranks,
                                core_place_of(pcg->protection.hints.path));
    ranks->broken = error == ESR_BROKEN;
    if (ranks->broken)
        return core_fail(MPI_ERR_INTERN, "a rank failed before the solve began");
    if (error == MPI_SUCCESS)
        error = core_hints_refuse(comm, esr_protection_configure(&pcg->protection));
    if (error == MPI_SUCCESS && ranks->spares > 0 && !esr_comm_survives(ranks) && ranks->rank == 0)
        core_warn("the spares will stay idle: launch with `mpipmem run --survive` on MPICH, or "
                  "`--with-ft ulfm` on Open MPI. As it is, a death ends the job; %s",
                  esr_restart_advice(&pcg->options));
    return error;
}

static void destroy(mpipmem_pcg *pcg)
{
    esr_protection_close(&pcg->protection);
    esr_comm_free(&pcg->comm);
    esr_system_free(&pcg->system);
    esr_report_clear(&pcg->report);
    if (pcg->errors != MPI_COMM_NULL)
        PMPI_Comm_free(&pcg->errors);
    void *const owned[] = {pcg->protection.world_rank,
                           pcg->user.matrix,
                           pcg->user.rhs,
                           pcg->user.output,
                           pcg->cg.r,
                           pcg->cg.q,
                           pcg->protection.ring.x,
                           pcg->cg.p,
                           pcg->injector.destroyed,
                           pcg};
    for (size_t i = 0; i < CORE_COUNT(owned); i++)
        free(owned[i]);
}

int mpipmem_pcg_create(MPI_Comm comm, MPI_Info info, mpipmem_pcg **pcg)
{
    int inter = 0;
    if (comm == MPI_COMM_NULL || PMPI_Comm_test_inter(comm, &inter) || inter)
        return raise_on(NULL, core_fail(MPI_ERR_COMM, "the solver needs an intracommunicator"));
    if (ft_ranks_have_died())
        return core_raise_comm(comm, core_fail(MPI_ERR_OTHER, "ranks of this job have died, so no "
                                                              "new solve can begin"));
    mpipmem_pcg *made = calloc(1, sizeof *made);
    int error = made ? MPI_SUCCESS : core_fail_memory();
    error =
        core_agree(comm, pcg ? error : core_fail(MPI_ERR_ARG, "%s: %s", __func__, NULL_ARGUMENT));
    if (made) {
        made->errors = made->comm.mpi = MPI_COMM_NULL;
        made->system.comm = &made->comm;
        made->protection = (struct esr_protection){.options = &made->options,
                                                   .comm = &made->comm,
                                                   .system = &made->system,
                                                   .cg = &made->cg,
                                                   .resumed_at = ESR_NO_STATE};
        error = error ? error : create(made, comm, info);
    }
    if (error && made)
        destroy(made);
    if (pcg)
        *pcg = error ? NULL : made;
    return core_raise_comm(comm, error);
}

int mpipmem_pcg_free(mpipmem_pcg **pcg)
{
    if (!pcg || !*pcg)
        return refuse(NULL, __func__, "the handle is NULL");
    destroy(*pcg);
    *pcg = NULL;
    return MPI_SUCCESS;
}

int mpipmem_pcg_part(const mpipmem_pcg *pcg, int *part, int *parts)
{
    REQUIRE(pcg, part && parts, NULL_ARGUMENT);
    *part = pcg->comm.part;
    *parts = pcg->comm.parts;
    return MPI_SUCCESS;
}

int mpipmem_pcg_set_rows(mpipmem_pcg *pcg, int64_t first_row, int64_t rows,
                         const int64_t *row_start, const int64_t *columns, const double *values,
                         const double *b, const double *x0)
{
    REQUIRE(pcg, pcg->comm.part >= 0 && !pcg->system.loaded,
            "this rank has no part, or has its rows");
    struct esr_rows given = {first_row, rows, row_start, columns, values};
    int error = rows > 0 && (!row_start || !columns || !values)
                    ? core_fail(MPI_ERR_ARG, "%s: %s", __func__, NULL_ARGUMENT)
                    : esr_system_set_rows(&pcg->system, &given, b, x0, pcg->options.precond);
    esr_defer(&pcg->comm, error);
    return MPI_SUCCESS;
}

int mpipmem_pcg_set_rhs(mpipmem_pcg *pcg, const double *b, const double *x0)
{
    REQUIRE(pcg, pcg->comm.part < 0 || pcg->system.placed || pcg->comm.deferred,
            "give this rank its rows or its operator first");
    pcg->system.reused = true;
    if (pcg->system.placed)
        esr_defer(&pcg->comm, esr_system_set_rhs(&pcg->system, b, x0));
    return MPI_SUCCESS;
}

int mpipmem_pcg_set_values(mpipmem_pcg *pcg, const double *values)
{
    REQUIRE(pcg, pcg->comm.part < 0 || pcg->system.pattern.packed || pcg->comm.deferred,
            "this rank has no pattern from mpipmem_pcg_set_rows");
    pcg->system.reused = true;
    if (pcg->system.pattern.packed)
        esr_defer(&pcg->comm, esr_system_set_values(&pcg->system, values, pcg->options.precond));
    return MPI_SUCCESS;
}

int mpipmem_pcg_set_operator(mpipmem_pcg *pcg, int64_t first_row, int64_t rows,
                             mpipmem_pcg_apply *apply, void *context)
{
    REQUIRE(pcg, apply, NULL_ARGUMENT);
    pcg->system.reused = true;
    if (pcg->comm.part >= 0)
        esr_defer(&pcg->comm, esr_system_set_operator(&pcg->system, first_row, rows,
                                                      (struct esr_callback){apply, context}));
    return MPI_SUCCESS;
}

int mpipmem_pcg_set_preconditioner(mpipmem_pcg *pcg, mpipmem_pcg_apply *apply, void *context)
{
    REQUIRE(pcg, true, NULL_ARGUMENT);
    pcg->system.reused = true;
    pcg->system.preconditioner = (struct esr_callback){apply, context};
    return MPI_SUCCESS;
}

static void set_path(mpipmem_pcg *pcg, char **field, const char *path)
{
    free(*field);
    *field = path ? strdup(path) : NULL;
    if (path && !*field)
        esr_defer(&pcg->comm, core_fail_memory());
}

int mpipmem_pcg_set_loader(mpipmem_pcg *pcg, mpipmem_pcg_loader *loader, void *context)
{
    REQUIRE(pcg, loader, NULL_ARGUMENT);
    set_path(pcg, &pcg->user.matrix, NULL);
    pcg->user.side = 0;
    pcg->user.loader = loader;
    pcg->user.loader_context = context;
    return MPI_SUCCESS;
}

int mpipmem_pcg_use_file(mpipmem_pcg *pcg, const char *matrix, const char *rhs)
{
    REQUIRE(pcg, matrix, NULL_ARGUMENT);
    set_path(pcg, &pcg->user.matrix, matrix);
    set_path(pcg, &pcg->user.rhs, rhs);
    return MPI_SUCCESS;
}

int mpipmem_pcg_use_poisson(mpipmem_pcg *pcg, int64_t side, const char *rhs)
{
    REQUIRE(pcg, side > 0, "the side must be at least 1");
    pcg->user.side = side;
    set_path(pcg, &pcg->user.matrix, NULL);
    set_path(pcg, &pcg->user.rhs, rhs);
    return MPI_SUCCESS;
}

int mpipmem_pcg_set_monitor(mpipmem_pcg *pcg, mpipmem_pcg_monitor *monitor, void *context)
{
    REQUIRE(pcg, monitor, NULL_ARGUMENT);
    pcg->user.monitor = monitor;
    pcg->user.monitor_context = context;
    return MPI_SUCCESS;
}

int mpipmem_pcg_set_output(mpipmem_pcg *pcg, const char *path)
{
    REQUIRE(pcg, path && *path, "the path is empty");
    set_path(pcg, &pcg->user.output, path);
    return MPI_SUCCESS;
}

int mpipmem_pcg_solve(mpipmem_pcg *pcg)
{
    REQUIRE(pcg, esr_comm_is_whole(&pcg->comm), "ranks have died, so no new solve can begin");
    return raise_on(pcg, esr_solve(pcg));
}

int mpipmem_pcg_outcome(const mpipmem_pcg *pcg, int *converged, const char **reason)
{
    static const char *const REASONS[] = {
        [ESR_CONVERGED] = "converged",
        [ESR_MAX_ITER] = "max-iter",
        [ESR_INDEFINITE] = "indefinite",
        [ESR_INDEFINITE_PRECONDITIONER] = "indefinite-preconditioner",
        [ESR_STAGNATED] = "stagnated",
        [ESR_OVERFLOW] = "overflow",
    };
    REQUIRE(pcg, converged && reason && pcg->report.reason != ESR_UNDECIDED, TOO_EARLY);
    *converged = pcg->report.reason == ESR_CONVERGED;
    *reason = REASONS[pcg->report.reason];
    return MPI_SUCCESS;
}

int mpipmem_pcg_solution(const mpipmem_pcg *pcg, int64_t *first_row, int64_t *rows,
                         const double **x)
{
    REQUIRE(pcg, first_row && rows && x && pcg->report.reason != ESR_UNDECIDED, TOO_EARLY);
    *first_row = pcg->system.first;
    *rows = (int64_t)pcg->system.rows;
    *x = pcg->protection.ring.x;
    return MPI_SUCCESS;
}

struct figure {
    const char *name;
    double value;
};

static int look_up(const mpipmem_pcg *pcg, const struct figure *figures, size_t count,
                   const char *name, double *value)
{
    for (size_t i = 0; i < count; i++) {
        if (strcmp(figures[i].name, name) == 0) {
            *value = figures[i].value;
            return MPI_SUCCESS;
        }
    }
    return raise_on(pcg, core_fail(MPI_ERR_ARG, "the solver has no figure '%s'", name));
}

int mpipmem_pcg_get(const mpipmem_pcg *pcg, const char *figure, double *value)
{
    REQUIRE(pcg, figure && value, NULL_ARGUMENT);
    const struct esr_report *report = &pcg->report;
    const struct figure figures[] = {
        {"iterations", (double)report->iterations},
        {"residual", report->residual},
        {"seconds_per_iteration", report->seconds_per_iteration},
        {"resumed_at", (double)pcg->protection.resumed_at},
        {"recoveries", report->recoveries},
        {"ram_bytes", report->ram_bytes},
        {"persistent_bytes", report->persistent_bytes},
        {"dead_ranks", pcg->comm.size - pcg->comm.living.size},
        {"first_rank", pcg->comm.living.rank[0]},
    };
    return look_up(pcg, figures, CORE_COUNT(figures), figure, value);
}

int mpipmem_pcg_recovery_parts(const mpipmem_pcg *pcg, int index, int *count, const int **parts)
{
    REQUIRE(pcg, count && parts, NULL_ARGUMENT);
    REQUIRE(pcg, index >= 0 && index < pcg->report.recoveries, "there is no such recovery");
    *count = pcg->report.recovery[index].count;
    *parts = pcg->report.recovery[index].parts;
    return MPI_SUCCESS;
}

int mpipmem_pcg_recovery_get(const mpipmem_pcg *pcg, int index, const char *figure, double *value)
{
    REQUIRE(pcg, figure && value, NULL_ARGUMENT);
    REQUIRE(pcg, index >= 0 && index < pcg->report.recoveries, "there is no such recovery");
    const struct esr_recovery *recovery = &pcg->report.recovery[index];
    const struct figure figures[] = {
        {"iteration", (double)recovery->iteration},
        {"resumed_at", (double)recovery->resumed_at},
        {"seconds", recovery->seconds},
        {"deviation", recovery->deviation},
    };
    return look_up(pcg, figures, CORE_COUNT(figures), figure, value);
}
