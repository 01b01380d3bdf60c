/* Watching by asynchronous userfaultfd write protection (Linux 6.7). The kernel lifts the
 * protection by itself at the first write, also one by a system call, and PAGEMAP_SCAN lists the
 * written pages and protects them again in one step. */
#include "store/track/watch.h"

#include <fcntl.h>
#include <linux/userfaultfd.h>
#include <pthread.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/syscall.h>

/* The kernel's interface, under names of our own because older headers lack it. */
struct scan_region {
    uint64_t start, end, categories;
};

struct scan_request {
    uint64_t size, flags, start, end, walk_end, regions, region_count, max_pages;
    uint64_t inverted, all_of, any_of, returned;
};

struct protect_request {
    struct uffdio_range range;
    uint64_t mode;
};

#define SCAN_IOCTL _IOWR('f', 16, struct scan_request)
#define PROTECT_IOCTL _IOWR(UFFDIO, 6, struct protect_request)

enum {
    OPEN_USER_MODE_ONLY = 1 << 0, /* needs no privilege */
    FEATURE_WP_SHMEM = 1 << 12,
    FEATURE_WP_UNPOPULATED = 1 << 13,
    FEATURE_WP_ASYNC = 1 << 15,
    PROTECT_ON = 1 << 0,
    PROTECT_DONT_WAKE = 1 << 1,
    SCAN_PROTECT_MATCHING = 1 << 0,
    SCAN_CHECK_ASYNC = 1 << 1, /* fail on memory that was mapped anew, and is not watched */
    PAGE_WRITTEN = 1 << 1,
    SCAN_BATCH = 256
};

static int uffd = -1, pagemap = -1;

static struct uffdio_range range_of(const struct store_watch *watch, size_t first, size_t end)
{
    return (struct uffdio_range){(uintptr_t)watch->start + first * watch->page_bytes,
                                 (end - first) * watch->page_bytes};
}

static bool attach(struct store_watch *watch)
{
    struct uffdio_register request = {.range = range_of(watch, 0, watch->pages),
                                      .mode = UFFDIO_REGISTER_MODE_WP};
    return ioctl(uffd, UFFDIO_REGISTER, &request) == 0;
}

static void detach(struct store_watch *watch)
{
    struct uffdio_range range = range_of(watch, 0, watch->pages);
    (void)ioctl(uffd, UFFDIO_UNREGISTER, &range); /* protection that stays blocks no write */
}

static bool protect(struct store_watch *watch, size_t first, size_t end, bool on)
{
    struct protect_request request = {.range = range_of(watch, first, end),
                                      .mode = on ? PROTECT_ON : PROTECT_DONT_WAKE};
    return ioctl(uffd, PROTECT_IOCTL, &request) == 0;
}

static bool harvest(struct store_watch *watch, size_t first, size_t end, uint64_t *written)
{
    struct scan_region regions[SCAN_BATCH];
    struct uffdio_range range = range_of(watch, first, end);
    struct scan_request request = {.size = sizeof request,
                                   .flags = SCAN_PROTECT_MATCHING | SCAN_CHECK_ASYNC,
                                   .start = range.start,
                                   .end = range.start + range.len,
                                   .regions = (uintptr_t)regions,
                                   .region_count = SCAN_BATCH,
                                   .all_of = PAGE_WRITTEN,
                                   .returned = PAGE_WRITTEN};
    while (request.start < request.end) {
        int found = ioctl(pagemap, SCAN_IOCTL, &request);
        if (found < 0 || request.walk_end <= request.start)
            return false;
        for (int i = 0; i < found; i++) {
            size_t from = (regions[i].start - (uintptr_t)watch->start) / watch->page_bytes;
            size_t to = (regions[i].end - (uintptr_t)watch->start) / watch->page_bytes;
            store_bits_set(written, from, to);
            watch->faults += to - from;
        }
        request.start = request.walk_end;
    }
    return true;
}

const struct store_watcher store_uffd_watcher = {attach, detach, protect, harvest};

static bool harvest_is(struct store_watch *watch, uint64_t expected)
{
    uint64_t written = 0;
    return harvest(watch, 0, watch->pages, &written) && written == expected;
}

/* Stores and system calls must be seen, on resident and untouched pages; reads must not. */
static bool sees_writes(struct store_watch *watch, int zeros)
{
    volatile char *memory = watch->start;
    size_t page = watch->page_bytes;
    memory[0] = 1;
    if (!protect(watch, 0, watch->pages, true) || !harvest_is(watch, 0))
        return false;
    memory[0] = memory[page];
    memory[2 * page] = 1;
    if (read(zeros, watch->start + 3 * page, 1) != 1 || !harvest_is(watch, 0xd))
        return false;
    memory[2 * page] = 2;
    return harvest_is(watch, 0x4);
}

static bool passes_test(int sharing)
{
    struct store_watch watch = {.page_bytes = store_page_bytes(), .pages = 4};
    size_t bytes = watch.pages * watch.page_bytes;
    watch.start = mmap(NULL, bytes, PROT_READ | PROT_WRITE, sharing | MAP_ANONYMOUS, -1, 0);
    if (watch.start == MAP_FAILED)
        return false;
    int zeros = open("/dev/zero", O_RDONLY | O_CLOEXEC);
    bool passed = zeros >= 0 && attach(&watch) && sees_writes(&watch, zeros);
    if (zeros >= 0)
        close(zeros);
    munmap(watch.start, bytes);
    return passed;
}

/* Also run in a forked child, where the descriptors would still act on the parent's memory. */
static void shut_down(void)
{
    if (uffd >= 0)
        close(uffd);
    if (pagemap >= 0)
        close(pagemap);
    uffd = pagemap = -1;
}

static void start_up(void)
{
    struct uffdio_api api = {
        .api = UFFD_API, .features = FEATURE_WP_SHMEM | FEATURE_WP_UNPOPULATED | FEATURE_WP_ASYNC};
    uffd = (int)syscall(SYS_userfaultfd, O_CLOEXEC | OPEN_USER_MODE_ONLY);
    pagemap = open("/proc/self/pagemap", O_RDONLY | O_CLOEXEC);
    if (uffd < 0 || pagemap < 0 || ioctl(uffd, UFFDIO_API, &api) != 0 ||
        !passes_test(MAP_PRIVATE) || !passes_test(MAP_SHARED) ||
        pthread_atfork(NULL, NULL, shut_down) != 0)
        shut_down();
}

bool store_uffd_works(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, start_up);
    return uffd >= 0;
}
