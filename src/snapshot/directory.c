#include "snapshot/directory.h"

#include "backend/vfs.h"

#include <errno.h>
#include <inttypes.h>
#include <string.h>

void snapshot_name_versions(const char *name, char entry[SNAPSHOT_ENTRY_SIZE])
{
    if (snprintf(entry, SNAPSHOT_ENTRY_SIZE, "%s.versions", name) >= SNAPSHOT_ENTRY_SIZE)
        snprintf(entry, SNAPSHOT_ENTRY_SIZE, "%.200s.%016" PRIx64 ".versions", name,
                 core_hash_text(name, 0));
}

int snapshot_make_directory(const char *directory)
{
    char name[BACKEND_NAME_MAX];
    struct backend_stat found;
    size_t whole = strlen(directory);
    memcpy(name, directory, whole + 1);
    while (backend_stat(name, &found) == -ENOENT && strchr(name, '/'))
        *strrchr(name, '/') = '\0';
    int result = 0;
    for (size_t length = strlen(name); result == 0 && length < whole; length = strlen(name)) {
        name[length] = '/';
        result = backend_mkdir(name, 0700);
        /* The way to a version is durable before the version is listed. */
        if (result == 0 || result == -EEXIST)
            result = backend_flush_parent(name);
    }
    return result;
}
