#include "esr/protect/protection.h"

#include "core/stores.h"

int esr_hints_of(const struct esr_protection *protection, int rank, struct core_hints *hints)
{
    *hints = protection->hints;
    hints->keep = 1;
    hints->failsafe = CORE_LEVEL_NODE;
    if (rank == protection->comm->rank)
        return MPI_SUCCESS;
    char path[PATH_MAX];
    ESR_TRY(core_path_expand_as(protection->hints.path, protection->world_rank[rank], path));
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

const char *esr_restart_advice(const struct esr_options *options)
{
    return options->protect >= ESR_PROTECT_LOCAL
               ? "running the same command again resumes the solve"
               : "nothing was persisted, so a new run starts from the beginning";
}
