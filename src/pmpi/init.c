#include "pmpi/init.h"

#include "core/ending.h"
#include "core/init.h"
#include "core/job.h"
#include "core/mpi_next.h"
#include "core/util.h"
#include "ft/finalize.h"
#include "mpiio-cache/cache.h"
#include "pmpi/one_mpi.h"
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

int pmpi_init(int *argc, char ***argv, int required, int *provided)
{
    pmpi_require_one_mpi();
    cache_start();
    int error = core_job_start(argc, argv, required, provided);
    if (!error) {
        thread_level = required;
        store_power_loss_join_job();
        core_ending_start();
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

int pmpi_finalize(void)
{
    while (attributes && !core_job.forked) {
        int key = attributes->key;
        pmpi_forget_attribute(MPI_COMM_SELF, key);
        MPI_NEXT(Comm_delete_attr)(MPI_COMM_SELF, key);
    }
    int code = ft_finalize_alone() ? MPI_SUCCESS : core_job_finish();
    core_ending_stop();
    cache_stop();
    return code;
}
