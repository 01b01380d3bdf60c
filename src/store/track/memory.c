/* The pages under a tracker: allocating them, and whether anything pins them. */
#include "store/track/tracker.h"
#include "store/track/watch.h"

#include <fcntl.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

static size_t mapped_bytes(size_t bytes)
{
    return bytes ? bytes : 1;
}

void *store_tracker_reserve(size_t bytes, bool huge_pages)
{
    if (bytes > SIZE_MAX / 2)
        return NULL;
    bytes = mapped_bytes(bytes);
    char *memory = store_map_aligned(bytes, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (memory == MAP_FAILED)
        return NULL;
    (void)madvise(memory, bytes, huge_pages ? MADV_HUGEPAGE : MADV_NOHUGEPAGE);
    return memory;
}

void store_tracker_touch(void *memory, size_t bytes)
{
    for (size_t offset = 0, page = store_page_bytes(); offset < bytes; offset += page)
        ((volatile char *)memory)[offset] = 0;
}

void *store_tracker_alloc(size_t bytes, bool huge_pages)
{
    void *memory = store_tracker_reserve(bytes, huge_pages);
    if (memory)
        store_tracker_touch(memory, bytes);
    return memory;
}

void store_tracker_free(void *memory, size_t bytes)
{
    if (memory)
        munmap(memory, mapped_bytes(bytes));
}

static int status_file = -1; /* stays closed if the pins that it counts are not the only ones */

static void open_status(void)
{
    /* Drivers that write to pages they hold. Not all of them count those in VmPin. */
    static const char *const devices[] = {"/dev/xpmem",     "/dev/knem",   "/dev/infiniband",
                                          "/dev/cxi0",      "/dev/hfi1_0", "/dev/kgni0",
                                          "/dev/nvidiactl", "/dev/kfd"};
    for (size_t i = 0; i < sizeof devices / sizeof *devices; i++)
        if (access(devices[i], F_OK) == 0)
            return;
    status_file = open("/proc/self/status", O_RDONLY | O_CLOEXEC);
}

bool store_memory_may_be_pinned(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    static const char label[] = "\nVmPin:";
    char text[4096];
    pthread_once(&once, open_status);
    ssize_t length = status_file < 0 ? -1 : pread(status_file, text, sizeof text - 1, 0);
    if (length < 0)
        return true;
    text[length] = '\0';
    const char *line = strstr(text, label);
    return !line || strtoull(line + strlen(label), NULL, 10) > 0;
}
