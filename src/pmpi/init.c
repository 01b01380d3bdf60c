#include "pmpi/init.h"

#include "core/job.h"
#include "store/power_loss.h"

int pmpi_init(int *argc, char ***argv, int required, int *provided)
{
    int error = core_job_start(argc, argv, required, provided);
    if (!error)
        store_power_loss_join_job();
    return error;
}

int pmpi_finalize(void)
{
    return core_job_finish();
}
