#include "core/init.h"

#include "core/base/mpi_next.h"
#include "core/hints/hints.h"
#include "core/rpc/collective.h"
#include "core/rpc/context.h"
#include "core/rpc/manager.h"
#include "core/rpc/stores.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static void (*finishers[16])(void);

void core_job_at_finish(void (*finish)(void))
{
    pthread_mutex_lock(&mutex);
    size_t i = 0;
    while (i < CORE_COUNT(finishers) - 1 && finishers[i] && finishers[i] != finish)
        i++;
    finishers[i] = finish;
    pthread_mutex_unlock(&mutex);
}

/*
 * Over TCP, MPICH 4.0's MPI_Finalize hangs if a rank begins to close its connections while another
 * is still in the collective before. Programs pause to avoid that, and so must we after our own.
 */
static void let_connections_rest(void)
{
#if defined(MPICH_NUMVERSION) && MPICH_NUMVERSION < 40100000
    const char *transports = getenv("UCX_TLS");
    bool remote = transports && strstr(transports, "tcp");
    for (int rank = 1; rank < core_job.size; rank++)
        remote |= core_node_of(core_job.places[rank].host) != core_node_of(core_job.places[0].host);
    if (remote && core_job.size > 1)
        core_sleep(100 * CORE_MILLISECOND);
#endif
}

void core_job_leave(void)
{
    if (core_job.forked || !core_job.started)
        return;
    for (size_t i = CORE_COUNT(finishers); i-- > 0;) {
        if (finishers[i])
            finishers[i]();
    }
    core_manager_stop();
    core_contexts_stop();
    let_connections_rest();
    core_job.started = false;
}

/* MPI deletes MPI_COMM_SELF's attributes newest first, and ours is the oldest. */
static int finish(MPI_Comm comm, int key, void *value, void *context)
{
    (void)comm, (void)key, (void)value, (void)context;
    core_job_leave();
    return MPI_SUCCESS;
}

static void mark_forked(void)
{
    core_job.forked = true;
}

static int take_census(void)
{
    PMPI_Comm_rank(MPI_COMM_WORLD, &core_job.rank);
    PMPI_Comm_size(MPI_COMM_WORLD, &core_job.size);
    if (!getcwd(core_job.directory, sizeof core_job.directory))
        *core_job.directory = '\0';
    core_job.id = core_unique();
    PMPI_Bcast(&core_job.id, 1, MPI_UINT64_T, 0, MPI_COMM_WORLD);
    char path[PATH_MAX];
    core_hints_job_path(path);
    core_job_find_host(core_path_mount(path));

    core_job.places = calloc(core_job.size, sizeof *core_job.places);
    int error = core_agree(MPI_COMM_WORLD, core_job.places ? 0 : core_fail_memory());
    if (error)
        return error;
    struct core_place here = core_place_of(path);
    return core_from_mpi(PMPI_Allgather(&here, sizeof here, MPI_BYTE, core_job.places, sizeof here,
                                        MPI_BYTE, MPI_COMM_WORLD));
}

int core_job_start(int *argc, char ***argv, int required, int *provided)
{
    bool threads = core_hints_want_threads();
    int level;
    int code = MPI_NEXT(Init_thread)(argc, argv, threads ? MPI_THREAD_MULTIPLE : required, &level);
    if (code)
        return code;
    if (provided)
        *provided = level;

    int key, everywhere = threads && level == MPI_THREAD_MULTIPLE;
    PMPI_Allreduce(MPI_IN_PLACE, &everywhere, 1, MPI_INT, MPI_LAND, MPI_COMM_WORLD);
    core_contexts_start();
    int error = take_census();
    if (!error && everywhere)
        error = core_manager_start();
    if (error)
        return core_raise_comm(MPI_COMM_WORLD, error);

    pthread_atfork(NULL, NULL, mark_forked);
    PMPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, finish, &key, NULL);
    MPI_NEXT(Comm_set_attr)(MPI_COMM_SELF, key, NULL);
    PMPI_Comm_free_keyval(&key);
    core_job.started = true;
    return MPI_SUCCESS;
}

int core_job_finish(void)
{
    /* MPICH stops taking its locks as it enters MPI_Finalize, so one thread alone may be in it. */
    core_manager_retire();
    core_job.finishing = true;
    return MPI_NEXT(Finalize)();
}
