#include "core/base/job.h"

#include "core/base/util.h"

#include <errno.h>
#include <limits.h>
#include <unistd.h>

struct core_job core_job = {.size = 1};

static struct {
    char name[HOST_NAME_MAX + 1];
    uint64_t boot, id;
} host;
static pthread_once_t host_known = PTHREAD_ONCE_INIT;

static void learn_host(void)
{
    gethostname(host.name, sizeof host.name - 1);
    char boot[64] = "";
    FILE *file = fopen("/proc/sys/kernel/random/boot_id", "re");
    if (file) {
        if (!fgets(boot, sizeof boot, file))
            boot[0] = '\0';
        fclose(file);
    }
    host.boot = core_hash_text(boot, 0);
    host.id = host.boot;
}

const char *core_job_program(void)
{
    return *core_job.script ? core_job.script : program_invocation_short_name;
}

const char *core_host_name(void)
{
    pthread_once(&host_known, learn_host);
    return host.name;
}

uint64_t core_boot_id(void)
{
    pthread_once(&host_known, learn_host);
    return host.boot;
}

uint64_t core_job_host(void)
{
    pthread_once(&host_known, learn_host);
    return host.id;
}

void core_job_find_host(uint64_t mount)
{
    MPI_Comm node;
    int first = core_job.rank;
    PMPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &node);
    PMPI_Bcast(&first, 1, MPI_INT, 0, node);
    PMPI_Comm_free(&node);
    host.id = (core_boot_id() + first) << CORE_HOST_BITS | mount % (1 << CORE_HOST_BITS);
}
