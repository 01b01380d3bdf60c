#include "store/media/huge_pages.h"

#include "core/base/util.h"
#include "store/media/map.h"

#include <sys/mman.h>

enum {
    ADVICE_COLLAPSE = 25, /* MADV_COLLAPSE, Linux 6.1 */
    SAMPLE_SHARE = 8,     /* of a huge page, which is made of small ones to learn their price */
    FEWEST = 2,           /* huge pages that are worth the sample */
    GRACE = 4,            /* huge pages' worth of time that may be lost before giving up */
    BATCH_MAX = 8         /* huge pages in one call, which waits for all other CPUs */
};

static size_t huge_page_bytes(void)
{
    return store_page_bytes() * store_huge_page_pages();
}

static size_t distance_to_multiple(uintptr_t value, size_t unit)
{
    return (unit - value % unit) % unit;
}

void *store_map_aligned(size_t bytes, int flags, int fd, off_t offset)
{
    size_t huge = huge_page_bytes();
    bytes += distance_to_multiple(bytes, store_page_bytes());
    char *room = bytes < huge || bytes > SIZE_MAX / 2
                     ? MAP_FAILED
                     : mmap(NULL, bytes + huge, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (room == MAP_FAILED)
        return mmap(NULL, bytes, PROT_READ | PROT_WRITE, flags, fd, offset);
    munmap(room, bytes + huge);
    /* Only a wish: should another thread take the place first, the kernel chooses one. */
    return mmap(room + distance_to_multiple((uintptr_t)room, huge), bytes, PROT_READ | PROT_WRITE,
                flags, fd, offset);
}

size_t store_merge_pages(char *start, size_t bytes)
{
    size_t huge = huge_page_bytes();
    size_t skip = distance_to_multiple((uintptr_t)start, huge);
    size_t count = bytes > skip ? (bytes - skip) / huge : 0;
    return count > 0 && madvise(start + skip, count * huge, ADVICE_COLLAPSE) == 0 ? count : 0;
}

/* A merge fills holes with zeros, but wants one small page in each huge one to start from. */
static bool make_huge_pages(const struct store_map *map, size_t first, size_t count)
{
    size_t huge = huge_page_bytes();
    for (size_t i = first; i < first + count; i++)
        if (pwrite(map->fd, "", 1, (off_t)((i + 1) * huge - 1)) != 1)
            return false;
    return store_merge_pages(map->base + first * huge, count * huge) == count;
}

/* Huge pages usually come in a fifth of the time. But they take longer than small ones where the
 * kernel must compact memory for them, or where a hypervisor has taken the free ones away. */
void store_map_use_huge_pages(const struct store_map *map)
{
    size_t total = map->size / huge_page_bytes(), sample = huge_page_bytes() / SAMPLE_SHARE;
    int64_t start = core_now();
    if (total < FEWEST || store_map_allocate(map, 0, sample))
        return;
    store_map_populate(map, 0, sample);
    int64_t price = (core_now() - start) * SAMPLE_SHARE;
    for (size_t done = 0; done < total && core_now() - start < (int64_t)(done + GRACE) * price;) {
        size_t count = CORE_MIN(CORE_MIN(done + 1, (size_t)BATCH_MAX), total - done);
        if (!make_huge_pages(map, done, count))
            return;
        done += count;
    }
}
