#include "mpiio-cache/mpiio/prefix.h"

#include "core/base/error.h"

#include <errno.h>
#include <string.h>
#include <strings.h>
#include <sys/stat.h>
#include <unistd.h>

static bool starts_with(const char *name, const char *prefix)
{
    return strncasecmp(name, prefix, strlen(prefix)) == 0;
}

/* Whether the MPI underneath takes what looks like a prefix as part of the name. */
static bool is_literal(const char *name)
{
#ifdef ROMIO_VERSION
    if (starts_with(name, "ufs:") || starts_with(name, "nfs:"))
        return false;
#endif
    return name[strcspn(name, ":/")] == ':' && access(name, F_OK) == 0;
}

bool cache_name_resolve(const char *name, char resolved[BACKEND_NAME_MAX])
{
    return snprintf(resolved, BACKEND_NAME_MAX, "%s%s", is_literal(name) ? "./" : "", name) <
           BACKEND_NAME_MAX;
}

bool cache_name_is_file(const char *resolved)
{
    struct backend_stat status;
    return backend_stat(resolved, &status) == 0 && S_ISREG(status.mode);
}

enum cache_name_kind cache_name_kind(const char *name)
{
    struct backend_stat status;
    if (!starts_with(name, "pvfs2:"))
        return CACHE_NAME_POSIX;
    return backend_stat(name, &status) == -EPROTONOSUPPORT ? CACHE_NAME_FOREIGN : CACHE_NAME_DIRECT;
}

int cache_name_create(const char *name, int amode)
{
    if (amode & MPI_MODE_RDONLY && amode & (MPI_MODE_CREATE | MPI_MODE_EXCL))
        return core_fail(MPI_ERR_AMODE, "a read-only open cannot create a file");
    int flags = (amode & MPI_MODE_RDONLY ? BACKEND_READ : BACKEND_WRITE) |
                (amode & MPI_MODE_CREATE ? BACKEND_CREATE : 0) |
                (amode & MPI_MODE_EXCL ? BACKEND_EXCLUSIVE : 0);
    struct backend_file *disk = NULL;
    int result = backend_open(name, flags, 0666, &disk);
    backend_close(disk);
    return backend_check(result, "open", name);
}
