#include "pmpi/init.h"

#include "core/base/job.h"
#include "core/base/mpi_next.h"
#include "core/base/util.h"
#include "core/ending.h"
#include "core/init.h"
#include "ft/finalize.h"
#include "mpiio-cache/mpiio/file.h"
#include "pmpi/one_mpi.h"
#include "report/report.h"
#include "store/media/power_loss.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

/* The most that the program is told it has. MPI itself may run at a higher level, for our threads.
 */
static int thread_level = MPI_THREAD_MULTIPLE;

int pmpi_default_thread_level(void)
{
    static const struct {
        const char *name;
        int level;
    } levels[] = {{"FUNNELED", MPI_THREAD_FUNNELED},
                  {"SERIALIZED", MPI_THREAD_SERIALIZED},
                  {"MULTIPLE", MPI_THREAD_MULTIPLE}};
#ifdef OPEN_MPI
    const char *setting = getenv("OMPI_MPI_THREAD_LEVEL");
#else
    const char *setting = getenv("MPIR_CVAR_DEFAULT_THREAD_LEVEL");
#endif
    for (size_t i = 0; setting && i < CORE_COUNT(levels); i++) {
        if (strcasestr(setting, levels[i].name) || strtol(setting, NULL, 10) == levels[i].level)
            return levels[i].level;
    }
    return MPI_THREAD_SINGLE;
}

int pmpi_hide_thread_level(int code, int *provided)
{
    if (code == MPI_SUCCESS && provided)
        *provided = CORE_MIN(*provided, thread_level);
    return code;
}

static int finish_files(void)
{
    static atomic_bool finished;
    if (atomic_exchange(&finished, true))
        return 0;
    report_finalizing();
    int error = cache_files_finish();
    if (error && core_job.rank == 0)
        core_warn("at MPI_Finalize: %s; `mpipmem recover` completes the file", core_message());
    return error;
}

/* For a job that ends without MPI's own MPI_Finalize. */
static void leave_files(void)
{
    finish_files();
}

int pmpi_init(int *argc, char ***argv, int required, int *provided)
{
    pmpi_require_one_mpi();
    cache_start();
    int error = core_job_start(argc, argv, required, provided);
    if (!error) {
        thread_level = required;
        store_power_loss_join_job();
        core_ending_start();
        report_start();
        core_job_at_finish(leave_files);
        cache_recover_at_start();
    }
    return pmpi_hide_thread_level(error, provided);
}

/*
 * MPI_Finalize begins by deleting MPI_COMM_SELF's attributes, newest first, and in their callbacks
 * HDF5 and others close files. That needs the managers, which must end before MPI_Finalize begins.
 * So the keys are noted here, and the attributes deleted ahead of it in the same order.
 */
static struct attribute {
    int key;
    struct attribute *older;
} * attributes;
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;

int pmpi_note_attribute(MPI_Comm comm, int key, int code)
{
    if (code != MPI_SUCCESS || comm != MPI_COMM_SELF)
        return code;
    pthread_mutex_lock(&mutex);
    struct attribute *attribute = attributes;
    while (attribute && attribute->key != key)
        attribute = attribute->older;
    if (!attribute && (attribute = malloc(sizeof *attribute))) {
        *attribute = (struct attribute){key, attributes};
        attributes = attribute;
    }
    pthread_mutex_unlock(&mutex);
    return code;
}

void pmpi_forget_attribute(MPI_Comm comm, int key)
{
    pthread_mutex_lock(&mutex);
    for (struct attribute **link = &attributes; comm == MPI_COMM_SELF && *link;
         link = &(*link)->older) {
        struct attribute *attribute = *link;
        if (attribute->key == key) {
            *link = attribute->older;
            free(attribute);
            break;
        }
    }
    pthread_mutex_unlock(&mutex);
}

/* Drains need the managers, so this too comes before MPI_Finalize. */
static int finish(void)
{
    int code = MPI_SUCCESS;
    if (core_job.started && !core_job.forked)
        code = core_raise_comm(MPI_COMM_WORLD, finish_files());
    int finished = core_job_finish();
    return code ? code : finished;
}

int pmpi_finalize(void)
{
    while (attributes && !core_job.forked) {
        int key = attributes->key;
        pmpi_forget_attribute(MPI_COMM_SELF, key);
        MPI_NEXT(Comm_delete_attr)(MPI_COMM_SELF, key);
    }
    int code = ft_finalize_alone() ? MPI_SUCCESS : finish();
    report_end();
    core_ending_stop();
    cache_stop();
    return code;
}
