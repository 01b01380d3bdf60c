#include "config.h"

#include "esr/protect/protection.h"

#include "core/rpc/stores.h"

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

const struct esr_backend *esr_backend_of(const struct esr_protection *protection)
{
    static const struct esr_backend *const BACKENDS[] = {
        [ESR_BACKEND_FILE] = &esr_backend_file,
        [ESR_BACKEND_PMEMOBJ] = &esr_backend_pmemobj,
        [ESR_BACKEND_WINDOW] = &esr_backend_window,
#ifdef HAVE_PMEMBLK
        [ESR_BACKEND_PMEMBLK] = &esr_backend_pmemblk,
#endif
    };
    const struct esr_options *options = protection->options;
    return options->protect == ESR_PROTECT_MEMORY ? &esr_backend_memory
                                                  : BACKENDS[options->backend];
}

int esr_open_storage(const struct esr_protection *protection, const char *suffix, size_t bytes,
                     struct esr_storage *storage)
{
    /* A spare goes on in the store of the rank that it replaces, where a new run will look. */
    int part = protection->comm->part;
    struct core_hints hints;
    char name[CORE_NAME_MAX];
    ESR_TRY(esr_hints_of(protection, part, &hints));
    (void)snprintf(name, sizeof name, "%s.%d%s", protection->name, part, suffix);
    return esr_storage_open(storage, esr_backend_of(protection), name, bytes, protection->problem,
                            &hints);
}

const char *esr_restart_advice(const struct esr_options *options)
{
    return options->protect >= ESR_PROTECT_LOCAL
               ? "running the same command again resumes the solve"
               : "nothing was persisted, so a new run starts from the beginning";
}
