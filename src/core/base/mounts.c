#include "core/base/mounts.h"

#include <mntent.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

/* dax=inode leaves it to each file, and dax=never rules it out. virtiofs's is a host's cache. */
static bool is_dax(const struct mntent *mount)
{
    const char *option = hasmntopt(mount, "dax");
    if (!option || hasmntopt(mount, MNTOPT_RO) || strcmp(mount->mnt_type, "virtiofs") == 0)
        return false;
    return option[3] != '=' || strncmp(option, "dax=always", strlen("dax=always")) == 0;
}

void core_mounts_find_store(const char *table, char path[PATH_MAX])
{
    FILE *mounts = setmntent(table, "re");
    struct mntent mount;
    char line[2 * PATH_MAX];
    bool found = false;
    while (mounts && !found && getmntent_r(mounts, &mount, line, sizeof line)) {
        snprintf(path, PATH_MAX, "%s/mpipmem-%u", mount.mnt_dir, (unsigned)geteuid());
        found = is_dax(&mount) && !strchr(path, '%') &&
                (access(mount.mnt_dir, W_OK | X_OK) == 0 || access(path, W_OK | X_OK) == 0);
    }
    if (mounts)
        endmntent(mounts);
    if (!found)
        snprintf(path, PATH_MAX, "/dev/shm/mpipmem-%u", (unsigned)geteuid());
}

static char default_store[PATH_MAX];

static void find_default_store(void)
{
    core_mounts_find_store("/proc/self/mounts", default_store);
}

const char *core_mounts_default_store(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, find_default_store);
    return default_store;
}
