#include "store/media/medium.h"

#include "core/base/util.h"
#include "store/media/power_loss.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <sys/sysinfo.h>
#include <unistd.h>

/* Only the kernel knows: a mount option alone does not say that a mapping is synchronous. */
static bool maps_synchronously(int directory)
{
    int fd = openat(directory, ".", O_TMPFILE | O_RDWR | O_CLOEXEC, 0600);
    if (fd < 0)
        return false;
    void *page = mmap(NULL, 1, PROT_READ | PROT_WRITE, MAP_SHARED_VALIDATE | MAP_SYNC, fd, 0);
    close(fd);
    return page != MAP_FAILED && munmap(page, 1) == 0;
}

enum store_medium store_medium_of(int directory)
{
    struct statfs status = {0};
    fstatfs(directory, &status);
    if (status.f_type == TMPFS_MAGIC || status.f_type == RAMFS_MAGIC)
        return STORE_MEMORY;
    return maps_synchronously(directory) ? STORE_DAX : STORE_DISK;
}

int64_t store_medium_size(int directory)
{
    struct statfs status;
    if (fstatfs(directory, &status) || !status.f_blocks)
        return INT64_MAX;
    return (int64_t)(status.f_blocks * status.f_bsize);
}

int64_t store_medium_free(int directory)
{
    struct statfs status;
    if (fstatfs(directory, &status))
        return 0;
    /* A tmpfs with no size counts no blocks. */
    return status.f_blocks ? (int64_t)(status.f_bavail * status.f_bsize) : INT64_MAX;
}

/* The least of the numbers in the file `name` of a control group and of its ancestors. */
static int64_t least_limit(const char *root, char *group, const char *name)
{
    int64_t least = INT64_MAX;
    for (char *end = strchr(group, '\0'); end; end = strrchr(group, '/')) {
        *end = '\0';
        char path[2 * PATH_MAX], text[32];
        snprintf(path, sizeof path, "%s%s/%s", root, group, name);
        FILE *file = fopen(path, "re");
        if (!file)
            continue;
        int64_t limit = fgets(text, sizeof text, file) ? strtoll(text, NULL, 10) : 0;
        if (limit > 0)
            least = CORE_MIN(least, limit);
        fclose(file);
    }
    return least;
}

static int64_t memory_limit;

static void find_memory_limit(void)
{
    struct sysinfo machine = {0};
    sysinfo(&machine);
    memory_limit = (int64_t)(machine.totalram * machine.mem_unit);
    FILE *groups = fopen("/proc/self/cgroup", "re");
    char line[PATH_MAX];
    while (groups && fgets(line, sizeof line, groups)) {
        char *old = strstr(core_trim(line), ":memory:");
        int64_t limit = INT64_MAX;
        if (strncmp(line, "0::", 3) == 0)
            limit = least_limit("/sys/fs/cgroup", line + 3, "memory.max");
        else if (old)
            limit = least_limit("/sys/fs/cgroup/memory", old + 8, "memory.limit_in_bytes");
        memory_limit = CORE_MIN(memory_limit, limit);
    }
    if (groups)
        fclose(groups);
}

int64_t store_medium_share(int directory, enum store_medium medium)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    int64_t share = store_medium_free(directory) / 2;
    if (medium != STORE_MEMORY)
        return share;
    pthread_once(&once, find_memory_limit);
    return CORE_MIN(share, memory_limit / 4);
}

/* Whether a mountinfo file lists the device, and whether it shows only a subtree of it there. */
static bool lists_device(const char *file, const char *device, bool *subtree)
{
    FILE *mounts = fopen(file, "re");
    bool listed = !mounts;
    char line[2 * PATH_MAX], numbers[32], root[3];
    *subtree = mounts;
    while (mounts && fgets(line, sizeof line, mounts)) {
        if (sscanf(line, "%*s %*s %31s %2s", numbers, root) == 2 && strcmp(numbers, device) == 0) {
            listed = true;
            *subtree = *subtree && strcmp(root, "/") != 0;
        }
    }
    if (mounts)
        fclose(mounts);
    return listed;
}

bool store_medium_is_private(int directory)
{
    struct statx status;
    if (statx(directory, "", AT_EMPTY_PATH, 0, &status))
        return false;
    char device[32];
    snprintf(device, sizeof device, "%u:%u", status.stx_dev_major, status.stx_dev_minor);
    /* Schedulers either mount a fresh tmpfs for the job, or bind a directory of the job's. */
    bool ours_is_subtree, inits_is_subtree;
    if (!lists_device("/proc/self/mountinfo", device, &ours_is_subtree))
        return false;
    return !lists_device("/proc/1/mountinfo", device, &inits_is_subtree) ||
           (ours_is_subtree && !inits_is_subtree);
}

enum core_flush store_medium_flush(enum store_medium medium)
{
    if (medium == STORE_DISK)
        return CORE_FLUSH_MSYNC;
    /* The power-loss mode makes memory stand for NVRAM. */
    return medium == STORE_DAX || store_power_loss_is_on() ? CORE_FLUSH_CPU : CORE_FLUSH_NONE;
}

const char *store_medium_name(enum store_medium medium)
{
    return medium == STORE_MEMORY ? "tmpfs" : medium == STORE_DAX ? "dax" : "disk";
}
