#include "core/base/preload.h"

#include "core/base/error.h"

#include <stdlib.h>
#include <string.h>

/* Adds the first `length` bytes of `entry` to the list in an environment variable. */
static int extend(const char *variable, const char *entry, size_t length)
{
    const char *old = getenv(variable);
    char *list;
    if (asprintf(&list, "%s%s%.*s", old ? old : "", old && *old ? ":" : "", (int)length, entry) < 0)
        return core_fail_memory();
    int error = setenv(variable, list, 1) ? core_fail_memory() : 0;
    free(list);
    return error;
}

int core_preload(const char *path)
{
    if (strchr(path, ':'))
        return core_fail(MPI_ERR_BAD_FILE, "cannot preload %s: its path has a colon", path);
    /* A space separates entries in LD_PRELOAD, but not in LD_LIBRARY_PATH. */
    const char *slash = strrchr(path, '/');
    if (slash && strchr(path, ' ')) {
        int error = extend("LD_LIBRARY_PATH", path, slash - path);
        return error ? error : extend("LD_PRELOAD", slash + 1, strlen(slash + 1));
    }
    return extend("LD_PRELOAD", path, strlen(path));
}
