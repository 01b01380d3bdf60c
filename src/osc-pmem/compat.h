/* What the files behind <mpipmem_compat.h> share. */
#ifndef OSC_COMPAT_H
#define OSC_COMPAT_H

#include <mpipmem_compat.h>

#include "core/hints/hints.h"

/* The arguments of mpipmem_compat_error. */
enum osc_compat_error {
    OSC_COMPAT_GENERAL,
    OSC_COMPAT_ROOT_PATH,
    OSC_COMPAT_NAME,
    OSC_COMPAT_VERSION,
    OSC_COMPAT_MODE,
    OSC_COMPAT_WINDOWS,
    OSC_COMPAT_VERSIONS,
    OSC_COMPAT_ARGUMENT,
    OSC_COMPAT_MEMORY,
    OSC_COMPAT_ERRORS
};

/* An error of the research library, which passes through core_fail and core_agree like a class. */
#define OSC_COMPAT(which) (-1 - OSC_COMPAT_##which)

/* Hands either kind of error to the communicator's handler, and returns its code. */
int osc_compat_raise(MPI_Comm comm, int error);

/* A new MPI_Info with the root path as its store, and the namespace of these windows. */
MPI_Info osc_compat_info(void);

/* The hints of such an Info. Every version is kept until it is deleted by number. */
int osc_compat_hints(const char *name, struct core_hints *hints);

/* The research library counts checkpoints from 0, and so calls version 0 "-1". */
static inline int osc_compat_checkpoint(int64_t version)
{
    return (int)(version - 1);
}

#endif
